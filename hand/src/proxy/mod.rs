//! A sandbox's only way out. It admits the hosts in the policy, and reads only the traffic of hosts that have a
//! secret bound: there it swaps placeholders for values, and scrubs what comes back.

mod address;
mod authority;
mod briefing;
mod caller;
mod connection;
mod dial;
pub mod door;
mod exchange;
mod scrub;
mod swap;

use std::{
    cell::{OnceCell, RefCell},
    collections::HashSet,
    rc::Rc,
};

pub use address::is_public;
use anyhow::Result;
use authority::Authority;
pub use briefing::briefing;
pub use caller::Caller;
use tokio::sync::watch;
use tokio_rustls::TlsConnector;

use crate::{
    audit::Log,
    home::Home,
    link::{Enrollment, transport},
    policy::Policy,
    secret::Vault,
};

pub struct Proxy {
    pub vault: Rc<Vault>,
    pub log: Log,
    home: Home,
    policy: watch::Sender<Rc<Policy>>,
    /// These two are made at their first use, so that an idle daemon does not hold them.
    authority: OnceCell<Authority>,
    connector: RefCell<Option<TlsConnector>>,
    /// Refusals that the owner has heard of.
    told: RefCell<HashSet<String>>,
}

impl Proxy {
    pub fn new(home: &Home, policy: Rc<Policy>) -> Rc<Self> {
        let vault = Rc::new(Vault::new(home.clone()));
        vault.learn_files(&policy);
        Rc::new(Self {
            log: Log::new(home, vault.clone()),
            vault,
            home: home.clone(),
            policy: watch::Sender::new(policy),
            authority: OnceCell::new(),
            connector: RefCell::default(),
            told: RefCell::default(),
        })
    }

    /// It holds from the next request, and ends connections that it would not admit.
    pub fn adopt(&self, policy: Rc<Policy>) {
        self.vault.learn_files(&policy);
        self.connector.take();
        self.policy.send_replace(policy);
    }

    pub fn policy(&self) -> Rc<Policy> {
        self.policy.borrow().clone()
    }

    fn extra_roots(&self) -> Result<Option<String>> {
        Ok(Enrollment::load(&self.home)?.and_then(|enrollment| enrollment.ca))
    }

    fn authority(&self) -> Result<&Authority> {
        if let Some(authority) = self.authority.get() {
            return Ok(authority);
        }
        let made = Authority::new(&self.home, &transport::roots(self.extra_roots()?.as_deref())?)?;
        Ok(self.authority.get_or_init(|| made))
    }

    fn connector(&self) -> Result<TlsConnector> {
        let mut kept = self.connector.borrow_mut();
        match &*kept {
            Some(connector) => Ok(connector.clone()),
            None => Ok(kept.insert(transport::tls(self.extra_roots()?.as_deref())?).clone()),
        }
    }
}
