//! A review and its inline comments are one trigger, in whichever order their events come.

use std::time::Duration;

use super::{
    GitHub,
    api::{Repo, unless_refused},
    editor,
    markdown::{mentions, trim, visible},
    said::{About, Address, Form, Said, inline_text},
    wire::{Message, Repository},
};
use crate::{
    ids::TriggerId,
    source::{Event, Fault, Hooked, Port, Revision},
    store::{Time, triggers::Trigger},
    ticket::review::TAG,
};

/// A comment that is posted alone makes its review in the same moment.
pub const SAME_MOMENT: Duration = Duration::from_secs(2);

/// How the text of a review's trigger can begin.
const APPROVES: &str = "This review approves the pull request.";
const OBJECTS: &str = "This review asks for changes.";
const SUMMARY_ALONE: &str = "The review's summary:";

const LEFT_OUT: &str = "(Somebody else may have edited this since, so its text is left out.)";

/// The text of a review before its comments are gathered, and of an edit to it.
pub fn summary_alone(summary: &str) -> String {
    format!("{SUMMARY_ALONE}\n\n{summary}")
}

/// The summary in the text of a review's trigger.
pub fn summary_in(text: &str) -> &str {
    if let Some(summary) = text.strip_prefix(SUMMARY_ALONE) {
        return trim(summary);
    }
    let rest = [APPROVES, OBJECTS].iter().find_map(|verdict| text.strip_prefix(verdict)).unwrap_or(text);
    let first_comment = rest.match_indices(TAG).find(|(at, _)| *at == 0 || rest[..*at].ends_with("\n\n"));
    trim(&rest[..first_comment.map_or(rest.len(), |(at, _)| at)])
}

pub fn is_submitted(review: &Message) -> bool {
    !matches!(&*review.state(), "pending" | "request_review")
}

/// Gitea files later replies under the review that they answer.
pub fn has_part(review: &Message, author: &str, written: Option<Time>) -> bool {
    review.author().is(author)
        && written <= review.updated_at.or(review.created_at).map(|submitted| submitted + SAME_MOMENT)
}

pub async fn comments_of(api: Repo<'_>, number: i64, review: i64) -> Result<Vec<Message>, Fault> {
    if api.is_gitea() {
        return api.list(&format!("/pulls/{number}/reviews/{review}/comments")).await;
    }
    // The list under the review itself lacks line numbers.
    let all: Vec<Message> = api.list(&format!("/pulls/{number}/comments")).await?;
    Ok(all.into_iter().filter(|comment| comment.pull_request_review_id == Some(review)).collect())
}

pub async fn inline_comments(api: Repo<'_>, number: i64) -> Result<Vec<Message>, Fault> {
    let reviews = if api.is_gitea() { api.list(&format!("/pulls/{number}/reviews")).await? } else { Vec::new() };
    all_comments(api, number, &reviews).await
}

/// Every inline comment of a pull request whose reviews are known.
pub async fn all_comments(api: Repo<'_>, number: i64, reviews: &[Message]) -> Result<Vec<Message>, Fault> {
    if !api.is_gitea() {
        return api.list(&format!("/pulls/{number}/comments")).await;
    }
    let mut all = Vec::new();
    for review in reviews.iter().filter(|review| is_submitted(review)) {
        all.extend(comments_of(api, number, review.id).await?);
    }
    Ok(all)
}

/// Gitea's webhook brings a reply in a review thread as a plain comment. This gives it its place.
pub async fn locate(api: Repo<'_>, about: &About, trigger: &mut Trigger) -> Result<(), Fault> {
    if api.is_gitea() && about.on_pull && about.form == Form::Comment && trigger.revises.is_none() {
        let inline = inline_comments(api, about.number).await?;
        if let Some(comment) = inline.iter().find(|comment| comment.id == about.id) {
            (trigger.text, trigger.address) = (inline_text(comment, true), Some(Address::Inline(about.id).to_string()));
        }
    }
    Ok(())
}

/// If the trigger is a new inline comment of a review, stores that review and returns its trigger.
pub async fn whole_of(
    github: &GitHub,
    port: &Port,
    repo: &Repository,
    about: &About,
    trigger: &Trigger,
) -> Result<Option<TriggerId>, Fault> {
    let Some(id) = about.review.filter(|_| about.form == Form::Inline && trigger.revises.is_none()) else {
        return Ok(None);
    };
    let path = repo.path();
    let api = github.api.repo(&path);
    let review: Option<Message> = unless_refused(api.get(&format!("/pulls/{}/reviews/{id}", about.number)).await)?;
    let Some(review) = review.filter(|it| is_submitted(it) && has_part(it, &about.author.login, about.at)) else {
        return Ok(None);
    };
    let event =
        Said::review(about.number, &review, api.is_gitea()).event(repo, &github.me(port).await?, api.is_gitea());
    match github.receive(port, repo, Event { revision: Revision::Original, ..event }).await? {
        Hooked::Stored(receipt) => Ok(Some(receipt.trigger_id)),
        _ => Ok(None),
    }
}

/// Gives a review's trigger the text of all its parts, and returns them. The inner error says why it asks for nothing.
pub async fn gather(
    github: &GitHub,
    port: &Port,
    api: Repo<'_>,
    about: &About,
    trigger: &mut Trigger,
) -> Result<Result<Vec<Message>, &'static str>, Fault> {
    let (me, api) = (github.me(port).await?, api.with_html());
    let review: Message = api.get(&format!("/pulls/{}/reviews/{}", about.number, about.id)).await?;
    let mut comments = comments_of(api, about.number, about.id).await?;
    comments.retain(|comment| has_part(&review, &comment.author().login, comment.created_at));
    if comments.iter().any(|comment| me.wrote(comment)) {
        return Ok(Err("it is the agent's own answer"));
    }
    for comment in comments.iter_mut().filter(|it| !has_part(&review, &it.author().login, it.updated_at)) {
        let editor = editor::of(api, comment.node_id.as_deref()).await?;
        if editor.is_none_or(|editor| editor.is_some_and(|editor| !review.author().is(&editor.login))) {
            *comment = Message { body: Some(LEFT_OUT.into()), body_html: None, assets: None, ..comment.clone() };
        }
    }
    // As it was when its sender was settled, whatever it has been made to say since.
    let summary = summary_in(&trigger.text).to_owned();
    trigger.addressed =
        mentions(&summary, &me.handle) || comments.iter().any(|part| mentions(&visible(part.body()), &me.handle));
    let verdict = match &*review.state() {
        "approved" if comments.is_empty() && !trigger.addressed => return Ok(Err("an approval asks for nothing")),
        "approved" => APPROVES,
        "changes_requested" | "request_changes" => OBJECTS,
        _ if comments.is_empty() && summary.is_empty() => return Ok(Err("the review is empty")),
        _ => "",
    };
    trigger.address = Some(match &comments[..] {
        [] => Address::Top.to_string(),
        [only] if summary.is_empty() => Address::Inline(only.id).to_string(),
        [first, ..] => Address::ReviewWith(first.id).to_string(),
    });
    let parts = [verdict.into(), summary].into_iter().chain(comments.iter().map(|it| inline_text(it, api.is_gitea())));
    trigger.text = Vec::from_iter(parts.filter(|part| !part.is_empty())).join("\n\n");
    comments.push(review);
    Ok(Ok(comments))
}
