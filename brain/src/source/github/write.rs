//! Comments, answers in review threads, and reactions.

use serde_json::{Value, json};

use super::{
    GitHub,
    api::{Repo, timestamp, unless_refused},
    is_repository,
    markdown::harmless,
    review::inline_comments,
    said::Address,
    sync::OVERLAP,
    wire::Message,
};
use crate::{
    ids::TicketId,
    source::{
        Fault, Outgoing, Port,
        forge::{parse_key, thread_key},
    },
    store::pulls,
    text::headline,
    ticket::pull,
};

/// GitHub takes 65,536 characters, and counts some as two.
const MAX_UTF16_UNITS: usize = 60_000;
const MARKER: &str = "<!-- manyhands ";

pub fn marker(id: &str) -> String {
    format!("{MARKER}{id} -->")
}

/// The ticket that a pull request's marker names.
pub fn ticket_in(body: &str) -> Option<TicketId> {
    body.lines().find_map(|line| line.strip_prefix(MARKER)?.strip_suffix(" -->")?.parse().ok())
}

pub fn is_marked(body: &str) -> bool {
    body.lines().any(|line| line.starts_with(MARKER))
}

/// The automated-agent line, then `facts`, which code wrote, and then the rest of the text, which pings nobody.
/// Nothing follows that text but the marker, since it could leave a code block open.
pub fn compose(text: &str, facts: impl IntoIterator<Item = String>, marker_id: &str) -> String {
    let is_plain_line = |first: &str| first.len() < 1000 && !first.contains(['\n', '`', '~']);
    let (first, rest) = text.split_once("\n\n").filter(|(first, _)| is_plain_line(first)).unwrap_or(("", text));
    let fits = |text: &str| text.encode_utf16().count() <= MAX_UTF16_UNITS;
    let (mut body, mut kept) = (harmless(rest), rest.len());
    while !fits(&body) {
        kept = rest.floor_char_boundary(kept / 10 * 9);
        body = harmless(&rest[..kept]) + "\n\n(Cut here. The ticket has all of it.)";
    }
    let parts = [harmless(first), Vec::from_iter(facts).join(" · "), body, marker(marker_id)];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n\n")
}

pub fn ticket_link(port: &Port, post: &Outgoing) -> Option<String> {
    Some(format!("[{}]({})", post.ticket?, post.link(port)?))
}

fn repository<'a>(github: &'a GitHub, post: &'a Outgoing) -> Result<(Repo<'a>, Option<i64>), Fault> {
    match parse_key(&post.thread_key) {
        (path, number) if is_repository(path) => Ok((github.api.repo(path), number)),
        _ => Err(Fault::Final(format!("the thread `{}` is not of the form owner/name#12", post.thread_key))),
    }
}

fn address(post: &Outgoing) -> Option<Address> {
    post.address.as_deref()?.parse().ok()
}

pub async fn react(github: &GitHub, post: &Outgoing) -> Result<(), Fault> {
    let (api, number) = repository(github, post)?;
    let route = match (address(post), number) {
        (Some(Address::Inline(id) | Address::ReviewWith(id)), _) if !api.is_gitea() => format!("/pulls/comments/{id}"),
        (Some(Address::Inline(id) | Address::ReviewWith(id) | Address::Comment(id)), _) => {
            format!("/issues/comments/{id}")
        }
        (Some(Address::Top), Some(number)) => format!("/issues/{number}"),
        _ => return Ok(()),
    };
    // It may have been deleted meanwhile.
    unless_refused(api.post::<Value>(&format!("{route}/reactions"), json!({"content": "eyes"})).await).map(drop)
}

/// A branch has no discussion. What is said of it goes to its ticket's pull request, or to an issue of its own.
async fn number_for(port: &Port, post: &Outgoing, own: Option<i64>) -> Result<Option<i64>, Fault> {
    let (None, Some(ticket)) = (own, post.ticket) else { return Ok(own) };
    let pull = pulls::of_ticket(&mut *port.brain.db.conn().await?, ticket).await?.and_then(|pull| pull.number);
    Ok(port.cursor(&format!("issue of {ticket}")).await?.or(pull))
}

async fn adopt_issue(port: &Port, post: &Outgoing, path: &str, issue: &Message) -> Result<String, Fault> {
    if let Some(ticket) = post.ticket {
        let key = &thread_key(path, issue.number);
        pull::follow(&port.brain, ticket, pull::Started { source: port.name(), key, pull: None }).await?;
        port.set_cursor(&format!("issue of {ticket}"), &issue.number).await?;
    }
    Ok(name(issue))
}

