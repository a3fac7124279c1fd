//! What somebody wrote, as an event. Both roads bring it in one shape and give it one key.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{
    Me,
    complete::Details,
    editor::UNKNOWN,
    markdown::{fenced, mentions, visible},
    review,
    wire::{Message, Repository, User},
    write,
};
use crate::{
    source::{Event, Revision, forge::thread_key},
    states::Sender,
    store::Time,
    text::headline,
    ticket::review::tag,
};

const HUNK_LINES: usize = 8;
const NEW: std::time::Duration = std::time::Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Form {
    /// The opening text of an issue or a pull request.
    Body,
    Comment,
    Inline,
    Review,
}

/// Where a message is, for its reaction and its answer.
#[derive(Clone, Copy, PartialEq)]
pub enum Address {
    Top,
    Comment(i64),
    /// Answers go into its review thread.
    Inline(i64),
    /// A review takes no reaction, so its first inline comment does.
    ReviewWith(i64),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Top => f.write_str("top"),
            Self::Comment(id) => write!(f, "comment {id}"),
            Self::Inline(id) => f.write_str(&crate::ticket::review::address(*id)),
            Self::ReviewWith(id) => write!(f, "review {id}"),
        }
    }
}

impl FromStr for Address {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let id = text.split_once(' ').and_then(|(_, id)| id.parse().ok()).unwrap_or_default();
        let all = [Self::Top, Self::Comment(id), Self::Inline(id), Self::ReviewWith(id)];
        all.into_iter().find(|address| address.to_string() == text).ok_or(())
    }
}

pub enum Change {
    None,
    /// `before` is the old text, if the body is what changed.
    Edited {
        by: User,
        before: Option<String>,
    },
    /// Polling shows that it may have been edited, but not by whom.
    Possible,
    Deleted {
        by: User,
    },
}

pub struct Said<'a> {
    pub form: Form,
    pub number: i64,
    pub on_pull: bool,
    pub message: &'a Message,
    pub change: Change,
}

/// What completing it needs. The text is not among it, since that is stored only with its secrets masked.
#[derive(Serialize, Deserialize)]
pub struct About {
    pub form: Form,
    pub number: i64,
    pub on_pull: bool,
    pub id: i64,
    pub author: User,
    pub at: Option<Time>,
    pub review: Option<i64>,
    /// Names it to the API that knows its editor.
    pub node: Option<String>,
    /// It was read before the agent's own name was known.
    pub is_provisional: bool,
}

/// With its file, its line as the reviewer saw it, and the code that it is about.
pub fn inline_text(comment: &Message, is_gitea: bool) -> String {
    let lines =
        if is_gitea { [comment.position, comment.original_position] } else { [comment.original_line, comment.line] };
    let line = lines.into_iter().flatten().find(|line| *line > 0).map(|line| format!(", line {line}"));
    let hunk = Vec::from_iter(comment.diff_hunk.as_deref().unwrap_or_default().lines());
    let hunk = hunk[hunk.len().saturating_sub(HUNK_LINES)..].join("\n");
    let code = if hunk.is_empty() { hunk } else { fenced("diff", &crate::text::clip(&hunk, 2000)) + "\n" };
    let file = headline(comment.path.as_deref().unwrap_or_default(), 300).replace('`', "'");
    format!("{} `{file}`{}:\n{code}{}", tag(comment.id), line.unwrap_or_default(), visible(comment.body()))
}

impl Me {
    /// The token may be a person's own, so only a marked post is the agent's.
    pub fn wrote(&self, message: &Message) -> bool {
        write::is_marked(message.body()) && self.login.as_ref().is_none_or(|login| message.author().is(login))
    }
}

impl<'a> Said<'a> {
    /// A review as the API has it.
    pub fn review(number: i64, message: &'a Message, is_gitea: bool) -> Self {
        let change = super::revisions::change_of(Form::Review, message, is_gitea);
        Self { form: Form::Review, number, on_pull: true, message, change }
    }

    pub fn key(&self, path: &str, is_gitea: bool) -> String {
        match self.form {
            Form::Body => thread_key(path, self.number),
            // Gitea's webhook brings the edit of a summary as that of a comment.
            Form::Review if let Some(id) = self.message.summary_comment().filter(|_| is_gitea) => {
                format!("{path} comment {id}")
            }
            Form::Review => format!("{path} review {}", self.message.id),
            // Gitea numbers both kinds together, and its webhooks bring a reply in a review thread as a comment.
            Form::Inline if !is_gitea => format!("{path} inline {}", self.message.id),
            Form::Comment | Form::Inline => format!("{path} comment {}", self.message.id),
        }
    }

    pub fn event(&self, repo: &Repository, me: &Me, is_gitea: bool) -> Event {
        let Self { form, number, on_pull, message, change } = self;
        let (path, body) = (repo.path(), visible(message.body()));
        // The author's edit of a new message may have overtaken it. If that has come, it has had its mention.
        let stands_for_it = matches!(change, Change::Edited { by, .. }
            if message.author().is(&by.login) && message.created_at > Some(chrono::Utc::now() - NEW));
        let is_new_mention = match change {
            Change::Edited { before, .. } if !stands_for_it => {
                before.as_ref().is_some_and(|old| !mentions(&visible(old), &me.handle))
            }
            _ => true,
        };
        let addressed = is_new_mention && mentions(&body, &me.handle);
        let (kind, address, text) = match form {
            Form::Body => {
                let title = headline(&visible(message.title.as_deref().unwrap_or_default()), 300);
                (if *on_pull { "pull_request" } else { "issue" }, Address::Top, format!("{title}\n\n{body}"))
            }
            Form::Comment => ("comment", Address::Comment(message.id), body),
            Form::Inline => ("review", Address::Inline(message.id), inline_text(message, is_gitea)),
            Form::Review => ("review", Address::Top, review::summary_alone(&body)),
        };
        let (actor, revision) = match change {
            Change::None => (message.author(), Revision::Original),
            Change::Possible => (User { login: UNKNOWN.into(), r#type: None }, Revision::Edit),
            Change::Edited { by, .. } => (by.clone(), Revision::Edit),
            Change::Deleted { by } => (by.clone(), Revision::Deletion),
        };
        let sender = if me.wrote(message) { Sender::Ourselves } else { actor.sender() };
        let about = About {
            form: *form,
            number: *number,
            on_pull: *on_pull,
            id: message.id,
            author: message.author(),
            at: message.created_at,
            review: message.pull_request_review_id,
            node: message.node_id.clone(),
            is_provisional: me.login.is_none() && (stands_for_it || matches!(change, Change::None)),
        };
        let changed_at = match (form, change) {
            // GitHub gives the edit of a review no time.
            (Form::Review, Change::Edited { .. }) => message.created_at.max(Some(chrono::Utc::now())),
            (Form::Body, _) if revision != Revision::Edit => None,
            _ => message.updated_at,
        };
        Event {
            sender,
            kind: kind.into(),
            addressed,
            revision,
            at: changed_at.or(message.created_at),
            address: Some(address.to_string()),
            details: (sender != Sender::Ourselves).then(|| Details::Said(repo.clone(), about).into()),
            ..Event::message(self.key(&path, is_gitea), thread_key(&path, *number), actor.login, text)
        }
    }
}
