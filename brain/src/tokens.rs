//! Bearer tokens. They are random enough that a plain hash is safe to store.

use sha2::{Digest, Sha256};

use crate::{
    error::{Error, Result, not_found},
    ids::{self, SpaceId},
    states::TokenRole,
    store::{
        Conn, spaces,
        tokens::{self, Holder},
    },
};

pub const DEFAULT_SPACE: &str = "default";

pub async fn space_named(conn: &mut Conn, name: &str) -> Result<SpaceId> {
    let name = ids::name(name).map_err(Error::Refused)?;
    spaces::by_name(conn, &name).await?.ok_or_else(|| not_found(format!("the space `{name}`")))
}

pub async fn create(conn: &mut Conn, name: &str, role: TokenRole, space: &str) -> Result<String> {
    let holder =
        Holder { name: ids::name(name).map_err(Error::Refused)?, role, space: space_named(conn, space).await? };
    let token = format!("mh_token_{}", hex::encode(manyhands_protocol::random_bytes::<24>()));
    tokens::insert(conn, &Sha256::digest(&token), &holder).await?;
    Ok(token)
}

pub async fn holder(conn: &mut Conn, token: &str) -> Result<Option<Holder>> {
    Ok(tokens::holder(conn, &Sha256::digest(token.trim())).await?)
}
