//! The Router: it hears explicit triggers and Workers' reports, and is the only role that speaks to people.

mod dispatch;
mod keep;
mod speak;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Judge,
    batch::{Batch, Offered, Subject},
};
use crate::{
    error::Result,
    ids::{MemoryId, ObjectId, TicketId, TriggerId},
    memory,
    model::{Call, Tool},
    recall::{self, Viewer, cards},
    session::{
        Session,
        log::Answer,
        tools::{describe, parse},
    },
    space::Tx,
    states::Disposition,
    store::machines,
    text::{Text, clip, headline},
};

pub const PROMPT: &str = include_str!("../../../prompts/router.md");

const MESSAGE_CHARS: usize = 600;
const REPORT_CHARS: usize = 1500;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum RouterTool {
    /// Start a Worker on a message. It gets the person's own words, and its report comes back to you.
    OpenTicket(dispatch::OpenTicket),
    /// Give a message to a ticket that exists, which then follows the message's thread too. An ended ticket resumes.
    Attach { trigger: TriggerId, ticket: TicketId },
    /// Stop a ticket for good, because this message asks for that.
    StopTicket { trigger: TriggerId, ticket: TicketId },
    /// Say nothing to a message that needs nothing.
    Ignore {
        /// Or a ticket, to pass over a report that nobody asked for.
        trigger: ObjectId,
        reason: Text,
    },
    /// Answer a message, or pass a ticket's report on to the people who wait for it.
    Reply {
        /// A message (trg_…) or a reporting ticket (tkt_…) of the current batch.
        to: ObjectId,
        text: Text,
        /// True if you ask the sender of a message something.
        #[serde(default)]
        question: bool,
    },
    /// Read any id in full, with the ids of its neighbours.
    Recall(recall::Recall),
    /// Find earlier messages, tickets and memories by their words.
    Search { query: Text },
    /// Keep a preference or a fact that this message states, for you and for Workers.
    Remember {
        trigger: TriggerId,
        /// One sentence that stands alone.
        text: Text,
        /// True for a fact about the team or its code. Otherwise it is the sender's own preference.
        #[serde(default)]
        team: bool,
        /// The one repository that it applies to.
        repo: Option<Text>,
        /// A memory that this corrects.
        replaces: Option<MemoryId>,
    },
    /// Have this message come to you again later: once (`at`) or regularly (`cron`). The sender is told when.
    Schedule {
        trigger: TriggerId,
        /// Such as 2030-01-31T09:00.
        at: Option<Text>,
        /// Five fields, such as `0 9 * * MON`.
        cron: Option<Text>,
        /// An IANA name, if the message gives a place or zone. Otherwise the sender's own applies.
        timezone: Option<Text>,
    },
    /// Delete a memory (mem_…) or cancel a schedule (sch_…), because this message asks for that.
    Forget { trigger: TriggerId, id: ObjectId },
}

pub fn tools() -> Vec<Tool> {
    describe::<RouterTool>()
}

pub struct Router;

impl Judge for Router {
    const CONTEXT_BYTES: usize = 40 << 10;

    async fn opening(tx: &mut Tx) -> Result<String> {
        let team = crate::texts::instructions(tx, crate::states::RoleName::Router).await?;
        Ok(crate::text::paragraphs(team.into_iter().chain([super::board::board(tx).await?])))
    }

    async fn facts(tx: &mut Tx, items: &[Offered]) -> Result<Vec<String>> {
        let person = |item: &Offered| match &item.subject {
            Subject::Message { trigger, .. } => trigger.person.clone(),
            Subject::Report { ticket, .. } => ticket.mandate.person.clone(),
        };
        let people: Vec<_> = items.iter().filter_map(person).collect();
        let mut repos = machines::repos(tx, &people).await?;
        repos.retain(|repo| tx.policy.permits(None, repo));
        let repos = if repos.is_empty() { "none yet; a ticket waits for one".into() } else { repos.join(", ") };
        // A thread on a repository leaves no choice, and a public one must not learn the others' names.
        let has_choice = items.iter().filter_map(Offered::trigger).any(|trigger| trigger.remote.is_none());
        let mut facts =
            Vec::from_iter(has_choice.then(|| format!("Repositories on offer: {}", headline(&repos, 2000))));
        let zones = people.iter().filter_map(|name| Some((name, tx.policy.person(name)?.timezone.as_deref()?)));
        facts.extend(
            zones
                .map(|(name, zone)| format!("The time zone of {name} is {zone}."))
                .collect::<std::collections::BTreeSet<_>>(),
        );
        facts.extend(memory::lines(tx, &people, None).await?);
        Ok(facts)
    }

