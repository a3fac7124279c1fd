//! People: their roles, their accounts, and what removing one takes with it.

mod entry;
mod id_token;
pub mod provider;
mod scope;
pub mod sign_in;

use std::collections::BTreeMap;

use entry::Change;
use manyhands_protocol::key::Fingerprint;
use schemars::JsonSchema;
pub use scope::Scope;
use serde::Serialize;

use crate::{
    brain::Brain,
    enrollment,
    error::{Error, Result, not_found, refuse},
    ids::{MachineId, ScheduleId, SpaceId, TicketId},
    intake::API,
    policy::{Access, Policy, Source},
    space::Tx,
    states::{Enrollment, TokenRole},
    store::{
        self, Conn,
        audit::Actor,
        machines,
        people::{self, Grant},
        schedules, spaces,
        tickets::{self, OpenFilter},
    },
};

#[derive(Serialize, JsonSchema)]
pub struct Profile {
    pub name: String,
    /// In this space. None for somebody who cannot enter it.
    pub role: Option<TokenRole>,
    /// An operator of the whole brain.
    pub unscoped: bool,
    pub spaces: Vec<String>,
    /// What this space's Policy lets them ask for.
    pub access: Access,
    pub accounts: BTreeMap<String, String>,
    pub tokens: usize,
}

/// By name: those with a role in a space that `onlooker` operates, and those whom this space's Policy lists.
pub async fn list(conn: &mut Conn, onlooker: &Scope, space: SpaceId, policy: &Policy) -> Result<Vec<Profile>> {
    let (mut grants, mut tokens) = (people::grants(conn, None).await?, store::tokens::list(conn).await?);
    let identities = if onlooker.is_unscoped { people::identities(conn).await? } else { Vec::new() };
    let mut operated = spaces::list(conn).await?;
    operated.retain(|space| onlooker.operates(space.id));
    let is_operated = |name: &String| operated.iter().any(|space| space.name == *name);
    grants.retain(|grant| grant.unscoped || is_operated(&grant.space_name));
    tokens.retain(|token| is_operated(&token.space));

    let mut by_name = BTreeMap::from_iter(policy.people().map(|person| (person.name().to_owned(), Vec::new())));
    grants.into_iter().for_each(|grant| by_name.entry(grant.name.clone()).or_default().push(grant));
    let profile = |(name, grants): (String, Vec<Grant>)| {
        let listed = policy.person(&name).into_iter().flat_map(|person| person.accounts());
        let linked = identities.iter().filter(|it| it.name == name).map(|it| (&*it.provider, &*it.account));
        let scope = Scope::of(&grants);
        let mut spaces = Vec::from_iter(grants.into_iter().map(|grant| grant.space_name).filter(is_operated));
        spaces.dedup();
        Profile {
            role: scope.role_in(space),
            unscoped: scope.is_unscoped,
            spaces,
            access: policy.access_of(policy.token_holder(&name)),
            accounts: listed.chain(linked).map(|(service, account)| (service.into(), account.into())).collect(),
            tokens: tokens.iter().filter(|token| token.name == name).count(),
            name,
        }
    };
    Ok(by_name.into_iter().map(profile).collect())
}

/// Returns whether they are an operator of the whole brain, whom only another may change.
async fn require_rank(conn: &mut Conn, by: &Scope, name: &str) -> Result<bool> {
    let is_unscoped = Scope::of(&people::grants(conn, Some(name)).await?).is_unscoped;
    if is_unscoped && !by.is_unscoped {
        return Err(Error::Forbidden(format!(
            "{name} is an operator of the whole brain; only another can change that"
        )));
    }
    Ok(is_unscoped)
}

/// Somebody whom the Policy gives no access, as after a removal, gets the usual access back.
pub async fn add(tx: &mut Tx, actor: Actor<'_>, by: &Scope, name: &str, role: TokenRole, unscoped: bool) -> Result<()> {
    let (space, is_operator) = (tx.space, role == TokenRole::Operator);
    if unscoped && !by.is_unscoped {
        let why = "only an operator of the whole brain can make another; `--space NAME` makes one of that space";
        return Err(Error::Forbidden(why.into()));
    }
    let was_unscoped = require_rank(tx, by, name).await?;
    match role {
        TokenRole::Source => refuse!("a person is an `operator` or a `member`; a system gets a source token"),
        TokenRole::Member if unscoped => refuse!("only an operator can be `unscoped`"),
        _ if name == actor.name && !unscoped => refuse!("you cannot change your own role; ask another operator"),
        _ => people::put(tx, name, space, role, unscoped).await?,
    }
    let now = Scope::of(&people::grants(tx, Some(name)).await?);
    if (now.is_unscoped, now.operates(space)) != (unscoped, is_operator) {
        refuse!("{name} holds an operator's token that gives more. First run `brain token revoke {name}`");
    }
    if tx.policy.access_of(name) == Access::None {
        by.may_change_policy(tx, space).await?;
        entry::change(tx, actor, name, Change::Admit).await?;
    }
    let actor = if unscoped || was_unscoped { actor.everywhere() } else { actor };
    let reach = if unscoped { " of the whole brain" } else { "" };
    Ok(actor.did(tx, "person.added", name, &format!("as {role}{reach}")).await?)
}

