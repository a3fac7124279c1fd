//! What a machine says unasked becomes mail for the ticket's Worker, once.

use manyhands_protocol::{action::Finished, message::OpId};

use super::render;
use crate::{
    brain::Brain,
    error::Result,
    ids::{JobId, MachineId},
    store::{assignments, inbox::Mail},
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
    let (is_news, text) = match event {
        Event::JobEnded(end) => (
            assignments::set_job(&mut tx, occupant.ticket, JobId(number), false).await?,
            render::job_end(JobId(number), &end),
        ),
        Event::Notice(text) => (
            assignments::record_notice(&mut tx, occupant.ticket, number).await?,
            format!("From the machine: {}", clip(&text, 8000)),
        ),
    };
    if is_news {
        tx.send(occupant.session, Mail { text: &Text::from(text), ..Mail::default() }).await?;
    }
    tx.commit().await
}
