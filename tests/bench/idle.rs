//! Each of the brain's figures on two brains in turn, of which one has 100,000 more idle tickets.

use manyhands_tests::World;
use serde_json::{Map, Value, json};
use sqlx::AssertSqlSafe;

use crate::{crowd, percentile, steps, webhooks};

/// Not none, since Postgres plans badly for tables that it has seen empty, which would favour the other side.
const TICKETS: [usize; 2] = [1000, 101_000];
const ROUNDS: usize = 7;
const CROWD_ROUNDS: usize = 3;

pub async fn measure() -> Value {
    let mut figures = [Map::new(), Map::new()];

    let worlds = [steps::start().await, steps::start().await];
    for (side, world) in worlds.iter().enumerate() {
        prepare(world, side).await;
        // This gives the other tables rows to analyse, as any brain in use has.
        steps::figures(world).await;
        settle(world).await;
    }
    in_turn(&mut figures, ROUNDS, async |side| steps::figures(&worlds[side]).await).await;
    drop(worlds);

    let mut sites = [webhooks::start().await, webhooks::start().await];
    for (side, site) in sites.iter_mut().enumerate() {
        prepare(&site.world, side).await;
        site.figures().await;
    }
    let flood = async |side: usize| {
        // What a flood leaves to vacuum and to flush must not fall into the other brain's turn.
        let figures = sites[side].figures().await;
        settle(&sites[side].world).await;
        figures
    };
    in_turn(&mut figures, ROUNDS, flood).await;
    drop(sites);

    in_turn(&mut figures, CROWD_ROUNDS, async |side| crowd::measure(async |world| prepare(world, side).await).await)
        .await;
    json!({"without": figures[0], "with": figures[1]})
}

async fn prepare(world: &World, side: usize) {
    let sql = include_str!("idle.sql").replace(":tickets", &TICKETS[side].to_string());
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&world.db.pool).await.expect("idle tickets");
    settle(world).await;
}

async fn settle(world: &World) {
    world.db.execute("VACUUM ANALYZE").await;
    world.db.execute("CHECKPOINT").await;
}

/// Adds each side's medians to its figures.
async fn in_turn(figures: &mut [Map<String, Value>; 2], rounds: usize, mut measure: impl AsyncFnMut(usize) -> Value) {
    let mut all = [Vec::new(), Vec::new()];
    for round in 0..rounds {
        for side in [round % 2, 1 - round % 2] {
            all[side].push(measure(side).await);
        }
    }
    for (figures, own) in figures.iter_mut().zip(all) {
        let median = |key: &String| percentile(own.iter().filter_map(|round| round[key].as_f64()).collect(), 50);
        figures.extend(own[0].as_object().expect("figures").keys().map(|key| (key.clone(), median(key).into())));
    }
}
