//! Where somebody may act, and as what.

use crate::{
    error::{Error, Result},
    ids::SpaceId,
    policy::Policy,
    states::TokenRole,
    store::{
        Conn,
        people::{self, Grant},
        tokens::Holder,
    },
};

#[derive(Clone)]
pub struct Scope {
    /// An operator of the whole brain: of every space, and of machines, sources and who is who.
    pub is_unscoped: bool,
    /// Their own space first. A space may be there in two roles.
    roles: Vec<(SpaceId, TokenRole)>,
}

impl From<&Holder> for Scope {
    fn from(token: &Holder) -> Self {
        Self { is_unscoped: token.unscoped, roles: vec![(token.space, token.role)] }
    }
}

impl Scope {
    pub fn of(grants: &[Grant]) -> Self {
        let roles = grants.iter().map(|grant| (grant.space, grant.role)).collect();
        Self { is_unscoped: grants.iter().any(|grant| grant.unscoped), roles }
    }

    /// What is left of it in one space, in no stronger a role than `most`.
    pub fn narrowed(&self, space: SpaceId, most: TokenRole) -> Self {
        let role = self.role_in(space).map(|role| if role == TokenRole::Operator { most } else { role });
        Self { is_unscoped: false, roles: role.map(|role| (space, role)).into_iter().collect() }
    }

    pub fn home(&self) -> Option<SpaceId> {
        self.roles.first().map(|(space, _)| *space)
    }

    pub fn role_in(&self, space: SpaceId) -> Option<TokenRole> {
        if self.operates(space) {
            return Some(TokenRole::Operator);
        }
        self.roles.iter().find(|(own, _)| *own == space).map(|(_, role)| *role)
    }

    pub fn operates(&self, space: SpaceId) -> bool {
        self.is_unscoped || self.roles.contains(&(space, TokenRole::Operator))
    }

    /// A change to a space's Policy also changes each space that follows it.
    pub async fn may_change_policy(&self, conn: &mut Conn, space: SpaceId) -> Result<()> {
        match people::followers(conn, space).await?.iter().find(|follower| !self.operates(**follower)) {
            None => Ok(()),
            Some(_) => Err(Error::Forbidden(
                "a space that you do not operate follows this Policy. Its operator must first give it its own".into(),
            )),
        }
    }

    /// Machines and sources serve every space, so whoever could claim more of them would leave their own.
    pub fn may_replace(&self, old: &Policy, new: &Policy) -> Result<()> {
        match new.claim_beyond(old).filter(|_| !self.is_unscoped) {
            None => Ok(()),
            Some(claim) => Err(Error::Forbidden(format!("only an operator of the whole brain can add {claim}"))),
        }
    }
}
