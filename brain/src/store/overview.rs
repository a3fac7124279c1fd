//! What people look up across tables. Each query reads a bounded part of one index.

use sqlx::{Result, query, query_as, query_scalar};

use super::{Conn, Time};
use crate::{
    ids::{ObjectId, SpaceId, ThreadId, TicketId, TriggerId},
    states::{IncidentKind, Stage},
};

/// The tickets of these people that wait for a look: reviews last, and otherwise the latest first. The empty name
/// stands for work under a rule. `with_budgets` adds anybody's that wait for a larger daily budget.
pub async fn waiting_for(
    conn: &mut Conn,
    space: SpaceId,
    people: &[String],
    with_budgets: bool,
    limit: i64,
) -> Result<Vec<TicketId>> {
    query_scalar!(
        r#"SELECT id AS "id!: TicketId" FROM (
               SELECT t.* FROM unnest($2::text[]) AS who, unnest(ARRAY[false, true]) AS is_review, LATERAL (
                   SELECT id, stage, revision FROM tickets
                   WHERE needs_a_look AND space_id = $1 AND coalesce(person, '') = who AND (stage = 'done') = is_review
                   ORDER BY revision DESC LIMIT $4) t
               UNION (SELECT id, stage, revision FROM tickets
                      WHERE $3 AND space_id = $1 AND stage = 'parked' AND parked_for = 'daily_budget' LIMIT $4)) found
           ORDER BY stage = 'done', revision DESC LIMIT $4"#,
        space.0,
        people,
        with_budgets,
        limit
    )
    .fetch_all(conn)
    .await
}

pub async fn dismiss(conn: &mut Conn, ticket: TicketId) -> Result<()> {
    query!("UPDATE tickets SET needs_a_look = false WHERE id = $1", ticket.0).execute(conn).await.map(drop)
}

/// The newest `limit` below `before`.
pub async fn at_stage(conn: &mut Conn, space: SpaceId, stage: Stage, before: i64, limit: i64) -> Result<Vec<TicketId>> {
    // Written as a range, so that only the index by stage gives the order.
    query_scalar!(
        "SELECT id FROM tickets WHERE space_id = $1 AND stage >= $2 AND (stage, id) < ($2, $3)
         ORDER BY stage DESC, id DESC LIMIT $4",
        space.0,
        stage.as_str(),
        before,
        limit
    )
    .fetch_all(conn)
    .await
}

/// What a token's holder last said, newest first.
pub async fn said_by(conn: &mut Conn, space: SpaceId, account: &str, limit: i64) -> Result<Vec<TriggerId>> {
    query_scalar!(
        "SELECT id FROM triggers
         WHERE space_id = $1 AND account >= $2 AND account <= $2 AND sender IN ('operator', 'member')
         ORDER BY account DESC, id DESC LIMIT $3",
        space.0,
        account,
        limit
    )
    .fetch_all(conn)
    .await
}

/// Counts stop at 100.
pub struct Counts {
    pub unlabelled: i64,
    pub undecided_today: i64,
    pub failed_posts: i64,
    pub has_tickets: bool,
    pub cooling_until: Option<Time>,
}

pub async fn counts(conn: &mut Conn, space: SpaceId) -> Result<Counts> {
    query_as!(
        Counts,
        r#"SELECT (SELECT count(*) FROM (SELECT FROM decisions
                   WHERE space_id = $1 AND outcome = 'would_accept' AND is_right IS NULL
                   ORDER BY trigger_id DESC LIMIT 100) x) AS "unlabelled!",
                  (SELECT count(*) FROM (SELECT trigger_id FROM decisions
                   WHERE space_id = $1 AND outcome BETWEEN 'undecided' AND 'undecided'
                   ORDER BY outcome DESC, trigger_id DESC LIMIT 100) d
                   WHERE (SELECT created_at FROM triggers WHERE id = trigger_id) > clock() - interval '1 day')
                  AS "undecided_today!",
                  (SELECT count(*) FROM (SELECT FROM posts p JOIN threads h ON h.id = p.thread_id
                   WHERE failed_at IS NOT NULL AND h.space_id = $1 ORDER BY p.id DESC LIMIT 100) x) AS "failed_posts!",
                  (SELECT max(id) FROM tickets WHERE space_id = $1) IS NOT NULL AS "has_tickets!",
                  (SELECT max(until) FROM holds WHERE name LIKE 'cooldown%' AND until > clock()) AS cooling_until"#,
        space.0
    )
    .fetch_one(conn)
    .await
}

/// The kind and summary of the newest that last: all, or those about one space's sessions and tickets.
pub async fn open_incidents(conn: &mut Conn, only: Option<SpaceId>, limit: i64) -> Result<Vec<(IncidentKind, String)>> {
    query!(
        "SELECT kind, summary FROM incidents
         WHERE cleared_at IS NULL AND ($1::bigint IS NULL OR $1 = coalesce(
             (SELECT space_id FROM sessions WHERE id = session_id), (SELECT space_id FROM tickets WHERE id = ticket_id)))
         ORDER BY opened_at DESC, id DESC LIMIT $2",
        only.map(i64::from),
        limit
    )
    .map(|row| (row.kind, row.summary))
    .fetch_all(conn)
    .await
}

