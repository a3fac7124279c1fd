//! The operations that the agent may use. There is none to merge, to approve or to reach another repository.

use chrono::{Duration, Utc};
use serde_json::{Value, json};

use super::{APP_ID, APP_KEY, Call, REPO, SECRET, State, WRITERS, people::user, server::Answer};
use crate::text;

fn found(item: Option<Value>) -> Answer {
    item.map_or(Answer::error(404, "Not Found"), |item| Answer::json(200, item))
}

fn with(items: &[Value], field: &str, value: impl Into<Value>) -> Vec<Value> {
    let value = value.into();
    items.iter().filter(|item| item[field] == value).cloned().collect()
}

pub fn route(state: &mut State, call: &Call, route: &str, login: &str, accept: &str) -> Option<Answer> {
    if let Some(rest) = route.strip_prefix(&format!("/repos/{REPO}")) {
        let parts = Vec::from_iter(rest.split('/').skip(1));
        return if call.method == "GET" {
            read(state, call, &parts, accept)
        } else {
            write(state, call, &parts, login)
        };
    }
    Some(match (&*call.method, route) {
        ("GET", "/user") if login == "agent" => Answer::json(200, user(login)),
        ("GET", "/app") => Answer::json(200, json!({"slug": "agent"})),
        ("POST", "/app/installations/5/access_tokens") => {
            let token =
                format!("ghs_{APP_ID}_{:x}.{:x}-{:x}", fastrand::u128(..), fastrand::u128(..), fastrand::u128(..));
            state.tokens.push(token.clone());
            let expires_at = Utc::now() + Duration::minutes(state.token_minutes.unwrap_or(60));
            Answer::json(201, json!({"token": token, "expires_at": expires_at}))
        }
        ("POST", "/app-manifests/the-code/conversions") => {
            let page = format!("{}/apps/agent", state.url);
            Answer::json(
                201,
                json!({"id": 77, "slug": "agent", "html_url": page, "pem": *APP_KEY, "webhook_secret": SECRET}),
            )
        }
        ("POST", "/graphql") => graphql(state, &text(&call.body["query"]), &call.body["variables"]["id"])?,
        ("GET", _) if route.starts_with("/repos/acme/hidden") => found(None),
        _ => return None,
    })
}

fn graphql(state: &mut State, query: &str, id: &Value) -> Option<Answer> {
    let all = state.issues.iter_mut().chain(&mut state.comments).chain(&mut state.inline).chain(&mut state.reviews);
    let node = all.into_iter().find(|it| it["node_id"] == *id)?;
    if query.contains("editor") {
        let actor = |it: &Value| json!({"login": text(&it["login"]).replace("[bot]", ""), "__typename": it["type"]});
        let editor = node.get("editor").map(actor);
        return Some(Answer::json(200, json!({"data": {"node": {"editor": editor}}})));
    }
    node["draft"] = query.contains("convertPullRequestToDraft").into();
    Some(Answer::json(200, json!({"data": {}})))
}

