//! Setting GitHub up, and `brain doctor`.

use std::os::unix::fs::PermissionsExt;

use manyhands_tests::{
    Process, World,
    github::{FakeGitHub, Mishap, TOKEN},
    model::Answer,
    run,
    tls::http_client,
};
use serde_json::Value;

use super::{answering, first_poll};

#[tokio::test]
async fn the_manifest_flow_makes_an_app_that_works_and_cannot_merge() {
    let (github, folder) = (FakeGitHub::start().await, tempfile::tempdir().unwrap());
    let (mut world, out) = (answering("Hello.").env("BRAIN_GITHUB_REPOS", "").start().await, folder.path().join("app"));
    let args = ["connect", "github", "--name", "agent \"<", "--org", "acme", "--public-url", "https://brain.example"];
    let mut command = world.cli_command(&args);
    let mut connect = Process::spawn(command.args(["--api-url", &format!("{}/api/v3", github.url), "--out"]).arg(&out));
    let page =
        http_client(None).get(connect.says("on this machine: ").await).send().await.unwrap().text().await.unwrap();
    let attribute = |name: &str| {
        page.split(&format!("{name}=\"")).nth(1).unwrap().split('"').next().unwrap().replace("&quot;", "\"")
    };
    let (action, manifest) = (attribute("action"), serde_json::from_str::<Value>(&attribute("value")).unwrap());
    let state = action.strip_prefix(&format!("{}/organizations/acme/settings/apps/new?state=", github.url)).unwrap();
    assert_eq!(manifest["hook_attributes"]["url"], "https://brain.example/triggers/github");
    assert!(manifest["public"] == false && manifest["default_permissions"]["contents"] == "read");

    let back = async |state: &str| {
        let url = format!("{}?code=the-code&state={state}", manifest["redirect_url"].as_str().unwrap());
        http_client(None).get(url).send().await.unwrap()
    };
    assert_eq!(back("another").await.status(), 400);
    back(state).await;
    assert!(connect.exit().await.ok().contains("/apps/agent/installations/new"));
    assert_eq!(out.join("github-key.pem").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    run(&mut command).await.fails_with("is not empty");

    world.set_env("BRAIN_CONFIG", out.join("brain.toml").display().to_string());
    world.set_env("BRAIN_GITHUB_REPOS", "acme/calc");
    world.set_env("BRAIN_GITHUB_WRITE_GAP", "1ms");
    world.restart_brain().await;
    github.open_issue("ada", "Hi", "@agent hello").send(&world).await;
    github.posts(1, 1).await;
}

#[tokio::test]
async fn doctor_checks_the_model_the_database_and_the_source_and_names_each_fix() {
    let github = FakeGitHub::start().await;
    let builder = World::builder().script(|_| Answer::text("Yes.")).env("BRAIN_GITHUB_REPOS", "acme/calc");
    let world = github.with_token(builder).start().await;
    first_poll(&github).await;
    let doctor = async |env: &[(&str, &str)]| run(world.server_command(&["doctor"]).envs(env.iter().copied())).await;
    let report = doctor(&[]).await.ok();
    for line in ["ok    database", "ok    model", "ok    github: signed in as agent", "ok    github acme/calc: private"]
    {
        assert!(report.contains(line), "{report}");
    }
    github.next("GET", "/check-runs", Mishap::Refuse { status: 403, headers: Vec::new(), message: "Not accessible" });
    assert!(doctor(&[]).await.stdout.contains("it cannot read check runs"));
    for (variable, value, fix) in [
        ("DATABASE_URL", "postgres://127.0.0.1:1/none", "Check that Postgres runs there"),
        ("BRAIN_MODEL_URL", "http://127.0.0.1:1/v1", "Check the model's URL"),
        ("BRAIN_GITHUB_TOKEN", "an-old-one", "set BRAIN_GITHUB_TOKEN to a new one"),
        ("BRAIN_GITHUB_REPOS", "acme/hidden", "Check that the agent has access"),
        ("BRAIN_GITHUB_REPOS", "", "run `hand repo add`"),
        ("BRAIN_GITHUB_REPOS", "calc", "not of the form owner/name"),
        ("BRAIN_GITHUB_APP_ID", "7", "a token or an App, not both"),
        ("BRAIN_GITHUB_POLL", "often", "(BRAIN_GITHUB_POLL): `often` is not a duration"),
    ] {
        let output = doctor(&[(variable, value)]).await;
        assert!(output.code == Some(1) && output.stdout.contains(fix) && !output.stdout.contains(TOKEN), "{output:?}");
    }
}

#[tokio::test]
async fn a_mistake_in_brain_toml_is_named() {
    let (world, file) = (World::builder().start().await, tempfile::NamedTempFile::new().unwrap());
    let loopback = [("BRAIN_GITHUB_API_URL", "http://127.0.0.1:1"), ("BRAIN_GITHUB_WEBHOOK_SECRET", "s")];
    for (toml, error) in [
        ("[sources.gihtub]\npoll = '1m'", "[sources.gihtub] is not a source"),
        ("\u{feff}[sources.github]\r\npol = '1m'", "there is no setting `pol`"),
        ("[sources.github]\ntoken = 'abc'", "`token` is a secret"),
        ("[sources.github]\napp_id = 7\nprivate_key_env = 'HOME'", "not an RSA key in PEM form"),
    ] {
        std::fs::write(&file, toml).unwrap();
        run(world.server_command(&["serve"]).envs(loopback).env("BRAIN_CONFIG", file.path())).await.fails_with(error);
    }
}
