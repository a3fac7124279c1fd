//! What each budget has spent or reserved.

use sqlx::{Result, query};

use super::Conn;
use crate::{ids::SpaceId, money::Amount};

pub struct Ledger {
    pub used: Amount,
    /// How often an operator has allowed the budget once more.
    pub raises: i32,
    /// A reservation has been refused since the last raise.
    pub exhausted: bool,
}

/// In the order of `scopes`.
pub async fn get(conn: &mut Conn, space: SpaceId, scopes: &[String]) -> Result<Vec<Ledger>> {
    query!(
        r#"SELECT coalesce(tokens, 0) AS "tokens!", coalesce(micros, 0) AS "micros!", coalesce(raises, 0) AS "raises!",
                  coalesce(exhausted, false) AS "exhausted!"
           FROM unnest($2::text[]) WITH ORDINALITY AS wanted (scope, n)
           LEFT JOIN ledgers l ON l.space_id = $1 AND l.scope = wanted.scope ORDER BY n"#,
        space.0,
        scopes
    )
    .map(|row| Ledger {
        used: Amount { tokens: row.tokens, micros: row.micros },
        raises: row.raises,
        exhausted: row.exhausted,
    })
    .fetch_all(conn)
    .await
}

pub async fn add(conn: &mut Conn, space: SpaceId, scopes: &[String], amount: Amount) -> Result<()> {
    if scopes.is_empty() || amount == Amount::default() {
        return Ok(());
    }
    query!(
        "INSERT INTO ledgers SELECT $1, unnest($2::text[]), $3, $4
         ON CONFLICT (space_id, scope) DO UPDATE SET tokens = ledgers.tokens + $3, micros = ledgers.micros + $4",
        space.0,
        scopes,
        amount.tokens,
        amount.micros
    )
    .execute(conn)
    .await
    .map(drop)
}

pub async fn mark_exhausted(conn: &mut Conn, space: SpaceId, scope: &str) -> Result<()> {
    query!(
        "INSERT INTO ledgers (space_id, scope, exhausted) VALUES ($1, $2, true)
         ON CONFLICT (space_id, scope) DO UPDATE SET exhausted = true",
        space.0,
        scope
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Raises those of `scopes` that are exhausted, and says whether there were any.
pub async fn raise(conn: &mut Conn, space: SpaceId, scopes: &[String]) -> Result<bool> {
    let result = query!(
        "UPDATE ledgers SET raises = raises + 1, exhausted = false WHERE space_id = $1 AND scope = ANY($2) AND exhausted",
        space.0,
        scopes
    )
    .execute(conn)
    .await?;
    Ok(result.rows_affected() > 0)
}

pub async fn forget_exhaustion(conn: &mut Conn, space: SpaceId) -> Result<()> {
    query!("UPDATE ledgers SET exhausted = false WHERE space_id = $1 AND exhausted", space.0)
        .execute(conn)
        .await
        .map(drop)
}
