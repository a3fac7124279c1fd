//! The real brain and hand against a real llama.cpp server. `tests/llama/run` installs it and starts this.

use std::{
    net::TcpListener,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use clap::Parser;
use manyhands_tests::{Process, World, clean_command, model::Api, text, tls::http_client, until};
use serde_json::Value;

const WINDOW_TOKENS: &str = "8192";
/// Room for a small call. At a few tokens a second, more would only make the run longer.
const CONFIG: &str = "[model]\nmax_output_tokens = 32";
const PATIENCE: Duration = Duration::from_secs(15 * 60);
/// Six tries for the Router; for a Worker eight failed calls, with room for talk and lucky calls between them.
const MOST_REPLIES: usize = 30;

#[derive(Parser)]
struct Options {
    #[arg(long)]
    server: PathBuf,
    #[arg(long)]
    model: PathBuf,
    #[arg(long)]
    template: PathBuf,
    #[arg(long)]
    threads: u16,
    #[arg(value_parser = Api::ALL.map(Api::name))]
    apis: Vec<String>,
}

#[tokio::main]
async fn main() {
    let options = Options::parse();
    let (_server, url) = start_server(&options).await;
    let wanted = |api: &Api| options.apis.is_empty() || options.apis.iter().any(|name| name == api.name());
    for api in Api::ALL.into_iter().filter(wanted) {
        println!("\n== {}", api.name());
        try_api(api, &url).await;
    }
    println!("\nAll of it ended, and said why.");
}

async fn start_server(options: &Options) -> (Process, String) {
    let address = TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr()).expect("a free port");
    let mut command = clean_command("nice", Path::new("/"));
    command.arg(&options.server).arg("--model").arg(&options.model);
    command.args(["--jinja", "--chat-template-file"]).arg(&options.template);
    command.args(["--host", "127.0.0.1", "--port", &address.port().to_string(), "--offline"]);
    command.args(["--threads", &options.threads.to_string(), "--parallel", "1", "--ctx-size", WINDOW_TOKENS]);
    let mut server = Process::spawn(command.args(["--seed", "1"]));
    until("llama.cpp to load the model", async || {
        assert!(server.is_running(), "llama.cpp has ended");
        let health = http_client(None).get(format!("http://{address}/health")).send().await;
        health.is_ok_and(|response| response.status().is_success())
    })
    .await;
    (server, format!("http://{address}/v1"))
}

async fn try_api(api: Api, url: &str) {
    // So small a model cannot open a ticket, so the scripted Router opens two before there is a machine.
    let mut world = World::builder().api(api).config(CONFIG).start().await;
    let too_long = world.ask(&"Count on: 1 2 3 4 5 6 7 8 9. ".repeat(900)).await;
    let too_long_ticket = world.ticket_of(&too_long).await;
    let fix = world.ask("Fix the failing test").await;
    let fix_ticket = world.ticket_of(&fix).await;
    world.brain.process.terminate().await;
    let scripted = replies(&world, "router").await.len();

    world.set_env("BRAIN_MODEL_URL", url);
    world.set_env("BRAIN_ROUTER_MODEL", "smol");
    world.set_env("BRAIN_WORKER_MODEL", "smol");
    world.restart_brain().await;
    world.add_hand().await;
    let question = world.ask("What can you do?").await;
    settle(&world).await;

    let overflowed = world.object(&too_long_ticket).await;
    show("too long", &format!("{}: {}", text(&overflowed["stage"]), text(&overflowed["note"])));
    assert!(overflowed["stage"] == "parked" && text(&overflowed["note"]).contains(&format!("{WINDOW_TOKENS} tokens")));
    let ticket = world.object(&fix_ticket).await;
    let why = ticket["summary"].as_str().or(ticket["note"].as_str()).expect("the ticket says how it ended");
    show("ticket", &format!("{}: {why}", text(&ticket["stage"])));
    for (asked, ticket) in [(&too_long, Some(too_long_ticket)), (&fix, Some(fix_ticket)), (&question, None)] {
        let thread = world.object(&asked.thread).await;
        let last = thread["replies"].as_array().and_then(|replies| replies.last()).expect("the person is told");
        assert!(ticket.is_none_or(|ticket| last["ticket"] == ticket), "the last word is not the ticket's: {thread:#}");
        show("person reads", &text(&last["text"]));
    }

    check_replies("Router", &replies(&world, "router").await[scripted..]);
    check_replies("Worker", &replies(&world, "worker").await);
    let log = world.brain.process.stderr();
    // The server sometimes closes a connection just as it is used again, and the brain then repeats the call.
    let failures = log.lines().filter(|line| line.contains("a model call failed"));
    let (closed, failures): (Vec<_>, Vec<_>) =
        failures.partition(|line| line.contains("closed before message completed"));
    show("repeated", &format!("{} calls, on a connection that the server had closed", closed.len()));
    assert!(closed.len() <= 2, "connections keep breaking: {closed:#?}");
    assert!(matches!(failures[..], [only] if only.contains("Overflow")), "other calls failed: {failures:#?}");
}

/// Waits until the brain has nothing left to do.
async fn settle(world: &World) {
    let busy = "SELECT (SELECT count(*) FROM sessions WHERE runnable_at IS NOT NULL AND NOT suspended)
                     + (SELECT count(*) FROM tickets WHERE stage IN ('waiting_for_machine', 'working'))
                     + (SELECT count(*) FROM decisions WHERE outcome IN ('received', 'with_router'))
                     + (SELECT count(*) FROM posts WHERE sent_at IS NULL)";
    let started = Instant::now();
    while world.db.number(busy).await > 0 {
        assert!(started.elapsed() < PATIENCE, "the brain is still busy after {PATIENCE:?}");
        let most = replies(world, "worker").await.len().max(replies(world, "router").await.len());
        assert!(most <= MOST_REPLIES, "a model has replied {most} times, and the brain still asks it");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    show("at rest after", &format!("{} s", started.elapsed().as_secs()));
}

async fn replies(world: &World, role: &str) -> Vec<Value> {
    let query = "SELECT body FROM entries JOIN sessions ON sessions.id = session_id WHERE role = $1 ORDER BY seq";
    let bodies: Vec<String> = sqlx::query_scalar(query).bind(role).fetch_all(&world.db.pool).await.expect("a log");
    let entries = bodies.iter().map(|body| serde_json::from_str::<Value>(body).expect("an entry is JSON"));
    entries.filter_map(|entry| entry.pointer("/reply/reply").cloned()).collect()
}

/// A second reply shows that the server took the first one back, and cached tokens that the prefix held.
fn check_replies(role: &str, replies: &[Value]) {
    let sum = |count: &dyn Fn(&Value) -> Option<u64>| replies.iter().filter_map(count).sum::<u64>();
    let calls = sum(&|reply| Some(reply["calls"].as_array()?.len() as u64));
    let cut = sum(&|reply| reply["cut"].as_bool().map(u64::from));
    let [input, cached] = ["input", "cache_read"].map(|field| sum(&|reply| reply["usage"][field].as_u64()));
    let count = replies.len();
    show(role, &format!("{count} replies, {cut} cut, {calls} calls; {input} input tokens, {cached} of them cached"));
    assert!(count >= 2 && cached > 0, "the {role}'s conversation did not go on");
}

fn show(label: &str, words: &str) {
    println!("{label:>14}  {:.300}", words.replace('\n', " "));
}
