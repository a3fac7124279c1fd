//! Credentials, signatures and health, and that the fakes speak what the vendors' SDKs speak.

use manyhands_tests::{
    Process, Proxy, TestCa, clean_command,
    mail::{MailServers, Tls},
    process::peer,
    run,
    world::Response,
};
use reqwest::Method;

use super::*;

in_chats!(by Webhook: the_vendors_sdk_understands_the_fake, a_webhook_with_another_secret_is_refused);
in_chats!(by Socket: the_long_connection_goes_by_wss_through_a_proxy);

async fn the_long_connection_goes_by_wss_through_a_proxy(service: Service, road: Road) {
    let (mut chat, ca) = (FakeChat::start(service, road).await, TestCa::for_names(&["chat.test"]));
    chat.publish_at("https://chat.test");
    let front = Proxy::ending_tls_for(chat.address(), &ca).await;
    let proxy = Proxy::tunnelling_to(front.address).await;
    let builder = with_env(talking(), chat.env()).env("BRAIN_CA_FILE", ca.ca_file.display().to_string());
    let world = builder.env("HTTPS_PROXY", format!("http://ada:p%40ss@{}", proxy.address)).start().await;
    world.apply_policy(PEOPLE).await;
    chat.listened_to().await;
    // Older than the source, so that only the socket can bring it.
    chat.send(manyhands_tests::chat::Message { created: 1, ..chat.draft("direct", "ada", "say hello") }).await;
    assert_eq!(chat.await_posts(1).await[0].text, "hello");
    for head in proxy.requests() {
        assert!(head.starts_with("CONNECT chat.test:443 ") && head.contains("Basic YWRhOnBAc3M="), "{head}");
    }
}

async fn the_vendors_sdk_understands_the_fake(service: Service, _: Road) {
    let (chat, home) = (FakeChat::start(service, Road::Webhook).await, tempfile::TempDir::new().unwrap());
    let mut command = clean_command(peer("sdks/bin/python"), home.path());
    command.args([concat!(env!("CARGO_MANIFEST_DIR"), "/sdks/agent.py"), service.name()]).envs(chat.env());
    chat.switch_to(Road::Socket);
    let mut agent = Process::spawn(command.envs(chat.env()));
    chat.send_webhooks_to(&agent.says("listening on ").await);
    until("the SDK to connect", async || chat.sockets().0 > 0).await;
    for (road, word) in [(Road::Socket, "帧"), (Road::Webhook, "签名")] {
        chat.switch_to(road);
        let asked = chat.say("general", "ada", &format!("@agent {word}")).await;
        until("the SDK to answer", async || chat.posts().iter().any(|it| it.root() == asked.id && it.text == word))
            .await;
    }
}

async fn a_webhook_with_another_secret_is_refused(service: Service, road: Road) {
    let chat = FakeChat::start(service, road).await;
    let secret = if service == Service::Slack { "BRAIN_SLACK_SIGNING_SECRET" } else { "BRAIN_FEISHU_ENCRYPT_KEY" };
    let world = with_env(talking(), chat.env()).env(secret, "another").start().await;
    chat.send_webhooks_to(world.public_url());
    // Older than the source, so that the history does not bring it.
    chat.send(manyhands_tests::chat::Message { created: 1, ..chat.draft("general", "ada", "@agent say hello") }).await;
    let refusals = chat.take_complaints();
    assert!(!refusals.is_empty() && refusals.iter().all(|it| it.starts_with("401")), "{refusals:?}");
    assert_eq!(stored(&world, 0).await, []);
}

#[tokio::test]
async fn both_services_get_their_challenge_back() {
    let (slack, feishu) =
        (FakeChat::start(Service::Slack, Road::Webhook).await, FakeChat::start(Service::Feishu, Road::Webhook).await);
    let world = with_env(talking(), [slack.env(), feishu.env()].concat()).start().await;
    for chat in [slack, feishu] {
        chat.send_webhooks_to(world.public_url());
        assert_eq!(chat.verify_url("c-1").await, json!({"challenge": "c-1"}));
        let bare = world.anonymous(Method::POST, &format!("/triggers/{}", chat.service.name()));
        Response::to(bare.json(&json!({"type": "url_verification", "challenge": "c-2"}))).await.expect(401);
    }
}

#[tokio::test]
async fn a_source_that_fails_is_unhealthy_and_stops_no_other() {
    let slack = FakeChat::start(Service::Slack, Road::Socket).await;
    slack.revoke(true);
    let (world, feishu) = start(Service::Feishu, Road::Socket, with_env(talking(), slack.env())).await;
    let fault = health(&world, "slack", false).await["faults"].to_string();
    assert!(fault.contains("invalid_auth") && fault.contains("BRAIN_SLACK_TOKEN"), "{fault}");
    feishu.say("direct", "ada", "say hello").await;
    feishu.await_posts(1).await;
    health(&world, "feishu", true).await;

    slack.revoke(false);
    health(&world, "slack", true).await;
    slack.listened_to().await;
    caught_up(&world, Service::Slack).await;
    slack.say("direct", "ada", "say hello").await;
    slack.await_posts(1).await;
    let senders = [world.object("trg_1").await["sender"].take(), world.object("trg_2").await["sender"].take()];
    assert_eq!(senders, ["ada", "ada"], "both accounts are one person");
}

#[tokio::test]
async fn the_doctor_says_as_whom_each_source_is_connected() {
    let slack = FakeChat::start(Service::Slack, Road::Socket).await;
    let (feishu, mail) = (FakeChat::start(Service::Feishu, Road::Socket).await, MailServers::start(Tls::Start).await);
    let world = World::builder().start().await;
    let report = run(world.server_command(&["doctor"]).envs([slack.env(), feishu.env(), mail.env()].concat())).await;
    for line in ["@manyhands in Fake, by Socket Mode", "by the long connection", "agent@ours.example, reading INBOX"] {
        assert!(report.stdout.contains(line), "{line} is not in {report:#?}");
    }
}

#[tokio::test]
async fn half_a_set_up_is_refused_with_what_it_lacks() {
    let world = World::builder().start().await;
    for (given, missing) in [
        (("BRAIN_SLACK_TOKEN", "t"), "BRAIN_SLACK_APP_TOKEN"),
        (("BRAIN_SLACK_SIGNING_SECRET", "s"), "BRAIN_SLACK_TOKEN is not set"),
        (("BRAIN_FEISHU_APP_ID", "cli_1"), "BRAIN_FEISHU_APP_SECRET is not set"),
        (("BRAIN_MAIL_ADDRESS", "a@b.example"), "BRAIN_MAIL_PASSWORD is not set"),
        (("BRAIN_LOG", "verbose"), "or `debug`, not `verbose`"),
        (("BRAIN_CALENDAR_URL", "team.ics"), "https:// or webcal://"),
    ] {
        run(world.server_command(&["serve", "--listen", "127.0.0.1:0"]).envs([given])).await.fails_with(missing);
    }
}
