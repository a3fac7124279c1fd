//! Enrolled and pending hands.

use std::collections::BTreeMap;

use manyhands_protocol::{key::Fingerprint, message::Offer};
use serde::Serialize;
use sqlx::{Result, query, query_as, query_scalar, types::Json};

use super::{Conn, Time};
use crate::{
    ids::{MachineId, ReplicaId},
    states::Enrollment,
};

pub struct Enrolled {
    pub id: MachineId,
    pub state: Enrollment,
}

/// Finds a key, or records it as pending. None if `cap` keys are pending already. A pending key expires `expiry_s`
/// after it was last seen.
pub async fn enrol(conn: &mut Conn, key: Fingerprint, name: &str, cap: i64, expiry_s: f64) -> Result<Option<Enrolled>> {
    query_as!(
        Enrolled,
        r#"WITH known AS (UPDATE machines SET seen_at = clock() WHERE fingerprint = $1 RETURNING id, state),
           expired AS (
               DELETE FROM machines WHERE state = 'pending' AND seen_at < clock() - make_interval(secs => $4)
                 AND fingerprint <> $1 RETURNING id),
           new AS (
               INSERT INTO machines (fingerprint, name) SELECT $1, $2
               WHERE NOT EXISTS (SELECT FROM known)
                 AND (SELECT count(*) FROM machines WHERE state = 'pending') - (SELECT count(*) FROM expired) < $3
               ON CONFLICT (fingerprint) DO UPDATE SET seen_at = clock() RETURNING id, state)
           SELECT id AS "id!: _", state AS "state!: _" FROM known UNION ALL SELECT id, state FROM new"#,
        key.to_string(),
        name,
        cap,
        expiry_s
    )
    .fetch_optional(conn)
    .await
}

/// None for a key that is unknown, expired or revoked.
pub async fn approve(
    conn: &mut Conn,
    key: Fingerprint,
    owner: Option<&str>,
    expiry_s: f64,
) -> Result<Option<MachineId>> {
    query_scalar!(
        "UPDATE machines SET state = 'approved', owner = $2,
                must_evict = must_evict OR state = 'approved' AND $2::text IS NOT NULL AND owner IS DISTINCT FROM $2
         WHERE fingerprint = $1
           AND (state = 'approved' OR state = 'pending' AND seen_at >= clock() - make_interval(secs => $3))
         RETURNING id",
        key.to_string(),
        owner,
        expiry_s
    )
    .fetch_optional(conn)
    .await
}

pub async fn revoke(conn: &mut Conn, key: Fingerprint) -> Result<Option<MachineId>> {
    query_scalar!("UPDATE machines SET state = 'revoked' WHERE fingerprint = $1 RETURNING id", key.to_string())
        .fetch_optional(conn)
        .await
}

pub async fn revoked_but_linked(conn: &mut Conn, replica: ReplicaId) -> Result<Vec<MachineId>> {
    query_scalar!("SELECT id FROM machines WHERE state = 'revoked' AND replica_id = $1", replica.0)
        .fetch_all(conn)
        .await
}

/// Records the offer of the link `epoch`, or of a new link that replaces any other. Returns the link's epoch, or
/// None if the link has been replaced or the key revoked.
pub async fn set_offer(
    conn: &mut Conn,
    machine: MachineId,
    replica: ReplicaId,
    epoch: Option<i64>,
    offer: &Offer,
) -> Result<Option<i64>> {
    query_scalar!(
        "UPDATE machines SET replica_id = $2, link_epoch = coalesce($3, link_epoch + 1), repos = $4, slots = $5,
                confined = $6, unavailable = $7, platform = $8, remotes = $9, seen_at = clock()
         WHERE id = $1 AND state = 'approved' AND link_epoch = coalesce($3, link_epoch) RETURNING link_epoch",
        machine.0,
        replica.0,
        epoch,
        &offer.repos,
        offer.slots as i32,
        offer.confined,
        offer.unavailable,
        offer.platform,
        Json(&offer.remotes) as _
    )
    .fetch_optional(conn)
    .await
}