pub async fn space_of_post(conn: &mut Conn, id: i64) -> Result<Option<SpaceId>> {
    query_scalar!("SELECT space_id FROM threads WHERE id = (SELECT thread_id FROM posts WHERE id = $1)", id)
        .fetch_optional(conn)
        .await
}

/// None for a machine, which serves every space.
pub async fn space_of(conn: &mut Conn, id: ObjectId) -> Result<Option<SpaceId>> {
    query_scalar!(
        r#"SELECT CASE kind
               WHEN 'trg' THEN (SELECT space_id FROM triggers WHERE id = number)
               WHEN 'thr' THEN (SELECT space_id FROM threads WHERE id = number)
               WHEN 'tkt' THEN (SELECT space_id FROM tickets WHERE id = number)
               WHEN 'ses' THEN (SELECT space_id FROM sessions WHERE id = number)
               WHEN 'mem' THEN (SELECT space_id FROM memories WHERE id = number)
               WHEN 'sch' THEN (SELECT space_id FROM schedules WHERE id = number) END AS "space: SpaceId"
           FROM (SELECT split_part($1, '_', 1) AS kind, split_part($1, '_', 2)::bigint AS number) asked"#,
        id.to_string()
    )
    .fetch_one(conn)
    .await
}

#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct Moment {
    /// `message`, `evidence`, `delivery`, or the purpose of a post.
    pub kind: String,
    pub at: Time,
    /// Who sent a message.
    pub sender: Option<String>,
    pub text: String,
    pub trigger: Option<TriggerId>,
    pub thread: Option<ThreadId>,
    pub source: Option<String>,
    /// How far the Worker is with a message; whether a post is `sent`, `waiting` or `failed`; a delivery's commit.
    pub state: String,
}

/// What a ticket has heard, said and pushed before a time, in all its threads, newest first. All that share the time of
/// the last come with it, so that paging by time loses none.
pub async fn timeline(conn: &mut Conn, ticket: TicketId, before: Option<Time>, limit: i64) -> Result<Vec<Moment>> {
    query_as!(
        Moment,
        r#"SELECT kind AS "kind!", at AS "at!", sender, left(text, 20000) AS "text!", trigger_id AS "trigger: _",
                  thread_id AS "thread: _", (SELECT source FROM threads WHERE id = thread_id), state AS "state!"
           FROM (SELECT CASE WHEN instruction THEN 'message' ELSE 'evidence' END AS kind, t.created_at AS at,
                        coalesce(d.person, t.account) AS sender, t.text, t.id AS trigger_id, t.thread_id, i.state
                 FROM inputs i JOIN triggers t ON t.id = i.trigger_id JOIN decisions d ON d.trigger_id = t.id
                 WHERE i.ticket_id = $1
                 UNION ALL
                 SELECT purpose, created_at, NULL, text, NULL, thread_id,
                        CASE WHEN sent_at IS NOT NULL THEN 'sent' WHEN failed_at IS NULL THEN 'waiting' ELSE 'failed' END
                 FROM posts WHERE ticket_id = $1 AND purpose <> 'receipt'
                 UNION ALL
                 SELECT 'delivery', created_at, NULL, title, NULL, NULL, commit FROM deliveries WHERE ticket_id = $1) moments
           WHERE at < coalesce($2::timestamptz, 'infinity') ORDER BY at DESC FETCH FIRST ($3::bigint) ROWS WITH TIES"#,
        ticket.0,
        before,
        limit
    )
    .fetch_all(conn)
    .await
}

/// The ids of the newest documents of a kind that hold `terms`, which is in the syntax of `to_tsquery`. A common word is
/// found among the latest; only a rare one needs the index, which then has little to list. Memories are few, and
/// all are read.
pub async fn search(conn: &mut Conn, space: SpaceId, kind: &str, terms: &str, limit: i64) -> Result<Vec<i64>> {
    query_scalar!(
        r#"WITH wanted AS MATERIALIZED (SELECT to_tsquery('english', $3) AS words),
           recent AS (
               SELECT id FROM (SELECT * FROM documents WHERE kind = $2 ORDER BY id DESC
                               LIMIT CASE WHEN $2 <> 'memory' THEN 1000 END) latest
               WHERE space_id = $1 AND words @@ (SELECT words FROM wanted) LIMIT $4),
           indexed AS MATERIALIZED (
               SELECT space_id, kind, id FROM documents
               WHERE $2 = 'trigger' AND words @@ (SELECT words FROM wanted) AND (SELECT count(*) FROM recent) < $4
               UNION ALL
               SELECT space_id, kind, id FROM documents
               WHERE $2 = 'ticket' AND kind = 'ticket' AND words @@ (SELECT words FROM wanted)
                 AND (SELECT count(*) FROM recent) < $4)
           SELECT id AS "id!" FROM recent UNION SELECT id FROM indexed WHERE space_id = $1 AND kind = $2
           ORDER BY 1 DESC LIMIT $4"#,
        space.0,
        kind,
        terms,
        limit
    )
    .fetch_all(conn)
    .await
}
