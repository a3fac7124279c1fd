//! `brain doctor`: tries the model, the database and each source, and names the fix for what fails.

use std::{fmt::Display, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, anyhow};
use serde::Serialize;

use super::{
    client::{print, print_json},
    direct::database_url,
};
use crate::{
    config::Config,
    model::{Endpoint, Model},
    net,
    source::{Configured, guarded},
    store::{Db, machines, sources},
};

const DEADLINE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Doctor {
    /// The brain.toml to read [env: BRAIN_CONFIG]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Check {
    name: String,
    ok: bool,
    detail: String,
}

fn check(name: impl Into<String>, result: Result<String, impl Display>) -> Check {
    Check { name: name.into(), ok: result.is_ok(), detail: result.unwrap_or_else(|error| format!("{error:#}")) }
}

pub async fn run(doctor: Doctor) -> anyhow::Result<ExitCode> {
    let db = try_database().await;
    let mut checks = vec![check("database", db.as_ref().map(|_| "it answers, and its schema is up to date".into()))];
    match Config::load(doctor.config.as_deref()) {
        Ok(config) => {
            for endpoint in config.models.endpoints.values() {
                checks.push(check(format!("model {}", endpoint.model), try_model(&config, endpoint).await));
            }
            for source in config.sources.iter() {
                try_source(source, db.as_ref().ok(), &mut checks).await?;
            }
        }
        Err(error) => checks.push(check("settings", Err(error))),
    }
    if doctor.json {
        print_json(&serde_json::json!({"checks": checks}));
    } else {
        let line = |it: &Check| format!("{}  {}: {}", if it.ok { "ok  " } else { "FAIL" }, it.name, it.detail);
        print(&Vec::from_iter(checks.iter().map(line)).join("\n"));
    }
    Ok(if checks.iter().all(|check| check.ok) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn try_database() -> Result<Db, String> {
    let db =
        async { tokio::time::timeout(DEADLINE, Db::open_as_is(&database_url()?)).await.context("it does not answer")? };
    let db = db.await.map_err(|error| format!("{error:#}. Check that Postgres runs there, or start `brain up`"))?;
    db.require_schema().await.map_err(|error| format!("{error:#}"))?;
    Ok(db)
}

/// This is one small request, which the provider charges for.
async fn try_model(config: &Config, endpoint: &Endpoint) -> anyhow::Result<String> {
    let model = Model::new(endpoint.clone(), net::client(&endpoint.url, config.ca_file.as_deref())?);
    let mut conversation = model.conversation("This is a test of the connection.", &[], "doctor");
    conversation.push_input("Answer with one word.", &[]);
    let fix = "Check the model's URL, key and name (BRAIN_MODEL_URL, BRAIN_MODEL_KEY; docs/models.md)";
    match tokio::time::timeout(DEADLINE, model.call(&conversation)).await {
        Ok(Ok(_)) => Ok(format!("it answers at {}", endpoint.url.origin().ascii_serialization())),
        Ok(Err(failure)) => Err(anyhow!("{}. {fix}", failure.message.trim_end_matches('.'))),
        Err(_) => Err(anyhow!("it did not answer in a minute. {fix}")),
    }
}

async fn try_source(configured: &Configured, db: Option<&Db>, checks: &mut Vec<Check>) -> anyhow::Result<()> {
    let Configured { name, source, .. } = configured;
    let signed_in = guarded(DEADLINE, source.check()).await.map_err(|fault| fault.line());
    let forge = source.forge().filter(|_| signed_in.is_ok());
    checks.push(check(*name, signed_in));
    let Some(db) = db else { return Ok(()) };
    if let Some(forge) = forge {
        let paths = forge.watched(&machines::remotes(&mut *db.conn().await?).await?);
        if paths.is_empty() {
            let fix = "no machine offers a repository of it: run `hand repo add` on a clone, and approve the machine";
            checks.push(check(format!("{name} repositories"), Err(fix)));
        }
        for path in paths {
            let reached = guarded(DEADLINE, forge.check_repository(&path)).await;
            checks.push(check(format!("{name} {path}"), reached.map_err(|fault| fault.line())));
        }
    }
    let mut conn = db.conn().await?;
    if sources::holder(&mut conn, name).await?.is_some() {
        for fault in sources::faults(&mut conn, name).await? {
            let since = fault.since.format("%F %R UTC");
            checks.push(check(format!("{name}, {}", fault.part), Err(format!("since {since}: {}", fault.error))));
        }
    }
    Ok(())
}
