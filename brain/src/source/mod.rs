//! Sources: the services through which people and systems talk to the agent.
//!
//! A source is a folder with one [`Source`], and one line in [`KINDS`]. It speaks its service's language, and leaves
//! storing, deduplicating, leasing, retrying and reporting its health to the files beside this one.

mod arrivals;
pub mod attachment;
mod calendar;
mod catch_up;
mod chat;
mod event;
mod fault;
mod feishu;
mod files;
pub mod forge;
pub mod github;
pub mod http;
mod lease;
mod limits;
mod mail;
mod markdown;
mod port;
mod sender;
mod settings;
mod slack;
mod socket;

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
    sync::{Arc, Mutex},
    time::Instant,
};

use anyhow::{Context, bail};
use axum::http::HeaderMap;
use bytes::Bytes;
pub use chat::ADDED_WORDS;
pub use event::{Completion, DELETED, EDITED, Event, Revision};
pub use fault::{Fault, guarded};
use futures_util::future::BoxFuture;
pub use lease::start;
pub use limits::Limits;
pub use port::{Part, Port};
pub use sender::Outgoing;
use serde_json::Value;
pub use settings::Settings;
use tokio::sync::Notify;

use crate::{
    ids::SpaceId,
    store::triggers::{Receipt, Trigger},
};

const KINDS: &[Kind] = &[github::KIND, slack::KIND, feishu::KIND, mail::KIND, calendar::KIND];

pub const NO_DETAILS: &str = "[]";

pub struct Kind {
    /// In the Policy, in `/triggers/NAME`, in `[sources.NAME]` and in `BRAIN_NAME_…`.
    pub name: &'static str,
    pub channel: Channel,
    /// It makes no network call.
    pub build: fn(&Settings) -> Built,
}

/// None if the settings do not turn the source on.
pub type Built = anyhow::Result<Option<Arc<dyn Source>>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Channel {
    /// Gets the Router's few words.
    Chat,
    /// Gets the Worker's whole report, after a line that says who wrote it.
    WriteUp,
}

/// With that of the API.
pub fn names() -> Vec<&'static str> {
    [crate::intake::API].into_iter().chain(KINDS.iter().map(|kind| kind.name)).collect()
}

pub fn channel(source: &str) -> Channel {
    KINDS.iter().find(|kind| kind.name == source).map_or(Channel::Chat, |kind| kind.channel)
}

/// What a source's methods return: `Box::pin(async move { … })`.
pub type Call<'a, T> = BoxFuture<'a, Result<T, Fault>>;

pub trait Source: Send + Sync {
    /// For `brain doctor`: tries the credentials, and says as whom the source is connected. A fault names its fix.
    fn check(&self) -> Call<'_, String>;

    /// Verifies a request to `/triggers/NAME` and stores its event. It runs on any replica, and must be quick.
    fn webhook<'a>(&'a self, _: &'a Port, _: &'a HeaderMap, _body: &'a Bytes) -> Call<'a, Hooked> {
        Box::pin(async { Ok(Hooked::Malformed("this source takes no webhooks".into())) })
    }

    /// Polls, or holds a long connection, on one replica at a time. It can be dropped at any await, and is called
    /// again, after a pause, whenever it returns. It calls [`Port::listening`] once it has reached the service.
    fn listen<'a>(&'a self, _: &'a Port) -> Call<'a, ()> {
        Box::pin(std::future::pending())
    }

    /// Fetches what an [`Event`] with `details` lacks. If that fails for good, the trigger goes on as it was stored.
    /// A schedule's run for a teammate comes with [`NO_DETAILS`], to be vouched for again.
    fn complete<'a>(&'a self, _: &'a Port, _: &'a Trigger, _details: Value) -> Call<'a, Completion> {
        Box::pin(async { Ok(Completion::default()) })
    }

    fn forge(&self) -> Option<&dyn forge::Forge> {
        None
    }

    /// Shows receipt of the message at `post.address` with a reaction. It may be repeated.
    fn acknowledge<'a>(&'a self, _: &'a Port, _post: &'a Outgoing) -> Call<'a, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Sends a post with its marker, and returns the service's id for it.
    fn send<'a>(&'a self, port: &'a Port, post: &'a Outgoing) -> Call<'a, String>;

    /// Asked before every retry: the id of the post, if an earlier try reached the service. A service that itself
    /// drops a repeated marker needs no search.
    fn find<'a>(&'a self, port: &'a Port, post: &'a Outgoing) -> Call<'a, Option<String>>;

    /// The key of the thread that a post has started, if it has, as one to a whole channel does.
    fn thread_opened(&self, _post: &Outgoing, _outside_id: &str) -> Option<String> {
        None
    }
}

/// The answer to a webhook.
pub enum Hooked {
    /// 202, with the ids.
    Stored(Receipt),
    /// 200, with this body.
    Answered(Value),
    /// 401.
    Unsigned(String),
    /// 400.
    Malformed(String),
}

/// A source that the settings turn on.
pub struct Configured {
    pub name: &'static str,
    pub source: Arc<dyn Source>,
    /// Where its threads go, unless an event says otherwise.
    space: String,
    /// The ids of the spaces that its events have named, and when each was read.
    spaces: Mutex<HashMap<String, (SpaceId, Instant)>>,
    has_posts: Notify,
    has_arrivals: Notify,
}

#[derive(Default)]
pub struct Sources(Vec<Arc<Configured>>);

impl Sources {
    /// `tables` are brain.toml's `[sources.NAME]`, whose paths start from `folder`.
    pub fn configure(
        mut tables: BTreeMap<String, toml::Table>,
        folder: &Path,
        ca_file: Option<&Path>,
        env: &dyn Fn(&str) -> Option<String>,
    ) -> anyhow::Result<Self> {
        let mut sources = Vec::new();
        for Kind { name, build, .. } in KINDS {
            let settings = Settings::new(name, tables.remove(*name).unwrap_or_default(), folder, ca_file, env);
            let configure = || {
                let (space, source) = (settings.space("space", crate::tokens::DEFAULT_SPACE)?, build(&settings)?);
                settings.finish(source.is_some())?;
                let (spaces, has_posts, has_arrivals) = Default::default();
                anyhow::Ok(
                    source.map(|source| Arc::new(Configured { name, source, space, spaces, has_posts, has_arrivals })),
                )
            };
            sources.extend(configure().with_context(|| format!("the source `{name}` is not set up right"))?);
        }
        if let Some(name) = tables.keys().next() {
            let known: Vec<_> = KINDS.iter().map(|kind| kind.name).collect();
            bail!("[sources.{name}] is not a source: use one of {}", known.join(", "));
        }
        Ok(Self(sources))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Configured>> {
        self.0.iter()
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Configured>> {
        self.iter().find(|configured| configured.name == name)
    }

    /// There may be something to complete or to send.
    pub fn wake(&self) {
        for configured in self.iter() {
            configured.has_posts.notify_one();
            configured.has_arrivals.notify_one();
        }
    }
}
