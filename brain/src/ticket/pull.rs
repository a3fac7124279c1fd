//! A ticket's pull request, on whichever forge: opening it, what its checks may set off, and its end.

use super::{delivery, steer};
use crate::{
    brain::Brain,
    error::{Result, not_found},
    ids::{ThreadId, TicketId},
    mask::mask,
    outbox,
    source::{
        Channel, DELETED, Sources,
        forge::{branch_key, parse_key},
    },
    space::Tx,
    states::{PullState, Purpose, Round, Sender, Stage},
    store::{
        deliveries::{self, Delivery},
        inbox::{self, Mail},
        posts::NewPost,
        pulls::{self, Pull},
        tickets::{self, Ticket},
        triggers::{self, Trigger},
    },
    text::headline,
};

/// What a forge says of a pull request's head, which is the trigger's address. Only the owning ticket acts on these.
pub const CI_FAILED: &str = "ci_failed";
pub const CONFLICT: &str = "conflict";

pub fn is_for_the_owner(trigger: &Trigger) -> bool {
    trigger.sender == Sender::Service && matches!(&*trigger.event, CI_FAILED | CONFLICT)
}

/// The branch of the pull request on which a ticket was asked for.
pub async fn branch_to_take_over(tx: &mut Tx, ticket: &Ticket) -> Result<Option<String>> {
    let origin = tx.trigger(ticket.trigger).await?.thread;
    Ok(triggers::branch(tx, origin).await?.filter(|_| ticket.mandate.person.is_some()))
}

/// After a delivery, has the outbox open or update the pull request. A repository on no known forge gets none.
pub async fn propose(tx: &mut Tx, sources: &Sources, id: TicketId, delivered: &Delivery) -> Result<()> {
    let (ticket, space) = (tx.ticket(id).await?, tx.space);
    let Some((source, path)) = ticket.mandate.remote.as_deref().and_then(|remote| sources.hosting(remote)) else {
        return Ok(());
    };
    let takes_over = branch_to_take_over(tx, &ticket).await?.as_ref() == Some(&delivered.branch);
    pulls::insert(tx, id, source, path, takes_over).await?;
    let pull = pulls::of_ticket(tx, id).await?.ok_or_else(|| not_found(id))?;
    let key = &format!("{id} delivery {}", pulls::pushes(tx, id).await?.len());
    let (ticket_id, branch) = (Some(id), Some(&*delivered.branch));
    if !pull.is_taken_over {
        let thread = triggers::ensure_thread(tx, space, source, &branch_key(path, &delivered.branch)).await?;
        let (purpose, text) = (Purpose::PullRequest, &delivered.title);
        return outbox::post(tx, NewPost { thread, key, purpose, text, ticket: ticket_id, trigger: None, branch })
            .await;
    }
    // Its description is its author's, so the verification is a comment.
    let origin = tx.trigger(ticket.trigger).await?;
    let (thread, number) = (origin.thread, parse_key(&origin.thread_key).1);
    if pull.state == PullState::Opening {
        pulls::update(tx, &Pull { state: PullState::Open, number, thread: Some(thread), ..pull }).await?;
    }
    let text = &format!("Pushed {}: {}\n\n{}", delivered.commit, delivered.title, delivery::describe(delivered).body);
    outbox::post(tx, NewPost { thread, key, purpose: Purpose::Notice, text, ticket: ticket_id, trigger: None, branch })
        .await
}

/// A pull request as it should read now.
pub struct Proposal {
    pub title: String,
    /// It begins with the automated-agent line.
    pub text: String,
    pub draft: bool,
    pub branch: String,
    pub base: Option<String>,
    pub commits: Vec<String>,
    /// These two are set if it has been opened.
    pub number: Option<i64>,
    pub was_draft: Option<bool>,
    /// The key of the thread that the ticket came from, if that is on this repository.
    pub origin: Option<String>,
    /// Otherwise a rule took it up, and it closes no issue.
    pub was_asked_for: bool,
}

