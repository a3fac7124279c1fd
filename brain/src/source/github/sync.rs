//! Reads the present state of one issue or pull request, and stores whatever in it is news.

use std::time::Duration;

use chrono::Utc;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    GitHub, Me,
    api::timestamp,
    ci,
    complete::Details,
    markdown::visible,
    review, revisions,
    said::{Address, Change, Form, Said},
    wire::{IssueEvent, Message, Pull, Repository, User},
};
use crate::{
    source::{Event, Fault, Port, forge::thread_key},
    states::PullState,
    store::{Time, pulls},
    text::headline,
    ticket::pull::{self, CONFLICT},
};

/// Covers the difference between two clocks, and lists that lag.
pub const OVERLAP: Duration = Duration::from_secs(60);
/// Gitea also calls a pull request unmergeable while it is checking.
const GITEA_CHECKS_FOR: Duration = Duration::from_secs(5);

/// A repository's cursor.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Since {
    /// When it was first watched. What is older is history, and asks for nothing.
    pub start: Time,
    /// Everything that changed before this has been read.
    pub updated: Time,
    /// When this reading began. What it finds was true then or later.
    #[serde(skip, default = "Utc::now")]
    pub read_at: Time,
}

impl Since {
    pub async fn of(port: &Port, path: &str) -> Result<Self, Fault> {
        if let Some(since) = port.cursor(path).await? {
            return Ok(since);
        }
        let start = Utc::now() - OVERLAP;
        let since = Self { start, updated: start, read_at: Utc::now() };
        port.set_cursor(path, &since).await?;
        Ok(since)
    }
}

pub async fn issue(
    github: &GitHub,
    port: &Port,
    repo: &Repository,
    issue: &Message,
    since: Since,
) -> Result<(), Fault> {
    let (path, number, on_pull) = (repo.path(), issue.number, issue.pull_request.is_some());
    let (api, me, after) = (github.api.repo(&path), github.me(port).await?, timestamp(since.updated));
    let comments: Vec<Message> = api.list(&format!("/issues/{number}/comments?since={after}")).await?;
    let events = if api.is_gitea() { format!("timeline?since={after}") } else { "events".into() };
    let events: Vec<IssueEvent> = api.list(&format!("/issues/{number}/{events}")).await?;
    let mut reviews: Vec<Message> = if on_pull { api.list(&format!("/pulls/{number}/reviews")).await? } else { vec![] };
    reviews.retain(review::is_submitted);
    let inline = if reviews.is_empty() { vec![] } else { review::all_comments(api, number, &reviews).await? };

    if on_pull {
        github.recognize(port, &me, repo, issue).await?;
    }

    // A title that somebody else has changed is not the author's word.
    let is_retitled = |it: &IssueEvent| it.event == "renamed" && !issue.author().is(&User::or_ghost(&it.actor).login);
    let body = Message { title: issue.title.clone().filter(|_| !events.iter().any(is_retitled)), ..issue.clone() };
    let forms = [
        (Form::Body, std::slice::from_ref(&body)),
        (Form::Comment, &comments),
        (Form::Review, &reviews),
        (Form::Inline, &inline),
    ];
    let all = Vec::from_iter(forms.into_iter().flat_map(|(form, all)| all.iter().map(move |message| (form, message))));
    let mut news = Vec::new();
    for (form, message) in all {
        // Until a review is submitted, only its author can see its comments.
        let is_as_submitted = reviews.iter().any(|whole| {
            message.pull_request_review_id == Some(whole.id)
                && review::has_part(whole, &message.author().login, message.updated_at)
        });
        let change = if is_as_submitted { Change::None } else { revisions::change_of(form, message, api.is_gitea()) };
        let event = revisions::news(github, port, repo, Said { form, number, on_pull, message, change }, since).await?;
        news.extend(event.map(|event| (message.created_at, event)));
    }
    let events = events.iter().filter(|event| event.created_at >= since.updated && issue.state() == "open");
    news.extend(events.filter_map(|it| Some((Some(it.created_at), assignment(github, repo, &me, issue, it)?))));
    news.sort_by_key(|(time, _)| *time);
    // First, so that a word after a merge does not wake the ticket.
    if on_pull {
        pull_request(github, port, repo, number).await?;
    }
    for (_, event) in news {
        github.receive(port, repo, event).await?;
    }
    Ok(())
}

