//! Several calls in one reply, and pictures.

use manyhands_tests::model::{Api, Fault};

use super::*;

on_every_api!(a_picture_that_is_read_reaches_the_model);

#[tokio::test]
async fn independent_calls_run_at_once_and_the_others_keep_their_order() {
    // Each can end only once the other has begun.
    let meet = |own, other| json!({"command": format!("touch {own}; until [ -e {other} ]; do sleep 0.01; done; echo {own}"), "parallel": true});
    let calls = Answer::call("bash", meet("a", "b"))
        .and_call("bash", meet("b", "a"))
        .and_call("write", json!({"path": "order", "content": "1"}))
        .and_call("read", json!({"path": "order"}))
        .and_call("bash", json!({"command": "sleep 0.2; printf 2 >>order"}))
        .and_call("bash", json!({"command": "printf 3 >>order"}))
        .and_call("read", json!({"path": "order"}));
    let world = World::builder().steps([calls, done()]).with_hand().start().await;
    finish(&world, "Do several things").await;

    let texts = results(&last_request(&world));
    assert_eq!([&texts[0], &texts[1], &texts[3], &texts[6]], ["a\n[exit code 0]", "b\n[exit code 0]", "1", "123"]);
}

#[tokio::test]
async fn nothing_overtakes_a_command_that_has_become_a_job() {
    let command = "echo early; until [ -e go ]; do sleep 0.05; done; echo late";
    let calls = Answer::bash(command).and_call("deliver", json!({"title": "Too soon", "body": "Untested."}));
    let worker = move |request: &Request| match request.replies {
        0 => calls.clone(),
        1 => write("go", ""),
        _ if request.mentions("It was `") => done(),
        _ => wait(),
    };
    let world = World::builder().worker(worker).with_hand().start().await;
    finish(&world, "Test and deliver").await;

    let last = last_request(&world);
    assert_says(&results(&last)[1], "not run, because an earlier command in this reply still runs");
    assert_says(
        last.newest_user_text(),
        &format!("It was `{command}`. The rest of its output, which is evidence:\n> late"),
    );
    assert!(world.repo().pushed_branches().is_empty());
}

async fn a_picture_that_is_read_reaches_the_model(api: Api) {
    let huge = [&PNG[..16], &9000_u32.to_be_bytes(), &PNG[20..]].concat();
    let reads =
        read("shot.jpg").and_call("read", json!({"path": "wide.png"})).and_call("read", json!({"path": "calc.sh"}));
    let builder = World::builder().api(api).steps([reads, Answer::bash("true"), done()]);
    let world = with_files(builder, &[("shot.jpg", PNG), ("wide.png", &huge)]).await;
    finish(&world, "Look at it").await;

    let last = last_request(&world);
    assert_eq!(last.images, [PNG]);
    assert_says(&results(&last)[1], "Not shown, because it has 9000x1 pixels");
}

#[tokio::test]
async fn a_model_that_takes_no_pictures_is_sent_none() {
    let builder = World::builder().config("[model]\nimages = false").steps([read("shot.png"), done()]);
    let world = with_files(builder, &[("shot.png", PNG)]).await;
    finish(&world, "Look at it").await;

    assert!(last_request(&world).images.is_empty() && last_request(&world).mentions("this model takes none"));
}

#[tokio::test]
async fn a_picture_that_the_provider_refuses_is_left_out_and_the_work_goes_on() {
    let body = json!({"error": {"message": "unknown variant `image_url`, expected `text`"}}).to_string();
    let worker = move |request: &Request| match request.replies {
        _ if !request.images.is_empty() => {
            Answer::fault(Fault::Status { status: 400, headers: Vec::new(), body: body.clone() })
        }
        0 => read("shot.png"),
        _ => done(),
    };
    let world = with_files(World::builder().worker(worker), &[("shot.png", PNG)]).await;
    finish(&world, "Look at it").await;

    assert_says(last_request(&world).newest_user_text(), "You cannot see the images above");
}
