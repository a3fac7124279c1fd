//! Each of the panel's pages and the API's lists, with a short history and with one a hundred times as long.

use std::{sync::Arc, time::Instant};

use anyhow::{Result, ensure};
use manyhands_tests::{World, postgres::Postgres};
use reqwest::Method;

use crate::percentile;

/// Tickets, and steps in the transcript. There are ten triggers for each ticket.
const SIZES: [(usize, usize); 2] = [(1000, 50), (100_000, 5000)];
const MOST_TIMES_SLOWER: f64 = 2.0;
/// Enough for Postgres to settle on its plans, on each connection.
const WARM_UPS: usize = 12;
const RUNS: usize = 41;

const PATHS: &str = "
    / /tickets /tickets?open=true /tickets?stage=blocked /tickets?stage=stopped /tickets?before=500
    /tickets/tkt_1 /tickets/tkt_1?tab=transcript /tickets/tkt_1?tab=changes /objects/thr_1 /objects/trg_1 /objects/ses_2
    /eval /eval?outcome=would_accept /eval?outcome=undecided /usage /usage?days=365 /machines /sources /texts/policy
    /memory /schedules /people /audit /search?q=failing+test /search?q=module777
    /search?q=failing+module777 /texts/worker-prompt /objects/mch_1 /objects/mem_1 /objects/sch_1
    /api/overview /api/tickets /api/tickets?open=true /api/decisions /api/rules /api/usage /api/usage?days=365 /api/audit
    /api/posts/failed /api/machines /api/memories /api/schedules /api/people /api/spaces /api/sources /api/incidents
    /api/incidents?open=true /api/search?q=failing+test /api/texts/worker-prompt/history /api/why/tkt_1
    /api/triggers/trg_1/progress /api/tickets/tkt_1/timeline /api/objects/ses_2?limit=100 /api/events?ticket=tkt_1";

async fn start(postgres: &Arc<Postgres>, (tickets, steps): (usize, usize)) -> Result<World> {
    eprintln!("Writing a history of {tickets} tickets");
    let world = World::builder().database(postgres.create_database()).without_relay().start().await;
    let sql =
        include_str!("history.sql").replace(":tickets", &tickets.to_string()).replace(":steps", &steps.to_string());
    sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(&world.db.pool).await?;
    world.db.execute("VACUUM").await;
    Ok(world)
}

/// Milliseconds and bytes. Of the event stream, the first event.
async fn fetch(world: &World, path: &str) -> Result<(f64, usize)> {
    let started = Instant::now();
    let mut response = world.request(Method::GET, path).send().await?.error_for_status()?;
    let body = if path.starts_with("/api/events") {
        response.chunk().await?.unwrap_or_default()
    } else {
        response.bytes().await?
    };
    Ok((started.elapsed().as_secs_f64() * 1e3, body.len()))
}

pub async fn measure() -> Result<()> {
    let postgres = Postgres::start(&["fsync=off", "max_wal_size=4GB"]);
    let worlds = [start(&postgres, SIZES[0]).await?, start(&postgres, SIZES[1]).await?];
    println!("| Path | 1,000 tickets, ms | 100,000, ms | Times | Size, kB |\n|---|---|---|---|---|");
    let mut too_slow = Vec::new();
    for path in PATHS.split_whitespace() {
        // In turns, so that whatever else the machine does weighs on both alike.
        let (mut times, mut bytes) = ([Vec::new(), Vec::new()], 0);
        for _ in 0..WARM_UPS + RUNS {
            for (world, times) in worlds.iter().zip(&mut times) {
                let fetched = fetch(world, path).await?;
                times.push(fetched.0);
                bytes = fetched.1;
            }
        }
        let [short, long] = times.map(|mut times| percentile(times.split_off(WARM_UPS), 50));
        println!("| `{path}` | {short:.1} | {long:.1} | {:.2} | {} |", long / short, bytes.div_ceil(1000));
        too_slow.extend((long > short * MOST_TIMES_SLOWER).then_some(path));
    }
    println!("\nLoad: {}", std::fs::read_to_string("/proc/loadavg")?.trim());
    ensure!(too_slow.is_empty(), "these took more than twice as long: {too_slow:?}");
    Ok(())
}
