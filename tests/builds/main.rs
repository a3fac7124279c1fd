//! Takes each project beside this file from `hand repo add` to a delivery, as an owner and a Worker would.

use std::{collections::BTreeSet, env, fs, path::Path, time::Instant};

use manyhands_protocol::{
    action::{Action, Outcome},
    message::FromHand,
};
use manyhands_tests::{
    SampleRepo, expect,
    hand::{Rig, Ticket, delivery, write},
    repo::git,
};

/// How this machine reaches the world, which the hand's clean test environment would lack.
const NETWORK: &[&str] = &[
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "https_proxy",
    "http_proxy",
    "no_proxy",
    "HAND_CA_FILE",
    "SSL_CERT_FILE",
];

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut names: Vec<_> = env::args().skip(1).collect();
    if names.is_empty() {
        names = ["rust", "node", "python"].map(String::from).into();
    }
    for name in names {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("builds").join(&name);
        assert!(folder.is_dir(), "there is no project `{name}`. Choose from rust, node and python");
        let started = Instant::now();
        let hosts = build(&folder).await;
        println!("ok  {name} installed, built and passed its test in {:.0?}, by way of {hosts}", started.elapsed());
    }
}

/// Returns the hosts that were reached.
async fn build(project: &Path) -> String {
    let mut rig = Rig::new().await;
    rig.use_real_toolchains();
    rig.env.extend(NETWORK.iter().filter_map(|name| Some((*name, env::var_os(name)?))));
    let tracked = git(project, &["ls-files", "--cached", "--others", "--exclude-standard"]);
    // Cargo would take a `Cargo.toml` here for a part of this workspace.
    let content = |name| fs::read(project.join(name)).expect("a readable project");
    let files: Vec<_> = tracked.lines().map(|name| (name.trim_end_matches(".in"), content(name))).collect();
    rig.repo.push_files("Add the project", &files);

    let mut add = rig.machine.command(&["repo", "add", "--hosts", "all"]);
    let added = add.arg(&rig.repo.checkout).envs(rig.env.iter().cloned()).output().expect("the hand runs");
    let said = String::from_utf8_lossy(&added.stderr);
    assert!(said.contains("Its prepare command works"), "{said}");

    rig.start().await;
    let ticket = rig.new_ticket();
    let opening = ticket.opening(SampleRepo::NAME);
    let notes = expect!(patiently(&mut rig, &ticket, opening).await, Outcome::Opened(it) => it.notes.join("\n"));
    assert!(!notes.contains("failed"), "{notes}");
    // A delivery runs the project's checks.
    rig.run(&ticket, write("NOTES", "It builds.\n")).await;
    let proof = expect!(patiently(&mut rig, &ticket, delivery()).await, Outcome::Delivered(it) => it.proof);
    assert!(proof.holds() && !proof.checks.is_empty(), "{proof:?}");

    let log = rig.machine.cli(&["log", "tkt_1", "--kind", "host"]).await.ok();
    let hosts: BTreeSet<_> = log.lines().filter_map(|line| line.rsplit(' ').next()).collect();
    assert!(!hosts.is_empty(), "nothing was fetched through the proxy");
    Vec::from_iter(hosts).join(", ")
}

/// A real build may outlast the deadline that tests have. The hand has its own.
async fn patiently(rig: &mut Rig, ticket: &Ticket, action: Action) -> Outcome {
    let wanted = rig.begin(ticket, action).await;
    loop {
        if let FromHand::Done { op, outcome } = rig.link().next().await.expect("the hand stays connected")
            && op == wanted
        {
            return outcome;
        }
    }
}
