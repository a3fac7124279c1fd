//! Which machine a ticket runs on.

use std::collections::HashSet;

use manyhands_protocol::message::WorkspaceId;

use crate::{
    brain::Brain,
    enrollment,
    error::{Result, refuse},
    ids::{MachineId, SpaceId, TicketId},
    mandate::Mandate,
    outbox,
    policy::Policy,
    space::Tx,
    states::{Purpose, Stage},
    store::{
        self, assignments, inputs,
        machines::{self, Machine},
        tickets::{self, OpenFilter, Ticket},
    },
};

/// How long a ticket waits before its requester is told: for a first machine, and for its own to come back.
pub const TELL_UNPLACED_AFTER_S: f64 = 3.0;
pub const TELL_OFFLINE_AFTER_S: f64 = 120.0;

/// The person's own machine comes first, and then the shared one that is least busy for its size.
pub(super) fn choose<'a>(
    usable: &'a [Machine],
    repo: &str,
    wanted: Option<MachineId>,
) -> Option<(&'a Machine, &'a String)> {
    usable
        .iter()
        .filter(|machine| machine.takes_work() && wanted.is_none_or(|id| id == machine.id))
        .filter_map(|machine| Some((machine, machine.repos.iter().find(|name| name.eq_ignore_ascii_case(repo))?)))
        .min_by_key(|(machine, _)| (machine.owner.is_none(), machine.load * 10_000 / i64::from(machine.slots.max(1))))
}

/// The one machine with this id or name, among those that `user` may use.
pub(super) fn named<'a>(usable: &'a [Machine], name: &str, user: &str) -> Result<&'a Machine> {
    let named =
        Vec::from_iter(usable.iter().filter(|it| name.parse() == Ok(it.id) || it.name.eq_ignore_ascii_case(name)));
    let list = |machines: &mut dyn Iterator<Item = &Machine>| {
        Vec::from_iter(machines.take(30).map(|it| format!("{} ({})", it.id, it.name))).join(", ")
    };
    match named[..] {
        [only] => Ok(only),
        [] => refuse!("`{name:.70}` is not a machine that {user} may use. It may use: [{}]", list(&mut usable.iter())),
        _ => refuse!("several machines have that name, so give an id: {}", list(&mut named.into_iter())),
    }
}

fn on_offer(policy: &Policy, person: Option<&str>, usable: &[Machine], wanted: Option<MachineId>) -> Vec<String> {
    let offered = usable.iter().filter(|machine| wanted.is_none_or(|id| id == machine.id)).flat_map(|m| &m.repos);
    let mut repos: Vec<_> = offered.filter(|repo| policy.permits(person, repo)).cloned().collect();
    repos.sort_by_key(|repo| repo.to_lowercase());
    repos.dedup_by(|a, b| a.eq_ignore_ascii_case(b));
    repos
}

/// The machines that a person may use. With a remote, each offers only that repository.
async fn usable(tx: &mut Tx, person: Option<&str>, remote: Option<&String>) -> Result<Vec<Machine>> {
    let mut usable = machines::usable_by(tx, person).await?;
    for Machine { repos, remotes, .. } in usable.iter_mut().filter(|_| remote.is_some()) {
        repos.retain(|name| remotes.get(name) == remote);
    }
    Ok(usable)
}

/// Checks a model's choice of repository and machine against what is on offer. With nothing on offer, any will wait.
pub async fn resolve(
    tx: &mut Tx,
    Mandate { person, remote, .. }: &Mandate,
    repo: Option<&str>,
    machine: Option<&str>,
) -> Result<(Option<String>, Option<MachineId>)> {
    let person = person.as_deref();
    let usable = usable(tx, person, remote.as_ref()).await?;
    let wanted = machine.map(|name| named(&usable, name, "this request")).transpose()?.map(|machine| machine.id);
    let repos = on_offer(&tx.policy, person, &usable, wanted);
    let repo = match (repo, &repos[..]) {
        (None, []) if !on_offer(&Policy::default(), None, &usable, wanted).is_empty() => {
            refuse!("the Policy lets this request use none of the repositories on offer; an operator can change that")
        }
        // Machines may have different names for it.
        (None, _) if remote.is_some() => None,
        (asked, []) => asked.map(String::from),
        (None, [only]) => Some(only.clone()),
        (asked, _) => match repos.iter().find(|name| asked.is_some_and(|asked| name.eq_ignore_ascii_case(asked))) {
            Some(name) => Some(name.clone()),
            None => refuse!("`repo` must be one of: {}", crate::text::clip(&repos.join(", "), 2000)),
        },
    };
    Ok((repo, wanted))
}

