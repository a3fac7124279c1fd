//! What a machine says unasked becomes mail for the ticket's Worker, or for the subagent whose job it is, once.

use manyhands_protocol::{action::Finished, message::OpId};

use super::render;
use crate::{
    brain::Brain,
    error::Result,
    ids::{JobId, MachineId},
    store::{assignments, inbox::Mail, jobs},
    text::{Text, clip},
};

pub enum Event {
    JobEnded(Finished),
    Notice(String),
}

pub async fn record(brain: &Brain, machine: MachineId, op: OpId, event: Event) -> Result<()> {
    let occupant = assignments::occupant(&mut *brain.db.conn().await?, machine, op.workspace).await?;
    let Some(occupant) = occupant else { return Ok(()) };
    let mut tx = brain.begin(occupant.space).await?;
    let number = op.seq as i64;
    let mail = match event {
        Event::JobEnded(end) => {
            let id = JobId(number);
            let job = jobs::end(&mut tx, occupant.ticket, id, Some(&render::job_end(id, None, &end))).await?;
            job.map(|job| (job.session, render::job_end(id, Some(&job), &end)))
        }
        Event::Notice(text) => {
            let is_news = assignments::record_notice(&mut tx, occupant.ticket, number).await?;
            is_news.then(|| (occupant.session, Text::from(format!("From the machine: {}", clip(&text, 8000)))))
        }
    };
    if let Some((session, text)) = mail {
        tx.send(session, Mail { text: &text, ..Mail::default() }).await?;
    }
    tx.commit().await
}
