//! What became of each trigger.

use serde::Serialize;
use sqlx::{Result, query, query_as, query_scalar};

use super::Conn;
use crate::{
    ids::{SpaceId, TriggerId},
    states::{Class, Disposition},
};

pub async fn spaces_with_received(conn: &mut Conn) -> Result<Vec<SpaceId>> {
    query_scalar!(
        "SELECT id FROM spaces s WHERE (
             SELECT true FROM decisions WHERE space_id = s.id AND outcome = 'received' AND NOT is_arriving
             ORDER BY trigger_id LIMIT 1)"
    )
    .fetch_all(conn)
    .await
}

/// Without those that wait, or come after one that waits, for its source to complete it.
pub async fn received(conn: &mut Conn, space: SpaceId, limit: i64) -> Result<Vec<TriggerId>> {
    query_scalar!(
        "SELECT trigger_id FROM decisions d WHERE space_id = $1 AND outcome = 'received' AND NOT is_arriving
           AND NOT EXISTS (
             SELECT FROM triggers t JOIN arrivals a USING (thread_id) WHERE t.id = d.trigger_id AND a.trigger_id <= t.id)
         ORDER BY trigger_id LIMIT $2",
        space.0,
        limit
    )
    .fetch_all(conn)
    .await
}

/// A Decision as it is written. What is None stays as it was.
pub struct Decision<'a> {
    pub outcome: Disposition,
    pub reason: &'a str,
    pub policy_version: i32,
    pub marks: Option<(Class, Option<&'a str>)>,
    pub rules: Option<&'a [String]>,
}

pub async fn set(conn: &mut Conn, trigger: TriggerId, decision: Decision<'_>) -> Result<()> {
    query!(
        "UPDATE decisions SET outcome = $2, reason = $3, policy_version = $4, class = coalesce($5, class),
                person = CASE WHEN $5 IS NULL THEN person ELSE $6 END, rules = coalesce($7, rules)
         WHERE trigger_id = $1",
        trigger.0,
        decision.outcome.as_str(),
        decision.reason,
        decision.policy_version,
        decision.marks.map(|(class, _)| class.as_str()),
        decision.marks.and_then(|(_, person)| person),
        decision.rules
    )
    .execute(conn)
    .await
    .map(drop)
}

/// For triggers that the gate marks as ignored, each with the reason.
pub async fn ignore_all(conn: &mut Conn, ignored: Vec<(TriggerId, String)>, policy_version: i32) -> Result<()> {
    if ignored.is_empty() {
        return Ok(());
    }
    let (ids, reasons): (Vec<_>, Vec<_>) = ignored.into_iter().map(|(id, reason)| (id.0, reason)).unzip();
    query!(
        "UPDATE decisions SET outcome = 'filtered', reason = ($2::text[])[array_position($1, trigger_id)],
                policy_version = $3, class = 'ignored', person = NULL, rules = '{}'
         WHERE trigger_id = ANY($1)",
        &ids,
        &reasons,
        policy_version
    )
    .execute(conn)
    .await
    .map(drop)
}

pub async fn set_rule(conn: &mut Conn, trigger: TriggerId, rule: &str) -> Result<()> {
    query!("UPDATE decisions SET rules = ARRAY[$2] WHERE trigger_id = $1", trigger.0, rule)
        .execute(conn)
        .await
        .map(drop)
}

pub async fn label(conn: &mut Conn, trigger: TriggerId, is_right: bool) -> Result<()> {
    query!("UPDATE decisions SET is_right = $2 WHERE trigger_id = $1", trigger.0, is_right)
        .execute(conn)
        .await
        .map(drop)
}

/// Newest first.
pub async fn list(
    conn: &mut Conn,
    space: SpaceId,
    outcome: Option<Disposition>,
    before: i64,
    limit: i64,
) -> Result<Vec<TriggerId>> {
    // Written as ranges, so that only the right index gives the order, whatever the planner believes.
    match outcome {
        None => {
            query_scalar!(
                "SELECT trigger_id FROM decisions WHERE space_id >= $1 AND (space_id, trigger_id) < ($1, $2)
             ORDER BY space_id DESC, trigger_id DESC LIMIT $3",
                space.0,
                before,
                limit
            )
            .fetch_all(conn)
            .await
        }
        Some(outcome) => {
            query_scalar!(
            "SELECT trigger_id FROM decisions WHERE space_id = $1 AND outcome >= $2 AND (outcome, trigger_id) < ($2, $3)
             ORDER BY outcome DESC, trigger_id DESC LIMIT $4",
            space.0,
            outcome.as_str(),
            before,
            limit
        )
            .fetch_all(conn)
            .await
        }
    }
}

/// The newest explicit triggers that have been dealt with.
pub async fn latest_exchanges(conn: &mut Conn, space: SpaceId, limit: i64) -> Result<Vec<TriggerId>> {
    query_scalar!(
        "SELECT trigger_id FROM decisions WHERE space_id = $1 AND class = 'explicit' AND outcome <> 'with_router'
         ORDER BY trigger_id DESC LIMIT $2",
        space.0,
        limit
    )
    .fetch_all(conn)
    .await
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct RuleScore {
    pub rule: String,
    pub accepted: i64,
    pub accepted_right: i64,
    pub accepted_wrong: i64,
    /// Right among the labelled acceptances.
    pub precision: Option<f64>,
    pub ignored: i64,
    pub ignored_right: i64,
    pub ignored_wrong: i64,
}

pub async fn scores(conn: &mut Conn, space: SpaceId) -> Result<Vec<RuleScore>> {
    query_as!(
        RuleScore,
        r#"SELECT rule, coalesce(sum(count) FILTER (WHERE accepted), 0)::bigint AS "accepted!",
                  coalesce(max(count) FILTER (WHERE accepted AND label = 'true'), 0) AS "accepted_right!",
                  coalesce(max(count) FILTER (WHERE accepted AND label = 'false'), 0) AS "accepted_wrong!",
                  sum(count * (label = 'true')::int) FILTER (WHERE accepted)::float8
                      / sum(count) FILTER (WHERE accepted AND label <> '')::float8 AS precision,
                  coalesce(sum(count) FILTER (WHERE NOT accepted), 0)::bigint AS "ignored!",
                  coalesce(max(count) FILTER (WHERE NOT accepted AND label = 'true'), 0) AS "ignored_right!",
                  coalesce(max(count) FILTER (WHERE NOT accepted AND label = 'false'), 0) AS "ignored_wrong!"
           FROM verdicts WHERE space_id = $1 AND count > 0 GROUP BY rule ORDER BY rule"#,
        space.0
    )
    .fetch_all(conn)
    .await
}