/// Returns false if the ticket goes on waiting.
pub async fn place(tx: &mut Tx, ticket: &mut Ticket) -> Result<bool> {
    let person = ticket.mandate.person.clone();
    let usable = usable(tx, person.as_deref(), ticket.mandate.remote.as_ref()).await?;
    let repos = match &ticket.mandate.repo {
        Some(repo) => vec![repo.clone()],
        None => on_offer(&tx.policy, person.as_deref(), &usable, ticket.wanted_machine),
    };
    let chosen = match &repos[..] {
        [] => None,
        [repo] => choose(&usable, repo, ticket.wanted_machine),
        names if ticket.mandate.remote.is_some() => {
            let fit = names.iter().filter_map(|name| choose(&usable, name, ticket.wanted_machine));
            fit.min_by_key(|(machine, _)| machine.owner.is_none())
        }
        _ => return send_back(tx, ticket).await.map(|()| true),
    };
    let Some((machine, repo)) = chosen else { return Ok(false) };
    let remote = machine.remotes.get(repo).cloned();
    if ticket.mandate.repo.as_ref() != Some(repo) || ticket.mandate.remote != remote {
        ticket.mandate.0 = Mandate { repo: Some(repo.clone()), remote, ..ticket.mandate.0.clone() };
        tickets::add_mandate(tx, ticket.id, &ticket.mandate).await?;
    }
    assignments::insert(tx, ticket.id, machine.id, WorkspaceId::random()).await?;
    ticket.machine = Some(machine.id);
    super::resume(tx, ticket).await.map(|()| true)
}

/// The ticket was opened before any repository was on offer, and now there are several to choose from.
async fn send_back(tx: &mut Tx, ticket: &mut Ticket) -> Result<()> {
    let why = "several repositories are now on offer, so it must be opened again with one of them";
    tickets::unsubscribe(tx, ticket.id).await?;
    if inputs::of_trigger(tx, ticket.trigger).await?.iter().any(|input| input.ticket == ticket.id) {
        super::steer::hand_back(tx, ticket, ticket.trigger, why).await?;
    }
    super::end(tx, ticket, Stage::Dropped, Some(format!("Dropped: {why}."))).await
}

/// Tries every ticket that waits, oldest first.
pub async fn pass(brain: &Brain) -> Result<()> {
    enrollment::end_stranded_tickets(brain).await?;
    let spaces = tickets::spaces_with_unplaced(&mut *brain.db.conn().await?).await?;
    for space in spaces {
        crate::replica::warn("placing tickets", place_all(brain, space).await);
    }
    Ok(())
}

async fn place_all(brain: &Brain, space: SpaceId) -> Result<()> {
    let mut tx = brain.begin(space).await?;
    let waiting = OpenFilter { stage: Some(Stage::WaitingForMachine), ..OpenFilter::default() };
    let mut hopeless = HashSet::new();
    for mut ticket in tickets::open(&mut tx, space, waiting).await?.into_iter().rev() {
        let Mandate { person, repo, remote, .. } = ticket.mandate.0.clone();
        let needs = (person, repo, remote, ticket.wanted_machine);
        if hopeless.contains(&needs) {
            continue;
        }
        store::savepoint(&mut tx).await?;
        match place(&mut tx, &mut ticket).await {
            Ok(true) => {}
            Ok(false) => _ = hopeless.insert(needs),
            Err(error) => {
                store::undo_to_savepoint(&mut tx).await?;
                tracing::error!(ticket = %ticket.id, "it cannot be placed, and is passed over: {error}");
            }
        }
    }
    tx.commit().await
}

pub async fn tell_of_wait(tx: &mut Tx, id: TicketId) -> Result<()> {
    let ticket = tx.ticket(id).await?;
    let machine = match ticket.machine.or(ticket.wanted_machine) {
        Some(machine) => machines::get(tx, machine).await?,
        None => None,
    };
    // The wait may have ended before this transaction had the space.
    let waits = ticket.stage == Stage::WaitingForMachine
        || ticket.stage == Stage::Working && machine.as_ref().is_some_and(|machine| !machine.takes_work());
    if !waits {
        return Ok(());
    }
    let needed = match (machine, ticket.mandate.remote.as_ref().or(ticket.mandate.repo.as_ref())) {
        (Some(machine), _) => {
            format!("{}: {}", machine.name, machine.unavailable.as_deref().unwrap_or("it is offline"))
        }
        (None, Some(repo)) => format!("a machine that offers {repo}; `brain machines` shows their state"),
        (None, None) => "a machine: none that it may use offers a repository (`hand repo add`)".into(),
    };
    tickets::mark_told_of_wait(tx, id).await?;
    let text = format!("{id} waits for {}. It will go on by itself.", needed.trim_end_matches('.'));
    outbox::tell(tx, &ticket, Purpose::Notice, "waits", &text).await
}
