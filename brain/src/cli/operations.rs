//! `brain watchdog`, `incidents`, `why` and `move`.

use std::{path::PathBuf, sync::Arc};

use anyhow::Context;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{
    client::{Client, Options, print},
    direct::NO_DATABASE,
    layout::{items, more, plain},
    work::Page,
};
use crate::{
    brain::Brain,
    config::{Config, DEFAULT_LISTEN, env},
    ids::{ObjectId, ReplicaId, TicketId},
    recall::Viewer,
    serve::interrupted,
    store::Db,
    watchdog::{self, Alerts, Outage},
};

pub async fn watchdog(config: Option<PathBuf>) -> anyhow::Result<()> {
    let (config, url) = (Config::load(config.as_deref())?, env("DATABASE_URL").context(NO_DATABASE)?);
    let (alerts, interrupted) = (Alerts::new(config.ca_file.as_deref())?, interrupted()?);
    if !alerts.has_webhook() {
        tracing::warn!("BRAIN_ALERT_URL is not set, so alerts go only to this log and to the panel");
    }
    let watch = async {
        let mut outage = Outage::default();
        let db = loop {
            match timeout(watchdog::PASS_DEADLINE, Db::open(&url)).await.context("it does not answer").flatten() {
                Ok(db) => break db,
                Err(error) => outage.goes_on(&config.watchdog, &alerts, &format!("{error:#}")).await,
            }
            sleep(config.watchdog.interval).await;
        };
        let public_url = config.public_url.clone().map_or_else(|| format!("http://{DEFAULT_LISTEN}").parse(), Ok)?;
        // It is no replica, and holds no lease.
        let brain = Arc::new(Brain::new(ReplicaId(0), public_url, db, config)?);
        print("watching");
        match watchdog::run(brain, outage).await {}
    };
    tokio::select! {
        failed = watch => failed,
        () = interrupted => Ok(()),
    }
}

pub async fn incidents(open: bool, page: Page) -> anyhow::Result<()> {
    let path = format!("incidents?open={open}&{}", page.query());
    let client = Client::connect(page.options)?;
    client.show(&client.get(&path).await?, |answer| {
        let presence = match answer["watchdog"]["running"] == true {
            true => "The Watchdog is running.",
            false => "No Watchdog is running. Start `brain watchdog`.",
        };
        let none = if items(&answer["incidents"]).is_empty() { " There are no incidents." } else { "" };
        format!("{presence}{none}{}{}", incident_lines(answer), more(answer))
    });
    Ok(())
}

fn incident_lines(answer: &Value) -> String {
    let indented = |text: &Value| String::from_iter(plain(text).lines().map(|line| format!("\n    {line}")));
    let incident = |it: &Value| {
        let end = if it["cleared_at"].is_null() { "lasts".into() } else { format!("to {}", plain(&it["cleared_at"])) };
        let action = |action: &Value| format!("\n  {}: {}", plain(&action["at"]), plain(&action["remedy"]));
        let actions = String::from_iter(items(&it["actions"]).iter().map(action));
        let head = format!("Incident {} ({}), from {}, {end}", it["id"], plain(&it["kind"]), plain(&it["opened_at"]));
        format!("\n\n{head}\n  {}{}{actions}", plain(&it["summary"]), indented(&it["evidence"]))
    };
    items(&answer["incidents"]).iter().map(incident).collect()
}

/// With DATABASE_URL and no brain to ask, it reads the database itself, and so works with every replica down.
pub async fn why(id: ObjectId, options: Options) -> anyhow::Result<()> {
    let as_json = options.json;
    let answer = match (env("BRAIN_URL"), env("DATABASE_URL")) {
        (None, Some(url)) if Client::connect(options.clone()).is_err() => {
            let db = Db::open_as_is(&url).await?;
            db.require_schema().await?;
            let mut snapshot = db.snapshot().await?;
            json!(watchdog::why::why(&mut snapshot, &Viewer::Operator, id).await?)
        }
        _ => Client::connect(options)?.get(&format!("why/{id}")).await?,
    };
    super::client::show(as_json, &answer, |why| {
        let evidence = String::from_iter(items(&why["evidence"]).iter().map(|line| format!("\n  {}", plain(line))));
        format!("{}\n{evidence}{}", plain(&why["answer"]), incident_lines(why))
    });
    Ok(())
}

pub async fn move_ticket(id: TicketId, machine: String, options: Options) -> anyhow::Result<()> {
    let client = Client::connect(options)?;
    let moved = client.call(Method::POST, &format!("tickets/{id}/move"), Some(json!({"machine": machine}))).await?;
    client.show(&moved, |moved| format!("{id} continues on {}. {}", plain(&moved["machine"]), plain(&moved["note"])));
    Ok(())
}
