//! A signed delivery becomes one trigger, whatever it holds, without a call to the service.

use axum::http::HeaderMap;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    Dialect, GitHub, ci,
    complete::Details,
    is_repository, review,
    said::{Change, Form, Said},
    wire::{Message, Repository, User},
};
use crate::{
    source::{
        Event, Fault, Hooked, Port,
        forge::thread_key,
        http::{header, is_signed},
    },
    states::Sender,
    text::{self, headline},
    ticket::review::tag,
};

#[derive(Deserialize)]
struct Envelope {
    action: Option<String>,
    sender: Option<User>,
}

enum Meaning {
    Said {
        form: Form,
        message: Box<Message>,
    },
    /// Something has happened on an issue or a pull request.
    Changed,
    /// A check has failed on some commit.
    Failed,
    Nothing,
}

fn meaning(event: &str, action: &str, payload: &Value) -> serde_json::Result<Meaning> {
    let said =
        |form, field: &str| Ok(Meaning::Said { form, message: Box::new(Message::deserialize(&payload[field])?) });
    match (event, action) {
        ("issues", "opened" | "edited") => said(Form::Body, "issue"),
        ("pull_request", "opened" | "edited") => said(Form::Body, "pull_request"),
        ("issue_comment", "created" | "edited" | "deleted") => said(Form::Comment, "comment"),
        ("pull_request_review_comment", "created" | "edited" | "deleted") => said(Form::Inline, "comment"),
        ("pull_request_review", "submitted") => said(Form::Review, "review"),
        // It also comes, with no changes, when a review is submitted.
        ("pull_request_review", "edited") if payload["changes"]["body"].is_object() => said(Form::Review, "review"),
        // The last three are Gitea's words. Its reviews come without their ids.
        ("issues" | "pull_request", "assigned" | "labeled" | "label_updated")
        | ("pull_request", "closed" | "reopened" | "synchronize" | "synchronized")
        | (_, "reviewed") => Ok(Meaning::Changed),
        ("status", _) if ci::is_failure(payload["state"].as_str()) => Ok(Meaning::Failed),
        ("check_run" | "check_suite" | "workflow_run", "completed") => {
            Ok(if ci::is_failure(payload[event]["conclusion"].as_str()) { Meaning::Failed } else { Meaning::Nothing })
        }
        _ => Ok(Meaning::Nothing),
    }
}

pub async fn take(github: &GitHub, port: &Port, headers: &HeaderMap, body: &[u8]) -> Result<Hooked, Fault> {
    let Some(secret) = &github.webhook_secret else {
        return Ok(Hooked::Unsigned("webhooks are off until BRAIN_GITHUB_WEBHOOK_SECRET is set".into()));
    };
    let signature = header(headers, "x-hub-signature-256").and_then(|value| value.strip_prefix("sha256="));
    if !signature.is_some_and(|signature| is_signed(secret, body, signature)) {
        return Ok(Hooked::Unsigned("X-Hub-Signature-256 is missing or was made with another secret".into()));
    }
    let Some(name) = header(headers, "x-github-event") else {
        return Ok(Hooked::Malformed("X-GitHub-Event is missing".into()));
    };
    let form = body.starts_with(b"payload=").then(|| url::form_urlencoded::parse(body).next()).flatten();
    let read = || {
        let payload: Value = text::parse_json(form.as_ref().map_or(body, |(_, json)| json.as_bytes()))?;
        let Envelope { action, sender } = Envelope::deserialize(&payload)?;
        let action = action.unwrap_or_default();
        serde_json::Result::Ok((meaning(name, &action, &payload)?, payload, action, User::or_ghost(&sender)))
    };
    let (meaning, payload, action, sender) = match read() {
        Ok(read) => read,
        Err(error) => return Ok(Hooked::Malformed(format!("the body is not that of a `{name}` event: {error}"))),
    };

    // Headers are not signed, so the body is what tells a redelivery.
    let key = format!("delivery {}", hex::encode(&Sha256::digest([name.as_bytes(), body].concat())[..16]));
    let what = headline(&format!("{name} {action}"), 100);
    let unused = |thread| Event {
        sender: Sender::Bot,
        kind: "webhook".into(),
        void: Some(format!("`{what}` asks for nothing")),
        ..Event::message(key.clone(), thread, port.name().into(), what.clone())
    };
    let repo = Repository::deserialize(&payload["repository"]).ok().filter(|repo| is_repository(&repo.full_name));
    let Some(repo) = repo else {
        return Ok(port
            .receive(unused(port.name().into()))
            .await?
            .map_or(Hooked::Answered(Value::Null), Hooked::Stored));
    };
    let number = payload["issue"]["number"].as_i64().or(payload["pull_request"]["number"].as_i64());
    let unused = unused(number.map_or(repo.path(), |number| thread_key(&repo.path(), number)));
    let on_pull = payload["pull_request"].is_object() || payload["issue"]["pull_request"].is_object();
    let me = github.me_offline(port).await?;
    if on_pull
        && let Ok(pull) =
            Message::deserialize(&payload["pull_request"]).or_else(|_| Message::deserialize(&payload["issue"]))
    {
        github.recognize(port, &me, &repo, &pull).await?;
    }
    let event = match (meaning, number) {
        (Meaning::Said { form, message }, Some(number)) => {
            let before = payload["changes"]["body"]["from"].as_str().map(String::from);
            let change = match action.as_str() {
                "edited" => Change::Edited { by: sender, before },
                "deleted" => Change::Deleted { by: sender },
                _ => Change::None,
            };
            let (said, is_gitea) =
                (Said { form, number, on_pull, message: &message, change }, github.api.dialect == Dialect::Gitea);
            let known = match said.change {
                Change::None => None,
                _ => port.seen(&said.key(&repo.path(), is_gitea)).await?,
            };
            if action == "deleted" && known.is_none() {
                // It takes the message's key, in case the message itself is still on its way.
                let void = Some("it was deleted before it came".into());
                Event { key: said.key(&repo.path(), is_gitea), void, ..unused }
            } else {
                let mut event = said.event(&repo, &me, is_gitea);
                // Gitea's summary comes as a comment, as do its inline comments, whose text begins with their tag.
                let is_whole = known.is_some_and(|it| it.event == "review" && !it.text.starts_with(&tag(message.id)));
                if form == Form::Comment && is_whole {
                    event.text = review::summary_alone(&event.text);
                }
                event
            }
        }
        (Meaning::Changed, Some(number)) => {
            Event { void: None, details: Some(Details::Changed(repo.clone(), number).into()), ..unused }
        }
        (Meaning::Failed, _) => {
            let commit = payload["sha"].as_str().or(payload[name]["head_sha"].as_str()).unwrap_or_default();
            Event { void: None, details: Some(Details::Failed(repo.clone(), commit.into()).into()), ..unused }
        }
        _ => unused,
    };
    if on_pull { github.receive(port, &repo, event).await } else { github.receive_unowned(port, &repo, event).await }
}
