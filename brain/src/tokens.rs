//! Bearer tokens, of which only hashes are stored.

use sha2::{Digest, Sha256};
use sqlx::Connection;

use crate::{
    error::{Error, Result, not_found},
    ids::{self, SpaceId},
    states::TokenRole,
    store::{
        Conn,
        audit::Actor,
        sign_ins, spaces,
        tokens::{self, Holder},
    },
};

pub const DEFAULT_SPACE: &str = "default";

pub async fn space_named(conn: &mut Conn, name: &str) -> Result<SpaceId> {
    let name = ids::name(name).map_err(Error::Refused)?;
    spaces::by_name(conn, &name).await?.ok_or_else(|| not_found(format!("the space `{name}`")))
}

/// Tokens are made by whoever can reach the database, and the audit log can say no more of them.
pub const DATABASE_USER: Actor = Actor { name: "(database)", space: None };

/// It is random enough for a plain hash, and has the shape that is masked in messages.
pub fn secret() -> String {
    format!("mh_token_{}", hex::encode(manyhands_protocol::random_bytes::<24>()))
}

/// An operator's token that names no space is for the whole brain.
pub async fn create(conn: &mut Conn, name: &str, role: TokenRole, space: Option<&str>) -> Result<String> {
    let (unscoped, space) = (role == TokenRole::Operator && space.is_none(), space.unwrap_or(DEFAULT_SPACE));
    let name = ids::name(name).map_err(Error::Refused)?;
    let holder = Holder { name, role, space: space_named(conn, space).await?, unscoped };
    let place = if unscoped { "every space" } else { space };
    let (token, mut db) = (secret(), conn.begin().await?);
    tokens::insert(&mut db, &Sha256::digest(&token), &holder).await?;
    DATABASE_USER.did(&mut db, "token.created", &holder.name, &format!("as {role} in {place}")).await?;
    db.commit().await?;
    Ok(token)
}

/// Also signs their browsers out, since a stolen token could have signed one in. Returns how many tokens there were.
pub async fn revoke(conn: &mut Conn, name: &str) -> Result<u64> {
    let mut db = conn.begin().await?;
    let count = tokens::delete(&mut db, name).await?;
    if count > 0 {
        sign_ins::end_all(&mut db, name).await?;
        DATABASE_USER.did(&mut db, "token.revoked", name, &format!("{count} token(s)")).await?;
    }
    db.commit().await?;
    Ok(count)
}

pub async fn holder(conn: &mut Conn, token: &str) -> Result<Option<Holder>> {
    Ok(tokens::holder(conn, &Sha256::digest(token.trim())).await?)
}
