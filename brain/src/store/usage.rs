//! Totals by day, person and repository. The migration's triggers keep them.

use chrono::NaiveDate;
use schemars::JsonSchema;
use serde::Serialize;
use sqlx::{Result, query};

use super::Conn;
use crate::{ids::SpaceId, money::Amount};

#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct Tally {
    /// A day, a person or a repository. Empty for what belongs to nobody or to none, such as the Router's calls.
    pub name: String,
    /// Tickets that became `done` for the first time.
    pub finished: i64,
    /// Tickets that were blocked, dropped or stopped.
    pub unfinished: i64,
    /// The mean, from a finished ticket's opening to its result.
    pub seconds_to_result: Option<f64>,
    /// Replies, questions and notices sent to people.
    pub messages: i64,
    pub messages_per_finished: Option<f64>,
    pub tokens: i64,
    pub money: f64,
    /// The share of input tokens that the provider read from its cache.
    pub cache_hit_rate: Option<f64>,
}

/// Each tally from `first` on, with its facet: `day`, `person`, `repo` or `total`. What running sessions have not
/// booked yet counts as today's.
pub async fn since(conn: &mut Conn, space: SpaceId, first: NaiveDate) -> Result<Vec<(String, Tally)>> {
    query!(
        r#"WITH everything AS (
               SELECT 'day' AS facet, to_char(day, 'YYYY-MM-DD') AS name, finished, unfinished, seconds, messages, tokens,
                      micros, input, cached
               FROM usage WHERE space_id = $1 AND day >= $2
               UNION ALL
               SELECT a.facet, a.name, a.finished - b.finished, a.unfinished - b.unfinished, a.seconds - b.seconds,
                      a.messages - b.messages, a.tokens - b.tokens, a.micros - b.micros, a.input - b.input,
                      a.cached - b.cached
               FROM usage_before a, LATERAL (
                   SELECT * FROM usage_before WHERE (space_id, facet, name, day) >= ($1, a.facet, a.name, $2)
                   ORDER BY space_id, facet, name, day LIMIT 1) b
               WHERE a.space_id = $1 AND a.day = 'infinity' AND b.day < a.day
               UNION ALL
               SELECT facet, coalesce(name, ''), 0, 0, 0, 0, spent_tokens - booked_tokens, spent_micros - booked_micros,
                      spent_input - booked_input, spent_cached - booked_cached
               FROM sessions s LEFT JOIN tickets t ON t.id = s.ticket_id,
                    LATERAL (VALUES ('day', to_char(clock() AT TIME ZONE 'UTC', 'YYYY-MM-DD')), ('person', t.person),
                                    ('repo', t.repo)) f (facet, name)
               WHERE s.space_id = $1 AND runnable_at IS NOT NULL AND spent_tokens <> booked_tokens)
           SELECT facet AS "facet!", name, sum(finished)::bigint AS "finished!", sum(unfinished)::bigint AS "unfinished!",
                  sum(seconds)::float8 / nullif(sum(finished), 0)::float8 AS seconds_to_result,
                  sum(messages)::bigint AS "messages!",
                  sum(messages)::float8 / nullif(sum(finished), 0)::float8 AS messages_per_finished,
                  sum(tokens)::bigint AS "tokens!", sum(micros)::float8 / 1e6 AS "money!",
                  sum(cached)::float8 / nullif(sum(input), 0)::float8 AS cache_hit_rate
           FROM (SELECT * FROM everything
                 UNION ALL SELECT 'total', '', finished, unfinished, seconds, messages, tokens, micros, input, cached
                           FROM everything WHERE facet = 'day') counted
           GROUP BY 1, 2 ORDER BY sum(tokens) DESC, 2"#,
        space.0,
        first
    )
    .map(|row| {
        let tally = Tally {
            name: row.name.unwrap_or_default(),
            finished: row.finished,
            unfinished: row.unfinished,
            seconds_to_result: row.seconds_to_result,
            messages: row.messages,
            messages_per_finished: row.messages_per_finished,
            tokens: row.tokens,
            money: row.money,
            cache_hit_rate: row.cache_hit_rate,
        };
        (row.facet, tally)
    })
    .fetch_all(conn)
    .await
}

/// For calls that no session made.
pub async fn add(conn: &mut Conn, space: SpaceId, cost: Amount) -> Result<()> {
    query!("SELECT FROM add_usage($1, NULL, tokens => $2, micros => $3)", space.0, cost.tokens, cost.micros)
        .execute(conn)
        .await
        .map(drop)
}
