//! What the agent's posts look like, and that each is made once.

use manyhands_tests::chat::{Message, Trouble::*};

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

#[tokio::test]
async fn in_feishu_an_answer_goes_as_near_as_it_can_to_a_message_that_is_gone() {
    let (_world, chat) = start(Service::Feishu, Road::Webhook, talking()).await;
    // These are recalled with no event yet, and too old for the history to tell.
    let gone = |created, text| Message { created, is_deleted: true, ..chat.draft("general", "ada", text) };
    let root = chat.send(Message { created: 1, ..chat.draft("general", "bo", "hm") }).await;
    chat.send(Message { root: Some(root.id.clone()), ..gone(2, "@agent say in the thread") }).await;
    assert_eq!(chat.await_posts(1).await[0].root, Some(root.id));
    chat.send(gone(3, "@agent say in the chat")).await;
    let post = chat.await_posts(2).await.remove(1);
    assert_eq!((&*post.room, &*post.text, post.root), ("oc_general", "in the chat", None));

    chat.cause([NoThreadHere]);
    let asked = chat.say("general", "ada", "@agent say as a plain reply").await;
    let post = chat.await_posts(3).await.remove(2);
    assert_eq!((post.root(), &post.body["reply_in_thread"]), (&*asked.id, &json!(false)));
}

#[tokio::test]
async fn the_mention_and_the_links_count_towards_the_word_cap() {
    let script = |request: &Request| match (request.role, request.cards().first()) {
        (Role::Worker, _) if request.replies == 0 => Answer::call("write", json!({"path": "a.txt", "content": "a"})),
        (Role::Worker, _) if request.replies == 1 => Answer::deliver("Add a", "It was missing."),
        (Role::Worker, _) => Answer::report("question", "Which one?"),
        _ if request.mentions("the limit is 97") => {
            Answer::call("reply", json!({"to": "tkt_1", "text": "word ".repeat(97)}))
        }
        (_, Some(card)) if card.state.is_some() => {
            Answer::call("reply", json!({"to": card.id, "text": "word ".repeat(98)}))
        }
        _ => manyhands_tests::model::default_router(request),
    };
    let (_world, chat) = start(Service::Slack, Road::Webhook, World::builder().script(script).with_hand()).await;
    chat.say("direct", "ada", "add a").await;
    let post = chat.await_posts(1).await.remove(0);
    let words = Vec::from_iter(post.body["text"].as_str().unwrap().split_whitespace());
    assert_eq!((words.len(), words[0]), (100, "<@U0ADA>"), "{words:?}");
    assert!(words[98].contains("manyhands/tkt-1") && words[99].ends_with("/tickets/tkt_1"), "{words:?}");
}
