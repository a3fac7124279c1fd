//! Moves a ticket to another machine. The same Worker goes on there from the pushed branch and any checkpoint.

use std::time::Duration;

use manyhands_protocol::{
    action::{Checkpoint, Handover},
    limits::SILENCE_DEADLINE,
    message::WorkspaceId,
};
use serde::Serialize;

use super::placement;
use crate::{
    brain::Brain,
    error::{Result, refuse},
    hints::Hint,
    ids::{MachineId, TicketId},
    outbox, replica,
    session::log,
    space::Tx,
    states::{Purpose, Stage},
    store::{
        Time,
        inbox::Mail,
        jobs, links,
        machines::{self, Machine},
        moves, sessions, spaces, subagents,
        tickets::Ticket,
    },
    text::{Text, headline},
};

/// A hand pushes only while it hears from the brain, so after this long offline it cannot.
const PUSHES_END_AFTER: Duration = SILENCE_DEADLINE.saturating_add(Duration::from_secs(5));
/// How long a machine that is online has to take its last checkpoint and confirm.
const FAREWELL: Duration = Duration::from_secs(120);

#[derive(Serialize, schemars::JsonSchema)]
pub struct Moved {
    pub ticket: TicketId,
    pub machine: MachineId,
    /// What goes along, and what stays behind.
    pub note: String,
}

/// A person's move. It also keeps the Policy from moving the ticket again.
pub async fn on_request(tx: &mut Tx, ticket: &mut Ticket, machine: &str, person: &str) -> Result<Moved> {
    if ticket.stage.has_ended() {
        refuse!("{} has ended: it is {}", ticket.id, ticket.stage);
    }
    let usable = machines::usable_by(tx, ticket.mandate.person.as_deref()).await?;
    let to = placement::named(&usable, machine, &ticket.id.to_string())?;
    if ticket.machine == Some(to.id) {
        refuse!("{} is on {} already", ticket.id, to.id);
    }
    if let Some(repo) = ticket.mandate.repo.as_ref().filter(|_| !offers_its_repo(to, ticket)) {
        refuse!("{} does not offer {repo}. Its owner can run `hand repo add --name {repo}`", to.id);
    }
    if !to.takes_work() {
        refuse!("{} takes no work now: {}", to.id, to.unavailable.as_deref().unwrap_or("it is offline"));
    }
    moves::set_wanted(tx, ticket.id, to.id).await?;
    if ticket.machine.is_none() {
        tx.hint(Hint::Placement);
        return Ok(Moved { ticket: ticket.id, machine: to.id, note: "It has not begun, and will begin there.".into() });
    }
    relocate(tx, ticket, to.id, &format!("{person} moved it")).await
}

/// The same name may stand for another repository there.
fn offers_its_repo(machine: &Machine, Ticket { mandate, .. }: &Ticket) -> bool {
    let is_same = |repo: &String| mandate.remote.is_none() || machine.remotes.get(repo) == mandate.remote.as_ref();
    mandate.repo.as_ref().is_some_and(|repo| machine.repos.contains(repo) && is_same(repo))
}

/// Moves it to the best of the other machines that it may use, and tells the requester. False if there is none.
pub async fn elsewhere(tx: &mut Tx, ticket: &mut Ticket, cause: &str) -> Result<bool> {
    let (Some(from), Some(repo)) = (ticket.machine, &ticket.mandate.repo) else { return Ok(false) };
    let mut usable = machines::usable_by(tx, ticket.mandate.person.as_deref()).await?;
    usable.retain(|machine| machine.id != from && offers_its_repo(machine, ticket));
    let Some((to, _)) = placement::choose(&usable, repo, None) else { return Ok(false) };
    let moved = relocate(tx, ticket, to.id, cause).await?;
    let text = format!("{} continues on {}, because {cause}. {}", ticket.id, to.name, moved.note);
    outbox::tell(tx, ticket, Purpose::Notice, &format!("moved {}", tx.now), &text).await.map(|()| true)
}

