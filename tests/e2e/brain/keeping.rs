//! Memory and schedules.

use manyhands_tests::{model::steps, run};

use super::*;

fn call(tool: &str, mut arguments: Value) -> String {
    arguments["trigger"] = "$".into();
    format!("{tool} {arguments}")
}

#[tokio::test]
async fn memory_is_given_where_it_applies_and_people_can_list_edit_and_delete_it() {
    let world = World::builder().script(roles(|_| Answer::report("done", "Done."))).with_hand().start().await;
    let bo = world.client_for("bo", "member").await;
    for (client, memory) in [
        (&bo, json!({"text": "Bo likes tabs."})),
        (&*world, json!({"text": "Ada likes spaces."})),
        (&*world, json!({"text": "Releases are on Fridays.", "team": true})),
        (&*world, json!({"text": "The site uses pnpm.", "team": true, "repo": "web"})),
    ] {
        ends_as(&world, &client.ask(&call("remember", memory)).await, "remembered").await;
    }
    let listed = world.cli(&["memory"]).await.ok();
    assert!(["mem_1", "Bo likes tabs.", "pnpm"].iter().all(|words| listed.contains(words)), "{listed}");

    let brief = async |client: &Client| {
        let asked = client.ask("Work").await;
        client.replies(&asked, 1).await;
        let worker = world.model.wait_for(|r| r.session() == asked.trigger).await;
        let remembered = |r: &Request| {
            r.user_texts().flat_map(str::lines).filter(|line| line.starts_with("Remembered")).collect::<String>()
        };
        (remembered(&worker), remembered(&world.model.requests_of(Role::Router).pop().unwrap()))
    };
    let (worker, router) = brief(&bo).await;
    assert!(
        worker.contains("tabs") && worker.contains("Fridays") && !worker.contains("spaces") && !worker.contains("pnpm"),
        "{worker}"
    );
    assert!(router.contains("tabs") && router.matches("Fridays").count() == 1, "{router}");

    assert_has(router_tries(&world, &bo, "forget", json!({"trigger": "$", "id": "mem_2"})).await, "is ada's");
    world.cli(&["memory", "edit", "mem_3", "Releases are on Mondays."]).await.ok();
    world.cli(&["memory", "delete", "mem_1"]).await.ok();
    world.cli(&["memory", "delete", "mem_1"]).await.fails_with("not found");
    let (worker, router) = brief(&bo).await;
    for given in [worker, router] {
        assert!(given.contains("Mondays") && !given.contains("Fridays") && !given.contains("tabs"), "{given}");
    }
}

/// Schedules what it has not seen before, and answers a run.
fn scheduler(when: Value) -> impl Fn(&Request) -> Answer + Send + Sync + 'static {
    move |request| {
        router(request, |answer, card| {
            let is_run = request
                .newest_user_text()
                .lines()
                .any(|line| line.contains(&format!("{} ", card.id)) && line.contains("a run of"));
            let mut arguments = when.clone();
            arguments["trigger"] = card.id.as_str().into();
            if is_run {
                answer.and_call("reply", json!({"to": card.id, "text": card.text}))
            } else {
                answer.and_call("schedule", arguments)
            }
        })
    }
}

const RUNS: &str = "SELECT count(*) FROM triggers WHERE schedule_id IS NOT NULL";

#[tokio::test]
async fn two_replicas_fire_a_schedule_once_across_a_restart_and_both_changes_of_the_clocks() {
    let mut world =
        World::builder().script(scheduler(json!({"cron": "30 1 * * *", "timezone": "europe/london"}))).start().await;
    let _second = world.start_replica().await;
    world.set_clock("2030-03-29 12:00Z").await;
    let asked = world.ask("Every night at half past one, check the backups").await;
    assert_has(&world.replies(&asked, 1).await[0]["text"], "Sat 2030-03-30 01:30 Europe/London");

    // On 31 March 01:30 does not exist, and on 27 October it comes twice.
    for (runs, now, next) in [
        (1, "2030-03-30 01:30Z", "2030-03-31T01:00:00Z"),
        (2, "2030-03-31 01:00Z", "2030-04-01T00:30:00Z"),
        (3, "2030-10-26 12:00Z", "2030-10-27T00:30:00Z"),
        (4, "2030-10-27 00:30Z", "2030-10-28T01:30:00Z"),
    ] {
        world.set_clock(now).await;
        if runs % 2 == 0 {
            world.restart_brain().await;
        }
        world.wait_for("sch_1", "move on", |it| it["next_at"] == next).await;
        assert_eq!(world.db.number(RUNS).await, runs);
        world.replies(&asked, runs as usize + 1).await;
    }
    world.set_clock("2030-10-27 01:31Z").await;
    let replies = world.replies(&asked, 5).await;
    assert!(replies[1..].iter().all(|reply| reply["text"] == "Every night at half past one, check the backups"));
    assert_has(world.cli(&["schedules"]).await.ok(), "2030-10-28 01:30:00 UTC");
    world.cli(&["schedules", "cancel", "sch_1"]).await.ok();
    assert_eq!((world.object("sch_1").await["next_at"].clone(), world.db.number(RUNS).await), (Value::Null, 4));
}

