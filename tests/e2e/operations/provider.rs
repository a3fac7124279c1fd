//! A model provider that is down for long, or cannot be trusted.

use manyhands_tests::{
    Proxy, TestCa, World,
    model::{Answer, Fault, Gate, Role, ScriptedModel, steps, with_worker},
    text,
};

#[tokio::test]
async fn an_outage_of_any_length_leaves_no_message_undecided_and_parks_no_ticket() {
    let (gate, bad_gateway) = (Gate::new(), Answer::fault(Fault::bad_gateway(0)));
    let world = World::builder().steps([bad_gateway.clone().held(&gate)]).with_hand().start().await;
    let begun = world.open_ticket("The first thing").await;
    world.model.wait_for(|request| request.role == Role::Worker).await;
    world.model.set_script(move |_| bad_gateway.clone());
    gate.open();
    let asked = world.ask("The second thing").await;

    super::until_some(&world, "SELECT count(*) / 2 FROM sessions WHERE failures > 30").await;
    assert!(text(&world.replies(&asked, 1).await[0]["text"]).contains("will go on by itself"));
    assert_eq!(world.model.requests_of(Role::Worker).len(), 5, "after those, only probes are sent");
    world.model.set_script(with_worker(steps([Answer::report("done", "Done.")])));

    world.stage(&begun, "done").await;
    world.stage(&world.ticket_of(&asked).await, "done").await;
}

#[tokio::test]
async fn an_unknown_certificate_is_named_at_once_and_the_work_waits_for_the_operator() {
    let (ca, model) = (TestCa::create(), ScriptedModel::start(with_worker(steps([]))).await);
    let address = model.url().trim_start_matches("http://").trim_end_matches("/v1").parse().unwrap();
    let front = Proxy::ending_tls_for(address, &ca).await;
    let url = format!("https://{}/v1", front.address);
    let mut world = World::builder().model(model).env("BRAIN_MODEL_URL", url).start().await;

    let asked = world.ask("Fix the failing test").await;
    let told = text(&world.replies(&asked, 1).await[0]["text"]);
    assert!(told.contains("operator's attention") && told.contains("BRAIN_CA_FILE"), "{told}");

    world.set_env("BRAIN_CA_FILE", ca.ca_file.to_str().unwrap());
    world.brain.process.terminate().await;
    world.restart_brain().await;
    world.ticket_of(&asked).await;
}
