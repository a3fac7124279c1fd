//! `brain ask`.

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    client::{Client, Options, Unreachable, print},
    layout::{items, plain, shell_word},
};
use crate::{
    ids::ObjectId,
    intake,
    text::{headline, inert},
};

const NEEDS_A_PERSON: u8 = 3;
const NOT_DONE: u8 = 4;
/// A wait outlasts a restart of the brain, but not its end.
const LONGEST_OUTAGE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
#[command(after_help = "With --wait, the exit code is 0 when it is answered or done, 3 when it needs a person (a \
                        question, or a parked ticket), and 4 when it is blocked, dropped, stopped or not taken up.")]
pub struct Ask {
    /// What to say; `-` reads it from standard input
    text: String,
    /// Go on with a conversation instead of starting a new one: any name, or an id such as thr_7 or tkt_12
    #[arg(long, value_name = "KEY")]
    thread: Option<String>,
    /// Show progress, and end with the reply and the branch. Ctrl-C leaves the work running
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    options: Options,
}

pub async fn run(ask: Ask) -> anyhow::Result<ExitCode> {
    let client = Client::connect(ask.options)?;
    let text = match ask.text.as_str() {
        "-" => std::io::read_to_string(std::io::stdin()).context("cannot read the text from standard input")?,
        _ => ask.text,
    };
    let thread = match ask.thread {
        Some(named) => thread_key(&client, named).await?,
        None => format!("cli-{}", hex::encode(manyhands_protocol::random_bytes::<5>())),
    };
    let mut receipt = client.call(Method::POST, "triggers", Some(json!({"thread": thread, "text": text}))).await?;
    receipt["thread"] = thread.as_str().into();
    let (trigger, again) = (plain(&receipt["trigger_id"]), format!("brain ask --thread {} TEXT", shell_word(&thread)));
    if !ask.wait {
        client.show(&receipt, |_| {
            format!("Received as {trigger} in {}. To follow up: {again}", plain(&receipt["thread_id"]))
        });
        return Ok(ExitCode::SUCCESS);
    }
    let mut progress = wait(&client, &trigger).await?;
    let code = exit_code(&progress);
    if client.json {
        progress
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.extend(receipt.as_object().cloned().unwrap_or_default()));
        client.show(&progress, |_| String::new());
    } else {
        print(&ending(&progress));
        eprintln!("{}: {}", if code == NEEDS_A_PERSON { "To answer" } else { "To follow up" }, inert(&again));
    }
    Ok(code.into())
}

/// People see ids far more often than keys, so an id must not start a new thread of that name.
async fn thread_key(client: &Client, named: String) -> anyhow::Result<String> {
    let id = match named.parse() {
        Ok(ObjectId::Thread(id)) => id.to_string(),
        Ok(id @ (ObjectId::Ticket(_) | ObjectId::Trigger(_))) => {
            plain(&client.get(&format!("objects/{id}")).await?["thread"])
        }
        _ => return Ok(named),
    };
    let thread = client.get(&format!("objects/{id}")).await?;
    let source = plain(&thread["source"]);
    ensure!(source == intake::API, "{id} is on {source}: write there, or name the ticket in a new message");
    Ok(thread["key"].as_str().context("the thread has no key")?.into())
}

/// Notices go to standard error as they come. The spinner shows only on a terminal.
async fn wait(client: &Client, trigger: &str) -> anyhow::Result<Value> {
    let spinner =
        ProgressBar::new_spinner().with_style(ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}")?);
    spinner.enable_steady_tick(Duration::from_millis(100));
    let (started, mut last_answer, mut shown) = (Instant::now(), Instant::now(), 0);
    let result = loop {
        match client.get(&format!("triggers/{trigger}/progress")).await {
            Ok(mut progress) if progress["activity"].is_null() => {
                if let (false, Some(replies)) = (client.json, progress["replies"].as_array_mut()) {
                    let mut place = 0..;
                    replies.retain(|reply| place.next() >= Some(shown) || reply["purpose"] != "notice");
                }
                break Ok(progress);
            }
            Ok(progress) => {
                last_answer = Instant::now();
                spinner.set_message(inert(&headline(&plain(&progress["activity"]), 200)));
                for notice in
                    items(&progress["replies"]).iter().skip(shown).filter(|reply| reply["purpose"] == "notice")
                {
                    spinner.suspend(|| eprintln!("{}", inert(&plain(&notice["text"]))));
                }
                shown = items(&progress["replies"]).len();
            }
            Err(error) if error.is::<Unreachable>() && last_answer.elapsed() < LONGEST_OUTAGE => {
                spinner.set_message("waiting for the brain to come back");
            }
            Err(error) => break Err(error),
        }
        tokio::time::sleep((started.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(250))).await;
    };
    spinner.finish_and_clear();
    result
}

fn ending(progress: &Value) -> String {
    let (replies, tickets) = (items(&progress["replies"]), items(&progress["tickets"]));
    let mut lines: Vec<_> = replies.iter().map(|reply| plain(&reply["text"])).collect();
    if replies.is_empty() && tickets.is_empty() {
        lines.push(format!("No reply ({}): {}", plain(&progress["outcome"]), plain(&progress["reason"])));
    }
    for ticket in tickets {
        let note = if replies.is_empty() { plain(&ticket["note"]) } else { String::new() };
        lines
            .push(format!("\nTicket: {} ({}) {note}", plain(&ticket["id"]), plain(&ticket["stage"])).trim_end().into());
        lines.extend(ticket["delivery"]["branch"].as_str().map(|branch| format!("Branch: {branch}")));
    }
    lines.join("\n").trim().into()
}

fn exit_code(progress: &Value) -> u8 {
    let any_ticket = |stages: &[&str]| {
        items(&progress["tickets"]).iter().any(|ticket| stages.iter().any(|stage| ticket["stage"] == *stage))
    };
    let asks = items(&progress["replies"]).last().is_some_and(|reply| reply["purpose"] == "question");
    if any_ticket(&["blocked", "dropped", "stopped"])
        || progress["outcome"] == "undecided"
        || progress["outcome"] == "filtered"
    {
        NOT_DONE
    } else if asks || any_ticket(&["asking", "parked"]) {
        NEEDS_A_PERSON
    } else {
        0
    }
}
