//! Certificates and proxies, for the brain as a server and as a client.

use manyhands_tests::{
    Proxy, Relay, TestCa, World, fix_and_deliver,
    model::{ScriptedModel, steps, with_worker},
    run, text,
    world::Machine,
};

#[tokio::test]
async fn the_main_job_works_behind_a_front_that_ends_tls() {
    let (ca, to_brain) = (TestCa::create(), Relay::start().await);
    let front = Proxy::ending_tls_for(to_brain.address(), &ca).await;
    let url = format!("https://{}", front.address);
    let mut world = World::builder().steps(fix_and_deliver()).env("BRAIN_PUBLIC_URL", &url).start().await;
    to_brain.point_to(world.brain.address);

    let hand = Machine::join(&url, Some(&ca)).await;
    hand.offer(world.repo()).await;
    world.enroll(hand, None).await;

    let done = world.stage(&world.open_ticket("Fix the failing test").await, "done").await;
    assert!(world.repo().test_passes(&text(&done["delivery"]["branch"])));
}

#[tokio::test]
async fn the_command_line_trusts_only_the_roots_that_it_is_given() {
    let world = World::builder().tls().start().await;
    world.cli(&["tickets"]).await.ok();

    let stranger = TestCa::create();
    run(world.cli_command(&["tickets"]).env("BRAIN_CA_FILE", &stranger.ca_file)).await.fails_with("certificate");
    run(world.cli_command(&["tickets"]).env_remove("BRAIN_CA_FILE")).await.fails_with("BRAIN_CA_FILE");
}

#[tokio::test]
async fn a_caller_that_never_finishes_its_tls_handshake_holds_nobody_up() {
    let world = World::builder().tls().start().await;
    let _silent = tokio::net::TcpStream::connect(world.brain.address).await.unwrap();
    world.cli(&["tickets"]).await.ok();
}

#[tokio::test]
async fn a_key_that_is_not_the_certificates_is_named_at_start() {
    let (world, other) = (World::builder().tls().start().await, TestCa::create());
    let mut serve = world.server_command(&["serve", "--listen", "127.0.0.1:0"]);
    run(serve.env("BRAIN_TLS_KEY", &other.key_file)).await.fails_with("key");
}

#[tokio::test]
async fn model_calls_go_through_https_proxy_unless_no_proxy_says_otherwise() {
    // The brain never sends loopback through a proxy. This address reaches our server too, and is not loopback.
    const HOST: &str = "0.0.0.0";
    let (ca, model) = (TestCa::for_names(&[HOST]), ScriptedModel::start(with_worker(steps([]))).await);
    let model_address = model.url().trim_start_matches("http://").trim_end_matches("/v1").parse().unwrap();
    let front = Proxy::ending_tls_for(model_address, &ca).await;
    let proxy = Proxy::tunnelling_to(front.address).await;
    let authority = format!("{HOST}:{}", front.address.port());
    let mut world = World::builder()
        .model(model)
        .env("BRAIN_MODEL_URL", format!("https://{authority}/v1"))
        .env("BRAIN_CA_FILE", ca.ca_file.to_str().unwrap())
        .env("HTTPS_PROXY", format!("http://{}", proxy.address))
        .start()
        .await;

    world.open_ticket("Through the proxy").await;
    assert!(proxy.requests()[0].starts_with(&format!("CONNECT {authority} ")));

    world.set_env("NO_PROXY", HOST);
    world.restart_brain().await;
    let tunnels = proxy.requests().len();
    world.open_ticket("Past the proxy").await;
    assert_eq!(proxy.requests().len(), tunnels);
}
