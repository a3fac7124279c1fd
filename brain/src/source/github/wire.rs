//! The parts of the service's JSON that are read. Webhooks and the REST API, in both dialects, share these shapes.

use serde::{Deserialize, Serialize, de::IgnoredAny};

use crate::{states::Sender, store::Time};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct User {
    pub login: String,
    #[serde(alias = "__typename")]
    pub r#type: Option<String>,
}

impl User {
    /// A deleted account comes as null.
    pub fn or_ghost(user: &Option<Self>) -> Self {
        user.clone().unwrap_or(Self { login: "ghost".into(), r#type: None })
    }

    pub fn is(&self, login: &str) -> bool {
        self.login.eq_ignore_ascii_case(login)
    }

    /// GraphQL leaves the ending off a bot's login.
    pub fn with_whole_login(self) -> Self {
        let lacks_ending = self.sender() == Sender::Bot && !self.login.ends_with("[bot]");
        Self { login: self.login + if lacks_ending { "[bot]" } else { "" }, ..self }
    }

    pub fn sender(&self) -> Sender {
        if self.r#type.as_deref() == Some("Bot") { Sender::Bot } else { Sender::Human }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Repository {
    pub full_name: String,
    #[serde(default)]
    private: bool,
    /// In Gitea, seen only by its organization.
    #[serde(default)]
    internal: bool,
    pub default_branch: Option<String>,
    #[serde(skip_serializing)]
    pub permissions: Option<Permissions>,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Permissions {
    #[serde(default)]
    pub admin: bool,
}

impl Repository {
    pub fn path(&self) -> String {
        self.full_name.to_lowercase()
    }

    pub fn is_public(&self) -> bool {
        !self.private && !self.internal
    }
}

/// An issue, a pull request, a comment, a review or an inline comment.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Message {
    pub id: i64,
    pub node_id: Option<String>,
    pub user: Option<User>,
    pub body: Option<String>,
    pub body_html: Option<String>,
    pub assets: Option<Vec<Asset>>,
    pub html_url: Option<String>,
    #[serde(alias = "submitted_at")]
    pub created_at: Option<Time>,
    pub updated_at: Option<Time>,
    pub state: Option<String>,

    pub number: i64,
    pub title: Option<String>,
    pub pull_request: Option<IgnoredAny>,

    pub path: Option<String>,
    pub line: Option<i64>,
    pub original_line: Option<i64>,
    /// In Gitea, the line in the new file or, failing that, in the old one.
    pub position: Option<i64>,
    pub original_position: Option<i64>,
    pub diff_hunk: Option<String>,
    pub in_reply_to_id: Option<i64>,
    pub pull_request_review_id: Option<i64>,
    pub pull_request_url: Option<String>,
}

impl Message {
    pub fn author(&self) -> User {
        User::or_ghost(&self.user)
    }

    pub fn body(&self) -> &str {
        self.body.as_deref().unwrap_or_default()
    }

    /// The number of what a comment is on, and whether that is a pull request, from the address of Gitea's page.
    pub fn place(&self) -> Option<(i64, bool)> {
        let (list, number) = self.html_url.as_deref()?.split('#').next()?.rsplit_once('/')?;
        Some((number.parse().ok()?, list.ends_with("/pulls")))
    }

    /// The comment in which Gitea keeps a review's summary.
    pub fn summary_comment(&self) -> Option<i64> {
        self.html_url.as_deref()?.split_once("#issuecomment-")?.1.parse().ok()
    }

    /// Webhooks have it in lower case and the REST API in upper case.
    pub fn state(&self) -> String {
        self.state.as_deref().unwrap_or_default().to_lowercase()
    }
}

#[derive(Clone, Deserialize)]
pub struct Asset {
    pub browser_download_url: String,
}

#[derive(Deserialize)]
pub struct Pull {
    pub number: i64,
    pub node_id: Option<String>,
    pub html_url: String,
    pub title: String,
    pub body: Option<String>,
    pub state: String,
    pub merged_at: Option<Time>,
    #[serde(default)]
    pub draft: bool,
    /// Null while GitHub works it out.
    pub mergeable: Option<bool>,
    pub head: Side,
    pub base: Side,
}

#[derive(Deserialize)]
pub struct Side {
    pub r#ref: String,
    pub sha: String,
    pub repo: Option<Repository>,
}

impl Pull {
    pub fn is_open(&self) -> bool {
        self.state == "open"
    }

    /// Its branch, unless that is in a fork.
    pub fn branch_in(&self, path: &str) -> Option<&str> {
        self.head.repo.as_ref().is_some_and(|repo| repo.path() == path).then_some(&self.head.r#ref)
    }
}

/// An entry of GitHub's issue events or of Gitea's timeline.
#[derive(Deserialize)]
pub struct IssueEvent {
    pub id: i64,
    #[serde(alias = "type")]
    pub event: String,
    #[serde(alias = "user")]
    pub actor: Option<User>,
    /// For an assignment GitHub may put the assignee in `actor`.
    pub assigner: Option<User>,
    pub assignee: Option<User>,
    pub label: Option<Label>,
    pub created_at: Time,
    /// In Gitea, "1" if a label was added.
    pub body: Option<String>,
    #[serde(default)]
    pub removed_assignee: bool,
}

#[derive(Deserialize)]
pub struct Label {
    pub name: String,
}
