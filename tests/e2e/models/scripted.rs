//! Other tests and the benchmarks rest on the scripted model, so it is tested too.

use manyhands_tests::{
    World,
    model::{Answer, Api, KEY, ScriptedModel, steps, with_worker},
    tls::http_client,
    world::Response,
};
use serde_json::Value;

use super::{assert_says, done, worker_request};

on_every_api!(the_scripted_model_refuses_what_providers_refuse, the_model_for_benchmarks_counts_steps_unparsed);

/// It gets a real request again and again, each time with one thing spoilt.
async fn the_scripted_model_refuses_what_providers_refuse(api: Api) {
    let steps = [Answer::bash("echo one").with_reasoning("So."), Answer::bash("echo two"), done()];
    let world = World::builder().api(api).steps(steps).with_hand().allow_refusals().start().await;
    world.open_ticket("Count to two").await;
    let request = worker_request(&world, 2).await;
    world.model.assert_refused_nothing();

    let (path, list) = match api {
        Api::Chat => ("chat/completions", "messages"),
        Api::Responses => ("responses", "input"),
        Api::Messages => ("messages", "messages"),
    };
    let send = async |key: &str, body: &Value| {
        let post = http_client(None).post(format!("{}/{path}", world.model.url())).json(body);
        Response::to(post.bearer_auth(key).header("x-api-key", key).header("anthropic-version", "2023-06-01")).await
    };
    let replacing = |old: &str, new: &str| serde_json::from_str(&request.raw.to_string().replace(old, new)).unwrap();
    let changing = |change: &dyn Fn(&mut Vec<Value>)| {
        let mut body = request.raw.clone();
        change(body[list].as_array_mut().unwrap());
        body
    };
    let without_reasoning = changing(&|list| match api {
        Api::Chat => list[2]["reasoning_content"] = Value::Null,
        Api::Responses => drop(list.remove(1)),
        Api::Messages => drop(list[1]["content"].as_array_mut().unwrap().remove(0)),
    });
    let [one, two] = [0, 1].map(|position| &request.results()[position].id);

    send(KEY, &request.raw).await.expect(200);
    send("wrong", &request.raw).await.expect(401);
    for (spoilt, refusal) in [
        (changing(&|list| *list.last_mut().unwrap() = list[usize::from(api == Api::Chat)].clone()), "have no result"),
        (changing(&|list| list.push(list.last().unwrap().clone())), "answers no open tool call"),
        (replacing(two, one), "must be unique"),
        (without_reasoning, "must be passed back"),
        (replacing("So.", "No."), "reasoning of this reply was modified"),
        (replacing("scripted-worker", "another"), "comes from another model"),
        (replacing("echo one", "echo 1"), "this reply was modified"),
        (replacing("[exit code 0]", ""), "bound to a different conversation"),
        (replacing("Read a text file", "Read a file"), "bound to a different conversation"),
    ] {
        assert_says(&send(KEY, &spoilt).await.expect(400)["error"]["message"], refusal);
    }
}

async fn the_model_for_benchmarks_counts_steps_unparsed(api: Api) {
    let worker = steps(vec![Answer::bash("true"); 11].into_iter().chain([done()]));
    let model = ScriptedModel::for_benchmarks(with_worker(move |request| {
        assert_eq!(request.messages.is_empty(), request.replies > 0);
        worker(request)
    }));
    let world = World::builder().api(api).model(model.await).with_hand().start().await;
    world.replies(&world.ask("Take twelve steps").await, 1).await;

    assert_eq!((world.model.served(), world.model.requests().len()), (1 + 12 + 1, 0));
}
