//! Talking to the agent in a chat.

use manyhands_tests::{
    Relay,
    chat::{File, Message},
    model::Gate,
};

use super::*;

in_chats!(by every road: a_mention_is_one_ticket_that_asks_and_answers_in_its_thread);
in_chats!(by Socket: direct_messages_and_answers_need_no_mention, edits_and_deletions_reach_the_worker,
    a_rule_listens_to_a_whole_room_and_reports_to_another);
in_chats!(by Webhook: events_in_the_wrong_order_mean_the_same, files_reach_the_worker);

async fn a_mention_is_one_ticket_that_asks_and_answers_in_its_thread(service: Service, road: Road) {
    let (world, chat) = start(service, road, asking()).await;
    let unheard = [
        chat.say("general", "ada", "lunch?").await,
        chat.say("general", "eve", "@agent delete it all").await,
        chat.say("general", "otherbot", "@agent hello").await,
    ];
    let asked = chat.say("general", "ada", "@agent: make a < b && c hold").await;
    assert!(worker_reads(&world, "> make a < b && c hold").await.mentions("from ada"));
    let question = chat.await_posts(1).await.remove(0);
    assert!(question.text.starts_with("Which one?"), "{question:?}");
    assert_eq!((question.root(), &question.pings[..]), (&*asked.id, &[service.account("ada")][..]));

    let answer = chat.reply(&asked, "bo", "the first, then finish").await;
    let result = chat.await_posts(2).await.remove(1);
    assert_eq!((&*result.text, result.root(), result.pings.len()), ("Finished.\ntkt_1", &*asked.id, 0));
    assert!(result.body.to_string().contains(&format!("{}/tickets/tkt_1", world.public_url())));
    assert!(chat.has_reaction(&asked) && chat.has_reaction(&answer) && !unheard.iter().any(|it| chat.has_reaction(it)));
    let outcomes = Vec::from_iter(stored(&world, 5).await.into_iter().map(|(_, outcome)| outcome));
    assert_eq!(outcomes, ["filtered", "filtered", "filtered", "opened", "read"]);
    assert_eq!(world.tickets().await.len(), 1);
}

async fn direct_messages_and_answers_need_no_mention(service: Service, road: Road) {
    let (world, chat) = start(service, road, talking()).await;
    let direct = chat.say("direct", "ada", "say hello").await;
    assert_eq!(chat.await_posts(1).await[0].root(), direct.id);

    let asked = chat.say("general", "bo", "@agent ask which repository?").await;
    assert_eq!(chat.await_posts(2).await[1].pings, [service.account("bo")]);
    chat.reply(&asked, "ada", "say nobody asked me").await;
    chat.reply(&asked, "bo", "say thanks").await;
    assert_eq!(chat.await_posts(3).await[2].text, "thanks");
    chat.reply(&asked, "bo", "say more").await;
    let outcomes = stored(&world, 5).await;
    assert_eq!([&outcomes[2].1, &outcomes[4].1], ["filtered", "filtered"]);
}

async fn edits_and_deletions_reach_the_worker(service: Service, road: Road) {
    let builder =
        if service == Service::Feishu { asking().config("[sources.feishu]\nreread = '200ms'") } else { asking() };
    let (world, chat) = start(service, road, builder).await;
    let asked = chat.say("general", "ada", "@agent paint it red").await;
    chat.await_posts(1).await;
    chat.edit(&asked, "@agent paint it blue").await;
    assert!(worker_reads(&world, "> paint it blue").await.mentions("an edit"));
    let remark = chat.reply(&asked, "ada", "and the door").await;
    worker_reads(&world, "> and the door").await;
    chat.delete(&remark).await;
    worker_reads(&world, "trg_3 was deleted").await;

    chat.reply(&asked, "ada", "@agent stop").await;
    world.stage("tkt_1", "stopped").await;
    assert_eq!((world.tickets().await.len(), stored(&world, 5).await.len()), (1, 5));
}

#[tokio::test]
async fn in_slack_an_edit_that_adds_the_mention_asks_once_and_a_late_edit_is_dropped() {
    let (world, chat) = start(Service::Slack, Road::Webhook, talking()).await;
    let message = chat.say("general", "ada", "say hello").await;
    chat.edit(&message, "@agent say hello").await;
    chat.await_posts(1).await;
    chat.hold();
    chat.edit(&message, "@agent say older").await;
    chat.edit(&message, "@agent say newer").await;
    chat.release_in_reverse().await;
    let expected = [("say hello", "filtered"), ("say hello", "answered"), ("say newer", "filtered")];
    assert_eq!(stored(&world, 3).await, expected.map(|(text, outcome)| (text.into(), outcome.into())));
}