async fn relocate(tx: &mut Tx, ticket: &mut Ticket, to: MachineId, cause: &str) -> Result<Moved> {
    let from = ticket.machine.expect("it has been placed");
    let subagents = subagents::of_ticket(tx, ticket.id).await?;
    let working = subagents.iter().filter(|it| it.working).map(|it| it.session);
    for job in jobs::running(tx, ticket.id).await? {
        let text = format!("{} was stopped, because the ticket moved to another machine.", job.id);
        tx.send(job.session, Mail { text: &text, ..Mail::default() }).await?;
    }
    jobs::end_all(tx, ticket.id).await?;
    super::halt(tx, ticket).await?;
    for session in working.chain([ticket.session]) {
        let result = "outcome unknown: the ticket moved to another machine. Look at the files before you repeat this";
        log::answer_open_calls(tx, session, result).await?;
    }
    links::renumber(tx, ticket.id, 0).await?;

    let offline_since = moves::offline_since(tx, from).await?;
    let not_before = match offline_since {
        _ if ticket.branch.is_none() => tx.now,
        Some(time) => time + PUSHES_END_AFTER,
        None => tx.now + FAREWELL,
    };
    moves::insert(tx, ticket.id, to, cause, not_before).await?;
    ticket.machine = Some(to);
    if ticket.stage != Stage::Parked {
        sessions::resume(tx, ticket.session).await?;
    }
    tx.restart_router().await?;

    let start = if ticket.commit.is_some() { "its last pushed commit" } else { "the base branch" };
    let note = match (moves::checkpoint(tx, ticket.id).await?.taken, offline_since) {
        _ if ticket.branch.is_none() => "It had not begun.".into(),
        (Some((_, time)), Some(_)) => format!("Its unpushed work goes along, as of {}.", moment(time)),
        (Some(_), None) => "Its unpushed work goes along.".into(),
        (None, _) => format!("It has no checkpoint so far, so it starts from {start}. Unpushed work stays on {from}."),
    };
    Ok(Moved { ticket: ticket.id, machine: to, note })
}

fn moment(time: Time) -> impl std::fmt::Display {
    time.format("%F %T UTC")
}

/// Moves the tickets of machines that have been offline for as long as their space's Policy allows.
pub async fn pass(brain: &Brain) -> Result<()> {
    let spaces = spaces::list(&mut *brain.db.conn().await?).await?;
    for space in spaces {
        replica::warn("moving tickets", move_stranded(brain, &space).await);
    }
    Ok(())
}

async fn move_stranded(brain: &Brain, space: &spaces::Space) -> Result<()> {
    let mut conn = brain.db.conn().await?;
    let Some(after) = brain.policy(&mut conn, space.id, space.policy_version).await?.move_after else { return Ok(()) };
    if moves::stranded(&mut conn, space.id, after.as_secs_f64()).await?.is_empty() {
        return Ok(());
    }
    drop(conn);
    let mut tx = brain.begin(space.id).await?;
    let cause = format!("its machine has been offline for {}", humantime::format_duration(after));
    for id in moves::stranded(&mut tx, space.id, after.as_secs_f64()).await? {
        let mut ticket = tx.ticket(id).await?;
        elsewhere(&mut tx, &mut ticket, &cause).await?;
    }
    tx.commit().await
}

/// A machine has closed a workspace that a ticket has left.
pub async fn confirm_halt(brain: &Brain, machine: MachineId, workspace: WorkspaceId) -> Result<()> {
    let Some(space) = moves::halting_in(&mut *brain.db.conn().await?, machine, workspace).await? else { return Ok(()) };
    let mut tx = brain.begin(space).await?;
    moves::confirm_halt(&mut tx, machine, workspace).await?;
    tx.hint(Hint::Sessions);
    tx.commit().await
}

/// What a machine needs to take a ticket over. None for a ticket that has had no workspace.
pub async fn handover(tx: &mut Tx, ticket: &Ticket) -> Result<Option<Box<Handover>>> {
    let Some(branch) = ticket.branch.clone() else { return Ok(None) };
    let checkpoint = moves::checkpoint(tx, ticket.id).await?.taken.map(|(checkpoint, _)| checkpoint);
    Ok(Some(Box::new(Handover { branch, checkpoint })))
}

/// Tells a Worker whose new workspace is open.
pub async fn arrive(tx: &mut Tx, ticket: &Ticket, briefing: &str) -> Result<()> {
    if ticket.branch.is_none() {
        return Ok(());
    }
    let kept = moves::checkpoint(tx, ticket.id).await?;
    let mut text = "Your ticket has moved to another machine. Processes, /tmp, $HOME and ignored files stayed behind. \
                    Run `git status` and `git log` to see what is here, and redo what is missing."
        .to_owned();
    text.extend(kept.taken.map(|(_, time)| format!(" The checkpoint is from {}.", moment(time))));
    text.extend(kept.problem.map(|why| format!(" Later work could not be taken along: {why}")));
    tx.send(ticket.session, Mail { text: &format!("{text}\n{briefing}"), ..Mail::default() }).await
}

pub async fn keep_checkpoint(
    brain: &Brain,
    machine: MachineId,
    workspace: WorkspaceId,
    taken: Result<Checkpoint, String>,
) -> Result<()> {
    let taken = match taken {
        Ok(checkpoint) if !checkpoint.is_sound() => Err(String::from("its machine sent a malformed checkpoint").into()),
        taken => taken.map_err(|why| Text::from(headline(&why, 1000))),
    };
    let taken = taken.as_ref().map_err(|why| &**why);
    Ok(moves::keep_checkpoint(&mut *brain.db.conn().await?, machine, workspace, taken).await?)
}
