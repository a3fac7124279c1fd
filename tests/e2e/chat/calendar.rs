//! A calendar's events as triggers.

use std::sync::{Arc, Mutex};

use axum::{
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect},
    routing::get,
};

use super::*;

#[derive(Default)]
struct Feed {
    body: String,
    version: usize,
    unchanged_answers: usize,
}

/// The server ends with the test's runtime.
async fn serve(feed: Arc<Mutex<Feed>>) -> String {
    let answer = async move |headers: HeaderMap| {
        let mut feed = feed.lock().unwrap();
        let tag = format!("\"{}\"", feed.version);
        if headers.get("if-none-match").is_some_and(|held| *held == tag) {
            feed.unchanged_answers += 1;
            return StatusCode::NOT_MODIFIED.into_response();
        }
        ([("etag", tag)], feed.body.clone()).into_response()
    };
    let moved = get(async || Redirect::temporary("/team.ics"));
    let app = axum::Router::new().route("/secret-address", moved).route("/team.ics", get(answer));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/secret-address", listener.local_addr().unwrap());
    tokio::spawn(async move { axum::serve(listener, app).await });
    url
}

fn publish(feed: &Mutex<Feed>, body: String) {
    let mut feed = feed.lock().unwrap();
    (feed.body, feed.version) = (body, feed.version + 1);
}

/// Every Monday at 10:00 in Berlin, which in May is 08:00 UTC.
fn weekly(more: &str) -> String {
    format!(
        "BEGIN:VCALENDAR\r\nBEGIN:VEVENT\r\nUID:r\r\nSUMMARY:Release\r\nDTSTART;TZID=Europe/Berlin:20400102T100000\r\n\
         RRULE:FREQ=WEEKLY\r\n{more}\r\nEND:VEVENT\r\nEND:VCALENDAR\r\n"
    )
}

#[tokio::test]
async fn an_event_is_one_trigger_at_its_lead_time_and_its_result_goes_to_a_chat() {
    let feed = Arc::<Mutex<Feed>>::default();
    publish(&feed, weekly("DESCRIPTION:Draft the notes."));
    let builder = asking().env("BRAIN_CALENDAR_URL", serve(feed.clone()).await);
    let builder = builder.config("[sources.calendar]\nlead = '1h'\npoll = '100ms'");
    let (world, slack) = start(Service::Slack, Road::Socket, builder).await;
    let rule =
        "name = 'notes'\nsource = 'calendar'\nscope = ['release/*']\nwhen = 'Always.'\nreport_to = 'Slack:C0GENERAL'";
    world.apply_policy(&format!("mode = 'auto'\n[[rules]]\n{rule}")).await;

    world.set_clock("2040-05-07 06:50Z").await;
    holds(&world, "cursors WHERE source = 'calendar' AND value->>'through' LIKE '2040-05-07%'").await;
    assert_eq!(stored(&world, 0).await, []);
    world.set_clock("2040-05-07 07:00Z").await;
    worker_reads(&world, "> Release\n> Begins at 2040-05-07 08:00 UTC.\n> Draft the notes.").await;
    assert_eq!(slack.await_posts(1).await[0].room, "C0GENERAL");

    publish(&feed, weekly("DESCRIPTION:Draft short notes."));
    worker_reads(&world, "Draft short notes.").await;
    publish(&feed, "<html>Sign in</html>".into());
    let faults = health(&world, "calendar", false).await["faults"].to_string();
    assert!(faults.contains("not a whole iCalendar") && !faults.contains("secret-address"), "{faults}");
    assert_eq!(stored(&world, 2).await.len(), 2);
    publish(&feed, weekly("EXDATE;TZID=Europe/Berlin:20400507T100000"));
    worker_reads(&world, "trg_1 was deleted").await;

    // Two weeks pass at once, as in an outage. Only the event that began within the last day still counts.
    world.set_clock("2040-05-21 12:00Z").await;
    assert_eq!(stored_texts(&world, 4).await[3..], ["Release\nBegins at 2040-05-21 08:00 UTC."]);
    until("a conditional request", async || feed.lock().unwrap().unchanged_answers > 0).await;
}
