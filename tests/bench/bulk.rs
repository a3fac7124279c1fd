//! 100 MB through a hand that has secrets: as a command's output, and as a download through the proxy.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener},
    thread,
    time::Instant,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use manyhands_tests::{Process, Proxy, TestCa, clean_command, hand::Rig, process::descendants, run};
use serde_json::{Value, json};

use crate::{percentile, usage};

const BYTES: usize = 100_000_000;
const RUNS: usize = 3;
const SECRETS: usize = 3;

pub async fn measure() -> Value {
    let text = random_lines();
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
    let (mut rig, ticket) = rig.started_with_ticket().await;
    let daemon = rig.daemon().pid();

    fs::write(rig.clone_of(&ticket).join("text"), text).expect("a writable clone");
    rig.sh(&ticket, "true").await;
    let peak =
        || descendants(daemon).into_iter().chain([daemon]).map(|pid| usage::mebibytes(pid, "VmHWM")).sum::<f64>();
    let before = settled(peak).await;
    let print = median(async || {
        let started = Instant::now();
        let output = rig.finish(&ticket, "cat text").await.output;
        // A few random lines begin as a token does, and are redacted.
        assert!(output.skipped as usize > BYTES / 1000 * 999);
        started.elapsed().as_secs_f64()
    });
    let mut figures = json!({"bulk_100mb_s": print.await, "growth_mib": settled(peak).await - before});
    for (name, url) in [
        ("http", format!("http://{plain}")),
        ("https", format!("https://{}", tunnelled.address)),
        ("scrubbed", format!("https://{}", bound.address)),
    ] {
        let curl = format!("curl -sfo /dev/null -w %{{time_total}} --noproxy '' --proxytunnel {url}");
        let mut outside = clean_command("sh", &rig.owner_home());
        outside.args(["-c", &curl]).env("CURL_CA_BUNDLE", &ca.ca_file);
        let direct = median(async || run(&mut outside).await.ok().parse().expect("seconds")).await;
        let proxied = median(async || rig.sh(&ticket, &curl).await.parse().expect("seconds")).await;
        (figures[format!("{name}_s")], figures[format!("{name}_direct_s")]) = (proxied.into(), direct.into());
    }
    figures
}

/// Once the next command's shell has started.
async fn settled(memory: impl Fn() -> f64) -> f64 {
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    memory()
}

/// What the peers print.
fn random_lines() -> Vec<u8> {
    let (mut rng, mut text, mut bytes) = (fastrand::Rng::with_seed(0), String::new(), [0; 57]);
    while text.len() < BYTES {
        rng.fill(&mut bytes);
        STANDARD.encode_string(bytes, &mut text);
        text.push('\n');
    }
    text.truncate(BYTES);
    text.into()
}

async fn median(mut seconds: impl AsyncFnMut() -> f64) -> f64 {
    let mut times = Vec::new();
    for _ in 0..RUNS {
        times.push(seconds().await);
    }
    percentile(times, 50)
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
