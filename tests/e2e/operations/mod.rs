//! Running the brain for a team: replicas, Postgres, the Watchdog, limits, moving tickets and deployment.

mod campaign;
mod database;
mod deploy;
mod in_transit;
mod keeping;
mod limits;
mod moving;
mod provider;
mod releases;
mod replicas;
mod schema;
mod watchdog;

use manyhands_tests::{World, until};

/// Once a query that gives one `bigint` gives more than 0.
async fn until_some(world: &World, sql: &'static str) {
    until(sql, async || world.db.number(sql).await > 0).await;
}
