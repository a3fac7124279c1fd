//! People: their roles, their accounts, and what removing one takes with it.

mod entry;
pub mod provider;
pub mod sign_in;

use std::collections::BTreeMap;

use entry::Change;
use manyhands_protocol::key::Fingerprint;
use schemars::JsonSchema;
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
        machines, people, schedules, spaces,
        tickets::{self, OpenFilter},
    },
};

#[derive(Serialize, JsonSchema)]
pub struct Profile {
    pub name: String,
    /// None for somebody who is only listed in the Policy, and so cannot sign in.
    pub role: Option<TokenRole>,
    pub spaces: Vec<String>,
    /// What this space's Policy lets them ask for.
    pub access: Access,
    pub accounts: BTreeMap<String, String>,
    pub tokens: usize,
}

/// Everybody with a role, and those whom `policy` lists, by name.
pub async fn list(conn: &mut Conn, policy: &Policy) -> Result<Vec<Profile>> {
    let (grants, tokens) = (people::grants(conn, None).await?, store::tokens::list(conn).await?);
    let identities = people::identities(conn).await?;
    let mut all = BTreeMap::new();
    for name in grants.iter().map(|grant| grant.name.as_str()).chain(policy.people().map(|person| person.name())) {
        all.entry(name).or_insert_with(|| {
            let listed = policy.person(name).into_iter().flat_map(|person| person.accounts());
            let linked = identities.iter().filter(|it| it.name == name).map(|it| (&*it.provider, &*it.account));
            Profile {
                name: name.into(),
                role: None,
                spaces: Vec::new(),
                access: policy.access_of(policy.token_holder(name)),
                accounts: listed.chain(linked).map(|(service, account)| (service.into(), account.into())).collect(),
                tokens: tokens.iter().filter(|token| token.name == name).count(),
            }
        });
    }
    for grant in &grants {
        let profile = all.get_mut(&*grant.name).expect("it was just entered");
        profile.role = profile.role.filter(|role| *role == TokenRole::Operator).or(Some(grant.role));
        profile.spaces.push(grant.space_name.clone());
        profile.spaces.dedup();
    }
    Ok(all.into_values().collect())
}

/// Somebody whom the Policy gives no access, as after a removal, gets the usual access back.
pub async fn add(tx: &mut Tx, actor: Actor<'_>, name: &str, role: TokenRole) -> Result<()> {
    let is_operator = |token: &store::tokens::Token| token.name == name && token.role == TokenRole::Operator;
    match role {
        TokenRole::Source => refuse!("a person is an `operator` or a `member`; a system gets a source token"),
        TokenRole::Member if name == actor.name => refuse!("you cannot take away your own role; ask another operator"),
        TokenRole::Member if store::tokens::list(tx).await?.iter().any(is_operator) => {
            refuse!("{name} holds an operator's token. First run `brain token revoke {name}`")
        }
        _ => {}
    }
    let space = tx.space;
    people::put(tx, name, space, role).await?;
    if tx.policy.access_of(name) == Access::None {
        entry::change(tx, actor, name, Change::Admit).await?;
    }
    let actor = if role == TokenRole::Operator { actor.everywhere() } else { actor };
    Ok(actor.did(tx, "person.added", name, &format!("as {role}")).await?)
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
pub async fn remove(brain: &Brain, actor: Actor<'_>, name: &str) -> Result<Removal> {
    let mut conn = brain.db.conn().await?;
    let (all, grants) = (spaces::list(&mut conn).await?, people::grants(&mut conn, Some(name)).await?);
    let mut owned = machines::list(&mut conn, enrollment::PENDING_EXPIRY_S).await?;
    owned.retain(|machine| machine.owner.as_deref() == Some(name) && machine.state == Enrollment::Approved);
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
    removal.tokens = people::delete(&mut db, &names).await?;
    actor.everywhere().did(&mut db, "person.removed", name, &format!("with {} token(s)", removal.tokens)).await?;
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
