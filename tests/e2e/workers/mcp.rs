//! The official reference servers, which tests/run installs.

use std::{fs, path::PathBuf};

use manyhands_tests::{Process, Proxy, binary, clean_command, world::Machine};

use super::*;

const SECRET: &str = "canary-5d1e8a7c-for-mcp";

fn installed() -> PathBuf {
    let folder = binary("hand").ancestors().nth(2).unwrap().join("mcp/node_modules");
    assert!(folder.is_dir(), "the MCP reference servers are missing; tests/run installs them");
    folder
}

fn program(name: &str) -> String {
    format!("{}/@modelcontextprotocol/server-{name}/dist/index.js", installed().display())
}

fn mcp(server: &str, tool: &str, arguments: Value) -> Answer {
    Answer::call("mcp", json!({"server": server, "tool": tool, "arguments": arguments}))
}

/// Its hand is not enrolled yet.
async fn machine_with(world: &World, servers: &str) -> Machine {
    let machine = world.join_hand(&[world.repo()]).await;
    let policy = machine.hand_home().join("policy.toml");
    let mounts = format!("mounts = [{:?}]", installed());
    fs::write(&policy, format!("{mounts}\n{}\n{servers}", fs::read_to_string(&policy).unwrap())).unwrap();
    machine
}

async fn add_secret(machine: &Machine, host: &str) {
    Process::spawn_with_input(&mut machine.command(&["secret", "add", "TOKEN", "--host", host]), SECRET.as_bytes())
        .exit()
        .await
        .ok();
}

/// Each step with words that its result must hold.
async fn assert_results(world: &mut World, machine: Machine, story: Vec<(Answer, &str)>) {
    let answers = story.iter().map(|(answer, _)| answer.clone()).chain([done()]);
    world.model.set_script(manyhands_tests::model::with_worker(manyhands_tests::model::steps(Vec::from_iter(answers))));
    world.enroll(machine, None).await;
    finish(world, "Use the tools").await;
    let last = last_request(world);
    assert_eq!(last.results().len(), story.len());
    results(&last).iter().zip(story).for_each(|(text, (_, words))| assert_says(text, words));
    assert!(!last.raw.to_string().contains(SECRET));
}

#[tokio::test]
async fn the_reference_servers_work_over_stdio_inside_the_sandbox() {
    let mut world = World::builder().start().await;
    let servers = format!(
        "[mcp.all]\ncommand = 'KEY=is-$TOKEN node {}'\nabout = 'samples'\n[mcp.files]\ncommand = 'node {} /'\n\
         [mcp.other]\ncommand = 'true'\nrepos = ['elsewhere']",
        program("everything"),
        program("filesystem")
    );
    let machine = machine_with(&world, &servers).await;
    add_secret(&machine, "127.0.0.1:9").await;
    let key = machine.hand_home().join("key");
    let story = vec![
        (Answer::call("mcp", json!({})), "MCP servers: `all` (samples), `files`."),
        (Answer::call("mcp", json!({"server": "all"})), "get-sum: "),
        (mcp("all", "get-sum", Value::Null), "Not called."),
        (mcp("all", "get-sum", json!({"a": 2, "b": 3})), "is 5"),
        (mcp("all", "echo", json!(r#"{"message": "修复"}"#)), "Echo: 修复"),
        (mcp("all", "get-sum", json!({"a": "two"})), "Error: "),
        (mcp("all", "nothing", json!({})), "It has no such tool. It has: echo"),
        (mcp("other", "echo", json!({})), "`server` names no server"),
        (mcp("all", "get-env", Value::Null), "\"KEY\": \"is-m"),
        (mcp("all", "get-tiny-image", json!({})), "Image 1 below"),
        (mcp("files", "write_file", json!({"path": "/workspace/calc/made", "content": "by a server"})), "made"),
        (read("made"), "by a server"),
        (mcp("files", "read_text_file", json!({"path": key})), "Error: "),
        (Answer::bash("seq 50000 >long"), "exit code 0"),
        (mcp("files", "read_text_file", json!({"path": "/workspace/calc/long"})), "all of it is in /tmp/mcp-result-"),
    ];
    assert_results(&mut world, machine, story).await;

    let requests = world.model.requests_of(Role::Worker);
    assert!(requests.iter().all(|request| request.raw["tools"] == requests[0].raw["tools"]));
    assert_eq!(last_request(&world).images.len(), 1);
    assert_says(&world.hand().cli(&["log"]).await.ok(), "get-sum");
}

#[tokio::test]
async fn the_reference_server_works_over_https_through_the_proxy_with_a_secret_that_the_sandbox_lacks() {
    // The hand trusts the world's authority, and so the server's certificate.
    let mut world = World::builder().tls().start().await;
    let on_loopback = concat!(env!("CARGO_MANIFEST_DIR"), "/mcp/loopback.cjs");
    let arguments = ["--require", on_loopback, &program("everything"), "streamableHttp"];
    let mut server = Process::spawn(clean_command("node", &installed()).args(arguments));
    let plain = server.says("listening on ").await.parse().unwrap();
    let front = Proxy::ending_tls_for(plain, world.ca.as_ref().unwrap()).await;
    let servers = format!(
        "[mcp.all]\nurl = 'https://{}/mcp'\nheaders = {{ Authorization = 'Bearer $TOKEN' }}\n\
         [mcp.barred]\nurl = 'http://{plain}/mcp'\n[mcp.unset]\nurl = 'http://{plain}/mcp'\nheaders = {{ Key = '$NONE' }}",
        front.address
    );
    let machine = machine_with(&world, &servers).await;
    add_secret(&machine, &front.address.to_string()).await;
    let story = vec![
        (Answer::call("mcp", json!({"server": "all"})), "get-sum: "),
        (mcp("all", "get-sum", json!({"a": 2, "b": 3})), "is 5"),
        (mcp("barred", "echo", json!({"message": "hi"})), "`barred` did not start"),
        (mcp("unset", "echo", json!({"message": "hi"})), "hand secret add NONE"),
    ];
    assert_results(&mut world, machine, story).await;

    let printed = server.stdout();
    let credentials = Vec::from_iter(printed.lines().filter_map(|line| line.strip_prefix("authorization: ")));
    assert!(!credentials.is_empty() && credentials.iter().all(|it| *it == format!("Bearer {SECRET}")), "{printed}");
}

#[tokio::test]
async fn a_server_that_fails_is_explained_and_a_read_only_mandate_gets_read_only_tools() {
    let mut world = World::builder().start().await;
    world.apply_policy("[[people]]\nname = 'ada'\naccess = 'read-only'").await;
    let servers = format!(
        "[mcp.files]\ncommand = 'echo $$ >/tmp/pid; exec node {} .'\n[mcp.broken]\ncommand = 'echo no such flag >&2'\n\
         [mcp.mute]\ncommand = 'sleep 600'\ntimeout_seconds = 1",
        program("filesystem")
    );
    let machine = machine_with(&world, &servers).await;
    let look = || mcp("files", "read_text_file", json!({"path": "calc.sh"}));
    let story = vec![
        (
            mcp("files", "write_file", json!({"path": "made", "content": ""})),
            "only tools that their server marks as read-only",
        ),
        (look(), "add()"),
        (Answer::bash("kill -9 $(</tmp/pid); while [ -e /proc/$(</tmp/pid) ]; do sleep 0.01; done"), "exit code 0"),
        (look(), "add()"),
        (mcp("broken", "any", json!({})), "It last printed:\nno such flag"),
        (mcp("mute", "any", json!({})), "did not answer in time"),
    ];
    assert_results(&mut world, machine, story).await;
}
