//! What the agent's posts look like, and that each is made once.

use manyhands_tests::chat::Trouble::*;

use super::*;

in_chats!(by Webhook: code_is_kept_and_nothing_pings, a_post_is_made_once_through_limits_and_lost_answers,
    the_reply_cap_ends_a_loop_with_a_bot_that_has_a_members_account);

const CODE: &str = "if a<b && **p { x_y_z(\"<!channel>\") }";
const PINGS: &str = "<!channel> <@U0BO> <at user_id=\"all\"></at> @here";

async fn code_is_kept_and_nothing_pings(service: Service, road: Road) {
    let (_world, chat) = start(service, road, talking()).await;
    chat.say("direct", "ada", &format!("say **Done**: {PINGS}\n\n```rust\n{CODE}\n```\n- [log](https://ci.example/1)"))
        .await;
    let post = chat.await_posts(1).await.remove(0);
    assert_eq!((post.text, post.pings.len()), (format!("Done: {PINGS}\n\n{CODE}\n• log"), 0));
    let body = post.body.to_string().replace('\\', "");
    let (bold, code) = match service {
        Service::Slack => (r#""text":"Done","style":{"bold":true"#, "rich_text_preformatted"),
        Service::Feishu => (r#""text":"Done","style":["bold"]"#, "code_block"),
    };
    assert!(body.contains(bold) && body.contains(code) && body.contains("https://ci.example/1"), "{body}");
}

async fn a_post_is_made_once_through_limits_and_lost_answers(service: Service, road: Road) {
    let (world, chat) = start(service, road, talking()).await;
    chat.cause([PostLimited, Outage, LostAnswer]);
    chat.say("direct", "ada", "say once").await;
    chat.troubles_met().await;
    outbox_is_empty(&world).await;
    assert_eq!(chat.posts().len(), 1);
}

#[tokio::test]
async fn a_loop_that_starts_a_new_thread_each_time_is_capped_too() {
    let (world, chat) = start(Service::Feishu, Road::Webhook, talking()).await;
    world.apply_policy(&format!("attention.replies_per_hour = 1\n{PEOPLE}")).await;
    for count in 0..=4 {
        chat.await_posts(count).await;
        chat.say("direct", "bo", "say ping").await;
    }
    holds(&world, "posts WHERE due_at > clock() + interval '50 minutes'").await;
    chat.say("direct", "ada", "say pong").await;
    assert_eq!(chat.await_posts(5).await[4].text, "pong");
}

#[tokio::test]
async fn in_feishu_a_refused_post_goes_as_text_under_a_new_token() {
    let (_world, chat) = start(Service::Feishu, Road::Webhook, talking()).await;
    chat.cause([TokenExpired, RichRefused]);
    chat.say("direct", "ada", &format!("ask {PINGS}?")).await;
    let post = chat.await_posts(1).await.remove(0);
    assert_eq!((&post.body["msg_type"], post.pings), (&json!("text"), vec!["ou_ada".into()]));
    assert_eq!(post.text.replace('\u{200b}', ""), format!("{PINGS}?"));
}

#[tokio::test]
async fn in_feishu_a_post_is_found_after_its_uuid_is_forgotten() {
    let (mut world, chat) = start(Service::Feishu, Road::Webhook, talking()).await;
    chat.cause([NoAnswer]);
    chat.say("direct", "ada", "say **only** once").await;
    chat.troubles_met().await;
    world.brain.process.kill();
    chat.forget_uuids();
    world.shift_clock("2 hours").await;
    world.restart_brain().await;
    outbox_is_empty(&world).await;
    assert_eq!(chat.posts().len(), 1);
}

async fn the_reply_cap_ends_a_loop_with_a_bot_that_has_a_members_account(service: Service, road: Road) {
    let (world, chat) = start(service, road, talking()).await;
    world.apply_policy(&format!("attention.replies_per_hour = 2\n{PEOPLE}")).await;
    chat.say("general", "bo", "@agent say ping").await;
    for count in 1..=2 {
        let post = chat.await_posts(count).await.remove(count - 1);
        chat.reply(&post, "bo", "@agent say ping").await;
    }
    holds(&world, "posts WHERE purpose = 'answer' AND due_at > clock() + interval '50 minutes'").await;
    outbox_is_empty(&world).await;
    assert_eq!(chat.posts().len(), 2);
    world.shift_clock("1 hour").await;
    assert_eq!(chat.await_posts(3).await.len(), 3, "the reply was put off, not dropped");
}
