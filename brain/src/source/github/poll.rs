//! Polling, which is the only road without a public address and makes up for lost webhooks with one.

use std::{collections::HashMap, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout};

use super::{
    GitHub,
    api::{timestamp, unless_refused},
    ci, revisions,
    sync::{self, OVERLAP, Since},
    wire::{Message, Repository},
};
use crate::{
    source::{Fault, Part, Port},
    store::{Time, pulls},
};

const AT_ONCE: usize = 4;
/// Times are whole seconds, so an issue can change again under the same one. It is read until it has rested this long.
const SETTLING: Duration = Duration::from_secs(3);

/// For each issue that has changed lately: its time, when that was first seen, and whether it has been read at rest.
type Recent = HashMap<i64, (Time, Instant, bool)>;

pub async fn run(github: &GitHub, port: &Port) -> Result<(), Fault> {
    let mut recent: HashMap<String, Recent> = HashMap::new();
    loop {
        github.me(port).await?;
        let paths = github.paths(port).await?;
        let rounds = Vec::from_iter(paths.into_iter().map(|path| {
            let mut own = recent.remove(&path).unwrap_or_default();
            async move { (repository(github, port, &path, &mut own).await, path, own) }
        }));
        let mut faults = Vec::new();
        for (result, path, own) in stream::iter(rounds).buffered(AT_ONCE).collect::<Vec<_>>().await {
            faults.extend(result.err().map(|fault| format!("{path}: {fault}")));
            recent.insert(path, own);
        }
        port.report(Part::Listening, (!faults.is_empty()).then(|| Fault::Passing(faults.join(". "))).as_ref()).await;
        timeout(github.poll, github.nudge.notified()).await.ok();
    }
}

async fn repository(github: &GitHub, port: &Port, path: &str, recent: &mut Recent) -> Result<(), Fault> {
    let (api, since) = (github.api.repo(path), Since::of(port, path).await?);
    let repo: Repository = api.get("").await?;
    if repo.path() != path {
        return Err(Fault::Final(format!("it is now {}: point the machines' remotes there", repo.full_name)));
    }
    let order = if api.is_gitea() { "" } else { "&sort=updated&direction=desc" };
    let route = format!("/issues?state=all&since={}{order}", timestamp(since.updated));
    // Newest first, an issue that changes between two pages moves to one that has been read, and skips no other.
    let mut changed: Vec<Message> = api.list(&route).await?;
    changed.sort_by_key(|issue| issue.updated_at);
    recent.retain(|_, (updated, ..)| *updated >= since.updated);
    let mut failure = None;
    for issue in &changed {
        let updated = issue.updated_at.unwrap_or(since.updated);
        let (_, first_seen, is_settled) =
            recent.get(&issue.number).copied().filter(|it| it.0 == updated).unwrap_or((updated, Instant::now(), false));
        if is_settled {
            continue;
        }
        let is_at_rest = first_seen.elapsed() > SETTLING;
        let mut read = sync::issue(github, port, &repo, issue, since).await;
        if matches!(read, Err(Fault::Final(_))) {
            // It may have been deleted or moved meanwhile.
            let still = unless_refused(api.get::<Message>(&format!("/issues/{}", issue.number)).await)?;
            read = if still.is_some() { read } else { Ok(()) };
        }
        match read {
            Ok(()) => drop(recent.insert(issue.number, (updated, first_seen, is_at_rest))),
            Err(fault @ Fault::Wait(_)) => return Err(fault),
            Err(fault) => failure = Some(fault),
        }
    }
    if api.is_gitea() {
        failure = failure.or(revisions::of_giteas_comments(github, port, &repo, since).await.err());
    }
    if let Some(newest) = changed.last().and_then(|issue| issue.updated_at).filter(|_| failure.is_none()) {
        port.set_cursor(path, &Since { updated: since.updated.max(newest - OVERLAP), ..since }).await?;
    }
    failure = failure.or(revisions::of_work_in_hand(github, port, &repo, since).await.err());
    let open = pulls::open_in(&mut *port.brain.db.conn().await?, port.name(), path).await?;
    for number in open {
        failure = failure.or(sync::pull_request(github, port, &repo, number).await.err());
    }
    ci::of_default_branch(github, port, &repo, since.start).await?;
    failure.map_or(Ok(()), Err)
}
