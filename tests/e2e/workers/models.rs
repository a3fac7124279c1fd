//! A model for each role and rule, a fallback, and a team's own prompts.

use manyhands_tests::{
    model::{Api, KEY, ScriptedModel, Trouble, default_router, steps, with_worker},
    world::Response,
};
use reqwest::Method;

use super::*;

fn spare_at(model: &ScriptedModel) -> String {
    format!("[models.spare]\nurl = '{}'\napi = 'messages'\nkey_env = 'SPARE_KEY'\nid = 'other'", model.url())
}

#[tokio::test]
async fn work_moves_to_the_fallback_in_mid_conversation_and_back_after_the_outage() {
    let script = |request: &Request| match request.replies {
        2 => Answer::refuse(Trouble::Overloaded),
        _ => with_worker(steps([Answer::bash("echo first"), Answer::bash("echo second")]))(request),
    };
    let world = World::builder().script(script).with_hand();
    // Only a model that issued a conversation's replies takes them back, so one server plays both providers.
    let config = "[model]\nfallback = 'spare'\n[models.spare]\napi = 'messages'";
    let world = world.config(config).start().await;
    world.model.set_script(move |request| match request.api {
        Api::Messages if request.role == Role::Worker => done(),
        _ if request.role == Role::Router => default_router(request),
        _ => script(request),
    });
    finish(&world, "Go on").await;
    finish(&world, "While it is down").await;
    world.shift_clock("6 minutes").await;
    finish(&world, "After it").await;

    let requests = world.model.requests_of(Role::Worker);
    let seen = Vec::from_iter(requests.iter().take(7).map(|it| (it.model == "spare", it.replies)));
    assert_eq!(seen, [(false, 0), (false, 1), (false, 2), (false, 2), (true, 2), (true, 0), (false, 0)]);
    assert_eq!(results(&requests[4]), ["first\n[exit code 0]", "second\n[exit code 0]"]);
}

#[tokio::test]
async fn an_empty_account_is_told_once_while_another_provider_does_the_work() {
    let spare = ScriptedModel::start(with_worker(|_| done())).await;
    let builder =
        World::builder().config("[model]\nfallback = 'spare'").config(&spare_at(&spare)).env("SPARE_KEY", KEY);
    let world = builder.script(|_| Answer::refuse(Trouble::NoCredit)).with_hand().start().await;
    let asked = world.ask("Do it").await;
    let replies = world.replies(&asked, 2).await;

    assert_says(&replies[0]["text"].to_string(), "needs an operator's attention, so another model is tried");
    assert_eq!(replies[1]["text"], "It is done.");
    assert!(spare.requests().iter().all(|request| request.model == "other" && request.api == Api::Messages));
    spare.assert_refused_nothing();
}

#[tokio::test]
async fn a_rule_s_tickets_use_its_model_and_no_other() {
    const RULE: &str =
        "mode = 'auto'\n[[rules]]\nname = 'a'\nsource = 'api'\nscope = ['*']\nwhen = 'Always.'\nmodel = ";
    let own = ScriptedModel::start(|_| done()).await;
    let mut world = World::builder().config(&spare_at(&own)).env("SPARE_KEY", KEY).with_hand().start().await;
    let refusal =
        Response::to(world.request(Method::PUT, "/api/policy").json(&json!({"source": format!("{RULE}'spear'")})))
            .await;
    assert_says(&refusal.body.to_string(), "names the model `spear`");
    world.apply_policy(&format!("{RULE}'Spare'")).await;
    let ci = world.client_for("ci", "source").await;
    world.stage(&world.ticket_of(&ci.ask("It broke").await).await, "done").await;
    assert_eq!(own.requests()[0].role, Role::Worker);

    world.set_env("BRAIN_CONFIG", "");
    world.restart_brain().await;
    let ticket = world.ticket_of(&ci.at(&world.brain.url).ask("It broke again").await).await;
    assert_says(&world.stage(&ticket, "parked").await["note"].to_string(), "a model that this brain.toml lacks");
    assert!(world.model.requests_of(Role::Worker).is_empty());
}

#[tokio::test]
async fn a_team_s_own_prompt_replaces_the_built_in_one() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("Worker.md"), "\u{feff}Be brief.\r\n").unwrap();
    let builder = World::builder().env("BRAIN_PROMPTS", folder.path().display().to_string());
    let world = builder.steps([done()]).with_hand().start().await;
    finish(&world, "Do it").await;

    assert_eq!(last_request(&world).system, "Be brief.\n");
    assert_says(&world.model.requests_of(Role::Router)[0].system, "You are Manyhands");
}
