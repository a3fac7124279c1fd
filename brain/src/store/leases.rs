//! Which replica runs which session. Every write that a session makes names its epoch.

use sqlx::{Result, query, query_as, query_scalar};

use super::{Conn, Time, numbers};
use crate::{
    ids::{MachineId, ReplicaId, SessionId, SpaceId, TicketId},
    money::Amount,
    states::RoleName,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lease {
    pub session: SessionId,
    pub epoch: i64,
}

#[derive(Clone, Debug)]
pub struct Candidate {
    pub session: SessionId,
    pub role: RoleName,
    pub machine: Option<MachineId>,
    pub person: Option<String>,
    pub urgent: bool,
    /// A running job or a subagent holds the ticket's slot already.
    pub has_slot: bool,
    pub slots: i32,
    /// Whom the tickets that hold the machine's slots are for.
    pub busy: Vec<Option<String>>,
}

/// Runnable sessions that this replica may take, oldest first. A Worker follows its machine's socket, whoever held
/// it before. Of a long queue, only as many are listed as could get a slot. Only the `linked` machines'
/// are looked at, so what waits for a sleeping one costs nothing.
pub async fn candidates(conn: &mut Conn, me: ReplicaId, linked: &[MachineId]) -> Result<Vec<Candidate>> {
    query_as!(
        Candidate,
        r#"WITH seated AS (
               SELECT ticket_id, machine_id FROM jobs WHERE running
               UNION SELECT s.ticket_id, s.machine_id FROM subagents a JOIN sessions s ON s.id = a.session_id
                     WHERE a.working AND NOT s.suspended),
           due AS (
               SELECT * FROM sessions
               WHERE machine_id IS NULL AND runnable_at <= clock() AND (holder IS NULL OR NOT is_alive(holder))
               UNION ALL SELECT * FROM sessions WHERE machine_id = ANY($2) AND runnable_at <= clock()),
           ready AS (
               SELECT id, role, machine_id, urgent, runnable_at, (SELECT person FROM tickets WHERE id = ticket_id),
                      coalesce(ticket_id IN (SELECT ticket_id FROM seated), false) AS has_slot,
                      CASE WHEN machine_id IS NULL THEN 64 ELSE (
                          SELECT slots FROM machines WHERE id = machine_id AND replica_id = $1 AND state = 'approved'
                            AND unavailable IS NULL) END AS slots
               FROM due WHERE holder IS DISTINCT FROM $1 AND NOT EXISTS (SELECT FROM holds WHERE name = 'pause')),
           ranked AS (
               SELECT *, row_number() OVER (PARTITION BY role, machine_id, person, urgent, has_slot
                                            ORDER BY runnable_at, id) AS place FROM ready WHERE slots IS NOT NULL)
           SELECT id AS "session!: _", role AS "role!: _", machine_id AS "machine?: _", person AS "person?",
                  urgent AS "urgent!", has_slot AS "has_slot!", slots AS "slots!",
                  ARRAY(SELECT t.person FROM tickets t WHERE t.id IN (
                      SELECT ticket_id FROM sessions WHERE holder = $1 AND machine_id = ranked.machine_id
                      UNION SELECT ticket_id FROM seated WHERE machine_id = ranked.machine_id)
                  ) AS "busy!: Vec<Option<String>>"
           FROM ranked WHERE place <= slots + 1 OR has_slot ORDER BY runnable_at, id"#,
        me.0,
        &numbers(linked)
    )
    .fetch_all(conn)
    .await
}

/// The numbers of a session that only its holder writes.
#[derive(Clone, Debug)]
pub struct Counters {
    pub context_from: i32,
    /// The last operation number given out.
    pub ops: i64,
    /// Failures in a row, and how many of them will not pass by waiting alone.
    pub failures: i32,
    pub breaks: i32,
    /// Reserved in these ledgers and not yet spent.
    pub allowance_scopes: Vec<String>,
    pub allowance: Amount,
    pub spent: Amount,
    /// The input tokens among those, and how many of them were cached.
    pub input: i64,
    pub cached: i64,
}

pub struct Claimed {
    pub lease: Lease,
    pub space: SpaceId,
    pub role: RoleName,
    pub ticket: Option<TicketId>,
    /// The one that the rule which began the ticket names.
    pub model: Option<String>,
    pub counters: Counters,
}

pub async fn claim(conn: &mut Conn, me: ReplicaId, sessions: &[SessionId]) -> Result<Vec<Claimed>> {
    query!(
        "UPDATE sessions SET holder = $1, epoch = epoch + 1 WHERE id IN (
             SELECT id FROM sessions s WHERE id = ANY($2) AND runnable_at <= clock()
               AND CASE WHEN machine_id IS NULL THEN holder IS NULL OR NOT is_alive(holder)
                        ELSE EXISTS (SELECT FROM machines m WHERE m.id = s.machine_id AND m.replica_id = $1)
                             AND (holder IS NULL OR NOT is_draining(holder)) END
             FOR NO KEY UPDATE SKIP LOCKED)
         RETURNING id, epoch, space_id, role, ticket_id, context_from, ops, failures, breaks, allowance_scopes,
                   allowance_tokens, allowance_micros, spent_tokens, spent_micros, spent_input, spent_cached,
                   (SELECT terms ->> 'model' FROM mandates m WHERE m.ticket_id = sessions.ticket_id ORDER BY id LIMIT 1)
                   AS model",
        me.0,
        &numbers(sessions)
    )
    .map(|row| Claimed {
        lease: Lease { session: row.id, epoch: row.epoch },
        space: row.space_id,
        role: row.role,
        ticket: row.ticket_id,
        model: row.model,
        counters: Counters {
            context_from: row.context_from,
            ops: row.ops,
            failures: row.failures,
            breaks: row.breaks,
            allowance_scopes: row.allowance_scopes,
            allowance: Amount { tokens: row.allowance_tokens, micros: row.allowance_micros },
            spent: Amount { tokens: row.spent_tokens, micros: row.spent_micros },
            input: row.spent_input,
            cached: row.spent_cached,
        },
    })
    .fetch_all(conn)
    .await
}

