//! Opens a ticket's one pull request, or brings its description up to date. Doing it twice does no harm.

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    GitHub,
    api::{Repo, encode, unless_refused},
    wire::{Message, Pull, Repository},
    write::{compose, marker, ticket_link},
};
use crate::{
    source::{
        Fault, Outgoing, Port,
        forge::{parse_key, thread_key},
    },
    ticket::pull::{self, Proposal},
};

/// What makes a draft in Gitea, and stands for one where GitHub's plan has none.
const DRAFT: &str = "WIP: ";
const TO_DRAFT: &str =
    "mutation($id: ID!) { convertPullRequestToDraft(input: {pullRequestId: $id}) { clientMutationId } }";
const TO_READY: &str =
    "mutation($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) { clientMutationId } }";

pub async fn propose(github: &GitHub, port: &Port, post: &Outgoing) -> Result<String, Fault> {
    let ticket = post.ticket.ok_or(Fault::Final("a pull request needs a ticket".into()))?;
    let proposal = pull::proposal(&port.brain, ticket).await?;
    let api = github.api.repo(parse_key(&post.thread_key).0);
    let facts = [link_to_origin(api, &proposal).await?, ticket_link(port, post)];
    let body = compose(&proposal.text, facts.into_iter().flatten(), &ticket.to_string());
    let base = match &proposal.base {
        Some(base) => base.clone(),
        None => api.get::<Repository>("").await?.default_branch.unwrap_or_default(),
    };
    let found = match proposal.number {
        Some(number) => Some(api.get(&format!("/pulls/{number}")).await?),
        None => of_branch(api, &proposal, &base, &marker(&ticket.to_string())).await?,
    };
    let pull = match found {
        Some(pull) => update(api, pull, &proposal, &body, &marker(&ticket.to_string())).await?,
        None => open(api, &proposal, &base, &body).await?,
    };
    let (key, opened) = (&thread_key(api.path, pull.number), Some((&*pull.html_url, proposal.draft)));
    pull::follow(&port.brain, ticket, pull::Started { source: port.name(), key, pull: opened }).await?;
    // CI may have run already.
    github.nudge.notify_one();
    Ok(pull.html_url)
}

async fn link_to_origin(api: Repo<'_>, proposal: &Proposal) -> Result<Option<String>, Fault> {
    let Some((_, Some(number))) = proposal.origin.as_deref().map(parse_key).filter(|(path, _)| *path == api.path)
    else {
        return Ok(None);
    };
    let origin: Option<Message> = unless_refused(api.get(&format!("/issues/{number}")).await)?;
    let closes = proposal.was_asked_for && origin.is_some_and(|origin| origin.pull_request.is_none());
    Ok(Some(format!("{} #{number}", if closes { "Closes" } else { "See" })))
}

/// A branch's name can come again with a new database, so a closed pull request must have the ticket's marker, and
/// its commit.
async fn of_branch(api: Repo<'_>, proposal: &Proposal, base: &str, marker: &str) -> Result<Option<Pull>, Fault> {
    let found: Vec<Pull> = if api.is_gitea() {
        let route = format!("/pulls/{}/{}", encode(base), proposal.branch);
        let reply = api.request(Method::GET, &route, None).await?;
        let oldest: Option<Pull> = if reply.status == 404 { None } else { reply.json()? };
        match oldest {
            Some(pull) if !pull.is_open() => [pull].into_iter().chain(api.list("/pulls?state=open").await?).collect(),
            other => other.into_iter().collect(),
        }
    } else {
        let owner = api.path.split('/').next().unwrap_or_default();
        api.list(&format!("/pulls?state=all&head={}", encode(&format!("{owner}:{}", proposal.branch)))).await?
    };
    let was_ours = |pull: &Pull| {
        pull.body.as_ref().is_some_and(|body| body.contains(marker)) && proposal.commits.contains(&pull.head.sha)
    };
    Ok(found
        .into_iter()
        .find(|pull| pull.branch_in(api.path) == Some(&proposal.branch) && (pull.is_open() || was_ours(pull))))
}

async fn open(api: Repo<'_>, proposal: &Proposal, base: &str, body: &str) -> Result<Pull, Fault> {
    let title = super::markdown::harmless(&proposal.title);
    let request = |title: &str| json!({"title": title, "body": body, "head": proposal.branch, "base": base});
    if proposal.draft && !api.is_gitea() {
        let mut draft = request(&title);
        draft["draft"] = true.into();
        let reply = api.request(Method::POST, "/pulls", Some(draft)).await?;
        if reply.status != 422 || !reply.message().to_lowercase().contains("draft") {
            return created(reply);
        }
    }
    let title = if proposal.draft { format!("{DRAFT}{title}") } else { title };
    created(api.request(Method::POST, "/pulls", Some(request(&title))).await?)
}

fn created(reply: super::api::Reply) -> Result<Pull, Fault> {
    if reply.status == 409 || reply.message().contains("already exists") {
        return Err(Fault::Passing("the branch has just got a pull request, which the next try will find".into()));
    }
    reply.json()
}

/// What people have added below the marker stays. If they have removed the marker, the description is theirs.
async fn update(api: Repo<'_>, pull: Pull, proposal: &Proposal, body: &str, marker: &str) -> Result<Pull, Fault> {
    let (old, mut changes) = (pull.body.as_deref().unwrap_or_default(), json!({}));
    if let Some(new) = old.split_once(marker).map(|(_, theirs)| format!("{body}{theirs}")).filter(|new| new != old) {
        changes["body"] = new.into();
    }
    // Only a change of verdict is passed on, so that a person's own choice stands.
    if proposal.was_draft.is_some_and(|was| was != proposal.draft) && pull.is_open() {
        let plain = pull.title.strip_prefix(DRAFT);
        let mut is_done = !api.is_gitea() && pull.draft == proposal.draft && plain.is_none();
        if let Some(node) = pull.node_id.as_ref().filter(|_| !is_done && plain.is_none()) {
            is_done =
                unless_refused(api.graphql(if proposal.draft { TO_DRAFT } else { TO_READY }, node).await)?.is_some();
        }
        match plain {
            Some(plain) if !proposal.draft => changes["title"] = plain.into(),
            None if proposal.draft && !is_done => changes["title"] = format!("{DRAFT}{}", pull.title).into(),
            _ => {}
        }
    }
    if changes != json!({}) {
        api.request(Method::PATCH, &format!("/pulls/{}", pull.number), Some(changes)).await?.json::<Value>()?;
    }
    Ok(pull)
}
