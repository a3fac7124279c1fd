//! Finding edits and deletions by polling, which shows only how things are now.

use std::time::Duration;

use chrono::Utc;
use reqwest::Method;
use sha2::{Digest, Sha256};

use super::{
    GitHub,
    api::{timestamp, unless_refused},
    markdown::visible,
    review::{self, SAME_MOMENT},
    said::{Change, Form, Said},
    sync::Since,
    wire::{Message, Repository},
};
use crate::{
    intake,
    source::{EDITED, Event, Fault, Port, Revision, forge::parse_key},
    states::Sender,
    store::{chats, pulls, triggers},
};

/// In each repository, this many of the messages that are being dealt with are looked at again in every poll.
const WATCHED: i64 = 20;
/// A webhook names the editor, so it gets this long to come first.
const HEAD_START: Duration = Duration::from_secs(3);

/// What a message's times say. Those of GitHub's reviews say nothing, and Gitea lists a review as it was submitted.
pub fn change_of(form: Form, message: &Message, is_gitea: bool) -> Change {
    let may_be_edited = match form {
        Form::Review => !is_gitea,
        // Gitea gives a new issue its labels and assignees just after making it.
        Form::Body if is_gitea => message.updated_at > message.created_at.map(|time| time + SAME_MOMENT),
        _ => message.updated_at > message.created_at,
    };
    if may_be_edited { Change::Possible } else { Change::None }
}

/// The event for a message as a list has it, unless it is history or reads as it did.
pub async fn news(
    github: &GitHub,
    port: &Port,
    repo: &Repository,
    said: Said<'_>,
    since: Since,
) -> Result<Option<Event>, Fault> {
    let (is_gitea, message) = (github.api.repo(&repo.path()).is_gitea(), said.message);
    let is_old = message.updated_at.or(message.created_at) < Some(since.updated);
    let is_possible = matches!(said.change, Change::Possible);
    if is_old && !(is_possible && said.form == Form::Review) {
        return Ok(None);
    }
    let mut event = said.event(repo, &github.me(port).await?, is_gitea);
    let original = port.seen(&event.key).await?;
    match &original {
        None if is_old || message.created_at < Some(since.start) => return Ok(None),
        // If a webhook brings it meanwhile, this is no edit of that.
        None => event.revision = Revision::Original,
        Some(_) if !is_possible => return Ok(None),
        Some(original) => {
            let latest = triggers::latest_revision(&mut *port.brain.db.conn().await?, original.id).await?;
            let (known, now) = (&latest.as_ref().unwrap_or(original).text, intake::fit(&event.text));
            let is_same = match said.form {
                Form::Review => review::summary_in(known).trim() == review::summary_in(&now).trim(),
                // Gitea's webhook brings the edit of an inline comment without its place.
                _ => *known == now || said.form == Form::Inline && *known == intake::fit(&visible(message.body())),
            };
            if is_same {
                return Ok(None);
            }
            if said.form == Form::Review {
                // So that an answer which a webhook has overtaken does not undo that edit.
                event.at = message.created_at.max(Some(since.read_at));
            }
        }
    }
    if is_possible && is_gitea {
        let age = (Utc::now() - message.updated_at.unwrap_or_default()).abs().to_std().unwrap_or_default();
        if github.webhook_secret.is_some() && age < HEAD_START {
            return Ok(None);
        }
        // Its editor will never be known. It leaves the message's key to a webhook that does know.
        event.key = format!("{} as {}", event.key, hex::encode(&Sha256::digest(&event.text)[..8]));
        event.revision = Revision::Original;
        if let Some(original) = original {
            event.addressed &= !chats::versions(&mut *port.brain.db.conn().await?, original.id).await?.addressed;
            event.kind = EDITED.into();
            event.void = Some(format!("Gitea does not say who edited {}", original.id));
        }
    }
    Ok(Some(event))
}

/// In Gitea the edit of a comment leaves its issue's time as it was.
pub async fn of_giteas_comments(github: &GitHub, port: &Port, repo: &Repository, since: Since) -> Result<(), Fault> {
    let route = format!("/issues/comments?since={}", timestamp(since.updated));
    for message in &github.api.repo(&repo.path()).list::<Message>(&route).await? {
        let (form, change) = (Form::Comment, change_of(Form::Comment, message, true));
        if let (Change::Possible, Some((number, on_pull))) = (&change, message.place())
            && let Some(event) =
                news(github, port, repo, Said { form, number, on_pull, message, change }, since).await?
        {
            github.receive(port, repo, event).await?;
        }
    }
    Ok(())
}

/// Asks after the messages that are still being dealt with, since no list shows that one has been deleted, or that a
/// review's summary has changed.
pub async fn of_work_in_hand(github: &GitHub, port: &Port, repo: &Repository, since: Since) -> Result<(), Fault> {
    let path = repo.path();
    let api = github.api.repo(&path);
    let in_hand = pulls::messages_in_hand(&mut *port.brain.db.conn().await?, port.name(), &path, WATCHED).await?;
    for pulls::InHand { key, thread } in in_hand {
        let route = match (key[path.len() + 1..].split_once(' '), parse_key(&thread).1) {
            (Some(("comment", id)), _) if !id.contains(' ') => format!("/issues/comments/{id}"),
            (Some(("inline", id)), _) => format!("/pulls/comments/{id}"),
            (Some(("review", id)), Some(number)) => {
                let found = unless_refused(api.get(&format!("/pulls/{number}/reviews/{id}")).await)?;
                if let Some(message) = &found
                    && let said = Said::review(number, message, api.is_gitea())
                    && let Some(event) = news(github, port, repo, said, since).await?
                {
                    github.receive(port, repo, event).await?;
                }
                continue;
            }
            _ => continue,
        };
        if matches!(api.request(Method::GET, &route, None).await?.status, 404 | 410) {
            let event = Event::message(key, thread, port.name().into(), String::new());
            github
                .receive(port, repo, Event { sender: Sender::Service, revision: Revision::Deletion, ..event })
                .await?;
        }
    }
    Ok(())
}
