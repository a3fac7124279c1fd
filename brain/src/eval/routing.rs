//! A message goes through the real gate, to the Router or the Assessor. No Worker runs.

use std::{collections::BTreeSet, time::Instant};

use anyhow::{Context, Result};
use manyhands_protocol::{key::SecretKey, message::Offer};

use super::{Lab, Run, cases::Routing, message, open_ticket};
use crate::{
    enrollment,
    hints::Hint,
    intake,
    space::Tx,
    states::{Disposition, RoleName, Sender, Stage},
    store::{
        inputs,
        intake::NewTrigger,
        machines, sessions,
        tickets::{self, Ticket},
        triggers::{self, Trigger},
    },
    text::headline,
};

pub async fn run(lab: &Lab<'_>, cases: &[Routing]) -> Result<Vec<Run>> {
    let is_explicit = |case: &Routing| !case.bot && case.addressed != Some(false);
    for (role, explicit) in [(RoleName::Router, true), (RoleName::Assessor, false)] {
        if cases.iter().any(|case| is_explicit(case) == explicit) {
            lab.require_model(role).await?;
        }
    }
    offer(lab, cases.iter().flat_map(|case| case.repos.clone()).collect()).await?;
    let runs = lab
        .numbered(cases)
        .map(async |(number, case)| one(lab, number, case).await.with_context(|| format!("the case `{}`", case.name)));
    lab.gather(runs, lab.settings.at_once).await
}

/// From a machine that is never online, so that tickets wait.
async fn offer(lab: &Lab<'_>, repos: BTreeSet<String>) -> Result<()> {
    let (key, conn) = (SecretKey::generate().public().fingerprint(), &mut *lab.brain.db.conn().await?);
    machines::enrol(conn, key, "laptop", enrollment::MAX_PENDING, enrollment::PENDING_EXPIRY_S).await?;
    let machine = enrollment::approve(conn, crate::tokens::DATABASE_USER, key, None).await?;
    let offer = Offer {
        repos: Vec::from_iter(repos),
        slots: 1,
        confined: true,
        unavailable: None,
        platform: String::new(),
        remotes: Default::default(),
    };
    let epoch =
        machines::set_offer(conn, machine, lab.brain.id, None, &offer).await?.context("it was just approved")?;
    Ok(machines::disconnect(conn, machine, epoch).await?)
}

async fn one(lab: &Lab<'_>, number: usize, case: &Routing) -> Result<Run> {
    let space = lab.space(&format!("routing-{number}"), &case.policy).await?;
    let mut tx = lab.brain.begin(space).await?;
    let mut earlier = Vec::new();
    for (place, it) in case.tickets.iter().enumerate() {
        let repo = it.repo.as_ref().unwrap_or(&case.repos[0]);
        let ticket = open_ticket(&mut tx, &format!("earlier/{place}"), &it.title, &it.title, repo).await?;
        let ticket = Ticket { stage: it.stage, summary: it.summary.clone().map(Into::into), ..ticket };
        tickets::update(&mut tx, &ticket).await?;
        earlier.push(ticket);
    }
    let usual = message(space, case.thread.as_deref().unwrap_or("chat/general"), &case.text);
    let source = case.source.as_deref().unwrap_or(intake::API).trim().to_lowercase();
    let sender = match (source == intake::API, case.bot) {
        (true, false) => Sender::Member,
        (true, true) => Sender::SourceToken,
        (false, false) => Sender::Human,
        (false, true) => Sender::Bot,
    };
    let account = case.account.as_deref().unwrap_or(if case.bot { "ci" } else { usual.account });
    let new = NewTrigger { source: &source, account, sender, addressed: case.addressed.unwrap_or(true), ..usual };
    let id = intake::receive(&mut tx, new).await?.trigger_id;
    tx.hint(Hint::Gate);
    tx.commit().await?;

    let began = Instant::now();
    let decided =
        async || Ok(triggers::get(&mut *lab.brain.db.conn().await?, id).await?.filter(|it| it.outcome.is_final()));
    let decided = lab.wait_for(decided).await?;
    let (took, mut tx) = (began.elapsed(), lab.brain.begin(space).await?);
    let failure = match decided {
        Some(trigger) => judge(&mut tx, case, &trigger, &earlier).await?,
        None => Some(lab.too_slow()),
    };
    Ok(Run::new("routing", &case.name, failure, sessions::spent_in(&mut tx, space).await?, took))
}

async fn judge(tx: &mut Tx, case: &Routing, trigger: &Trigger, earlier: &[Ticket]) -> Result<Option<String>> {
    if !case.expect.contains(&trigger.outcome) {
        let expected = Vec::from_iter(case.expect.iter().map(|it| it.as_str())).join(" or ");
        return Ok(Some(format!("expected {expected}, got {}: {}", trigger.outcome, headline(&trigger.reason, 200))));
    }
    let mut reached = Vec::from_iter(inputs::of_trigger(tx, trigger.id).await?.iter().map(|input| input.ticket));
    for ticket in earlier.iter().filter(|ticket| ticket.stage != Stage::Stopped) {
        reached.extend((tx.ticket(ticket.id).await?.stage == Stage::Stopped).then_some(ticket.id));
    }
    let reached = tickets::get_all(tx, &reached).await?;
    let is_right = |ticket: &Ticket| match trigger.outcome {
        Disposition::Opened => case
            .repo
            .as_ref()
            .is_none_or(|it| ticket.mandate.repo.as_ref().is_some_and(|repo| repo.eq_ignore_ascii_case(it))),
        _ => case.ticket.is_none_or(|place| earlier[place - 1].id == ticket.id),
    };
    Ok(reached.iter().find(|ticket| !is_right(ticket)).map(|wrong| {
        format!(
            "{}, but the wrong one: {:?} in {}",
            trigger.outcome,
            wrong.title,
            wrong.mandate.repo.as_deref().unwrap_or_default()
        )
    }))
}
