//! Which replicas are alive, the hints that they pass, and the holds that bind them all.

use sqlx::{Result, postgres::PgListener, query, query_scalar};

use super::{Conn, Db, Time};
use crate::ids::ReplicaId;

pub async fn register(conn: &mut Conn, lease_s: f64) -> Result<ReplicaId> {
    query_scalar!(
        "WITH gone AS (DELETE FROM replicas WHERE alive_until < now() - interval '1 day')
         INSERT INTO replicas (alive_until) VALUES (now() + make_interval(secs => $1)) RETURNING id",
        lease_s
    )
    .fetch_one(conn)
    .await
}

/// Renews all of a replica's leases at once. Returns in how many seconds the first other replica's run out, if any
/// other is alive.
pub async fn heartbeat(db: &Db, replica: ReplicaId, lease_s: f64, draining: bool) -> Result<Option<f64>> {
    query_scalar!(
        "WITH beat AS (
             INSERT INTO replicas AS r (id, alive_until, draining) OVERRIDING SYSTEM VALUE
             VALUES ($1, now() + make_interval(secs => $2), $3)
             ON CONFLICT (id) DO UPDATE SET alive_until = excluded.alive_until, draining = r.draining OR $3,
                 up_since = CASE WHEN r.alive_until > now() - interval '10 seconds' THEN r.up_since ELSE clock() END)
         SELECT extract(epoch FROM min(alive_until) - now())::float8 FROM replicas WHERE id <> $1 AND alive_until > now()",
        replica.0,
        lease_s,
        draining
    )
    .fetch_one(&db.heartbeat_pool())
    .await
}

pub async fn mark_draining(db: &Db, replica: ReplicaId) -> Result<()> {
    query!("UPDATE replicas SET draining = true WHERE id = $1", replica.0).execute(&db.heartbeat_pool()).await.map(drop)
}

pub async fn ping(listener: &mut PgListener) -> Result<()> {
    sqlx::Executor::execute(listener, "SELECT").await.map(drop)
}

pub async fn notify(conn: &mut Conn, payload: &str) -> Result<()> {
    query!("SELECT FROM pg_notify('manyhands', $1)", payload).execute(conn).await.map(drop)
}

pub async fn listen(db: &Db) -> Result<PgListener> {
    let mut listener = db.listener().await?;
    listener.listen("manyhands").await?;
    Ok(listener)
}

/// A hold is only ever lengthened.
pub async fn hold(conn: &mut Conn, name: &str, until: Time) -> Result<()> {
    query!(
        "INSERT INTO holds VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET until = greatest(holds.until, $2)",
        name,
        until
    )
    .execute(conn)
    .await
    .map(drop)
}

/// None once it has run out.
pub async fn held_until(conn: &mut Conn, name: &str) -> Result<Option<Time>> {
    query_scalar!("SELECT until FROM holds WHERE name = $1 AND until > clock()", name).fetch_optional(conn).await
}

pub async fn set_paused(conn: &mut Conn, paused: bool) -> Result<()> {
    query!(
        "WITH lift AS (DELETE FROM holds WHERE name = 'pause' AND NOT $1)
         INSERT INTO holds SELECT 'pause', '9999-01-01' WHERE $1 ON CONFLICT DO NOTHING",
        paused
    )
    .execute(conn)
    .await
    .map(drop)
}

pub async fn is_paused(conn: &mut Conn) -> Result<bool> {
    query_scalar!(r#"SELECT EXISTS (SELECT FROM holds WHERE name = 'pause') AS "paused!""#).fetch_one(conn).await
}

/// Frees a replica's leases at once, and tells the others.
pub async fn retire(db: &Db, replica: ReplicaId) -> Result<()> {
    query!(
        "WITH retired AS (UPDATE replicas SET alive_until = now() WHERE id = $1) SELECT FROM pg_notify('manyhands', '')",
        replica.0
    )
    .execute(&db.heartbeat_pool())
    .await
    .map(drop)
}
