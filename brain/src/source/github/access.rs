//! Whoever can write to a followed repository is listed, unless the Policy says otherwise.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::{
    GitHub,
    api::{Repo, encode},
};
use crate::{
    gate::mark::mark,
    source::{Completion, Fault, Port},
    states::Sender,
    store::triggers::Trigger,
};

/// How long an answer about somebody's access is used.
const ACCESS_LIFETIME: Duration = Duration::from_secs(60);

/// Makes the sender a teammate if they are one. Returns why the trigger goes no further, if so.
pub async fn vouch(
    github: &GitHub,
    port: &Port,
    api: Repo<'_>,
    trigger: &mut Trigger,
) -> Result<Option<String>, Fault> {
    let policy = port.policy(trigger.space).await?;
    let could_count = policy.teammate(port.name(), &trigger.account).is_some();
    if could_count && trigger.sender == Sender::Human && mark(&policy, trigger).person.is_none() {
        // Anyone can write to a repository of their own.
        if !github.follows(port, api.path).await? {
            return Ok(Some(format!(
                "no machine offers {}, so write access to it lists nobody",
                github.remote(api.path)
            )));
        }
        if can_write(github, api, &trigger.account).await? {
            trigger.sender = Sender::Teammate;
        }
    }
    Ok(None)
}

/// Whether somebody who once could write to the thread's repository still can.
pub async fn standing(github: &GitHub, port: &Port, trigger: &Trigger) -> Result<Completion, Fault> {
    let path = crate::source::forge::parse_key(&trigger.thread_key).0;
    let can = github.follows(port, path).await? && can_write(github, github.api.repo(path), &trigger.account).await?;
    Ok(Completion { sender: can.then_some(Sender::Teammate), ..Completion::default() })
}

pub fn needs_admin(path: &str) -> Fault {
    Fault::Final(format!(
        "Gitea tells only a repository's administrators who can write to it: make the agent's account one of \
         {path}. Until then only the people whom the Policy names are heard there"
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
