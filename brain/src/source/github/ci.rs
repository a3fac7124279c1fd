//! Failed checks, workflow runs and statuses, read for current heads only.

use serde::Deserialize;
use serde_json::Value;

use super::{
    GitHub,
    api::{Repo, encode, unless_refused},
    logs,
    markdown::visible,
    sync::{self, Since},
    wire::Repository,
};
use crate::{
    source::{
        Event, Fault, Port,
        forge::{branch_key, thread_key},
    },
    states::Sender,
    store::{Time, pulls},
    text::{clip, headline},
    ticket::pull::CI_FAILED,
};

const DEFAULT_BRANCH_FAILED: &str = "default_branch_failed";
const LISTED_FAILURES: usize = 20;
const LOGS: usize = 4;

pub fn is_failure(outcome: Option<&str>) -> bool {
    matches!(outcome, Some("failure" | "error" | "timed_out" | "startup_failure"))
}

/// A check run, a workflow run or a status.
#[derive(Deserialize)]
struct Run {
    id: i64,
    #[serde(alias = "context")]
    name: Option<String>,
    conclusion: Option<String>,
    state: Option<String>,
    /// Gitea's word for `state`.
    status: Option<String>,
    #[serde(alias = "target_url")]
    html_url: Option<String>,
    description: Option<String>,
    #[serde(alias = "completed_at")]
    updated_at: Option<Time>,
    #[serde(default)]
    output: Value,
    #[serde(default)]
    app: Value,
    #[serde(default)]
    check_suite: Value,
    check_suite_id: Option<i64>,
}

impl Run {
    fn outcome(&self) -> Option<&str> {
        self.conclusion.as_deref().or(self.state.as_deref()).or(self.status.as_deref())
    }

    fn line(&self) -> String {
        let said = self.description.as_deref().or(self.output["title"].as_str()).unwrap_or_default();
        let parts = [self.name.as_deref(), self.outcome(), Some(said), self.html_url.as_deref()];
        Vec::from_iter(parts.into_iter().flatten().map(|part| headline(part, 300)).filter(|part| !part.is_empty()))
            .join(": ")
    }
}

/// The route of each kind of result, and where in the answer its list is.
fn lists(api: Repo<'_>, commit: &str) -> Vec<(String, &'static str)> {
    let commit = encode(commit);
    let mut lists = vec![(format!("/commits/{commit}/status"), "/statuses")];
    if !api.is_gitea() {
        // In this order a workflow is never seen to have failed without the job that failed it.
        lists.push((format!("/actions/runs?head_sha={commit}"), "/workflow_runs"));
        lists.push((format!("/commits/{commit}/check-runs"), "/check_runs"));
    }
    lists
}

/// The kinds of result that the credential may not read.
pub async fn unreadable(api: Repo<'_>, repo: &Repository) -> Result<Vec<String>, Fault> {
    let Some((_, head)) = default_head(api, repo).await? else { return Ok(Vec::new()) };
    let mut kinds = Vec::new();
    for (route, pointer) in lists(api, &head) {
        if unless_refused(api.get::<Value>(&route).await)?.is_none() {
            kinds.push(pointer[1..].replace('_', " "));
        }
    }
    Ok(kinds)
}

/// Oldest first. A kind that the credential may not read counts as having none.
async fn failures(api: Repo<'_>, commit: &str) -> Result<Vec<Run>, Fault> {
    let mut runs: Vec<Run> = Vec::new();
    for (route, pointer) in lists(api, commit) {
        runs.extend(unless_refused(api.list_under(&route, pointer).await)?.unwrap_or_default());
    }
    // A workflow run speaks for itself only where it has no jobs that do.
    runs.retain(|run| is_failure(run.outcome()));
    let told = Vec::from_iter(runs.iter().filter_map(|run| run.check_suite["id"].as_i64()));
    runs.retain(|run| run.check_suite_id.is_none_or(|suite| !told.contains(&suite)));
    runs.sort_by_key(|run| (run.updated_at, run.id));
    Ok(runs)
}

/// What the service itself says of a commit, which is the event's address.
pub fn about_commit(key: String, thread: String, kind: &str, commit: &str, text: String) -> Event {
    let event = Event::message(key, thread, "ci".into(), text);
    Event { sender: Sender::Service, kind: kind.into(), address: Some(commit.into()), ..event }
}

