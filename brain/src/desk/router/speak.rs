//! The Router's tools that spend, or save, people's attention.

use crate::{
    desk::batch::{Batch, Offered, Subject},
    error::{Result, refuse},
    ids::{ObjectId, ThreadId, TicketId},
    outbox,
    source::{ADDED_WORDS, Channel},
    space::Tx,
    states::{Disposition, Purpose, Stage},
    store::{deliveries, posts::NewPost},
    text::headline,
    ticket::delivery,
    words,
};

const NOT_ADDRESSABLE: &str = "give a message (trg_…) or a reporting ticket (tkt_…) of the current batch";

pub async fn reply(tx: &mut Tx, batch: &mut Batch, to: ObjectId, text: &str, question: bool) -> Result<String> {
    if text.trim().is_empty() {
        refuse!("`text` is empty");
    }
    match to {
        ObjectId::Trigger(id) => {
            let (trigger, done) = batch.cite(id)?;
            if done.contains(&Disposition::Answered) {
                refuse!("{id} has had its one reply");
            }
            check_length(tx, &[trigger.thread], text).await?;
            let purpose = if question { Purpose::Question } else { Purpose::Answer };
            let (thread, key) = (trigger.thread, &format!("{id} reply {}", tx.now));
            outbox::post(tx, NewPost { thread, key, purpose, text, ticket: None, trigger: Some(id), branch: None })
                .await?;
            batch.dispose(tx, &trigger, Disposition::Answered, "the Router replied").await?;
        }
        ObjectId::Ticket(id) => {
            let mut reports = batch.reports(id)?;
            let threads: Vec<_> = reports.iter().flat_map(|report| report.mail.threads.clone()).collect();
            let verdict = verdict(tx, id).await?.unwrap_or_default();
            check_length(tx, &threads, &format!("{verdict} {text}")).await?;
            // A chat gets one answer for all of them.
            let (last, earlier) = reports.split_last().expect("there is at least one");
            for report in earlier {
                relay(tx, report, &report.mail.threads, None).await?;
            }
            relay(tx, last, &threads, Some(text)).await?;
            reports.iter_mut().for_each(|report| report.done.push(Disposition::Answered));
        }
        other => refuse!("you cannot reply to {other}: {NOT_ADDRESSABLE}"),
    }
    Ok("Sent.".into())
}

async fn check_length(tx: &mut Tx, threads: &[ThreadId], text: &str) -> Result<()> {
    let count = words::count(text);
    let may_be_over = count + ADDED_WORDS > tx.policy.word_cap();
    for &thread in threads.iter().filter(|_| may_be_over) {
        if let Some(cap) = outbox::word_cap(tx, thread).await?.filter(|cap| count > *cap) {
            refuse!("not sent: it has {count} words and the limit is {cap}. Keep what the reader must know or do");
        }
    }
    Ok(())
}

/// Neither the Worker nor the Router can leave out that the checks failed.
async fn verdict(tx: &mut Tx, ticket: TicketId) -> Result<Option<String>> {
    let refuted = deliveries::latest(tx, ticket).await?.filter(|pushed| !pushed.proof.holds());
    Ok(refuted.map(|pushed| delivery::verdict(&pushed.proof)))
}

/// A chat gets `text`, and a write-up the Worker's own words.
async fn relay(tx: &mut Tx, report: &Offered, threads: &[ThreadId], text: Option<&str>) -> Result<()> {
    let Subject::Report { ticket, stage } = &report.subject else { return Ok(()) };
    let purpose = if *stage == Stage::Asking { Purpose::Question } else { Purpose::Result };
    let (key, branch) = (&format!("report {}", report.mail.id), ticket.pushed_branch());
    let verdict = verdict(tx, ticket.id).await?;
    for &thread in threads {
        let (text, gap) = match outbox::channel(tx, thread).await? {
            Channel::Chat => (text, " "),
            Channel::WriteUp => (report.mail.threads.contains(&thread).then_some(&*report.mail.text), "\n\n"),
        };
        let Some(text) = text else { continue };
        let text = &verdict.as_ref().map_or(text.into(), |verdict| format!("{verdict}{gap}{text}"));
        outbox::post(tx, NewPost { thread, key, purpose, text, ticket: Some(ticket.id), trigger: None, branch })
            .await?;
    }
    Ok(())
}

pub async fn ignore(tx: &mut Tx, batch: &mut Batch, what: ObjectId, reason: &str) -> Result<String> {
    match what {
        ObjectId::Trigger(id) => {
            let (trigger, _) = batch.cite(id)?;
            batch.dispose(tx, &trigger, Disposition::Ignored, &headline(reason, 300)).await?;
        }
        ObjectId::Ticket(id) => {
            let mut reports = batch.reports(id)?;
            if reports.iter().any(|report| is_awaited(report)) {
                refuse!("somebody waits for this report: pass it on with `reply`");
            }
            reports.iter_mut().for_each(|report| report.done.push(Disposition::Ignored));
        }
        other => refuse!("you cannot ignore {other}: {NOT_ADDRESSABLE}"),
    }
    Ok("Ignored.".into())
}

fn is_awaited(report: &Offered) -> bool {
    let Subject::Report { ticket, stage } = &report.subject else { return false };
    *stage == Stage::Asking || ticket.commit.is_some() || ticket.mandate.person.is_some()
}

/// A report goes out in the Worker's own words, and a sender hears that their message was not dealt with.
pub async fn without_the_model(tx: &mut Tx, item: &Offered, why: &str) -> Result<()> {
    let Some(trigger) = item.trigger() else { return relay(tx, item, &item.mail.threads, Some(&item.mail.text)).await };
    tx.decide(trigger.id, Disposition::Undecided, why).await?;
    let text =
        format!("I could not deal with {}, and have started nothing. Please ask again. The cause: {why}", trigger.id);
    outbox::notice(tx, trigger.thread, Some(trigger.id), &format!("{} undecided", trigger.id), &text).await
}
