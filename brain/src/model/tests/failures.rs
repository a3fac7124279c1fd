use FailureKind::*;
use reqwest::header::HeaderMap;

use super::*;

fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

#[test]
fn refusals_are_sorted_by_what_can_be_done() {
    let error = |name: &str, message: &str| json!({"error": {"type": name, "message": message}});
    for (status, body, kind) in [
        (429, error("slow_down", "Too many tokens"), Busy),
        (503, json!("Loading model"), Busy),
        (529, error("overloaded_error", "Overloaded"), Busy),
        (429, json!({"error": {"code": "project_spend_limit_exceeded", "message": "No"}}), Account),
        (429, error("insufficient_quota", "No"), Account),
        (429, error("rate_limit_error", "You have reached your API usage limits"), Account),
        (400, error("invalid_request_error", "Your credit balance is too low"), Account),
        (402, json!({}), Account),
        (401, json!({"error": "Unauthorized"}), Account),
        (400, json!({"error": {"code": "context_length_exceeded", "message": "No"}}), Overflow),
        (400, error("invalid_request_error", "This model's maximum context length is 1048576 tokens"), Overflow),
        (400, json!({"object": "error", "code": 400, "message": "maximum context length is 4096"}), Overflow),
        (400, json!({"error": {"code": 400, "type": "exceed_context_size_error", "n_ctx": 4096}}), Overflow),
        (400, error("invalid_request_error", "prompt is too long: 9 tokens > 8 maximum"), Overflow),
        (429, error("tokens", "Request too large for this model on tokens per min"), Overflow),
        (413, json!("<html>"), Overflow),
        (408, json!(null), Broken),
        (409, json!([]), Broken),
        (502, json!("<html>"), Broken),
        (307, json!(""), Rejected),
        (404, json!({"detail": "Not Found"}), Rejected),
        (422, error("invalid_request_error", "Unknown field"), Rejected),
    ] {
        let failure = Failure::of_response(status, &HeaderMap::new(), body.to_string().as_bytes());
        assert_eq!(failure.kind, kind, "{status} {body}");
    }
    assert_eq!(Failure::of_response(400, &headers(&[("x-should-retry", "true")]), b"").kind, Broken);
    assert_eq!(Failure::of_response(500, &headers(&[("x-should-retry", "false")]), b"").kind, Rejected);
}

#[test]
fn errors_inside_a_stream_are_sorted_too() {
    let failed = |code: &str| json!({"type": "response.failed", "response": {"error": {"code": code}}});
    let filtered = json!({"incomplete_details": {"reason": "content_filter"}});
    for (api, event, kind) in [
        (Api::Chat, json!({"error": {"code": 429, "message": "No"}}), Busy),
        (Api::Chat, json!({"error": "out of memory"}), Broken),
        (Api::Chat, chat_finish("insufficient_system_resource"), Busy),
        (Api::Chat, chat_finish("content_filter"), Rejected),
        (Api::Responses, failed("context_length_exceeded"), Overflow),
        (Api::Responses, failed("rate_limit_exceeded"), Busy),
        (Api::Responses, failed("invalid_prompt"), Rejected),
        (Api::Responses, json!({"type": "error", "code": "server_is_overloaded", "message": "No"}), Busy),
        (Api::Responses, json!({"type": "response.incomplete", "response": filtered}), Rejected),
        (Api::Messages, json!({"type": "error", "error": {"type": "overloaded_error"}}), Busy),
        (Api::Messages, json!({"type": "error", "error": {"type": "api_error"}}), Broken),
        (Api::Messages, json!({"type": "message_delta", "delta": {"stop_reason": "refusal"}}), Rejected),
    ] {
        assert_eq!(read(&conversation(api), std::slice::from_ref(&event)).unwrap_err().kind, kind, "{event}");
    }
}

#[test]
fn retry_after_comes_in_three_forms() {
    let now = "2027-01-02T08:00:00Z".parse().unwrap();
    let wait = |pairs: &[_]| failure::retry_after(&headers(pairs), now).map(|wait| wait.as_millis());
    assert_eq!(wait(&[("retry-after", "1.5")]), Some(1500));
    assert_eq!(wait(&[("retry-after", "2"), ("retry-after-ms", "250")]), Some(250));
    assert_eq!(wait(&[("retry-after", "Sat, 02 Jan 2027 08:00:07 GMT")]), Some(7000));
    assert_eq!(wait(&[("retry-after", "Sat, 02 Jan 2027 07:00:00 GMT")]), Some(0));
    let skewed = [("retry-after", "Sat, 02 Jan 2027 09:00:03 GMT"), ("date", "Sat, 02 Jan 2027 09:00:00 GMT")];
    assert_eq!(wait(&skewed), Some(3000));
    assert_eq!(wait(&[("retry-after", "1e99")]), Some(86_400_000));
    for unusable in ["soon", "-1", "NaN"] {
        assert_eq!(wait(&[("retry-after", unusable)]), None);
    }
}

#[test]
fn a_message_is_one_short_line_without_the_key() {
    let body = json!({"error": {"message": "bad\n\0\u{1b}key sk-secret-1234 ".repeat(99)}}).to_string();
    let failure = Failure::of_response(401, &HeaderMap::new(), body.as_bytes()).fit_to_show(Some("sk-secret-1234\n"));
    assert!(failure.message.contains("(HTTP 401: bad key [key] bad"), "{failure}");
    assert!(!failure.message.contains("sk-") && failure.message.chars().count() <= 401, "{failure}");
}
