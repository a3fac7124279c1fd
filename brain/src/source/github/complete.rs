//! After the 202: who the sender is to the repository, and what a Worker needs beside their words.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    GitHub,
    api::{Repo, encode, unless_refused},
    ci, context, images,
    markdown::mentions,
    review,
    said::{About, Form},
    sync::{self, Since},
    wire::{Message, Pull, Repository, User},
};
use crate::{
    source::{Completion, DELETED, Fault, Port, attachment::Attachment},
    states::{Class, Sender},
    store::{
        tickets,
        triggers::{self, Trigger},
    },
};

/// How long an answer about somebody's access is used.
const ACCESS_LIFETIME: Duration = Duration::from_secs(60);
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
            let issue = github.api.repo(&repo.path()).get(&format!("/issues/{number}")).await?;
            let start = Since::of(port, &repo.path()).await?.start;
            let since = Since { start, updated: start.max(stored.created_at - LOOK_BACK) };
            sync::issue(github, port, &repo, &issue, since).await?;
            return Ok(void(format!("it was the cue to read #{number} again")));
        }
        Details::Failed(repo, commit) => {
            ci::after_failure(github, port, &repo, &commit).await?;
            return Ok(void("it was the cue to read the checks of current heads"));
        }
    };
    let (path, mut trigger, mut message) = (repo.path(), stored.clone(), None);
    let api = github.api.repo(&path);
    if let Some(about) = &about {
        if let Some(why) = settle_author(github, port, api, about, &mut trigger).await? {
            return Ok(void(why));
        }
        if let Some(whole) = review::whole_of(github, port, &repo, about, &trigger).await? {
            return Ok(void(format!("it is part of the review {whole}")));
        }
    }
    if port.marks(&trigger).await?.person.is_none() && trigger.sender == Sender::Human {
        // Anyone can write to a repository of their own.
        if !github.paths(port).await?.contains(&path) {
            return Ok(void(format!("no machine offers {}, so write access to it lists nobody", github.remote(&path))));
        }
        if can_write(github, api, &trigger.account).await? {
            trigger.sender = Sender::Teammate;
        }
    }
    let mut attachments = Vec::new();
    if port.marks(&trigger).await?.class != Class::Ignored && trigger.event != DELETED {
        if let Some(about) = about.as_ref().filter(|about| about.form == Form::Review) {
            match review::gather(github, port, api, about, &mut trigger).await? {
                Ok(parts) => message = Some(parts),
                Err(why) => return Ok(void(why)),
            }
        }
        if let Some(about) = &about {
            review::locate(api, about, &mut trigger).await?;
        }
        let own = match (message, &about) {
            (Some(parts), _) => parts,
            (None, Some(about)) => with_images(api, about, &trigger).await,
            (None, None) => Vec::new(),
        };
        attachments = attach(github, port, api, &trigger, (number, on_pull), own).await?;
    }
    let Trigger { account, sender, addressed, text, address, .. } = trigger;
    let (account, sender, addressed, text) = (Some(account), Some(sender), Some(addressed), Some(text));
    Ok(Completion { account, sender, addressed, text, address, attachments, void: None })
}

/// Whether somebody who once could write to the thread's repository still can.
pub async fn standing(github: &GitHub, port: &Port, trigger: &Trigger) -> Result<Completion, Fault> {
    let path = crate::source::forge::parse_key(&trigger.thread_key).0;
    let is_followed = github.paths(port).await?.iter().any(|followed| followed == path);
    let can = is_followed && can_write(github, github.api.repo(path), &trigger.account).await?;
    Ok(Completion { sender: can.then_some(Sender::Teammate), ..Completion::default() })
}

/// An edit is its editor's. Returns why it counts for nothing, if so.
async fn settle_author(
    github: &GitHub,
    port: &Port,
    api: Repo<'_>,
    about: &About,
    trigger: &mut Trigger,
) -> Result<Option<String>, Fault> {
    const EDITOR: &str = "query($id: ID!) { node(id: $id) { ... on Comment { editor { login __typename } } } }";
    if about.is_provisional {
        trigger.addressed = mentions(&trigger.text, &github.me(port).await?.handle);
    }
    if let Some(node) = &about.node_to_ask {
        let Some(mut answer) = unless_refused(api.graphql(EDITOR, node).await)? else {
            return Ok(Some("it may have been edited, and the service does not say by whom".into()));
        };
        if let Some(editor) = serde_json::from_value::<Option<User>>(answer["node"]["editor"].take())? {
            // With no earlier text to compare, a mention cannot be laid to the editor.
            trigger.addressed &= trigger.revises.is_some() || about.author.is(&editor.login);
            (trigger.sender, trigger.account) = (editor.sender(), editor.login);
        }
    }
    // Tidying somebody's words does not lend them the editor's authority.
    let is_anothers = !about.author.is(&trigger.account) && trigger.event != DELETED && !trigger.addressed;
    Ok(is_anothers
        .then(|| format!("{} edited what {} wrote, and added no mention", trigger.account, about.author.login)))
}

pub fn needs_admin(path: &str) -> Fault {
    Fault::Final(format!(
        "Gitea tells only a repository's administrators who can write to it: make the agent one of {path}, or list \
         people in the Policy"
    ))
}

async fn can_write(github: &GitHub, api: Repo<'_>, account: &str) -> Result<bool, Fault> {
    let key = (api.path.to_owned(), account.to_lowercase());
    let known = github.writers.lock().expect("not poisoned").get(&key).copied();
    if let Some((can, _)) = known.filter(|(_, asked)| asked.elapsed() < ACCESS_LIFETIME) {
        return Ok(can);
    }
    let reply =
        api.request(reqwest::Method::GET, &format!("/collaborators/{}/permission", encode(account)), None).await?;
    let can = match reply.status {
        404 => false,
        403 if api.is_gitea() => return Err(needs_admin(api.path)),
        _ => matches!(reply.json::<Value>()?["permission"].as_str(), Some("write" | "admin" | "owner")),
    };
    let mut writers = github.writers.lock().expect("not poisoned");
    writers.retain(|_, (_, asked)| asked.elapsed() < ACCESS_LIFETIME);
    writers.insert(key, (can, Instant::now()));
    Ok(can)
}

/// The message as the API has it, if it may have images. Without them it is still worth reading.
async fn with_images(api: Repo<'_>, about: &About, trigger: &Trigger) -> Vec<Message> {
    let route = match about.form {
        _ if !api.is_gitea() && super::markdown::images(&trigger.text).is_empty() => return Vec::new(),
        Form::Body => format!("/issues/{}", about.number),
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