pub async fn disconnect(conn: &mut Conn, machine: MachineId, epoch: i64) -> Result<()> {
    query!(
        "UPDATE machines SET replica_id = NULL, seen_at = clock() WHERE id = $1 AND link_epoch = $2",
        machine.0,
        epoch
    )
    .execute(conn)
    .await
    .map(drop)
}

#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct Machine {
    pub id: MachineId,
    pub name: String,
    pub fingerprint: String,
    pub state: Enrollment,
    /// None on a shared machine.
    pub owner: Option<String>,
    pub online: bool,
    pub unavailable: Option<String>,
    pub confined: bool,
    pub platform: String,
    pub repos: Vec<String>,
    /// By a repository's name, its place on a forge, as `host/path`.
    #[schemars(with = "BTreeMap<String, String>")]
    pub remotes: Json<BTreeMap<String, String>>,
    pub slots: i32,
    /// Its tickets that are working, or queued to.
    pub load: i64,
    pub seen_at: Time,
}

impl Machine {
    pub fn takes_work(&self) -> bool {
        self.online && self.unavailable.is_none()
    }
}

async fn get_all(conn: &mut Conn, ids: &[MachineId]) -> Result<Vec<Machine>> {
    query_as!(
        Machine,
        r#"SELECT id, name, fingerprint, state, owner, (state = 'approved' AND is_alive(replica_id)) AS "online!",
                  unavailable, confined, platform, repos, remotes AS "remotes: _", slots, seen_at,
                  (SELECT count(*) FROM (
                       SELECT ticket_id FROM sessions WHERE runnable_at IS NOT NULL AND machine_id = m.id
                       UNION SELECT ticket_id FROM jobs WHERE running AND machine_id = m.id) busy) AS "load!"
           FROM machines m WHERE id = ANY((SELECT $1::bigint[])::bigint[]) ORDER BY id"#,
        &super::numbers(ids)
    )
    .fetch_all(conn)
    .await
}

pub async fn get(conn: &mut Conn, id: MachineId) -> Result<Option<Machine>> {
    Ok(get_all(conn, &[id]).await?.pop())
}

pub async fn list(conn: &mut Conn, expiry_s: f64) -> Result<Vec<Machine>> {
    let ids = query_scalar!(
        "SELECT id FROM machines WHERE state <> 'pending' OR seen_at >= clock() - make_interval(secs => $1)",
        expiry_s
    )
    .fetch_all(&mut *conn)
    .await?;
    get_all(conn, &ids).await
}

/// The shared machines and the person's own.
pub async fn usable_by(conn: &mut Conn, person: Option<&str>) -> Result<Vec<Machine>> {
    let ids =
        query_scalar!("SELECT id FROM machines WHERE state = 'approved' AND (owner IS NULL OR owner = $1)", person)
            .fetch_all(&mut *conn)
            .await?;
    get_all(conn, &ids).await
}

/// The repositories on the shared machines and on those of these people.
pub async fn repos(conn: &mut Conn, people: &[String]) -> Result<Vec<String>> {
    query_scalar!(
        r#"SELECT DISTINCT unnest(repos) AS "repo!" FROM machines
           WHERE state = 'approved' AND (owner IS NULL OR owner = ANY($1)) ORDER BY 1"#,
        people
    )
    .fetch_all(conn)
    .await
}

/// Every remote that an approved machine offers.
pub async fn remotes(conn: &mut Conn) -> Result<Vec<String>> {
    query_scalar!(
        r#"SELECT DISTINCT value AS "remote!" FROM machines, jsonb_each_text(remotes) WHERE state = 'approved'"#
    )
    .fetch_all(conn)
    .await
}

pub async fn is_offered(conn: &mut Conn, remote: &str) -> Result<bool> {
    query_scalar!(
        r#"SELECT EXISTS (SELECT FROM machines WHERE state = 'approved' AND jsonb_path_query_array(remotes, '$.*') ? $1)
           AS "is_offered!""#,
        remote
    )
    .fetch_one(conn)
    .await
}