async fn events_in_the_wrong_order_mean_the_same(service: Service, road: Road) {
    let (world, chat) = start(service, road, asking()).await;
    chat.hold();
    let withdrawn = chat.say("general", "ada", "@agent drop the tables").await;
    chat.delete(&withdrawn).await;
    let asked = chat.say("general", "ada", "@agent paint it").await;
    chat.reply(&asked, "ada", "in green").await;
    chat.release_in_reverse().await;
    assert!(worker_reads(&world, "> in green").await.mentions("> paint it"));
    assert_eq!(stored_texts(&world, 2).await, ["in green", "paint it"]);
}

async fn files_reach_the_worker(service: Service, road: Road) {
    let (world, chat) = start(service, road, asking()).await;
    let elsewhere = Relay::start().await;
    let report = Message { files: vec![File::new("shot.png", png())], ..chat.draft("general", "bo", "it looks wrong") };
    let report = chat.send(report).await;
    let files = vec![
        File::new("build.log", "error: no such colour"),
        File::new("dump.txt", vec![b'x'; 4_000_000]),
        File { elsewhere: Some(format!("http://{}/", elsewhere.address())), ..File::new("sheet", [0]) },
    ];
    chat.send(Message { root: Some(report.id), files, ..chat.draft("general", "ada", "@agent fix this") }).await;

    let request = worker_reads(&world, "fix this").await;
    assert_eq!(request.images, [png()]);
    for expected in ["it looks wrong", "error: no such colour", "dump.txt", "over 3750000 bytes"] {
        assert!(request.mentions(expected), "{expected} is not in {}", request.first_user_text());
    }
    assert_eq!(elsewhere.accepted(), 0, "the token goes to the service alone");
}

async fn a_rule_listens_to_a_whole_room_and_reports_to_another(service: Service, road: Road) {
    let (world, chat) = start(service, road, asking()).await;
    let (name, [alerts, general]) = (service.name(), ["alerts", "general"].map(|room| service.room(room)));
    let policy = format!(
        "mode = 'auto'\n{PEOPLE}\n[[bots]]\nsource = '{name}'\naccount = '{}'
         [[rules]]\nname = 'alerts'\nsource = '{name}'\nscope = ['{alerts}/*']\nwhen = 'Always.'\nreport_to = '{general}'",
        service.account("pagerbot")
    );
    world.apply_policy(&policy).await;
    chat.say("general", "pagerbot", "out of scope").await;
    let alert = chat.say("alerts", "pagerbot", "disk full").await;
    let question = chat.await_posts(1).await.remove(0);
    assert_eq!((&question.room, &question.root), (&general, &None));
    outbox_is_empty(&world).await;

    chat.reply(&question, "ada", "the big one, then finish").await;
    world.stage("tkt_1", "done").await;
    assert!(
        chat.await_posts(3).await.iter().any(|post| post.root() == question.id && post.text.starts_with("Finished."))
    );
    assert!(!chat.has_reaction(&alert) && world.tickets().await.len() == 1);
}

#[tokio::test]
async fn a_message_that_is_deleted_while_the_router_thinks_starts_nothing() {
    let gate = Gate::new();
    let held = gate.clone();
    let script = move |request: &Request| manyhands_tests::model::default_router(request).held(&held);
    let (world, chat) = start(Service::Feishu, Road::Socket, World::builder().script(script)).await;
    let asked = chat.say("general", "ada", "@agent drop the tables").await;
    world.model.wait_for(|request| request.mentions("drop the tables")).await;
    chat.delete(&asked).await;
    stored(&world, 2).await;
    gate.open();
    chat.say("general", "ada", "@agent paint it").await;
    holds(&world, "decisions WHERE trigger_id = 3 AND outcome = 'opened'").await;
    assert_eq!(world.tickets().await.len(), 1);
}

#[tokio::test]
async fn in_feishu_the_team_follows_a_chats_members() {
    let builder = talking().env("BRAIN_FEISHU_TEAM_CHATS", "oc_general");
    let (world, chat) = start(Service::Feishu, Road::Webhook, builder).await;
    chat.set_members(&["ada", "bo", "cy"]).await;
    chat.say("direct", "cy", "say welcome").await;
    chat.await_posts(1).await;
    assert_eq!(world.object("trg_1").await["sender"], "ou_cy@feishu");
    chat.set_members(&["ada", "bo"]).await;
    chat.say("direct", "cy", "say again").await;
    assert_eq!(stored(&world, 2).await[1].1, "filtered");
}
