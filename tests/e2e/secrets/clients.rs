//! Real clients, with no setting but where to go and the placeholder as their credential.

use manyhands_tests::{SampleRepo, clean_command, run};

use super::*;

/// What a script prints last. `$SITE` has a name, as a real one would, and is reached by CONNECT.
async fn client(script: &str) -> (String, Site) {
    let (mut rig, site, _upstream) = behind_a_proxy().await;
    let url = "https://api.site.test";
    run(clean_command("sh", site.folder()).args(["-c", include_str!("publish.sh"), "sh", url])).await.ok();
    SampleRepo::create_in(site.folder(), "library");
    add_secret(&rig, &["TOKEN", "--host", url], VALUE).await.ok();
    rig.use_real_toolchains();
    let (mut rig, ticket) = rig.started_with_ticket().await;
    let printed = rig.sh(&ticket, &format!("set -e; cd /tmp; SITE={url}; {script}")).await;
    (printed.lines().last().unwrap_or_default().into(), site)
}

#[tokio::test]
async fn git_clones_and_pushes() {
    // Over 1 MiB, git sends its request in chunks.
    let (head, site) = client(
        "git clone https://me:$TOKEN@${SITE#*//}/library.git; cd library; head -c 1500000 /dev/urandom >noise
        git add noise; git commit -m Noise; git push; git rev-parse HEAD",
    )
    .await;
    assert_eq!(manyhands_tests::repo::git(&site.folder().join("library.git"), &["rev-parse", "main"]), head);
}

#[tokio::test]
async fn gh_calls_an_api() {
    assert_eq!(client("GH_HOST=${SITE#*//} GH_ENTERPRISE_TOKEN=$TOKEN gh api user --jq .login").await.0, "owner");
}

#[tokio::test]
async fn cargo_builds_with_a_private_registry() {
    let script = r#"export CARGO_REGISTRIES_OWN_INDEX=sparse+$SITE/cargo/ CARGO_REGISTRIES_OWN_TOKEN=$TOKEN
        export CARGO_REGISTRIES_OWN_CREDENTIAL_PROVIDER=cargo:token
        cargo new app; cd app; cargo add greet --registry own
        echo 'fn main() { println!("{}", greet::WORD) }' >src/main.rs; cargo run"#;
    assert_eq!(client(script).await.0, "hello");
}

#[tokio::test]
async fn npm_installs_from_a_private_registry() {
    let script = r#"printf '%s\n' registry=$SITE/npm/ "${SITE#*:}/npm/:_authToken=\${TOKEN}" >~/.npmrc
        npm install --no-audit --no-update-notifier greet; node -p 'require("greet")'"#;
    assert_eq!(client(script).await.0, "hello");
}

#[tokio::test]
async fn pip_installs_from_a_private_index() {
    let script = "python3 -m pip install --disable-pip-version-check --target . greet \
        --index-url https://me:$TOKEN@${SITE#*//}/pip; python3 -m greet";
    assert_eq!(client(script).await.0, "hello");
}
