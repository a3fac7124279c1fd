//! What a Worker reads of the forge: a discussion, a diff, or what failed.

use reqwest::Method;

use super::{
    api::Repo,
    ci,
    markdown::visible,
    review,
    said::inline_text,
    wire::{Message, Pull, Repository},
};
use crate::{
    source::{
        Fault,
        forge::{Aspect, Look},
    },
    store::Time,
    text::{self, clip, headline},
};

const BODY_CHARS: usize = 15_000;
const COMMENT_CHARS: usize = 4000;
const ALL_COMMENTS_CHARS: usize = 30_000;

pub async fn look(api: Repo<'_>, Look { aspect, number, until }: Look) -> Result<String, Fault> {
    match (aspect, number) {
        (Aspect::Discussion, Some(number)) => Ok(discussion(api, number, until).await?.0),
        (Aspect::Diff, Some(number)) => {
            let route = format!("/pulls/{number}{}", if api.is_gitea() { ".diff" } else { "" });
            let reply = api.accepting("application/vnd.github.diff").request(Method::GET, &route, None).await?;
            Ok(text::from_bytes(&reply.ok()?.body))
        }
        (Aspect::Ci, Some(number)) => {
            ci::report(api, &api.get::<Pull>(&format!("/pulls/{number}")).await?.head.sha).await
        }
        (Aspect::Ci, None) => match ci::default_head(api, &api.get::<Repository>("").await?).await? {
            Some((_, head)) => ci::report(api, &head).await,
            None => Err(Fault::Final("the repository has no default branch".into())),
        },
        (_, None) => Err(Fault::Final("give the `number` of an issue or a pull request".into())),
    }
}

/// The text, and the messages in it.
pub async fn discussion(api: Repo<'_>, number: i64, until: Option<Time>) -> Result<(String, Vec<Message>), Fault> {
    let issue: Message = api.get(&format!("/issues/{number}")).await?;
    let mut said: Vec<Message> = api.list(&format!("/issues/{number}/comments")).await?;
    let title = headline(&visible(issue.title.as_deref().unwrap_or_default()), 300);
    let mut text = format!("#{number}, {}, by {}: {title}", issue.state(), issue.author().login);
    if issue.pull_request.is_some() {
        let pull: Pull = api.get(&format!("/pulls/{number}")).await?;
        let place = if pull.branch_in(api.path).is_some() { "" } else { ", in a fork," };
        text += &format!("\nA pull request from {}{place} into {}.", pull.head.r#ref, pull.base.r#ref);
        let mut reviews: Vec<Message> = api.list(&format!("/pulls/{number}/reviews")).await?;
        reviews.retain(review::is_submitted);
        said.extend(review::all_comments(api, number, &reviews).await?);
        said.extend(reviews.into_iter().filter(|review| !review.body().trim().is_empty()));
    }
    text += &format!("\n\n{}", clip(&visible(issue.body()), BODY_CHARS));
    said.retain(|message| until.is_none_or(|until| message.created_at <= Some(until)));
    said.sort_by_key(|message| message.created_at);

    // Of a long discussion the end matters most.
    let mut room = ALL_COMMENTS_CHARS;
    let entries = said.iter().rev().map(|message| {
        let words = if message.path.is_some() { inline_text(message, api.is_gitea()) } else { visible(message.body()) };
        format!("\n\n--- {} wrote:\n{}", message.author().login, clip(&words, COMMENT_CHARS))
    });
    let kept =
        Vec::from_iter(entries.take_while(|entry| room.checked_sub(entry.len()).map(|left| room = left).is_some()));
    if kept.len() < said.len() {
        text += &format!("\n\n--- {} earlier comments are left out.", said.len() - kept.len());
    }
    text.extend(kept.into_iter().rev());
    Ok((text, [issue].into_iter().chain(said.into_iter().rev()).collect()))
}
