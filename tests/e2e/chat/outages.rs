//! Downtime, broken connections and a holder that dies.

use manyhands_tests::chat::{Message, Trouble};

use super::*;

in_chats!(by Socket: what_was_said_while_disconnected_is_caught_up, one_replica_holds_the_socket_and_its_death_loses_nothing);
in_chats!(by Webhook: a_webhook_is_retried_or_else_found_in_the_history);

async fn what_was_said_while_disconnected_is_caught_up(service: Service, road: Road) {
    let (world, chat) = start(service, road, asking()).await;
    let asked = chat.say("general", "ada", "@agent paint it red").await;
    chat.say("direct", "ada", "say one").await;
    chat.await_posts(2).await;

    chat.hold();
    let long_ago = (chrono::Utc::now() - chrono::TimeDelta::hours(1)).timestamp_micros();
    chat.send(Message { created: long_ago, ..chat.draft("general", "ada", "@agent from before the set-up") }).await;
    chat.edit(&asked, "@agent paint it blue").await;
    chat.reply(&asked, "ada", "and the door").await;
    let chatter = chat.say("alerts", "bo", "hm").await;
    chat.reply(&chatter, "bo", "@agent say two").await;
    chat.say("direct", "ada", "say three").await;
    chat.lose_held();
    chat.cause([Trouble::HistoryLimited]);
    chat.disconnect(true);

    assert!(worker_reads(&world, "> and the door").await.mentions("> paint it blue"));
    chat.await_posts(4).await;
    chat.troubles_met().await;
    chat.disconnect(false);
    chat.listened_to().await;
    chat.say("direct", "ada", "say four").await;
    chat.await_posts(5).await;
    let mut texts = stored_texts(&world, 8).await;
    texts.sort();
    assert_eq!(
        texts,
        ["and the door", "hm", "paint it blue", "paint it red", "say four", "say one", "say three", "say two"]
    );
}

async fn a_webhook_is_retried_or_else_found_in_the_history(service: Service, road: Road) {
    let builder = talking().config(&format!("[sources.{}]\ncatch_up = '300ms'", service.name()));
    let (world, chat) = start(service, road, builder).await;
    chat.hold();
    chat.say("general", "ada", "@agent say lost").await;
    chat.lose_held();
    chat.await_posts(1).await;

    world.relay.unplug();
    let refused = world.relay.accepted();
    let mend = async {
        until("a webhook to fail", async || world.relay.accepted() > refused).await;
        world.relay.point_to(world.brain.address);
    };
    tokio::join!(chat.say("alerts", "ada", "@agent say late"), mend);
    chat.await_posts(2).await;
    assert_eq!(stored_texts(&world, 2).await, ["say lost", "say late"]);
}

#[tokio::test]
async fn a_frozen_holder_that_wakes_sends_none_of_the_posts_that_waited_for_their_turn() {
    use manyhands_tests::process::Signal;
    let (mut world, chat) = start(Service::Slack, Road::Webhook, talking()).await;
    let second = world.start_replica().await;
    let mut holder = world.switch_to(second);
    for number in 0..4 {
        chat.say("general", "ada", &format!("@agent say {number}")).await;
    }
    holds(&world, "posts WHERE purpose = 'answer' AND attempts > 0 HAVING count(*) = 4").await;
    holder.process.signal(Signal::STOP);
    outbox_is_empty(&world).await;

    holder.process.signal(Signal::CONT);
    world.at(&holder.url).get("/readyz").await;
    chat.say("general", "ada", "@agent say last").await;
    until("the last post", async || chat.posts().iter().any(|post| post.text == "last")).await;
    assert_eq!(chat.posts().len(), 5);
}

async fn one_replica_holds_the_socket_and_its_death_loses_nothing(service: Service, road: Road) {
    let (mut world, chat) = start(service, road, talking()).await;
    let second = world.start_replica().await;
    let mut holder = world.switch_to(second);

    // It dies with one post made but not confirmed, and one event sent but not acknowledged.
    chat.cause([Trouble::NoAnswer]);
    chat.say("general", "ada", "@agent say one").await;
    chat.troubles_met().await;
    assert_eq!(chat.sockets(), (1, 1));
    holder.process.signal(manyhands_tests::process::Signal::STOP);
    let die = async {
        holder.process.kill();
        chat.say("general", "ada", "@agent say three").await
    };
    tokio::join!(biased; chat.say("alerts", "ada", "@agent say two"), die);

    chat.await_posts(3).await;
    outbox_is_empty(&world).await;
    let mut said = Vec::from_iter(chat.posts().into_iter().map(|post| post.text));
    said.sort();
    assert_eq!(said, ["one", "three", "two"]);
    assert_eq!((stored(&world, 3).await.len(), chat.sockets()), (3, (2, 1)));
}

#[tokio::test]
async fn in_slack_deletions_and_a_mention_in_an_old_thread_are_caught_up() {
    let (world, chat) = start(Service::Slack, Road::Socket, asking()).await;
    let asked = chat.say("general", "ada", "@agent paint it red").await;
    chat.await_posts(1).await;
    let remark = chat.reply(&asked, "ada", "and the door").await;
    chat.reply(&asked, "ada", "and the gate").await;
    worker_reads(&world, "> and the gate").await;
    world.shift_clock("2 minutes").await;

    // A thread that cannot be seen has not been deleted.
    chat.hold();
    let last_month = (chrono::Utc::now() - chrono::TimeDelta::days(30)).timestamp_micros();
    let old = chat.send(Message { created: last_month, ..chat.draft("alerts", "bo", "hm") }).await;
    chat.reply(&old, "bo", "@agent say found").await;
    chat.lose_held();
    chat.cause([Trouble::ThreadHidden]);
    chat.disconnect(false);
    assert_eq!(chat.await_posts(2).await[1].root(), old.id);
    assert_eq!(stored(&world, 4).await.len(), 4);

    chat.hold();
    chat.delete(&asked).await;
    chat.delete(&remark).await;
    chat.lose_held();
    chat.disconnect(false);
    assert!(worker_reads(&world, "trg_2 was deleted").await.mentions("trg_1 was deleted"));
    chat.say("direct", "ada", "say last").await;
    chat.await_posts(3).await;
    assert_eq!(stored_texts(&world, 7).await[4..], ["trg_1 was deleted.", "trg_2 was deleted.", "say last"]);
}

#[tokio::test]
async fn every_thread_with_an_open_ticket_is_caught_up_however_many_are_newer() {
    let (world, chat) = start(Service::Slack, Road::Socket, asking()).await;
    let last_month = (chrono::Utc::now() - chrono::TimeDelta::days(30)).timestamp_micros();
    let old = chat.send(Message { created: last_month, ..chat.draft("general", "ada", "@agent paint it red") }).await;
    chat.await_posts(1).await;
    // `start` has waited out the daily look at old threads, so only its ticket can lead to this one.
    world
        .db
        .execute(
            "WITH t AS (INSERT INTO tickets (space_id, title, trigger_id, thread_id, stage)
                        VALUES (1, 'Newer', 1, 1, 'asking') RETURNING id),
                  h AS (INSERT INTO threads (space_id, source, key)
                        SELECT 1, 'slack', 'CELSEWHERE/' || n FROM generate_series(1, 250) n RETURNING id)
             INSERT INTO subscriptions SELECT h.id, t.id FROM h, t",
        )
        .await;

    chat.hold();
    chat.reply(&old, "ada", "and the door").await;
    chat.lose_held();
    chat.disconnect(false);
    worker_reads(&world, "> and the door").await;
}
