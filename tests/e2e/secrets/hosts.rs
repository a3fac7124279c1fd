//! Which hosts a sandbox reaches.

use manyhands_protocol::action::Exit;
use manyhands_tests::{Relay, SampleRepo, hand::*, run};

use super::*;

#[tokio::test]
async fn a_refusal_tells_the_model_why_and_the_owner_once_how_to_admit_the_host() {
    let (rig, site, upstream) = behind_a_proxy().await;
    let (mut rig, ticket) = rig.started_with_ticket().await;
    let fix = "`hand allow api.site.test --repo calc`";
    for url in ["https://api.site.test/open", "https://API.site.test./open", "http://api.site.test/open"] {
        assert_says(&output(&mut rig, &ticket, &format!("curl -s {url} >/dev/null")).await, fix);
    }
    assert_eq!(rig.sh(&ticket, "touch /tmp/same").await, "");
    assert_eq!(rig.daemon().stderr().matches(fix).count(), 1);
    assert_eq!((upstream.requests().len(), site.requests().len()), (0, 0));

    rig.machine.cli(&["allow", "api.site.test", "--repo", "calc"]).await.ok();
    assert_eq!(rig.sh(&ticket, "[ -e /tmp/same ] && curl -sS https://api.site.test/open").await, "open to all");
    assert_says(&output(&mut rig, &ticket, "curl https://api.site.test:8443").await, "allow api.site.test:8443");
    rig.machine.cli(&["allow", "--remove", "api.site.test", "--repo", "calc"]).await.ok();
    assert_says(&output(&mut rig, &ticket, "curl https://api.site.test/open").await, fix);
}

#[tokio::test]
async fn an_upstream_proxy_is_honoured_and_only_a_host_with_a_secret_is_intercepted() {
    let (mut rig, site, upstream) = behind_a_proxy().await;
    rig.machine.cli(&["allow", "*.site.test"]).await.ok();
    add_secret(&rig, &["TOKEN", "--host", "api.site.test"], VALUE).await.ok();
    rig.start().await;
    let (ticket, opened) = rig.open(SampleRepo::NAME).await;
    assert_says(&opened.notes.join("\n"), "It admits *.site.test, api.site.test.");
    assert_says(&opened.notes.join("\n"), "$TOKEN for api.site.test");

    let issuer = |host: &str| format!("{CURL} -v https://{host}/user 2>&1 | grep -e issuer: -e '^< HTTP'");
    let (read, unread) = (issuer("api.site.test"), issuer("files.site.test"));
    let (read, unread) = (rig.sh(&ticket, &read).await, rig.sh(&ticket, &unread).await);
    assert!(read.contains("sandbox proxy") && read.ends_with("200 OK"), "{read}");
    assert!(unread.contains("test CA") && unread.ends_with("401 Unauthorized"), "{unread}");
    assert_says(&upstream.requests()[0], "CONNECT api.site.test:443");
    assert_says(&upstream.requests()[1], "Basic b3duZXI6d29yZA==");

    assert_eq!(rig.sh(&ticket, "curl -sS http://files.site.test/open").await, "open to all");
    assert_says(&site.requests()[2], "GET http://files.site.test:80/open");
    assert_says(&site.requests()[2], "Basic b3duZXI6d29yZA==");
    assert!(!rig.sh(&ticket, "env").await.contains("owner:word"));
    for curl in [CURL.into(), format!("{CURL} --proxytunnel")] {
        assert_says(&rig.sh(&ticket, &format!("{curl} http://api.site.test/user")).await, "only over HTTPS");
    }
    assert_eq!(site.requests().len(), 3);
}

#[tokio::test]
async fn the_machine_s_loopback_is_reached_only_at_a_port_that_the_owner_named() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let (site, closed) = (Site::start(TestCa::create()).await, Relay::start().await);
    rig.machine.cli(&["allow", &format!("localhost:{}", site.plain.port())]).await.ok();
    for options in ["", "--noproxy ''", "--noproxy '' --proxytunnel"] {
        assert_eq!(rig.sh(&ticket, &format!("curl -sS {options} http://{}/open", site.plain)).await, "open to all");
        let refused = rig.finish(&ticket, &format!("curl -f {options} http://{}/", closed.address())).await;
        assert_ne!(refused.exit, Exit::Code(0));
    }
    assert_eq!(closed.accepted(), 0);

    // Taking the host off the list ends a connection that is open.
    let hold = format!("exec 3<>/dev/tcp/127.0.0.1/{}; touch began; cat <&3", site.plain.port());
    let job = rig.start_job(&ticket, &hold).await;
    rig.wait_for_file(&ticket, "began").await;
    rig.machine.cli(&["allow", "--remove", &format!("localhost:{}", site.plain.port())]).await.ok();
    rig.job_end(job).await;
}

