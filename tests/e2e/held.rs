//! A ticket that is caught in the middle of a command, so that a test can break something there.

use std::{fs, path::PathBuf};

use manyhands_tests::{
    World,
    model::{Answer, Message, Request},
    text, until,
    world::{Asked, Builder},
};

/// The printed words differ from the command's, so a request that holds them has seen the output.
const COMMAND: &str = "echo ran >> runs; until [ -e go ]; do sleep 0.05; done; echo went on to the $((1 + 1))nd half; \
                       touch ended";
pub const OUTPUT: &str = "went on to the 2nd half";

/// Runs the command, waits for its output whether that comes as a result or as a job's end, and delivers.
pub fn worker(request: &Request) -> Answer {
    if request.replies == 0 {
        Answer::bash(COMMAND)
    } else if !request.mentions(OUTPUT) {
        Answer::text("I am waiting for the command.")
    } else if !has_called(request, "deliver") {
        Answer::deliver("Count the runs", "One line for each.")
    } else {
        Answer::report("done", "The runs are counted.")
    }
}

pub fn has_called(request: &Request, tool: &str) -> bool {
    let calls_it = |message: &Message| matches!(message, Message::Assistant { calls, .. } if calls.iter().any(|call| call.name == tool));
    request.messages.iter().any(calls_it)
}

pub struct HeldCommand {
    pub asked: Asked,
    pub ticket: String,
    runs: PathBuf,
}

impl HeldCommand {
    pub fn world() -> Builder {
        World::builder().worker(worker).with_hand()
    }

    pub async fn start(world: &mut World) -> Self {
        let asked = world.ask("Count the runs").await;
        Self::of(world, asked).await
    }

    pub async fn of(world: &mut World, asked: Asked) -> Self {
        let held =
            Self { ticket: world.ticket_of(&asked).await, runs: world.hand().workspace_file("runs").await, asked };
        until("the command to start", async || held.runs() > 0).await;
        held
    }

    pub fn runs(&self) -> usize {
        fs::read_to_string(&self.runs).unwrap().lines().count()
    }

    /// Lets the command go on, and waits for its last line.
    pub async fn release(&self) {
        fs::write(self.runs.with_file_name("go"), "").unwrap();
        until("the command to end", async || self.runs.with_file_name("ended").exists()).await;
    }

    /// The ticket ends well, the pushed branch shows one run, and the person hears of it once.
    pub async fn assert_ran_once(&self, world: &World) {
        let done = world.stage(&self.ticket, "done").await;
        assert_eq!(world.repo().file(&text(&done["delivery"]["branch"]), "runs"), "ran");
        assert_eq!(world.replies(&self.asked, 1).await.len(), 1);
    }
}