/// The verification is the newest commit's, and the account that of every delivery.
pub async fn proposal(brain: &Brain, id: TicketId) -> Result<Proposal> {
    let mut tx = begin(brain, id).await?;
    let (ticket, pushes) = (tx.ticket(id).await?, pulls::pushes(&mut tx, id).await?);
    let latest = deliveries::latest(&mut tx, id).await?.ok_or_else(|| not_found(id))?;
    let pull = pulls::of_ticket(&mut tx, id).await?.ok_or_else(|| not_found(id))?;
    let (origin, base) = (tx.trigger(ticket.trigger).await?, pulls::base(&mut tx, id).await?);
    let first = pushes.first().ok_or_else(|| not_found(id))?;
    let later = pushes.windows(2).filter(|pair| (&pair[0].title, &pair[0].body) != (&pair[1].title, &pair[1].body));
    let later: String = later.map(|pair| format!("\n\n**Then: {}**\n\n{}", pair[1].title, pair[1].body)).collect();
    let whole = Delivery { body: format!("{}{later}", first.body), ..latest };
    let description = delivery::describe(&whole);
    let proposal = Proposal {
        title: headline(&mask(&first.title), 200),
        text: outbox::write_up(&tx.policy, &description.body),
        draft: description.draft,
        branch: whole.branch,
        base,
        commits: pushes.iter().map(|push| push.commit.clone()).collect(),
        number: pull.number,
        was_draft: pull.draft,
        origin: (origin.remote == ticket.mandate.remote).then_some(origin.thread_key),
        was_asked_for: ticket.mandate.person.is_some(),
    };
    tx.commit().await.map(|()| proposal)
}

async fn begin(brain: &Brain, id: TicketId) -> Result<Tx> {
    let found = tickets::get(&mut *brain.db.conn().await?, id).await?;
    brain.begin(found.ok_or_else(|| not_found(id))?.space).await
}

/// Where on a forge a ticket's post has started a thread.
pub struct Started<'a> {
    pub source: &'a str,
    pub key: &'a str,
    /// Its address and whether it is a draft, if it is the ticket's pull request.
    pub pull: Option<(&'a str, bool)>,
}

/// Subscribes the ticket, and gives it what was said there before this was on record.
pub async fn follow(brain: &Brain, id: TicketId, started: Started<'_>) -> Result<()> {
    let mut tx = begin(brain, id).await?;
    let (ticket, pull) = (tx.ticket(id).await?, pulls::of_ticket(&mut tx, id).await?);
    let thread = triggers::ensure_thread(&mut tx, ticket.space, started.source, started.key).await?;
    if ticket.stage != Stage::Stopped && !tickets::threads_of(&mut tx, id).await?.contains(&thread) {
        tickets::subscribe(&mut tx, id, thread).await?;
        inbox::regate_later(&mut tx, thread, ticket.trigger).await?;
        tx.hint(crate::hints::Hint::Gate);
    }
    if let Some((pull, (url, draft))) = pull.zip(started.pull) {
        let state = if pull.state == PullState::Opening { PullState::Open } else { pull.state };
        let (number, url, thread) = (parse_key(started.key).1, Some(url.into()), Some(thread));
        pulls::update(&mut tx, &Pull { state, number, url, thread, draft: Some(draft), ..pull }).await?;
    }
    tx.commit().await
}

/// Whoever waits for the ticket hears that its work is on a branch alone.
pub async fn refused(brain: &Brain, id: TicketId, why: &str) -> Result<()> {
    let mut tx = begin(brain, id).await?;
    let ticket = tx.ticket(id).await?;
    let branch = ticket.branch.as_deref().unwrap_or_default();
    let text = format!("{id} has pushed `{branch}`, but could not open or update its pull request: {why}");
    outbox::tell(&mut tx, &ticket, Purpose::Notice, "no pull request", &text).await?;
    tx.commit().await
}

/// Takes in how the forge has the pull request now. `known` is from before the forge was asked. Returns false if another
/// answer has changed the state since, because either may be the older.
pub async fn observe(brain: &Brain, known: &Pull, state: PullState, head: &str) -> Result<bool> {
    if known.state == PullState::Merged || known.state == state && known.head.as_deref() == Some(head) {
        return Ok(true);
    }
    let (id, mut tx) = (known.ticket, brain.begin(known.space).await?);
    let (mut ticket, pull) = (tx.ticket(id).await?, pulls::of_ticket(&mut tx, id).await?.ok_or_else(|| not_found(id))?);
    let is_new_head = pull.head.as_deref() != Some(head);
    if pull.state != known.state {
        return Ok(false);
    } else if state != PullState::Open && pull.state != state && ticket.stage != Stage::Stopped {
        let note = format!("Its pull request was {state}.");
        if ticket.stage.has_ended() {
            ticket.note = Some(note);
            tickets::update(&mut tx, &ticket).await?;
        } else {
            let stage = if state == PullState::Merged { Stage::Done } else { Stage::Dropped };
            let text = format!("{id} has stopped working, because its pull request was {state}.");
            super::end(&mut tx, &mut ticket, stage, Some(note)).await?;
            outbox::tell(&mut tx, &ticket, Purpose::Notice, state.as_str(), &text).await?;
        }
    } else if is_new_head && ticket.stage.has_ended() && !has_pushed(&mut tx, id, head).await? {
        // This wakes nobody. While a ticket works, the head may be its own push, and its hand guards the branch.
        let branch = ticket.branch.as_deref().unwrap_or_default();
        let text =
            format!("Somebody else has pushed {head:.12} to your branch. Run `git merge origin/{branch}` first.");
        tx.send(ticket.session, Mail { text: &text, ..Mail::default() }).await?;
    }
    pulls::update(&mut tx, &Pull { state, head: Some(head.into()), ..pull }).await?;
    tx.commit().await.map(|()| true)
}