#[tokio::test]
async fn hosts_and_secrets_of_one_repository_are_not_another_s() {
    let (mut rig, ticket, site) = bound(&[]).await;
    let other = SampleRepo::named("other");
    rig.machine.offer(&other).await;
    add_secret(&rig, &["TOKEN", "--host", "a.test"], VALUE).await.fails_with("--repo: calc, other");
    rig.machine.cli(&["allow", "a.test", "--repo", "other"]).await.ok();
    let ((stranger, _), placeholder) = (rig.open("other").await, rig.sh(&ticket, "echo $TOKEN").await);
    let attempt = format!("TOKEN={placeholder}; {CURL} --noproxy '' $SITE/user");
    assert_says(&output(&mut rig, &stranger, &attempt).await, "is not an allowed host");

    rig.machine.cli(&["allow", &site.tls.to_string(), "--repo", "other"]).await.ok();
    assert_eq!(rig.sh(&stranger, &format!("[ -z \"$TOKEN\" ] && {attempt}")).await, "");
    assert_says(&site.requests()[0], &placeholder);
}

#[tokio::test]
async fn where_loopback_is_shared_the_proxy_wants_the_sandbox_s_password() {
    let (rig, site, _upstream) = behind_a_proxy().await;
    add_secret(&rig, &["TOKEN", "--host", "api.site.test"], VALUE).await.ok();
    rig.extend_policy("sandbox = false", "");
    let (mut rig, ticket) = rig.started_with_ticket().await;
    let call = format!("{CURL} https://api.site.test/user");
    assert_says(&output(&mut rig, &ticket, &format!("{call} --proxy ${{https_proxy#*@}}")).await, "407");
    assert!(site.requests().is_empty());
    assert_says(&rig.sh(&ticket, &call).await, "owner");
}

#[tokio::test]
async fn a_malformed_request_to_the_proxy_gets_an_error_and_does_no_harm() {
    let (mut rig, ticket, _site) = bound(&[]).await;
    let long = format!("GET http://a.test/{} HTTP/1.1", "a".repeat(70_000));
    for line in ["nonsense", "GET / HTTP/1.1", "GET ftp://a.test/ HTTP/1.1", "CONNECT a$b.test:1 HTTP/1.1", &long] {
        let send =
            format!("exec 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}; printf '{line}\\r\\n\\r\\n' >&3; head -1 <&3");
        assert_says(&rig.sh(&ticket, &send).await, "HTTP/1.1 4");
    }
    assert_says(&rig.sh(&ticket, &format!("{CURL} $SITE/user")).await, "owner");
}

#[tokio::test]
async fn adding_a_repository_offers_the_hosts_that_its_prepare_command_asks_for() {
    let (mut rig, _site, upstream) = behind_a_proxy().await;
    let private = Relay::start().await;
    let prepare = format!(
        "prepare = \"curl https://other.test; curl --noproxy '' {}; \
         curl -f https://api.site.test/open && curl -f https://files.site.test/open\"",
        private.address()
    );
    rig.repo.push_files("Describe the project", &[(".manyhands.toml", prepare)]);
    rig.start().await;
    let (_, opened) = rig.open(SampleRepo::NAME).await;
    assert_says(&opened.notes.join("\n"), "`hand allow api.site.test --repo calc`");

    let mut add = rig.machine.command(&["repo", "add"]);
    add.arg(&rig.repo.checkout).envs(rig.env.iter().cloned());
    assert!(!run(&mut add).await.stderr.contains("Allow"));
    let offered = with_input(add.args(["--hosts", "ask"]), "y\nno\n Yes\r\n").await;
    for words in ["Allow api.site.test?", "Allow other.test?", "which is private", "prepare command works"] {
        assert_says(&offered.stderr, words);
    }
    assert_eq!(rig.machine.cli(&["allow"]).await.ok(), "api.site.test\tcalc\nfiles.site.test\tcalc");
    assert!(private.accepted() == 0 && !upstream.requests().concat().contains("other.test"));
    assert!(!rig.open(SampleRepo::NAME).await.1.notes.concat().contains("failed"));
}
