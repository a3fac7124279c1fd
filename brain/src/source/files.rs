//! Fetches a chat message's files and, for a request in the middle of a thread, what that thread began with.

use chrono::{TimeDelta, Utc};
use reqwest::{Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Fault, Port,
    attachment::{Attachment, MAX_BYTES, MAX_PER_TRIGGER},
    chat::Place,
    http,
};
use crate::{
    states::Class,
    store::{tickets, triggers::Trigger},
};

/// How long a file may hold up its message. Then the Worker is told why it is missing.
const PATIENCE: TimeDelta = TimeDelta::minutes(1);

/// Where a chat keeps messages and files.
pub trait Store {
    type File: DeserializeOwned;

    fn name(file: &Self::File) -> &str;

    fn first_message(&self, room: &str, root: &str) -> impl Future<Output = Result<First<Self::File>, Fault>> + Send;

    fn download(&self, file: &Self::File) -> impl Future<Output = Result<Response, Fault>> + Send;
}

pub struct First<File> {
    pub account: String,
    pub text: String,
    pub files: Vec<File>,
}

/// `details` lists the message's own files.
pub async fn fetch<S: Store>(
    store: &S,
    port: &Port,
    trigger: &Trigger,
    details: Value,
) -> Result<Vec<Attachment>, Fault> {
    let (mut files, mut attachments): (Vec<S::File>, _) = (serde_json::from_value(details)?, Vec::new());
    let Place { room, root } = Place::of(&trigger.thread_key);
    let root = root.filter(|root| Some(*root) != trigger.address.as_deref());
    if !may_reach_a_worker(port, trigger, root.is_some()).await? {
        return Ok(attachments);
    }
    if let Some(root) = root.filter(|_| trigger.addressed)
        && !has_ticket(port, trigger).await?
    {
        let (name, text) = match store.first_message(room, root).await {
            Ok(first) => {
                files.extend(first.files);
                (format!("the thread's first message, by {}", first.account), Ok(first.text.into()))
            }
            Err(fault) => ("the thread's first message".into(), Err(fault)),
        };
        attachments.push(or_missing(trigger, name, text)?);
    }
    for file in files {
        // Those past the limit are only counted.
        let bytes = if attachments.len() < MAX_PER_TRIGGER { download(store, &file).await } else { Ok(Vec::new()) };
        attachments.push(or_missing(trigger, S::name(&file).into(), bytes)?);
    }
    Ok(attachments)
}

async fn may_reach_a_worker(port: &Port, trigger: &Trigger, is_reply: bool) -> Result<bool, Fault> {
    Ok(match port.marks(trigger).await?.class {
        Class::Ignored => false,
        Class::Explicit => true,
        Class::Inferred => trigger.revises.is_none() && (is_reply || port.has_rule_for(trigger).await?),
    })
}

async fn has_ticket(port: &Port, trigger: &Trigger) -> Result<bool, Fault> {
    let mut conn = port.brain.db.conn().await?;
    Ok(!tickets::subscribed_to(&mut conn, trigger.thread).await?.is_empty())
}

async fn download<S: Store>(store: &S, file: &S::File) -> Result<Vec<u8>, Fault> {
    let response = store.download(file).await?;
    let status = response.status();
    let refusal = format!("the service answered {status}");
    match status {
        StatusCode::OK => {
            http::body(response, MAX_BYTES).await?.ok_or_else(|| Fault::Final(format!("it is over {MAX_BYTES} bytes")))
        }
        _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => Err(Fault::Passing(refusal)),
        _ => Err(Fault::Final(refusal)),
    }
}

fn or_missing(trigger: &Trigger, name: String, fetched: Result<Vec<u8>, Fault>) -> Result<Attachment, Fault> {
    match fetched {
        Err(fault @ (Fault::Passing(_) | Fault::Wait(_))) if Utc::now() - trigger.created_at < PATIENCE => Err(fault),
        fetched => Ok(Attachment { name, content: fetched.map_err(|fault| fault.line()) }),
    }
}