fn name(message: &Message) -> String {
    message.html_url.clone().unwrap_or_else(|| message.id.to_string())
}

/// The inline comment that a post answers. Only the first answer belongs in its thread.
fn answered(post: &Outgoing) -> Option<i64> {
    match address(post) {
        Some(Address::Inline(id)) if post.is_first_answer => Some(id),
        _ => None,
    }
}

pub async fn send(github: &GitHub, port: &Port, post: &Outgoing) -> Result<String, Fault> {
    let (api, own) = repository(github, post)?;
    let number = number_for(port, post, own).await?;
    let elsewhere = post.pull_request.clone().filter(|url| number.is_none_or(|it| !url.ends_with(&format!("/{it}"))));
    let facts = [post.mention.as_ref().map(|login| format!("@{login}")), elsewhere, ticket_link(port, post)];
    let body = compose(&post.text, facts.into_iter().flatten(), &post.marker);
    let Some(number) = number else {
        let branch = post.thread_key.split_once('@').map_or(api.path, |(_, branch)| branch);
        let title = format!("About the failure on {}", headline(branch, 100));
        let issue = api.post("/issues", json!({"title": title, "body": body})).await?;
        return adopt_issue(port, post, api.path, &issue).await;
    };
    // If the review thread is gone, the answer still belongs on the pull request.
    if let Some(id) = answered(post)
        && let Some(sent) = unless_refused(reply(api, number, id, &body).await)?.flatten()
    {
        return Ok(name(&sent));
    }
    Ok(name(&api.post(&format!("/issues/{number}/comments"), json!({"body": body})).await?))
}

async fn reply(api: Repo<'_>, number: i64, id: i64, body: &str) -> Result<Option<Message>, Fault> {
    let Some(comment) = inline_comments(api, number).await?.into_iter().find(|comment| comment.id == id) else {
        return Ok(None);
    };
    if !api.is_gitea() {
        let top = comment.in_reply_to_id.unwrap_or(id);
        return api.post(&format!("/pulls/{number}/comments/{top}/replies"), json!({"body": body})).await;
    }
    // Gitea's API has no replies. Its pages show the comments on one line as one conversation.
    let (new, old) = (comment.position.unwrap_or(0), comment.original_position.unwrap_or(0));
    let comments = json!([{"path": comment.path, "new_position": new, "old_position": old, "body": body}]);
    api.post(&format!("/pulls/{number}/reviews"), json!({"event": "COMMENT", "comments": comments})).await
}

pub async fn find(github: &GitHub, port: &Port, post: &Outgoing) -> Result<Option<String>, Fault> {
    let (api, own) = repository(github, post)?;
    let (me, marker) = (github.me(port).await?, marker(&post.marker));
    let is_it = |message: &Message| message.body().contains(&marker) && me.wrote(message);
    let since = timestamp(post.created_at.min(chrono::Utc::now()) - 10 * OVERLAP);
    let Some(number) = number_for(port, post, own).await? else {
        let issues: Vec<Message> = api.list(&format!("/issues?state=all&since={since}")).await?;
        let Some(issue) = issues.into_iter().find(is_it) else { return Ok(None) };
        return adopt_issue(port, post, api.path, &issue).await.map(Some);
    };
    let mut candidates: Vec<Message> = api.list(&format!("/issues/{number}/comments?since={since}")).await?;
    if answered(post).is_some() {
        candidates.extend(inline_comments(api, number).await?);
    }
    if own.is_none() {
        candidates.push(api.get(&format!("/issues/{number}")).await?);
    }
    Ok(candidates.into_iter().find(is_it).as_ref().map(name))
}

#[test]
fn a_post_begins_with_its_line_fits_and_pings_only_whom_code_names() {
    let body = compose(&format!("By a bot.\n\n@bob {}", "😀".repeat(70_000)), ["@ada".into()], "1");
    assert!(body.starts_with("By a bot.\n\n@ada\n\n@\u{2060}bob") && body.ends_with("\n\n<!-- manyhands 1 -->"));
    assert!(body.encode_utf16().count() < 65_536 && is_marked(&body));
    assert!(!is_marked(&harmless("<!-- manyhands 1 -->")) && !is_marked("> <!-- manyhands 1 -->"));
}