async fn has_pushed(tx: &mut Tx, ticket: TicketId, commit: &str) -> Result<bool> {
    Ok(pulls::pushes(tx, ticket).await?.iter().any(|push| push.commit == commit))
}

/// Whether a ticket takes what CI or a bot says on its open pull request, even if it has reported. The error says why
/// not. Past the Policy's cap it says so there, once.
pub async fn admit_round(tx: &mut Tx, ticket: &Ticket, trigger: &Trigger) -> Result<Result<(), String>> {
    let commit = trigger.address.as_deref().filter(|_| is_for_the_owner(trigger));
    let commit = commit.or(trigger.target.as_ref().and_then(|target| target.commit.as_deref()));
    if let Some(commit) = commit.filter(|commit| ticket.commit.as_deref() != Some(commit))
        && has_pushed(tx, ticket.id, commit).await?
    {
        return Ok(Err("it is about a commit that is no longer the head".into()));
    }
    let wakes = ticket.stage.has_ended();
    if !wakes && trigger.event == DELETED {
        return Ok(Ok(()));
    }
    if wakes && ticket.stage != Stage::Done {
        return Ok(Err(format!("it is {}", ticket.stage)));
    }
    if wakes && let Err(why) = steer::upheld(tx, ticket).await? {
        return Ok(Err(why));
    }
    let (kind, cap, what) = match trigger.sender {
        Sender::Service | Sender::SourceToken => {
            (Round::Ci, tx.policy.pull_requests.ci_attempts, "failed checks and conflicts")
        }
        _ => (Round::Bot, tx.policy.pull_requests.bot_rounds, "bots' reviews"),
    };
    let count = pulls::count_round(tx, ticket.id, kind, ticket.commit.as_deref(), wakes).await?;
    if count <= cap.into() {
        return Ok(Ok(()));
    }
    if count == i32::from(cap) + 1 && cap > 0 {
        let text = format!(
            "I have had {cap} round(s) on {what} here, and leave the rest to a person. Comment to have me go on."
        );
        let key = &format!("{} {kind} cap {}", ticket.id, ticket.commit.as_deref().unwrap_or_default());
        // Nobody reads the thread that an outside CI posts to.
        let on_pull = pulls::of_ticket(tx, ticket.id).await?.and_then(|pull| pull.thread);
        let (thread, purpose, ticket) = (on_pull.unwrap_or(ticket.thread), Purpose::Question, Some(ticket.id));
        outbox::post(tx, NewPost { thread, key, purpose, text: &text, ticket, trigger: None, branch: None }).await?;
    }
    Ok(Err(format!("it has had its {cap} round(s) on {what}")))
}

/// Where a report goes beside the threads that wait for it. Once a result has been told, later rounds stay on the
/// pull request; only a chat, which shows none of them, hears what a person has had changed or what went wrong.
pub async fn home(tx: &mut Tx, ticket: &Ticket, stage: Stage, is_awaited: bool) -> Result<ThreadId> {
    let is_later_round = ticket.resumed_from.is_some_and(Stage::has_ended);
    let Some(thread) = pulls::of_ticket(tx, ticket.id).await?.and_then(|pull| pull.thread).filter(|_| is_later_round)
    else {
        return Ok(ticket.thread);
    };
    let tells_chat = (is_awaited || stage != Stage::Done) && outbox::channel(tx, ticket.thread).await? == Channel::Chat;
    Ok(if tells_chat { ticket.thread } else { thread })
}
