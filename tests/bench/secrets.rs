//! What the proxy and the redactor cost: `$(deploy/build --features trials)/manyhands-bench-secrets`.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener},
    thread,
    time::Instant,
};

use manyhands_tests::{Process, Proxy, TestCa, clean_command, hand::Rig, process::status, run};

const BYTES: usize = 100_000_000;
const RUNS: usize = 5;
const SECRETS: usize = 3;

#[tokio::main]
async fn main() {
    let source = [include_str!("secrets.rs"), include_str!("../../docs/hand.md"), include_str!("../../Cargo.lock")];
    let text: Vec<u8> = source.concat().bytes().cycle().take(BYTES).collect();
    let (mut rig, ca) = (Rig::new().await, TestCa::create());
    let plain = serve(text.clone());
    let (tunnelled, bound) = (Proxy::ending_tls_for(plain, &ca).await, Proxy::ending_tls_for(plain, &ca).await);
    rig.machine.cli(&["allow", &plain.to_string(), &tunnelled.address.to_string()]).await.ok();
    for number in 0..SECRETS {
        let value: String = std::iter::repeat_with(fastrand::alphanumeric).take(40).collect();
        let mut add =
            rig.machine.command(&["secret", "add", &format!("S{number}"), "--host", &bound.address.to_string()]);
        Process::spawn_with_input(&mut add, value.as_bytes()).exit().await.ok();
    }
    rig.env.push(("HAND_CA_FILE", ca.ca_file.clone().into()));
    // Or on a busy machine the command would lose to the direct download for that reason alone.
    rig.extend_policy("limits = { nice = 0 }", "");
    let (mut rig, ticket) = rig.started_with_ticket().await;
    let daemon = rig.daemon().pid();
    let memory = |field| status(daemon, field).expect("the daemon runs");
    println!("{BYTES} bytes of text, {SECRETS} secrets, best of {RUNS}. The daemon holds {} KiB.", memory("VmRSS"));

    fs::write(rig.clone_of(&ticket).join("text"), text).expect("a writable clone");
    let print = async || {
        let started = Instant::now();
        rig.finish(&ticket, "cat text").await;
        started.elapsed().as_secs_f64()
    };
    println!("a command's output: {}", rate(daemon, print).await);
    println!("the daemon's peak memory so far: {} KiB", memory("VmHWM"));
    for (what, url) in [
        ("HTTP, passed through", format!("http://{plain}")),
        ("HTTPS, passed through", format!("https://{}", tunnelled.address)),
        ("HTTPS, scrubbed", format!("https://{}", bound.address)),
    ] {
        let curl = format!("curl -sfo /dev/null -w %{{time_total}} --noproxy '' --proxytunnel {url}");
        let mut outside = clean_command("sh", &rig.owner_home());
        outside.args(["-c", &curl]).env("CURL_CA_BUNDLE", &ca.ca_file);
        let direct = rate(daemon, async || run(&mut outside).await.ok().parse().expect("seconds")).await;
        let proxied = rate(daemon, async || rig.sh(&ticket, &curl).await.parse().expect("seconds")).await;
        println!("{what}: {proxied}; directly {direct}");
    }
    println!("the daemon's peak memory: {} KiB", memory("VmHWM"));
}

async fn rate(daemon: u32, mut seconds: impl AsyncFnMut() -> f64) -> String {
    let busy_ms = || {
        let counts = fs::read_to_string(format!("/proc/{daemon}/schedstat")).expect("the daemon runs");
        counts.split(' ').next().and_then(|it| it.parse::<f64>().ok()).expect("nanoseconds") / 1e6
    };
    let (mut best, before) = (0f64, busy_ms());
    for _ in 0..RUNS {
        best = best.max(BYTES as f64 / 1e6 / seconds().await);
    }
    format!("{best:.0} MB/s, with {:.0} ms of the daemon's CPU", (busy_ms() - before) / RUNS as f64)
}

fn serve(body: Vec<u8>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
    let address = listener.local_addr().expect("a bound address");
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            let _ = write!(client, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len());
            let _ = client.write_all(&body);
        }
    });
    address
}
