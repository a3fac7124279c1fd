//! A light model judges a Worker's progress and drift, in one small request that is paid for before it is made.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::timeout;

use crate::{
    brain::Brain,
    budget,
    error::Result,
    ids::TicketId,
    model::Conversation,
    money::Amount,
    replica::warn,
    session::{
        Persona,
        log::{Entry, Log},
        tools::{describe, parse},
    },
    states::{Course, RoleName},
    store::{
        self, Conn, incidents, inputs, ledgers, replicas, sessions, triggers,
        vitals::{self, Active},
    },
    text::{Text, clip, headline, quote},
};

const PROMPT: &str = include_str!("../../prompts/watchdog.md");

const CALL_DEADLINE: Duration = Duration::from_secs(120);
pub const PASS_DEADLINE: Duration = Duration::from_secs(3600);
const ENTRIES: i64 = 40;
const ENTRY_CHARS: usize = 300;
const FOLLOW_UPS: usize = 3;
const MESSAGE_CHARS: usize = 2000;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum ReviewTool {
    /// Say how the work is going.
    Verdict {
        state: Course,
        /// One or two sentences that name the steps which show it.
        reason: Text,
    },
}

pub async fn pass(brain: &Brain) -> Result<()> {
    let settings = &brain.watchdog;
    let mut conn = brain.db.conn().await?;
    if settings.review_tokens == 0 || replicas::is_paused(&mut conn).await? {
        return Ok(());
    }
    let (long_ago, mut due) = (store::now(&mut conn).await? - settings.review_every, Vec::new());
    for session in vitals::active(&mut conn).await? {
        let Some(ticket) = session.ticket.filter(|_| session.role == RoleName::Worker && session.failures == 0) else {
            continue;
        };
        let last = incidents::latest_review(&mut conn, session.id).await?;
        let (seq, time) = last.map_or((0, session.began_at), |review| (review.seq, Some(review.created_at)));
        // A step is a reply and a result at least.
        if session.seq - seq >= 2 * i32::from(settings.review_steps.get()) && time.is_some_and(|time| time <= long_ago)
        {
            due.push((session, ticket));
        }
    }
    drop(conn);
    for (session, ticket) in due {
        warn("a review", review(brain, &session, ticket).await);
    }
    Ok(())
}

async fn review(brain: &Brain, session: &Active, ticket: TicketId) -> Result<()> {
    let persona = Persona::new(PROMPT, describe::<ReviewTool>(), brain.persona(RoleName::Assessor).engine.clone());
    let mut conversation = persona.conversation("watchdog");
    conversation.push_input(&digest(&mut *brain.db.conn().await?, session, ticket).await?, &[]);
    let reserved = persona.engine.estimate(conversation.bytes());
    let Some(scopes) = reserve(brain, session, reserved).await? else { return Ok(()) };

    let (verdict, reason, cost) = match ask(&persona, &conversation).await {
        Ok((state, reason, cost)) => (state, reason, cost),
        Err(why) => (None, why, reserved),
    };
    let mut tx = brain.begin(session.space).await?;
    budget::give_back(&mut tx, &scopes, reserved - cost).await?;
    incidents::end_review(&mut tx, session.id, session.seq, verdict, &Text::from(headline(&reason, 600))).await?;
    tx.commit().await
}

/// Returns the ledgers that were charged: the day's, and the Watchdog's own. None if either has no room.
async fn reserve(brain: &Brain, session: &Active, amount: Amount) -> Result<Option<Vec<String>>> {
    let (settings, mut tx) = (&brain.watchdog, brain.begin(session.space).await?);
    let own = [format!("reviews {}", tx.now.date_naive())];
    let used = ledgers::get(&mut tx, session.space, &own).await?[0].used;
    if used.tokens + amount.tokens > settings.review_tokens.into()
        || !incidents::begin_review(&mut tx, session.id, session.seq, settings.review_every.as_secs_f64()).await?
    {
        return Ok(None);
    }
    let Ok(granted) = budget::reserve(&mut tx, None, amount, 1).await? else { return Ok(None) };
    ledgers::add(&mut tx, session.space, &own, amount).await?;
    tx.commit().await?;
    Ok(Some(granted.scopes.into_iter().chain(own).collect()))
}

async fn ask(persona: &Persona, conversation: &Conversation) -> Result<(Option<Course>, String, Amount), String> {
    let reply = timeout(CALL_DEADLINE, persona.engine.model.call(conversation)).await;
    let reply = reply.map_err(|_| "The model was too slow.")?.map_err(|failure| failure.message)?;
    let cost = persona.engine.prices.cost(reply.usage);
    Ok(match reply.calls.iter().find_map(|call| parse(call, &Log::default()).ok()) {
        Some(ReviewTool::Verdict { state, reason }) => (Some(state), reason.into(), cost),
        None => (None, "The model gave no verdict.".into(), cost),
    })
}

async fn digest(conn: &mut Conn, session: &Active, ticket: TicketId) -> Result<String> {
    let inputs = inputs::of_ticket(conn, ticket).await?;
    let follow_ups = inputs.iter().skip(1).filter(|input| input.instruction).rev().take(FOLLOW_UPS);
    let ids = Vec::from_iter(inputs.first().into_iter().chain(follow_ups).map(|input| input.trigger));
    let asked = triggers::get_all(conn, &ids).await?;
    let asked = Vec::from_iter(asked.iter().map(|trigger| quote(&clip(&trigger.text, MESSAGE_CHARS)))).join("\n\n");

    let mut steps = Vec::new();
    for row in sessions::entries(conn, session.id, i64::from(session.seq) + 1, ENTRIES).await?.iter().rev() {
        let entry = Entry::decode(&row.body)?;
        let kind = match entry {
            Entry::Input(_) => "it was told",
            Entry::Reply { .. } => "it did",
            Entry::Result(_) => "result",
        };
        steps.push(format!("{}, {kind}:\n> {}", row.seq, headline(&entry.words(), ENTRY_CHARS)));
    }
    Ok(format!("It was asked:\n{asked}\n\nIts latest steps:\n{}", steps.join("\n")))
}