fn read(state: &State, call: &Call, parts: &[&str], accept: &str) -> Option<Answer> {
    let number = parts.get(1).and_then(|it| it.parse::<i64>().ok()).unwrap_or_default();
    let shown = |mut message: Value| {
        if let Some(tip) = message["head"]["ref"].as_str().and_then(|branch| state.tip(branch)) {
            message["head"]["sha"] = tip.into();
        }
        if let Some(body) = message["body"].as_str().filter(|_| accept.contains("full")) {
            let image = regex::Regex::new(r"!\[[^\]]*\]\(([^)]*)\)").expect("valid");
            message["body_html"] =
                format!("<p>{}</p>", image.replace_all(body, "<img src=\"$1?a=b&amp;jwt=c\">")).into();
        }
        message
    };
    let list = |items: Vec<Value>| {
        let is_new = |it: &Value| call.query.get("since").is_none_or(|since| text(&it["updated_at"]) >= *since);
        state.page(call, items.into_iter().filter(is_new).map(shown).collect(), None)
    };
    let one = |items: &[Value], field, id: &str| found(with(items, field, id.parse::<i64>().ok()).pop().map(shown));
    Some(match parts {
        [] => Answer::json(200, state.repository()),
        ["installation"] => Answer::json(200, json!({"id": 5})),
        ["collaborators", login, "permission"] => Answer::json(
            200,
            json!({"permission": if WRITERS.contains(login) && state.lost_access != Some(*login) { "write" } else { "read" }}),
        ),
        ["branches", branch] => found(state.tip(branch).map(|sha| json!({"commit": {"sha": sha}}))),
        ["issues"] => {
            let mut issues = state.issues.clone();
            issues.sort_by_key(|issue| std::cmp::Reverse(text(&issue["updated_at"])));
            list(issues)
        }
        ["issues", "comments", id] => one(&state.comments, "id", id),
        ["pulls", "comments", id] => one(&state.inline, "id", id),
        ["pulls", _] if accept.ends_with("diff") => {
            let branch = text(&state.issues.get(number as usize - 1)?["head"]["ref"]);
            Answer { status: 200, headers: Vec::new(), body: state.git(&["diff", &format!("main...{branch}")])?.into() }
        }
        ["issues" | "pulls", number] => one(&state.issues, "number", number),
        ["issues", _, "comments"] => list(with(&state.comments, "on", number)),
        ["issues", _, "events"] => list(with(&state.events, "on", number)),
        ["pulls"] => {
            let is_it = |pull: &&Value| {
                let head = pull["head"]["ref"].as_str().map(|branch| format!("acme:{branch}"));
                head.is_some_and(|head| call.query.get("head").is_none_or(|wanted| *wanted == head))
            };
            list(state.issues.iter().filter(is_it).cloned().collect())
        }
        ["pulls", _, "reviews"] => list(with(&state.reviews, "on", number)),
        ["pulls", _, "reviews", id] => one(&state.reviews, "id", id),
        ["pulls", _, "comments"] => list(with(&state.inline, "on", number)),
        ["commits", sha, "status"] => state.page(call, with(&state.statuses, "head_sha", *sha), Some("statuses")),
        ["commits", sha, "check-runs"] => state.page(call, with(&state.checks, "head_sha", *sha), Some("check_runs")),
        ["actions", "runs"] => {
            state.page(call, with(&state.workflow_runs, "head_sha", &*call.query["head_sha"]), Some("workflow_runs"))
        }
        ["check-runs", _, "annotations"] => {
            list(vec![json!({"path": "calc.sh", "start_line": 2, "message": "wrong sum"})])
        }
        ["actions", "jobs", id, "logs"] => {
            Answer { status: 302, headers: vec![("location", format!("{}/logs/{id}", state.url))], body: Vec::new() }
        }
        _ => return None,
    })
}

fn write(state: &mut State, call: &Call, parts: &[&str], login: &str) -> Option<Answer> {
    let (number, body) = (parts.get(1).and_then(|it| it.parse::<i64>().ok()).unwrap_or_default(), &call.body["body"]);
    let invalid = |why: &str| Answer::json(422, json!({"message": "Validation Failed", "errors": [{"message": why}]}));
    if number as usize > state.issues.len() {
        return Some(found(None));
    }
    let made = match (&*call.method, parts) {
        ("POST", [.., "reactions"]) => {
            state.reactions.push(parts[..parts.len() - 1].join("/"));
            json!({})
        }
        ("POST", ["issues"]) => state.open(login, &text(&call.body["title"]), body, None),
        ("POST", ["issues", _, "comments"]) => state.add_comment(number, login, body),
        ("POST", ["pulls", _, "comments", id, "replies"]) => {
            let id = id.parse::<i64>().ok()?;
            let top =
                state.inline.iter().find(|it| it["id"] == id && it["on"] == number && it["in_reply_to_id"].is_null());
            if top.is_none() {
                return Some(invalid("replies go to the first comment of a thread"));
            }
            let review = state.add_review(number, login, "commented", &"".into());
            state.add_inline(&review, body, 1, Some(id))
        }
        ("POST", ["pulls"]) => {
            let branch = text(&call.body["head"]);
            if state.tip(&branch).is_none() || call.body["base"] != "main" {
                return Some(invalid("head or base is invalid"));
            } else if state.issues.iter().any(|it| it["head"]["ref"] == *branch && it["state"] == "open") {
                return Some(invalid("A pull request already exists"));
            } else if call.body["draft"] == true && state.has_no_drafts {
                return Some(invalid("Draft pull requests are not supported in this repository."));
            }
            state.open(login, &text(&call.body["title"]), body, Some(&branch));
            let pull = state.issues.last_mut()?;
            pull["draft"] = (call.body["draft"] == true).into();
            pull.clone()
        }
        ("PATCH", ["pulls", _]) if call.body["state"].is_null() => {
            state.issue(number).as_object_mut()?.extend(call.body.as_object()?.clone());
            return Some(Answer::json(200, state.issue(number).clone()));
        }
        _ => return None,
    };
    Some(Answer::json(201, made))
}
