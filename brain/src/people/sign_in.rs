//! One-time links, and the browsers that have signed in. A browser has the roles that its person has at that moment.

use std::time::Duration;

use manyhands_protocol::address::BrainUrl;
use sha2::{Digest, Sha256};

use super::Scope;
use crate::{
    error::{Result, not_found},
    states::TokenRole,
    store::{
        Conn,
        audit::Actor,
        people,
        sign_ins::{self, SignIn},
    },
};

pub const LINK_LIFE: Duration = Duration::from_secs(24 * 3600);
pub const BROWSER_LIFE: Duration = Duration::from_secs(14 * 24 * 3600);

/// A value that only the holder of `secret` can know, and that does not give it away.
pub fn derived(purpose: &str, secret: &str) -> String {
    hex::encode(Sha256::digest(format!("{purpose} {secret}")))
}

async fn issue(conn: &mut Conn, who: &SignIn, is_link: bool) -> Result<String> {
    if people::grants(conn, Some(&who.name)).await?.is_empty() {
        return Err(not_found(format!("an operator or member named {}", who.name)));
    }
    let (secret, life) = (crate::tokens::secret(), if is_link { LINK_LIFE } else { BROWSER_LIFE });
    sign_ins::insert(conn, &Sha256::digest(&secret), is_link, who, life.as_secs_f64()).await?;
    Ok(secret)
}

/// The code is in the fragment, which reaches no log, and which a chat's preview of the link does not use up.
pub async fn link(conn: &mut Conn, url: &BrainUrl, actor: Actor<'_>, who: &SignIn) -> Result<String> {
    let code = issue(conn, who, true).await?;
    actor.everywhere().did(conn, "sign_in.link_made", &who.name, "").await?;
    Ok(format!("{url}/sign-in#{code}"))
}

pub async fn use_link(conn: &mut Conn, code: &str) -> Result<Option<SignIn>> {
    Ok(sign_ins::take(conn, &Sha256::digest(code.trim()), true).await?)
}

/// Returns the browser's secret.
pub async fn begin(conn: &mut Conn, who: &SignIn, how: &str) -> Result<String> {
    let secret = issue(conn, who, false).await?;
    Actor { name: &who.name, space: None }.did(conn, "sign_in.begun", &who.name, how).await?;
    Ok(secret)
}

pub async fn end(conn: &mut Conn, secret: &str) -> Result<()> {
    Ok(sign_ins::take(conn, &Sha256::digest(secret), false).await.map(drop)?)
}

/// Who a browser is, and in which spaces.
pub async fn holder(conn: &mut Conn, secret: &str) -> Result<Option<(String, Scope)>> {
    let Some(who) = sign_ins::browser(conn, &Sha256::digest(secret)).await? else { return Ok(None) };
    let scope = Scope::of(&people::grants(conn, Some(&who.name)).await?);
    let most = if who.only_member { TokenRole::Member } else { TokenRole::Operator };
    Ok(Some((who.name, who.only_space.map_or(scope.clone(), |space| scope.narrowed(space, most)))))
}
