//! What a space has got done and spent.

use chrono::Days;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    error::Result,
    ids::SpaceId,
    store::{
        self, Conn,
        usage::{self, Tally},
    },
};

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "UsageReport")]
pub struct Report {
    pub total: Tally,
    /// Every day in UTC, oldest first.
    pub days: Vec<Tally>,
    /// The most tokens first.
    pub people: Vec<Tally>,
    pub repos: Vec<Tally>,
}

/// For today and the days before it, `days` in all.
pub async fn report(conn: &mut Conn, space: SpaceId, days: u16) -> Result<Report> {
    let first = store::now(conn).await?.date_naive() - Days::new(u64::from(days) - 1);
    let all = usage::since(conn, space, first).await?;
    let of = |facet: &str| Vec::from_iter(all.iter().filter(|it| it.0 == facet).map(|it| it.1.clone()));
    let busy = of("day");
    let day =
        |name: String| busy.iter().find(|it| it.name == name).cloned().unwrap_or(Tally { name, ..Tally::default() });
    Ok(Report {
        total: of("total").pop().unwrap_or_default(),
        days: first.iter_days().take(days.into()).map(|date| day(date.to_string())).collect(),
        people: of("person"),
        repos: of("repo"),
    })
}
