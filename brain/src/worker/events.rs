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
    let (to, text) = match event {
        Event::JobEnded(end) => {
            let text = Text::from(render::job_end(JobId(number), &end));
            (jobs::end(&mut tx, occupant.ticket, JobId(number), Some(&text)).await?, text)
        }
        Event::Notice(text) => (
            assignments::record_notice(&mut tx, occupant.ticket, number).await?.then_some(occupant.session),
            Text::from(format!("From the machine: {}", clip(&text, 8000))),
        ),
    };
    if let Some(session) = to {
        tx.send(session, Mail { text: &text, ..Mail::default() }).await?;
    }
    tx.commit().await
}