pub async fn held_by(conn: &mut Conn, me: ReplicaId) -> Result<Vec<Lease>> {
    query_as!(Lease, "SELECT id AS session, epoch FROM sessions WHERE holder = $1", me.0).fetch_all(conn).await
}

/// The cooldown that a session must respect, and how long after its end the session still waits.
#[derive(Clone, Copy)]
pub struct Cooldown<'a> {
    pub name: &'a str,
    pub margin_s: f64,
}

/// One statement, and so one commit: appends `entries` from `seq` on and writes the counters. Returns false, having
/// written nothing, if the lease is lost or, given `unless_disturbed`, if there is mail, a pause or that cooldown.
pub async fn save(
    conn: &mut Conn,
    lease: Lease,
    counters: &Counters,
    (seq, entries): (i32, &[String]),
    unless_disturbed: Option<Cooldown<'_>>,
) -> Result<bool> {
    query_scalar!(
        r#"WITH held AS (
               UPDATE sessions SET context_from = $3, ops = $4, failures = $5, breaks = $6, allowance_scopes = $7,
                      allowance_tokens = $8, allowance_micros = $9, spent_tokens = $10, spent_micros = $11,
                   spent_input = $16, spent_cached = $17
               WHERE id = $1 AND epoch = $2 AND ($14::text IS NULL OR NOT mail AND NOT EXISTS (
                   SELECT FROM holds WHERE name IN ('pause', $14) AND until > clock() - make_interval(secs => $15)))
               RETURNING id),
           appended AS (
               INSERT INTO entries (session_id, seq, body)
               SELECT id, $12::int + n - 1, body FROM held, unnest($13::text[]) WITH ORDINALITY AS new (body, n))
           SELECT EXISTS (SELECT FROM held) AS "saved!""#,
        lease.session.0,
        lease.epoch,
        counters.context_from,
        counters.ops,
        counters.failures,
        counters.breaks,
        &counters.allowance_scopes,
        counters.allowance.tokens,
        counters.allowance.micros,
        counters.spent.tokens,
        counters.spent.micros,
        seq,
        entries,
        unless_disturbed.map(|cooldown| cooldown.name),
        unless_disturbed.map_or(0.0, |cooldown| cooldown.margin_s),
        counters.input,
        counters.cached,
    )
    .fetch_one(conn)
    .await
}

/// Takes `count` numbers, all above `own`, from those that a ticket's sessions share. Returns the last of them, or None
/// once the lease is lost.
pub async fn draw_ops(conn: &mut Conn, lease: Lease, own: i64, count: i64) -> Result<Option<i64>> {
    query_scalar!(
        r#"UPDATE assignments SET shared_ops = greatest(shared_ops, $3) + $4
           WHERE ticket_id = (SELECT ticket_id FROM sessions WHERE id = $1 AND epoch = $2)
           RETURNING shared_ops AS "last!""#,
        lease.session.0,
        lease.epoch,
        own,
        count
    )
    .fetch_optional(conn)
    .await
}

pub struct Standing {
    pub stale: bool,
    /// Also while the replica that holds it drains.
    pub paused: bool,
    pub cooling_until: Option<Time>,
}

/// None once the lease is lost.
pub async fn standing(conn: &mut Conn, lease: Lease, cooldown: Cooldown<'_>) -> Result<Option<Standing>> {
    query_as!(
        Standing,
        r#"SELECT stale, EXISTS (SELECT FROM holds WHERE name = 'pause') OR is_draining(holder) AS "paused!",
                  (SELECT until + make_interval(secs => $4) FROM holds
                   WHERE name = $3 AND until > clock() - make_interval(secs => $4)) AS cooling_until
           FROM sessions WHERE id = $1 AND epoch = $2"#,
        lease.session.0,
        lease.epoch,
        cooldown.name,
        cooldown.margin_s
    )
    .fetch_optional(conn)
    .await
}

/// When a session that gives up its lease runs again.
#[derive(Clone, Copy)]
pub enum Wake {
    OnMail,
    OnMailOrAt(Time),
    NotBefore(Time),
}

pub async fn release(conn: &mut Conn, lease: Lease, wake: Wake) -> Result<()> {
    let (runnable_at, retry_at) = match wake {
        Wake::OnMail => (None, None),
        Wake::OnMailOrAt(time) => (Some(time), None),
        Wake::NotBefore(time) => (Some(time), Some(time)),
    };
    query!(
        "UPDATE sessions SET holder = NULL, epoch = epoch + 1, runnable_at = $3, retry_at = $4
         WHERE id = $1 AND epoch = $2",
        lease.session.0,
        lease.epoch,
        runnable_at,
        retry_at
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Gives up a lease in mid-step. The session keeps its place in the queue.
pub async fn abandon(conn: &mut Conn, lease: Lease) -> Result<()> {
    query!(
        "UPDATE sessions SET holder = NULL, epoch = epoch + 1 WHERE id = $1 AND epoch = $2",
        lease.session.0,
        lease.epoch
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Counts a fault of the brain's own against the session. None once the lease is lost.
pub async fn count_break(conn: &mut Conn, lease: Lease) -> Result<Option<i32>> {
    query_scalar!(
        "UPDATE sessions SET breaks = breaks + 1 WHERE id = $1 AND epoch = $2 RETURNING breaks",
        lease.session.0,
        lease.epoch
    )
    .fetch_optional(conn)
    .await
}
