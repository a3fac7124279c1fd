//! A source's way into the brain.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    Configured, DELETED, EDITED, Event, Fault, Revision,
    attachment::{self, Attachment},
};
use crate::{
    brain::Brain,
    error::Result,
    gate::mark::{Marks, covering, mark},
    hints::Hint,
    ids::SpaceId,
    intake,
    policy::Policy,
    store::{
        self, Conn, chats,
        intake::{Delivered, NewTrigger, Row, Stored},
        sources, spaces,
        triggers::{self, Receipt, Trigger},
    },
    text::Text,
    tokens,
};

/// How long a space's id is believed. Only a restored database changes it.
const SPACE_LIFETIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Port {
    pub brain: Arc<Brain>,
    pub(super) configured: Arc<Configured>,
}

/// What can fail by itself.
#[derive(Clone, Copy)]
pub enum Part {
    Listening,
    CatchingUp,
    Fetching,
    Sending,
}

impl Port {
    pub fn to(brain: &Arc<Brain>, source: &str) -> Option<Self> {
        Some(Self { brain: brain.clone(), configured: brain.sources.get(source)?.clone() })
    }

    pub fn name(&self) -> &'static str {
        self.configured.name
    }

    pub fn source(&self) -> &dyn super::Source {
        &*self.configured.source
    }

    /// Stores an event, once, and returns when it is committed. None for the deletion of a message never seen.
    pub async fn receive(&self, event: Event) -> Result<Option<Receipt>> {
        let (mut key, mut kind, mut addressed) = (event.key, event.kind, event.addressed);
        let (mut text, mut thread_key) = (intake::fit(&event.text), event.thread);
        let original = if event.revision == Revision::Original { None } else { self.seen(&key).await? };
        let space = match (&original, event.revision) {
            (None, Revision::Deletion) => return Ok(None),
            (None, _) => self.space_named(event.space.as_ref().unwrap_or(&self.configured.space)).await?,
            (Some(original), revision) => {
                let mut conn = self.brain.db.conn().await?;
                let latest = triggers::latest_revision(&mut conn, original.id).await?;
                let latest = latest.as_ref().unwrap_or(original);
                let past = chats::versions(&mut conn, original.id).await?;
                addressed &= !past.addressed;
                let is_stale = event.at.is_some() && event.at < past.newest;
                if latest.event == DELETED
                    || revision == Revision::Edit && (is_stale || latest.text == text && !addressed)
                {
                    return Ok(Some(latest.receipt()));
                }
                if revision == Revision::Edit {
                    // Two roads that bring one edit at once agree on this key, and a return to an old text does not.
                    key = format!("{} {EDITED} {}", latest.id, hex::encode(&Sha256::digest(&text)[..8]));
                    kind = EDITED.into();
                } else {
                    (key, kind, addressed) = (format!("{} {DELETED}", original.id), DELETED.into(), false);
                    text = format!("{} was deleted.", original.id);
                }
                thread_key = original.thread_key.clone();
                original.space
            }
        };
        let details = event.details.as_ref().map(Value::to_string);
        let new = NewTrigger {
            space,
            source: self.name(),
            thread_key: &thread_key,
            account: &Text::from(event.account),
            sender: event.sender,
            key: Some(&key),
            event: &kind,
            addressed,
            text: &text,
            schedule: None,
            target: None,
            delivered: Delivered {
                address: event.address.as_deref(),
                revises: original.map(|original| original.id),
                remote: event.remote.as_deref(),
                said_at: event.at,
                void: event.void.as_deref(),
                details: details.as_deref(),
            },
        };
        intake::check_keys(&new)?;
        let stored = self.store(Row::from(&new), event.attachments).await?;
        if stored.is_new {
            self.brain.hints.raise(if details.is_some() { Hint::Outbox } else { Hint::Gate });
        }
        Ok(Some(stored.receipt))
    }

    async fn store(&self, row: Row, attachments: Vec<Attachment>) -> Result<Stored> {
        if attachments.is_empty() {
            return self.brain.intake.store(row).await;
        }
        let mut db = self.brain.db.begin_brief().await?;
        let stored = store::intake::insert(&mut db, &row).await?;
        if stored.is_new {
            attachment::keep(&mut db, stored.receipt.trigger_id, attachments).await?;
        }
        db.commit().await?;
        Ok(stored)
    }

    async fn space_named(&self, name: &str) -> Result<SpaceId> {
        let known = self.configured.spaces.lock().expect("not poisoned").get(name).copied();
        if let Some((space, _)) = known.filter(|(_, since)| since.elapsed() < SPACE_LIFETIME) {
            return Ok(space);
        }
        let mut db = self.brain.db.begin_brief().await?;
        let space = ensure_space(&mut db, name, &self.configured.space).await?;
        db.commit().await?;
        self.configured.spaces.lock().expect("not poisoned").insert(name.into(), (space, Instant::now()));
        Ok(space)
    }

    /// The trigger that an event's key has become.
    pub async fn seen(&self, key: &str) -> Result<Option<Trigger>> {
        Ok(triggers::by_key(&mut *self.brain.db.conn().await?, self.name(), key).await?)
    }

    /// What the gate would make of a trigger. Nothing need be fetched for one that it would ignore.
    pub async fn marks(&self, trigger: &Trigger) -> Result<Marks> {
        Ok(mark(&*self.policy(trigger.space).await?, trigger))
    }

    pub async fn policy(&self, space: SpaceId) -> Result<Arc<Policy>> {
        let current = async |conn: &mut Conn| {
            let version = spaces::policy_version(conn, space).await?;
            self.brain.policy(conn, space, version).await
        };
        self.brain.db.with(current).await
    }

    /// Whether a rule could take a trigger up unasked.
    pub async fn has_rule_for(&self, trigger: &Trigger) -> Result<bool> {
        let policy = self.policy(trigger.space).await?;
        Ok(covering(&policy, trigger, &mark(&policy, trigger)).is_ok())
    }

    pub async fn cursor<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let stored = sources::cursor(&mut *self.brain.db.conn().await?, self.name(), name).await?;
        Ok(stored.map(serde_json::from_value).transpose().map_err(anyhow::Error::new)?)
    }

    /// Move a cursor only past what has been received. One that falls back does no harm: events are stored once.
    pub async fn set_cursor(&self, name: &str, value: &(impl Serialize + Sync)) -> Result<()> {
        let value = serde_json::to_value(value).map_err(anyhow::Error::new)?;
        Ok(sources::set_cursor(&mut *self.brain.db.conn().await?, self.name(), name, &value).await?)
    }

    /// The poll or the connection works.
    pub async fn listening(&self) {
        self.report(Part::Listening, None).await;
    }

    /// Records a part's health. A fault is logged when it is news.
    pub async fn report(&self, part: Part, fault: Option<&Fault>) {
        let part = match part {
            Part::Listening => "listening",
            Part::CatchingUp => "catching up",
            Part::Fetching => "fetching",
            Part::Sending => "sending",
        };
        let error = fault.map(Fault::line);
        let recorded =
            self.brain.db.with(async |conn| sources::set_fault(conn, self.name(), part, error.as_deref()).await);
        if let (Ok(true) | Err(_), Some(error)) = (recorded.await, &error) {
            tracing::warn!("{}, {part}: {error}", self.name());
        }
    }
}

/// A space that is not there yet is made, and follows the Policy of the source's own space or else the default one.
async fn ensure_space(conn: &mut Conn, name: &str, own: &str) -> Result<SpaceId> {
    if let Some(space) = spaces::by_name(conn, name).await? {
        return Ok(space);
    }
    let leader = match spaces::by_name(conn, own).await? {
        Some(own) => own,
        None => tokens::space_named(conn, tokens::DEFAULT_SPACE).await?,
    };
    if let Some(space) = spaces::create(conn, name).await? {
        if let Some(policy) = spaces::policy(conn, leader, None).await? {
            spaces::add_policy(conn, space, &policy.source, &policy.applied_by).await?;
        }
        spaces::follow(conn, space, leader).await?;
    }
    tokens::space_named(conn, name).await
}
