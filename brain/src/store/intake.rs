//! The one statement that stores triggers, any number at once, each with its thread and its Decision.

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use sqlx::{Result, query, types::Json};

use super::{Conn, Time, triggers::Receipt};
use crate::{
    ids::{ScheduleId, SpaceId, TriggerId},
    states::Sender,
    target::Target,
};

#[derive(Serialize)]
pub struct NewTrigger<'a> {
    #[serde(serialize_with = "number")]
    pub space: SpaceId,
    pub source: &'a str,
    pub thread_key: &'a str,
    pub account: &'a str,
    pub sender: Sender,
    /// The same key is the same trigger: from one token's holder, or from anyone on a service.
    pub key: Option<&'a str>,
    pub event: &'a str,
    pub addressed: bool,
    pub text: &'a str,
    #[serde(serialize_with = "number_if_any")]
    pub schedule: Option<ScheduleId>,
    pub target: Option<&'a Target>,
    #[serde(flatten)]
    pub delivered: Delivered<'a>,
}

/// What only a service's triggers have.
#[derive(Default, Serialize)]
pub struct Delivered<'a> {
    pub address: Option<&'a str>,
    #[serde(serialize_with = "number_if_any")]
    pub revises: Option<TriggerId>,
    pub remote: Option<&'a str>,
    pub said_at: Option<Time>,
    /// Why it never comes before the gate.
    pub void: Option<&'a str>,
    /// With these it waits before the gate, until its source has completed it.
    pub details: Option<&'a str>,
}

fn number<S: serde::Serializer>(id: &SpaceId, to: S) -> Result<S::Ok, S::Error> {
    id.0.serialize(to)
}

fn number_if_any<S: serde::Serializer>(id: &Option<impl Copy + Into<i64>>, to: S) -> Result<S::Ok, S::Error> {
    id.map(Into::into).serialize(to)
}

/// A trigger as the statement takes it.
pub struct Row(Box<RawValue>);

impl From<&NewTrigger<'_>> for Row {
    fn from(new: &NewTrigger) -> Self {
        Self(to_raw_value(new).expect("it is plain data"))
    }
}

pub struct Stored {
    pub receipt: Receipt,
    pub is_new: bool,
}

pub async fn insert(conn: &mut Conn, row: &Row) -> Result<Stored> {
    loop {
        if let Some(stored) = insert_all(conn, &[row]).await?.pop().flatten() {
            return Ok(stored);
        }
    }
}

/// Ids follow the order of the rows. A row gives None if its key was stored at the same moment, by this call or
/// another; asked again, it gives that trigger.
pub async fn insert_all(conn: &mut Conn, rows: &[&Row]) -> Result<Vec<Option<Stored>>> {
    // Looking first keeps ids short, because an insert that conflicts uses one up.
    query!(
        r#"WITH given AS MATERIALIZED (
               SELECT g.*, old.id AS old_id, old.thread_id AS old_thread, h.id AS thread_id, h.remote AS old_remote,
                      CASE WHEN old.id IS NULL THEN nextval('triggers_id_seq') END AS id
               FROM ROWS FROM (jsonb_to_recordset($1) AS (
                        space bigint, source text, thread_key text, account text, sender text, key text, event text,
                        addressed boolean, text text, schedule bigint, target jsonb, address text, revises bigint,
                        remote text, said_at timestamptz, void text, details text)) WITH ORDINALITY g
               LEFT JOIN LATERAL (
                   SELECT id, thread_id FROM triggers WHERE source <> 'api' AND source = g.source AND key = g.key
                   UNION ALL
                   SELECT id, thread_id FROM triggers
                   WHERE g.source = 'api' AND source = 'api' AND space_id = g.space AND account = g.account AND key = g.key
                   LIMIT 1) old ON true
               LEFT JOIN LATERAL (
                   SELECT id, remote FROM threads WHERE space_id = g.space AND source = g.source AND key = g.thread_key
                   LIMIT 1) h ON true
               ORDER BY g.ordinality),
           started AS (
               INSERT INTO threads (space_id, source, key, remote)
               SELECT space, source, thread_key, max(remote) FROM given WHERE id IS NOT NULL AND thread_id IS NULL
               GROUP BY 1, 2, 3 ORDER BY min(ordinality)
               ON CONFLICT (space_id, source, key) DO UPDATE SET remote = coalesce(excluded.remote, threads.remote)
               RETURNING id, space_id, source, key),
           located AS (
               UPDATE threads h SET remote = (SELECT max(remote) FROM given WHERE thread_id = h.id AND id IS NOT NULL)
               WHERE id = ANY(ARRAY(SELECT thread_id FROM given
                                    WHERE id IS NOT NULL AND remote IS DISTINCT FROM old_remote AND remote IS NOT NULL))),
           inserted AS (
               INSERT INTO triggers (id, space_id, thread_id, source, account, sender, key, event, addressed, text,
                                     schedule_id, target, address, revises, said_at) OVERRIDING SYSTEM VALUE
               SELECT g.id, space, coalesce(thread_id, h.id), g.source, account, sender, g.key, event, addressed, text,
                      schedule, target, address, revises, said_at
               FROM given g LEFT JOIN started h ON (h.space_id, h.source, h.key) = (space, g.source, thread_key)
               WHERE g.id IS NOT NULL ORDER BY g.id ON CONFLICT DO NOTHING RETURNING id, thread_id),
           new AS MATERIALIZED (
               SELECT id, i.thread_id, space, source, addressed, void, details FROM inserted i JOIN given USING (id)),
           decided AS (
               INSERT INTO decisions (trigger_id, space_id, outcome, reason, is_arriving)
               SELECT id, space, CASE WHEN void IS NULL THEN 'received' ELSE 'filtered' END, coalesce(void, ''),
                      details IS NOT NULL
               FROM new),
           arriving AS (
               INSERT INTO arrivals (trigger_id, thread_id, source, details, is_urgent)
               SELECT id, thread_id, source, details,
                      addressed OR (SELECT true FROM subscriptions WHERE thread_id = new.thread_id LIMIT 1) IS NOT NULL
               FROM new WHERE details IS NOT NULL)
           SELECT coalesce(i.id, old_id) AS "trigger_id: TriggerId", i.id IS NOT NULL AS "is_new!",
                  coalesce(i.thread_id, old_thread) AS "thread_id: crate::ids::ThreadId"
           FROM given g LEFT JOIN inserted i USING (id) ORDER BY ordinality"#,
        Json(Vec::from_iter(rows.iter().map(|row| &row.0))) as _
    )
    .map(|row| {
        let receipt = Receipt { trigger_id: row.trigger_id?, thread_id: row.thread_id? };
        Some(Stored { receipt, is_new: row.is_new })
    })
    .fetch_all(conn)
    .await
}
