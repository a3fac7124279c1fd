//! `brain tickets`, `show` and `stop`.

use reqwest::Method;

use super::{
    client::{Client, Options},
    layout::{more, outline, table},
};
use crate::ids::{ObjectId, TicketId};

#[derive(clap::Args)]
pub struct Page {
    /// Go on from the number that the page before gave
    #[arg(long, value_name = "NUMBER")]
    before: Option<i64>,
    #[command(flatten)]
    pub options: Options,
}

impl Page {
    pub fn query(&self) -> String {
        self.before.map(|before| format!("before={before}")).unwrap_or_default()
    }
}

pub async fn tickets(open: bool, page: Page) -> anyhow::Result<()> {
    let path = format!("tickets?open={open}&{}", page.query());
    let client = Client::connect(page.options)?;
    let columns = [
        ("ID", "/id"),
        ("STAGE", "/stage"),
        ("FOR", "/person"),
        ("REPO", "/repo"),
        ("TITLE", "/title"),
        ("BRANCH", "/delivery/branch"),
    ];
    client.show(&client.get(&path).await?, |answer| {
        let paused = if answer["paused"] == true { "All work is paused; `brain resume` goes on.\n" } else { "" };
        format!(
            "{paused}{}{}",
            table(&answer["tickets"], &columns, "No tickets. `brain ask TEXT` starts one."),
            more(answer)
        )
    });
    Ok(())
}

pub async fn show(id: ObjectId, page: Page) -> anyhow::Result<()> {
    let path = format!("objects/{id}?{}", page.query());
    let client = Client::connect(page.options)?;
    client.show(&client.get(&path).await?, outline);
    Ok(())
}

pub async fn stop(id: TicketId, options: Options) -> anyhow::Result<()> {
    let client = Client::connect(options)?;
    client.show(&client.call(Method::POST, &format!("tickets/{id}/stop"), None).await?, |_| format!("Stopped {id}."));
    Ok(())
}