fn summary(place: &str, commit: &str, runs: &[Run]) -> String {
    let lines: String = runs.iter().take(LISTED_FAILURES).map(|run| format!("\n- {}", run.line())).collect();
    format!("CI failed on {place} at {commit:.12}, in {}:{lines}", crate::text::counted(runs.len(), "check"))
}

/// One trigger for all that has failed so far, and another when more has.
pub async fn of_pull(github: &GitHub, port: &Port, repo: &Repository, number: i64, head: &str) -> Result<(), Fault> {
    let path = repo.path();
    let runs = failures(github.api.repo(&path), head).await?;
    let Some(newest) = runs.last() else { return Ok(()) };
    let (thread, text) = (thread_key(&path, number), summary(&format!("#{number}"), head, &runs));
    let event = about_commit(format!("{thread} ci {head} {}", newest.id), thread, CI_FAILED, head, text);
    github.receive(port, repo, event).await.map(drop)
}

/// None in an empty repository.
pub async fn default_head(api: Repo<'_>, repo: &Repository) -> Result<Option<(String, String)>, Fault> {
    let Some(branch) = repo.default_branch.clone() else { return Ok(None) };
    let found: Option<Value> = unless_refused(api.get(&format!("/branches/{}", encode(&branch))).await)?;
    let field = if api.is_gitea() { "id" } else { "sha" };
    Ok(found.and_then(|found| Some((branch, found["commit"][field].as_str()?.into()))))
}

/// One trigger for a red head, unless it was red before the repository was first watched.
pub async fn of_default_branch(github: &GitHub, port: &Port, repo: &Repository, start: Time) -> Result<(), Fault> {
    let path = repo.path();
    let api = github.api.repo(&path);
    let Some((branch, head)) = default_head(api, repo).await? else { return Ok(()) };
    let runs = failures(api, &head).await?;
    if runs.last().is_none_or(|newest| newest.updated_at.is_some_and(|time| time < start)) {
        return Ok(());
    }
    let text = summary(&format!("the default branch {branch}"), &head, &runs);
    let event =
        about_commit(format!("{path} ci {head}"), branch_key(&path, &branch), DEFAULT_BRANCH_FAILED, &head, text);
    github.receive(port, repo, event).await.map(drop)
}

/// A webhook has said that `commit` failed. Whose head it is, if anyone's, is for the service to say now.
pub async fn after_failure(github: &GitHub, port: &Port, repo: &Repository, commit: &str) -> Result<(), Fault> {
    let path = repo.path();
    let numbers = pulls::at_commit(&mut *port.brain.db.conn().await?, port.name(), &path, commit).await?;
    for &number in &numbers {
        sync::pull_request(github, port, repo, number).await?;
    }
    if numbers.is_empty() && github.follows(port, &path).await? {
        of_default_branch(github, port, repo, Since::of(port, &path).await?.start).await?;
    }
    Ok(())
}

/// Each failure of a commit, with the failing part of its log.
pub async fn report(api: Repo<'_>, commit: &str) -> Result<String, Fault> {
    let runs = failures(api, commit).await?;
    let mut text = format!("{} failed on {commit:.12}.", crate::text::counted(runs.len(), "check"));
    for (place, run) in runs.iter().enumerate().take(LISTED_FAILURES) {
        text += &format!("\n\n## {}", run.line());
        for said in [&run.output["summary"], &run.output["text"]].into_iter().filter_map(Value::as_str) {
            text += &format!("\n{}", clip(&visible(said), 3000));
        }
        if run.output["annotations_count"].as_i64() > Some(0) && place < LOGS {
            let notes = unless_refused(api.get::<Vec<Value>>(&format!("/check-runs/{}/annotations", run.id)).await)?;
            for note in notes.iter().flatten() {
                let [file, said] = ["path", "message"].map(|field| clip(note[field].as_str().unwrap_or_default(), 500));
                text += &format!("\n{file}:{}: {said}", note["start_line"]);
            }
        }
        let log = match run.html_url.as_deref() {
            _ if place >= LOGS => continue,
            Some(page) if api.is_gitea() && page.contains("/actions/runs/") => logs::of_page(api, commit, page).await,
            _ if run.app["slug"] == "github-actions" => logs::of_job(api, run.id).await,
            _ => continue,
        };
        text += &format!("\n{}", log.unwrap_or_else(|fault| format!("Its log cannot be read: {}", fault.line())));
    }
    Ok(text)
}