/// A request, if the event gives the issue the agent's label or assigns it to the agent.
fn assignment(github: &GitHub, repo: &Repository, me: &Me, issue: &Message, event: &IssueEvent) -> Option<Event> {
    let is_added = event.event == "labeled" || event.event == "label" && event.body.as_deref() == Some("1");
    let is_assigned = event.event == "assigned" || event.event == "assignees" && !event.removed_assignee;
    let kind = match (&event.label, &event.assignee) {
        (Some(label), _) if is_added && label.name.to_lowercase() == github.label => "labeled",
        (_, Some(assignee)) if is_assigned && assignee.is(&me.handle) => "assigned",
        _ => return None,
    };
    let (path, number, on_pull) = (repo.path(), issue.number, issue.pull_request.is_some());
    let actor = User::or_ghost(&event.assigner.clone().or(event.actor.clone()));
    let title = headline(&visible(issue.title.as_deref().unwrap_or_default()), 150);
    let what = if on_pull { "pull request" } else { "issue" };
    let text = format!("Take up the {what} #{number}, which I have {kind} for you. Its author calls it {title:?}.");
    Some(Event {
        sender: actor.sender(),
        kind: kind.into(),
        addressed: true,
        address: Some(Address::Top.to_string()),
        details: Some(Details::Assigned { repo: repo.clone(), number, on_pull }.into()),
        ..Event::message(format!("{path} event {}", event.id), thread_key(&path, number), actor.login, text)
    })
}

/// If the pull request is a ticket's: whether it is still open, who has pushed, and whether it conflicts or fails CI.
pub async fn pull_request(github: &GitHub, port: &Port, repo: &Repository, number: i64) -> Result<(), Fault> {
    let path = repo.path();
    let owners = pulls::numbered(&mut *port.brain.db.conn().await?, port.name(), &path, number).await?;
    if owners.is_empty() {
        return Ok(());
    }
    let api = github.api.repo(&path);
    let now: Pull = api.get(&format!("/pulls/{number}")).await?;
    let state = match now.merged_at {
        Some(_) => PullState::Merged,
        None if now.is_open() => PullState::Open,
        None => PullState::Closed,
    };
    for owner in &owners {
        if !pull::observe(&port.brain, owner, state, &now.head.sha).await? {
            return Box::pin(pull_request(github, port, repo, number)).await;
        }
    }
    if state != PullState::Open {
        return Ok(());
    }
    let (thread, head) = (thread_key(&path, number), &now.head.sha);
    if conflicts(github, api.is_gitea(), &now) {
        let base = &now.base.r#ref;
        let text = format!(
            "#{number} conflicts with {base} at {head:.12}. Merging origin/{base} into the branch shows where."
        );
        let event = ci::about_commit(format!("{thread} conflict {head}"), thread.clone(), CONFLICT, head, text);
        github.receive(port, repo, event).await?;
    }
    ci::of_pull(github, port, repo, number, head).await
}

fn conflicts(github: &GitHub, is_gitea: bool, pull: &Pull) -> bool {
    let mut since = github.unmergeable.lock().expect("not poisoned");
    let key = format!("{} {}", pull.html_url, pull.head.sha);
    match pull.mergeable {
        Some(false) if !is_gitea => true,
        Some(false) if !pull.draft => {
            since.retain(|_, first| first.elapsed() < Duration::from_secs(24 * 3600));
            since.entry(key).or_insert_with(Instant::now).elapsed() >= GITEA_CHECKS_FOR
        }
        _ => {
            since.remove(&key);
            false
        }
    }
}
