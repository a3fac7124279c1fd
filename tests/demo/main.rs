//! The quick start's demonstration: the real system on a sample repository, with a script in place of a model.

use std::process::ExitCode;

use manyhands_tests::{
    Process, SampleRepo, binary, clean_command, fix_and_deliver,
    model::{Api, ScriptedModel, steps, with_worker},
    repo::git,
};
use tokio::signal::unix::{SignalKind, signal};

const REQUEST: &str = "Fix the failing test in calc";

const INTRODUCTION: &str = "
DEMONSTRATION. No model is configured, so a fixed script plays the model.
The rest is real: Postgres, the brain, the hand, its sandbox and git. It works on a sample repository in a
temporary folder and touches none of yours.
";

#[tokio::main]
async fn main() -> ExitCode {
    let mut interrupt = signal(SignalKind::interrupt()).expect("signals can be caught");
    tokio::select! {
        () = demonstrate() => ExitCode::SUCCESS,
        _ = interrupt.recv() => ExitCode::from(130),
    }
}

async fn demonstrate() {
    println!("{INTRODUCTION}");
    let home = tempfile::tempdir().expect("a temporary folder");
    let repo = SampleRepo::create_in(home.path(), SampleRepo::NAME);
    let model = ScriptedModel::start(with_worker(steps(fix_and_deliver()))).await;
    let show_test = |branch: &str| {
        println!("On {branch}, `{}` {}.", SampleRepo::TEST, if repo.test_passes(branch) { "passes" } else { "fails" });
    };
    show_test("main");

    println!("\n$ brain up --repo {}", SampleRepo::NAME);
    let brain = || clean_command(binary("brain"), home.path());
    let arguments = ["up", "--listen", "127.0.0.1:0", "--repo", SampleRepo::NAME];
    let mut up = Process::spawn(brain().args(arguments).envs(model.env(Api::Chat)));
    println!("Manyhands is up at {}", up.says("Manyhands is up at ").await);

    println!("\n$ brain ask --wait \"{REQUEST}\"");
    let mut ask = tokio::process::Command::from(brain());
    ask.args(["ask", "--wait", REQUEST]).envs(std::env::var_os("TERM").map(|term| ("TERM", term)));
    let status = ask.kill_on_drop(true).status().await.expect("brain runs");
    assert!(status.success(), "`brain ask` failed: {status}");

    for branch in repo.pushed_branches() {
        let range = format!("main..{branch}");
        println!("\n$ git diff {range}\n{}\n", git(&repo.origin, &["diff", &range]));
        show_test(&branch);
    }
    up.terminate().await.ok();
    println!("\nThe demonstration is over, and its folder is removed.");
}