    fn card(item: &Offered) -> String {
        match &item.subject {
            Subject::Message { trigger, has_history } => {
                let time = trigger.created_at.format("%a %F %R UTC").to_string();
                let history = if *has_history { "the thread has earlier messages" } else { "" };
                let place =
                    trigger.remote.as_ref().map(|_| format!("on {}, which fixes the repository", trigger.thread_key));
                cards::message(trigger, &[&time, &place.unwrap_or_default(), history, &item.mail.text], MESSAGE_CHARS)
            }
            Subject::Report { ticket, .. } => {
                let asker = ticket.mandate.person.as_deref().unwrap_or("nobody, under a rule");
                let pushed =
                    ticket.pushed_branch().map_or("nothing pushed".into(), |branch| format!("pushed {branch}"));
                let about = format!("{:?}, asked for by {asker}; {pushed}", clip(&ticket.title, 80));
                format!("{} on {about}:\n{}", item.heading(), cards::excerpt(&item.mail.text, REPORT_CHARS, ticket.id))
            }
        }
    }

    async fn act(tx: &mut Tx, batch: &mut Batch, session: &Session, call: &Call) -> Result<Answer> {
        let answer = run(tx, batch, session, call).await;
        if let (Err(_), Some((trigger, wanted))) = (&answer, intent(call)) {
            batch.note_refusal(trigger, wanted);
        }
        answer
    }

    async fn leave_undecided(tx: &mut Tx, item: &Offered, why: &str) -> Result<()> {
        speak::without_the_model(tx, item, why).await
    }
}

async fn run(tx: &mut Tx, batch: &mut Batch, session: &Session, call: &Call) -> Result<Answer> {
    let viewer = Viewer::Router(tx.space);
    let text = match parse(call, &session.log)? {
        RouterTool::OpenTicket(request) => dispatch::open(tx, batch, request).await?,
        RouterTool::Attach { trigger, ticket } => dispatch::attach(tx, batch, trigger, ticket).await?,
        RouterTool::StopTicket { trigger, ticket } => dispatch::stop(tx, batch, trigger, ticket).await?,
        RouterTool::Ignore { trigger, reason } => speak::ignore(tx, batch, trigger, &reason).await?,
        RouterTool::Reply { to, text, question } => {
            let hands_over = |call| match parse(call, &session.log) {
                Ok(
                    RouterTool::OpenTicket(dispatch::OpenTicket { trigger, .. }) | RouterTool::Attach { trigger, .. },
                ) => to == ObjectId::Trigger(trigger),
                _ => false,
            };
            if session.log.calls().iter().any(hands_over) {
                "Not sent: there are no progress messages. The Worker's report will be the answer.".into()
            } else {
                speak::reply(tx, batch, to, &text, question).await?
            }
        }
        RouterTool::Recall(request) => recall::recall(tx, &viewer, request).await?,
        RouterTool::Search { query } => recall::search(tx, &viewer, &query).await?,
        RouterTool::Remember { trigger, text, team, repo, replaces } => {
            keep::remember(tx, batch, trigger, &text, team, &repo, replaces).await?
        }
        RouterTool::Schedule { trigger, at, cron, timezone } => {
            keep::schedule(tx, batch, trigger, &at, &cron, &timezone).await?
        }
        RouterTool::Forget { trigger, id } => keep::forget(tx, batch, trigger, id).await?,
    };
    Ok(Answer::ok(text))
}

/// What a call is to do with which message, also where its other arguments do not parse.
fn intent(call: &Call) -> Option<(TriggerId, Disposition)> {
    let (field, wanted) = match call.name.as_str() {
        "open_ticket" => ("trigger", Disposition::Opened),
        "attach" => ("trigger", Disposition::Attached),
        "stop_ticket" => ("trigger", Disposition::Stopped),
        "remember" | "forget" => ("trigger", Disposition::Remembered),
        "schedule" => ("trigger", Disposition::Scheduled),
        "reply" => ("to", Disposition::Answered),
        _ => return None,
    };
    let arguments: serde_json::Value = serde_json::from_str(&call.arguments).ok()?;
    Some((arguments[field].as_str()?.parse().ok()?, wanted))
}

/// The person whose authority a tool uses, under the Policy of this moment.
fn asker(tx: &Tx, trigger: &crate::store::triggers::Trigger) -> Result<String> {
    let marks = crate::gate::mark::mark(&tx.policy, trigger);
    marks.person.ok_or(crate::error::Error::Refused(marks.reason))
}