/// An account on a source goes into the space's Policy. One at a provider lets its owner sign in. GitHub is both.
pub async fn link(tx: &mut Tx, actor: Actor<'_>, name: &str, service: &str, account: &str) -> Result<()> {
    let (service, account) = (service.trim().to_lowercase(), account.trim().trim_start_matches('@'));
    if !(1..=256).contains(&account.len()) || account.contains(char::is_control) {
        refuse!("an account has 1 to 256 bytes and no control characters");
    }
    if people::grants(tx, Some(name)).await?.is_empty() && tx.policy.person(name).is_none() {
        return Err(Error::NotFound(format!("there is no {name}; `brain people add {name}` adds them")));
    }
    if service != provider::OIDC {
        Source::try_from(service.clone()).map_err(|why| Error::Refused(format!("{why}, or oidc")))?;
        entry::change(tx, actor, name, Change::Link { source: &service, account }).await?;
    }
    // An OpenID subject is the one kind of account whose letter case matters.
    let is_subject = service == provider::OIDC && !account.contains('@');
    let account = if is_subject { account.into() } else { account.to_lowercase() };
    if [provider::OIDC, provider::GITHUB].contains(&&*service) && !people::link(tx, &service, &account, name).await? {
        refuse!("the {service} account {account} is another person's");
    }
    Ok(actor.everywhere().did(tx, "person.linked", name, &format!("{service} {account}")).await?)
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Removal {
    pub tokens: u64,
    pub machines: Vec<MachineId>,
    pub schedules: Vec<ScheduleId>,
    pub parked: Vec<TicketId>,
}

/// Each space that knows the person gets a Policy that gives them no access. That parks their tickets, and keeps them
/// from coming back through a source that still counts them among the team. If it is cut short, it can be run again.
/// An operator who is not one of the whole brain removes them from the actor's space alone, and leaves their machines.
pub async fn remove(brain: &Brain, actor: Actor<'_>, by: &Scope, name: &str) -> Result<Removal> {
    let mut conn = brain.db.conn().await?;
    let (mut all, grants) = (spaces::list(&mut conn).await?, people::grants(&mut conn, Some(name)).await?);
    let mut owned = machines::list(&mut conn, enrollment::PENDING_EXPIRY_S).await?;
    owned.retain(|machine| machine.owner.as_deref() == Some(name) && machine.state == Enrollment::Approved);
    let only = actor.space.filter(|_| !by.is_unscoped);
    if let Some(only) = only {
        require_rank(&mut conn, by, name).await?;
        by.may_change_policy(&mut conn, only).await?;
        all.retain(|space| space.id == only);
        owned.clear();
    }
    let mut names = vec![name.to_owned()];
    for space in &all {
        let policy = brain.policy(&mut conn, space.id, space.policy_version).await?;
        names.extend(policy.account_of(name, API).map(String::from));
    }
    drop(conn);
    if names.iter().any(|name| name == actor.name) {
        refuse!("you cannot remove yourself; ask another operator");
    }

    let (mut removal, mut is_known) = (Removal::default(), !owned.is_empty());
    for space in all {
        let is_member = grants.iter().any(|grant| grant.space == space.id);
        is_known |= shut_out(brain, actor, space.id, name, is_member, &mut removal).await?;
        // A space that follows this one's Policy then needs none of its own.
        crate::policy::apply::to_followers(brain).await?;
    }
    if !is_known {
        return Err(not_found(name));
    }
    let mut db = brain.db.begin().await?;
    removal.tokens = people::delete(&mut db, &names, only).await?;
    Actor { space: only, ..actor }
        .did(&mut db, "person.removed", name, &format!("with {} token(s)", removal.tokens))
        .await?;
    db.commit().await?;
    for machine in owned {
        let key: Fingerprint = machine.fingerprint.parse().map_err(|_| not_found(machine.id))?;
        removal.machines.push(enrollment::revoke(brain, actor, key).await?);
    }
    Ok(removal)
}

/// Returns whether the space knows the person.
async fn shut_out(
    brain: &Brain,
    actor: Actor<'_>,
    space: SpaceId,
    name: &str,
    is_member: bool,
    removal: &mut Removal,
) -> Result<bool> {
    let mut tx = brain.begin(space).await?;
    let open = tickets::open(&mut tx, space, OpenFilter { person: Some(name), ..OpenFilter::default() }).await?;
    let mut scheduled = schedules::list(&mut tx, space).await?;
    scheduled.retain(|schedule| schedule.person == name);
    if !is_member && open.is_empty() && scheduled.is_empty() && tx.policy.person(name).is_none() {
        return Ok(false);
    }
    if tx.policy.access_of(name) != Access::None {
        entry::change(&mut tx, Actor { space: Some(space), ..actor }, name, Change::Bar).await?;
    }
    for schedule in scheduled {
        schedules::set_next(&mut tx, schedule.id, None).await?;
        removal.schedules.push(schedule.id);
    }
    removal.parked.extend(open.iter().map(|ticket| ticket.id));
    tx.commit().await.map(|()| true)
}
