//! After the 202: who the sender is to the repository, and what a Worker needs beside their words.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    GitHub, access,
    api::{Repo, unless_refused},
    ci, context,
    editor::{self, Standing},
    images,
    markdown::mentions,
    review,
    said::{About, Form},
    sync::{self, Since},
    wire::{Message, Pull, Repository},
};
use crate::{
    source::{Completion, DELETED, Fault, Port, attachment::Attachment},
    states::Class,
    store::{
        tickets,
        triggers::{self, Trigger},
    },
};

/// How far back a webhook has the present state read.
const LOOK_BACK: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
pub enum Details {
    Said(Repository, About),
    /// Asked for by a label or an assignment.
    Assigned {
        repo: Repository,
        number: i64,
        on_pull: bool,
    },
    Changed(Repository, i64),
    Failed(Repository, String),
}

impl From<Details> for Value {
    fn from(details: Details) -> Self {
        serde_json::to_value(details).expect("it is plain data")
    }
}

fn void(why: impl Into<String>) -> Completion {
    Completion { void: Some(why.into()), ..Completion::default() }
}

pub async fn complete(github: &GitHub, port: &Port, stored: &Trigger, details: Details) -> Result<Completion, Fault> {
    if !github.api.has_credential() {
        return Ok(Completion::default());
    }
    let (repo, number, on_pull, about) = match details {
        Details::Said(repo, about) => (repo, about.number, about.on_pull, Some(about)),
        Details::Assigned { repo, number, on_pull } => (repo, number, on_pull, None),
        Details::Changed(repo, number) => {
            let mut since = Since::of(port, &repo.path()).await?;
            since.updated = since.start.max(stored.created_at - LOOK_BACK);
            let issue = github.api.repo(&repo.path()).get(&format!("/issues/{number}")).await?;
            sync::issue(github, port, &repo, &issue, since).await?;
            return Ok(void(format!("it was the cue to read #{number} again")));
        }
        Details::Failed(repo, commit) => {
            ci::after_failure(github, port, &repo, &commit).await?;
            return Ok(void("it was the cue to read the checks of current heads"));
        }
    };
    let mut trigger = stored.clone();
    let heard = hear(github, port, &repo, (number, on_pull), about.as_ref(), &mut trigger).await?;
    let Trigger { account, sender, addressed, text, address, .. } = trigger;
    let (account, sender, addressed, text) = (Some(account), Some(sender), Some(addressed), Some(text));
    Ok(match heard {
        Ok(attachments) => Completion { account, sender, addressed, text, address, attachments, void: None },
        Err(why) => Completion { account, sender, ..void(why) },
    })
}

/// Completes a person's trigger, and returns its attachments. The inner error says why it goes no further.
async fn hear(
    github: &GitHub,
    port: &Port,
    repo: &Repository,
    place: (i64, bool),
    about: Option<&About>,
    trigger: &mut Trigger,
) -> Result<Result<Vec<Attachment>, String>, Fault> {
    let path = repo.path();
    let api = github.api.repo(&path);
    if let Some(about) = about {
        if about.is_provisional && trigger.revises.is_none() {
            trigger.addressed = mentions(&trigger.text, &github.me(port).await?.handle);
        }
        match editor::settle(github, port, api, about, trigger).await? {
            Standing::Theirs => {}
            Standing::Nobodys => return Ok(Ok(Vec::new())),
            Standing::Void(why) => return Ok(Err(why)),
        }
        if let Some(whole) = review::whole_of(github, port, repo, about, trigger).await? {
            return Ok(Err(format!("it is part of the review {whole}")));
        }
    }
    if let Some(why) = access::vouch(github, port, api, trigger).await? {
        return Ok(Err(why));
    }
    if port.marks(trigger).await?.class == Class::Ignored || trigger.event == DELETED {
        return Ok(Ok(Vec::new()));
    }
    let own = match about {
        Some(about) if about.form == Form::Review && trigger.revises.is_none() => {
            match review::gather(github, port, api, about, trigger).await? {
                Ok(parts) => parts,
                Err(why) => return Ok(Err(why.into())),
            }
        }
        Some(about) => {
            review::locate(api, about, trigger).await?;
            with_images(api, about, trigger).await
        }
        None => Vec::new(),
    };
    attach(github, port, api, trigger, place, own).await.map(Ok)
}

/// The message as the API has it, if it may have images. Without them it is still worth reading.
async fn with_images(api: Repo<'_>, about: &About, trigger: &Trigger) -> Vec<Message> {
    let route = match about.form {
        _ if !api.is_gitea() && super::markdown::images(&trigger.text).is_empty() => return Vec::new(),
        Form::Body => format!("/issues/{}", about.number),
        Form::Review => format!("/pulls/{}/reviews/{}", about.number, about.id),
        Form::Inline if !api.is_gitea() => format!("/pulls/comments/{}", about.id),
        _ => format!("/issues/comments/{}", about.id),
    };
    api.with_html().get(&route).await.into_iter().collect()
}

/// Its images and, if it may open a ticket, the discussion so far.
async fn attach(
    github: &GitHub,
    port: &Port,
    api: Repo<'_>,
    trigger: &Trigger,
    (number, on_pull): (i64, bool),
    mut shown: Vec<Message>,
) -> Result<Vec<Attachment>, Fault> {
    let has_ticket = !tickets::subscribed_to(&mut *port.brain.db.conn().await?, trigger.thread).await?.is_empty();
    let may_open = trigger.addressed || !has_ticket && port.has_rule_for(trigger).await?;
    let mut attachments = Vec::new();
    if may_open && on_pull {
        let pull = unless_refused(api.get::<Pull>(&format!("/pulls/{number}")).await)?;
        let branch = pull.as_ref().filter(|pull| pull.is_open()).and_then(|pull| pull.branch_in(api.path));
        triggers::set_branch(&mut *port.brain.db.conn().await?, trigger.thread, branch).await?;
    }
    if may_open {
        let content = match context::discussion(api.with_html(), number, Some(trigger.created_at)).await {
            Ok((text, messages)) => {
                shown.extend(messages.into_iter().filter(|_| !has_ticket));
                Ok(text.into_bytes())
            }
            Err(fault) => Err(format!("{}. The `forge` tool can try again", fault.line())),
        };
        attachments.push(Attachment { name: format!("the discussion of {}", trigger.thread_key), content });
    } else if !has_ticket {
        return Ok(attachments);
    }
    attachments.extend(images::fetch(github, api.path, &shown).await);
    Ok(attachments)
}
