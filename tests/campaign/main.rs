//! Runs the full fault campaign, or measures how soon work goes on after a replica's SIGKILL.

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use clap::Parser;
use manyhands_tests::{
    Relay, World,
    campaign::{Campaign, Plan},
    fronts::LoadBalancer,
    model::{Answer, Fault, Role, default_router},
    until,
};

#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[arg(long, default_value_t = 200)]
    tickets: usize,
    #[arg(long, default_value_t = 1000)]
    faults: usize,
    /// Milliseconds from one fault to the next
    #[arg(long, default_value_t = 100)]
    gap: u64,
    /// Take away the index by which intake knows a repeated request. The checker must then object
    #[arg(long)]
    sabotage: bool,
    /// Only measure this many take-overs of each kind
    #[arg(long, value_name = "COUNT")]
    take_overs: Option<usize>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Options { seed, tickets, faults, gap, sabotage, take_overs } = Options::parse();
    if let Some(count) = take_overs {
        for role in [Role::Worker, Role::Router] {
            let mut times = Vec::new();
            for round in 0..count {
                times.push(take_over(role, Duration::from_secs(1).mul_f64(round as f64 / count as f64)).await);
            }
            times.sort();
            println!("{role:?}: from the SIGKILL to its model call by another replica: {times:.2?}");
        }
        return ExitCode::SUCCESS;
    }
    let began = Instant::now();
    let mut campaign =
        Campaign::start(Plan { seed, replicas: 3, hands: 5, tickets, faults, gap: Duration::from_millis(gap) }).await;
    if sabotage {
        let forget = "CREATE FUNCTION forget_key() RETURNS trigger LANGUAGE plpgsql
                      AS 'BEGIN NEW.key := NULL; RETURN NEW; END'";
        let on_insert = "CREATE TRIGGER forget_key BEFORE INSERT ON triggers
                         FOR EACH ROW WHEN (NEW.source = 'api') EXECUTE FUNCTION forget_key()";
        campaign.world.db.execute(forget).await;
        campaign.world.db.execute(on_insert).await;
    }
    campaign.run().await;
    campaign.tally.all().iter().for_each(|(kind, count)| println!("{count:>5} {kind}"));
    println!("{} results were posted before the last fault", campaign.answered_under_faults);
    let (violations, time) = (campaign.check().await, began.elapsed().as_secs());
    violations.iter().for_each(|violation| println!("VIOLATED: {violation}"));
    println!(
        "Seed {seed}: {tickets} tickets, {} faults, {time} s, {} violations",
        campaign.tally.total(),
        violations.len()
    );
    if violations.is_empty() {
        return ExitCode::SUCCESS;
    }
    let evidence = tempfile::Builder::new().prefix("manyhands-campaign-").tempdir().expect("a folder").keep();
    std::fs::write(evidence.join("database.sql"), campaign.world.db.dump()).expect("a writable folder");
    std::fs::write(evidence.join("logs"), campaign.logs()).expect("a writable folder");
    println!("The database and the logs are in {}", evidence.display());
    ExitCode::FAILURE
}

/// `delay` moves the kill through the heartbeat's cycle. A Worker's time includes its hand's finding the other replica.
async fn take_over(role: Role, delay: Duration) -> Duration {
    let script = move |request: &manyhands_tests::model::Request| match request.role == role {
        true => Answer::fault(Fault::Hang),
        false => default_router(request),
    };
    let mut world = World::builder().script(script).start().await;
    let spare = Relay::start().await;
    let balancer = LoadBalancer::start(&[world.brain.address, spare.address()]);
    world.relay.point_to(balancer.address);
    // Until it has found the spare to be down, it sends every other connection there.
    let answers = async || world.cli(&["machines"]).await.code == Some(0);
    until("the balancer", async || answers().await && answers().await && answers().await).await;
    world.add_hand().await;
    world.ask("Fix the failing test").await;
    world.model.wait_for(|request| request.role == role).await;
    let second = world.start_replica().await;
    spare.point_to(second.address);
    tokio::time::sleep(Duration::from_secs(1) + delay).await;

    let killed = Instant::now();
    world.brain.process.kill();
    world.model.wait_for_count(2, |request| request.role == role).await[1].received - killed
}
