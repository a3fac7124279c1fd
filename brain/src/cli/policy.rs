//! `brain policy` and `brain decisions`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::anyhow;
use clap::Subcommand;
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    client::{Client, Options, print},
    layout::{items, more, plain, table},
    read_file,
    work::Page,
};
use crate::{ids::TriggerId, money::Amount, policy::apply, settings, states::Disposition};

#[derive(Subcommand)]
pub enum Policy {
    /// Print the Policy as TOML
    Show {
        /// An earlier version
        #[arg(long, value_name = "NUMBER")]
        version: Option<u32>,
    },
    /// Check a file for mistakes. This needs no brain
    Check { file: PathBuf },
    /// Put a file in force as the next version. Tickets whose authority it takes away are parked
    Apply { file: PathBuf },
    /// List the past decisions that a draft would change. Nothing runs and nothing is posted, but it spends tokens
    Try {
        file: PathBuf,
        /// How far back to go
        #[arg(long, default_value = "7d", value_parser = settings::parse_duration, value_name = "DURATION")]
        since: Duration,
        /// The most Assessor calls to make; 0 only states what they would cost
        #[arg(long, default_value_t = 100, value_name = "NUMBER")]
        max_calls: usize,
    },
}

fn read(file: &Path) -> anyhow::Result<String> {
    let source = read_file(file)?;
    apply::parse(&source).map_err(|error| anyhow!("{}, {error}", file.display()))?;
    Ok(source)
}

pub async fn policy(action: Policy, options: Options) -> anyhow::Result<()> {
    match action {
        Policy::Check { file } => {
            read(&file)?;
            print(&if options.json { json!({"valid": true}).to_string() } else { "The Policy is valid.".into() });
        }
        Policy::Show { version } => {
            let client = Client::connect(options)?;
            let query = version.map(|version| format!("version={version}")).unwrap_or_default();
            client.show(&client.get(&format!("policy?{query}")).await?, |policy| plain(&policy["source"]));
        }
        Policy::Apply { file } => {
            let client = Client::connect(options)?;
            client.show(&client.call(Method::PUT, "policy", Some(json!({"source": read(&file)?}))).await?, |applied| {
                let parked = if items(&applied["parked"]).is_empty() {
                    String::new()
                } else {
                    format!(" Parked: {}.", plain(&applied["parked"]))
                };
                format!("Version {} is in force.{parked}", applied["version"])
            });
        }
        Policy::Try { file, since, max_calls } => {
            let mut client = Client::connect(options)?;
            client.patience = Duration::from_secs(3600);
            let since = format!("{}s", since.as_secs().max(1));
            let trial = json!({"source": read(&file)?, "since": since, "max_calls": max_calls});
            client.show(&client.call(Method::POST, "policy/try", Some(trial)).await?, trial_report);
        }
    }
    Ok(())
}

fn trial_report(replay: &Value) -> String {
    let amount = |name: &str| serde_json::from_value::<Amount>(replay[name].clone()).unwrap_or_default();
    let columns = [
        ("TRIGGER", "/trigger"),
        ("WAS", "/was"),
        ("WOULD BE", "/would_be"),
        ("BECAUSE", "/reason"),
        ("TEXT", "/text"),
    ];
    let mut report = table(&replay["changes"], &columns, "No decision would change.");
    report += &format!(
        "\n\nReplayed {} triggers. Cost: {} model calls, {}.",
        replay["triggers"],
        replay["calls_made"],
        amount("cost")
    );
    if let Some(why) = replay["not_judged_because"].as_str() {
        let (left, calls) = (&replay["not_judged"], &replay["calls_needed"]);
        report += &format!(
            "\n{left} were not judged ({why}). Judging all takes {calls} calls, about {}.",
            amount("estimate")
        );
    }
    report
}

#[derive(Subcommand)]
pub enum Decisions {
    /// Say whether the Assessor judged a trigger well
    Mark {
        trigger: TriggerId,
        #[arg(value_parser = ["right", "wrong"])]
        label: String,
    },
    /// Show each rule's precision, from the marks
    Precision,
}

pub async fn decisions(action: Option<Decisions>, outcome: Option<Disposition>, page: Page) -> anyhow::Result<()> {
    let query = outcome.map(|outcome| format!("outcome={outcome}&")).unwrap_or_default() + &page.query();
    let client = Client::connect(page.options)?;
    match action {
        None => client.show(&client.get(&format!("decisions?{query}")).await?, |answer| {
            let columns = [
                ("TRIGGER", "/id"),
                ("FROM", "/sender"),
                ("OUTCOME", "/decision/outcome"),
                ("MARK", "/decision/label"),
                ("REASON", "/decision/reason"),
                ("TEXT", "/text"),
            ];
            table(&answer["triggers"], &columns, "No decisions.") + &more(answer)
        }),
        Some(Decisions::Mark { trigger, label }) => {
            let marked = client
                .call(Method::PUT, &format!("decisions/{trigger}/label"), Some(json!({"right": label == "right"})))
                .await?;
            client.show(&marked, |_| format!("Marked {trigger} as {label}."));
        }
        Some(Decisions::Precision) => client.show(&client.get("rules").await?, |answer| {
            let columns = [
                ("RULE", "/rule"),
                ("PRECISION", "/precision"),
                ("ACCEPTED", "/accepted"),
                ("RIGHT", "/accepted_right"),
                ("WRONG", "/accepted_wrong"),
                ("IGNORED", "/ignored"),
                ("RIGHT", "/ignored_right"),
                ("WRONG", "/ignored_wrong"),
            ];
            table(&answer["rules"], &columns, "No rule has judged anything yet.")
        }),
    }
    Ok(())
}
