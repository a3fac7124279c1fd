use manyhands_tests::SampleRepo;

use super::*;

async fn machine_of(client: &Client, asked: &Asked) -> Value {
    let ticket = client.ticket_of(asked).await;
    at_rest(client, &ticket).await;
    client.object(&ticket).await["machine"].take()
}

#[tokio::test]
async fn a_ticket_prefers_its_requesters_machine_and_then_the_least_busy_shared_one() {
    let mut world = World::builder().script(roles(until_told)).start().await;
    world.add_personal_hand("Bo").await;
    world.add_hand().await;
    world.add_hand().await;
    let bo = world.client_for("bo", "member").await;
    for (client, machine) in
        [(&bo, "mch_1"), (&bo, "mch_1"), (&*world, "mch_2"), (&*world, "mch_3"), (&*world, "mch_2")]
    {
        assert_eq!(machine_of(&world, &client.ask("Work").await).await, machine);
    }
    let on = |machine| json!({"trigger": "$", "title": "Work", "machine": machine});
    assert_has(
        router_tries(&world, &world, "open_ticket", on("mch_1")).await,
        "not a machine that this request may use",
    );
    assert_eq!(machine_of(&world, &bo.ask(&format!("open_ticket {}", on("mch_3"))).await).await, "mch_3");

    world.hand().kill();
    world.offline(&world.hands[0]).await;
    assert_ne!(machine_of(&world, &bo.ask("Work").await).await, "mch_1");
}

#[tokio::test]
async fn only_its_owner_resumes_work_on_a_personal_machine() {
    let mut world = World::builder().script(roles(|_| Answer::report("done", "Done."))).start().await;
    world.add_personal_hand("bo").await;
    let bo = world.client_for("bo", "member").await;
    bo.replies(&bo.say("work", "Work").await, 1).await;
    let foreign = world.say("work", "Now print the files").await;
    ends_as(&world, &foreign, "opened").await;
    assert_eq!(world.object(&world.ticket_of(&foreign).await).await["stage"], "waiting_for_machine");
}

#[tokio::test]
async fn a_requester_is_told_once_that_a_ticket_waits_for_a_machine() {
    let mut world = World::builder().script(roles(until_told)).start().await;
    let asked = world.say("work", "Work").await;
    let ticket = world.ticket_of(&asked).await;
    world.shift_clock("1 minute").await;
    assert_has(&world.replies(&asked, 1).await[0]["text"], "tkt_1 waits for a machine");
    world.shift_clock("1 day").await;
    world.add_hand().await;
    at_rest(&world, &ticket).await;
    assert_eq!(world.object(&ticket).await["mandate"]["repo"], SampleRepo::NAME);

    let second = world.say("second", "Work").await;
    at_rest(&world, &world.ticket_of(&second).await).await;
    world.hand().kill();
    world.offline(&world.hands[0]).await;
    for thread in ["work", "second"] {
        ends_as(&world, &world.say(thread, "finish").await, "with_worker").await;
    }
    world.shift_clock("2 days").await;
    assert_has(&world.replies(&second, 1).await[0]["text"], "it is offline");
    world.hand().start();
    let purposes: Vec<_> = world.replies(&asked, 2).await.iter().map(|reply| text(&reply["purpose"])).collect();
    assert_eq!(purposes, ["notice", "result"]);
}

#[tokio::test]
async fn with_several_repositories_the_router_must_name_one() {
    let script = |r: &Request| match r.role {
        Role::Router if r.mentions("`repo` must be one of: calc, web") => router(r, |answer, card| {
            answer.and_call("open_ticket", json!({"trigger": card.id, "title": "Work", "repo": "WEB"}))
        }),
        Role::Router => router(r, open),
        _ => Answer::report("done", "Done."),
    };
    let mut world = World::builder().script(script).start().await;
    let asked = world.ask("Work on the site").await;
    world.stage(&world.ticket_of(&asked).await, "waiting_for_machine").await;
    let web = SampleRepo::named("web");
    let machine = world.join_hand(&[world.repo(), &web]).await;
    world.enroll(machine, None).await;
    world.wait_for(&asked.trigger, "get a second ticket", |it| it["tickets"] == json!(["tkt_2"])).await;
    assert_eq!(world.stage("tkt_2", "done").await["repo"], "web");
    assert_eq!(world.object("tkt_1").await["stage"], "dropped");
}