#[tokio::test]
async fn a_run_has_only_the_authority_that_its_person_has_then() {
    let world = World::builder().script(scheduler(json!({"at": "2030-01-02 09:00"}))).start().await;
    world.set_clock("2030-01-01 00:00Z").await;
    world.apply_policy("[[people]]\nname = 'ada'\ntimezone = 'Asia/Shanghai'").await;
    let mut asked = vec![world.ask("Tomorrow").await];
    assert_has(&world.replies(&asked[0], 1).await[0]["text"], "09:00 Asia/Shanghai");
    for name in ["bo", "cy"] {
        asked.push(world.client_for(name, "member").await.ask("Tomorrow").await);
        ends_as(&world, asked.last().unwrap(), "scheduled").await;
    }
    world.apply_policy("[[people]]\nname = 'bo'\naccess = 'none'").await;
    run(&mut world.server_command(&["token", "revoke", "cy"])).await.ok();

    world.set_clock("2030-01-03 00:00Z").await;
    for (asked, outcome) in asked.iter().zip(["answered", "filtered", "filtered"]) {
        world.wait_for(&asked.thread, "have its run", |it| it["triggers"][1]["decision"]["outcome"] == outcome).await;
    }
    assert_eq!(world.get("/api/schedules").await.body["schedules"], json!([]));
}

#[tokio::test]
async fn a_schedule_that_cannot_work_is_refused_with_its_cause() {
    let world = World::builder().script(roles(steps([]))).start().await;
    for (mut arguments, cause) in [
        (json!({"cron": "daily"}), "five fields"),
        (json!({"cron": "0 0 31 2 *"}), "not a usable"),
        (json!({"at": "2001-01-01T00:00"}), "has passed"),
        (json!({"at": "2999-01-01T00:00", "timezone": "Mars"}), "not a time zone"),
        (json!({}), "exactly one"),
    ] {
        arguments["trigger"] = "$".into();
        assert_has(router_tries(&world, &world, "schedule", arguments).await, cause);
    }
}

#[tokio::test]
async fn runs_do_not_pile_up_behind_one_that_waits() {
    let world = World::builder().script(scheduler(json!({"cron": "0 * * * *"}))).start().await;
    world.set_clock("2030-01-01 00:30Z").await;
    ends_as(&world, &world.ask("Every hour, check the backups").await, "scheduled").await;
    world.cli(&["pause"]).await.ok();
    for hour in 1..=2 {
        world.set_clock(&format!("2030-01-01 0{hour}:30Z")).await;
        world.wait_for("sch_1", "move on", |it| it["next_at"] == format!("2030-01-01T0{}:00:00Z", hour + 1)).await;
    }
    assert_eq!(world.db.number(RUNS).await, 1);

    world.model.set_script(|r| router(r, open));
    world.cli(&["resume"]).await.ok();
    ends_as(&world, &Asked { trigger: "trg_2".into(), thread: "thr_1".into() }, "opened").await;
    world.set_clock("2030-01-01 03:30Z").await;
    world.wait_for("sch_1", "move on", |it| it["next_at"] == "2030-01-01T04:00:00Z").await;
    assert_eq!(world.db.number(RUNS).await, 1, "the first still waits for a machine");
}

#[tokio::test]
async fn a_refused_call_is_not_lost_because_another_dealt_with_the_same_message() {
    let remember = call("remember", json!({"text": "Ada likes tabs."}));
    let promise = r#"reply {"to": "$", "text": "I will."}"#.to_owned();
    for (works, fails) in
        [(remember, call("open_ticket", json!({"title": " "}))), (promise, call("schedule", json!({"cron": "daily"})))]
    {
        let script = |r: &Request| match r.replies {
            0 => obedient_router(r),
            _ => router(r, |answer, card| answer.and_call("reply", json!({"to": card.id, "text": "I could not."}))),
        };
        let world = World::builder().script(script).start().await;
        let asked = world.ask(&format!("{works}\n{fails}")).await;
        world.wait_for(&asked.thread, "hear of it", |it| it["replies"].to_string().contains("I could not.")).await;
    }
}

#[tokio::test]
async fn a_person_hears_of_a_schedule_that_was_refused_beside_their_ticket() {
    let world = World::builder().script(obedient_router).start().await;
    let calls = [call("open_ticket", json!({"title": "Audit"})), call("schedule", json!({"cron": "daily"}))];
    let asked = world.ask(&calls.join("\n")).await;
    world.ticket_of(&asked).await;
    assert_has(&world.replies(&asked, 1).await[0]["text"], "could not set the schedule");
}
