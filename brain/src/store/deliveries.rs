//! What each ticket has pushed, and what its machine ran on it.

use manyhands_protocol::proof::Proof;
use sqlx::{Result, query, query_as, types::Json};

use super::{Conn, storable};
use crate::ids::TicketId;

pub struct Delivery {
    pub commit: String,
    pub branch: String,
    pub title: String,
    pub body: String,
    pub proof: Json<Proof>,
}

pub async fn insert(conn: &mut Conn, ticket: TicketId, delivery: &Delivery) -> Result<()> {
    query!(
        "WITH noted AS (UPDATE assignments SET commit = $2, branch = $3 WHERE ticket_id = $1)
         INSERT INTO deliveries (ticket_id, commit, branch, title, body, proof) VALUES ($1, $2, $3, $4, $5, $6)",
        ticket.0,
        delivery.commit,
        delivery.branch,
        delivery.title,
        delivery.body,
        storable(&delivery.proof)
    )
    .execute(conn)
    .await
    .map(drop)
}

pub async fn latest(conn: &mut Conn, ticket: TicketId) -> Result<Option<Delivery>> {
    query_as!(
        Delivery,
        r#"SELECT commit, branch, title, body, proof AS "proof: _" FROM deliveries
           WHERE ticket_id = $1 ORDER BY id DESC LIMIT 1"#,
        ticket.0
    )
    .fetch_optional(conn)
    .await
}

#[derive(serde::Serialize)]
pub struct Refutation {
    pub commit: String,
    pub proof: Json<Proof>,
}

pub async fn add_refutation(conn: &mut Conn, ticket: TicketId, commit: &str, proof: &Proof) -> Result<()> {
    query!("INSERT INTO refutations (ticket_id, commit, proof) VALUES ($1, $2, $3)", ticket.0, commit, storable(proof))
        .execute(conn)
        .await
        .map(drop)
}

/// Newest first.
pub async fn refutations(conn: &mut Conn, ticket: TicketId, limit: i64) -> Result<Vec<Refutation>> {
    query_as!(
        Refutation,
        r#"SELECT commit, proof AS "proof: _" FROM refutations WHERE ticket_id = $1 ORDER BY id DESC LIMIT $2"#,
        ticket.0,
        limit
    )
    .fetch_all(conn)
    .await
}
