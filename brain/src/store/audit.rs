//! Who changed or approved what. A record is written in the transaction of its change.

use schemars::JsonSchema;
use serde::Serialize;
use sqlx::{Result, query, query_as};

use super::{Conn, Time};
use crate::ids::SpaceId;

/// Somebody who makes changes in a space or, with none, to the whole installation.
#[derive(Clone, Copy)]
pub struct Actor<'a> {
    pub name: &'a str,
    pub space: Option<SpaceId>,
}

impl Actor<'_> {
    pub fn everywhere(self) -> Self {
        Self { space: None, ..self }
    }

    pub async fn did(self, conn: &mut Conn, action: &str, subject: impl ToString, detail: &str) -> Result<()> {
        query!(
            "INSERT INTO audit (space_id, actor, action, subject, detail) VALUES ($1, $2, $3, $4, $5)",
            self.space.map(i64::from),
            self.name,
            action,
            subject.to_string(),
            detail
        )
        .execute(conn)
        .await
        .map(drop)
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Record {
    pub id: i64,
    pub at: Time,
    pub actor: String,
    /// Such as `machine.approved`.
    pub action: String,
    pub subject: String,
    pub detail: String,
}

/// The space's records, newest first. `with_shared` adds those that concern every space.
pub async fn list(conn: &mut Conn, space: SpaceId, with_shared: bool, before: i64, limit: i64) -> Result<Vec<Record>> {
    query_as!(
        Record,
        r#"SELECT a.id AS "id!", at AS "at!", actor AS "actor!", action AS "action!", subject AS "subject!",
                  detail AS "detail!"
           FROM unnest($1::bigint[]) AS scope, LATERAL (
               SELECT * FROM audit WHERE coalesce(space_id, 0) >= scope AND (coalesce(space_id, 0), id) < (scope, $2)
               ORDER BY coalesce(space_id, 0) DESC, id DESC LIMIT $3) a
           ORDER BY a.id DESC LIMIT $3"#,
        &[space.0, 0][..1 + usize::from(with_shared)],
        before,
        limit
    )
    .fetch_all(conn)
    .await
}
