//! Who may do what: roles, spaces, cookies and other sites' pages.

use manyhands_tests::{World, model::steps, text, world::Response};
use reqwest::Method;
use serde_json::{Value, json};

use super::{OPERATORS_PAGES, PAGES, RULE, Visitor, assert_has, remark, roles, send, token_in};

/// Written out, so that a route cannot be opened to members, or added for them, unnoticed.
const MEMBERS_MAY: &str = "
    POST /api/triggers, GET /api/triggers/{id}/progress, GET /api/objects/{id}, GET /api/search, GET /api/overview,
    GET /api/events, GET /api/usage, GET /api/tickets, GET /api/tickets/{id}/timeline, GET /api/tickets/{id}/activity,
    GET /api/tickets/{id}/diff, POST /api/tickets/{id}/messages, POST /api/tickets/{id}/stop,
    POST /api/tickets/{id}/continue, POST /api/tickets/{id}/retry, POST /api/tickets/{id}/dismiss, GET /api/decisions,
    GET /api/rules, GET /api/policy, GET /api/texts/{name}, GET /api/texts/{name}/history, GET /api/me,
    POST /api/me/sign-in-link, DELETE /api/sign-in, GET /api/memories, POST /api/memories, PUT /api/memories/{id},
    DELETE /api/memories/{id}, GET /api/schedules, DELETE /api/schedules/{id}, GET /api/machines,
    POST /api/tickets/{id}/move, GET /api/why/{id},";

/// What no one space owns.
const ONLY_UNSCOPED_MAY: &str = "
    GET /api/incidents, PUT /api/people/{name}/accounts, POST /api/people/{name}/sign-in-link, POST /api/machines/approve,
    POST /api/machines/revoke, POST /api/spaces, PUT /api/pause, GET /api/sources,";

struct Route {
    name: String,
    method: Method,
    path: String,
    role: Value,
}

/// Every route of the OpenAPI document that needs a caller, pointed at the first object of its kind.
async fn routes(world: &World) -> Vec<Route> {
    let document = Response::to(world.anonymous(Method::GET, "/api/openapi.json")).await.expect(200);
    let mut routes = Vec::new();
    for (template, operations) in document["paths"].as_object().unwrap() {
        let example = match template.split('/').nth(2).unwrap() {
            "triggers" | "decisions" => "trg_1",
            "memories" => "mem_1",
            "schedules" => "sch_1",
            "posts" => "1",
            "texts" => "policy",
            _ => "tkt_1",
        };
        let path = template.replace("{id}", example).replace("{name}", example);
        for (method, operation) in operations.as_object().unwrap() {
            let method: Method = method.to_uppercase().parse().unwrap();
            let name = format!("{method} {template}");
            routes.push(Route { name, method, path: path.clone(), role: operation["x-role"].clone() });
        }
    }
    routes.retain(|route| route.name != "POST /api/sign-in");
    assert!(routes.len() > 45);
    routes
}

async fn status(request: reqwest::RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn every_route_refuses_the_wrong_role() {
    let world = World::builder().start().await;
    let (member, source) = (world.client_for("bo", "member").await, world.client_for("ci", "source").await);
    let scoped = token_in(&world, "default", "cy", "operator").await;
    for Route { name, method, path, role } in routes(&world).await {
        let for_unscoped = ONLY_UNSCOPED_MAY.contains(&format!(" {name},"));
        assert_eq!(role == "unscoped operator", for_unscoped, "{name}");
        assert_eq!(status(scoped.request(method.clone(), &path)).await == 403, for_unscoped, "{name}");
        let for_members = MEMBERS_MAY.contains(&format!(" {name},"));
        assert_eq!(role == "operator", !for_members && !for_unscoped, "{name}");
        assert_eq!(status(world.anonymous(method.clone(), &path)).await, 401, "{name}");
        assert_eq!(status(member.request(method.clone(), &path)).await == 403, !for_members, "{name}");
        assert_eq!(status(source.request(method, &path)).await == 403, name != "POST /api/triggers", "{name}");
    }
    for page in PAGES.into_iter().chain(["/tickets/tkt_1", "/objects/trg_1"]) {
        let answer = Visitor::new(&world).request(Method::GET, page).send().await.unwrap();
        assert_has(answer.headers()["location"].to_str().unwrap(), "/sign-in?next=%2F");
        assert_has(answer.headers()["content-security-policy"].to_str().unwrap(), "default-src 'none'");
        assert_eq!(source.get(page).await.status, 403, "{page}");
        assert_ne!(scoped.get(page).await.status, 403, "{page}");
        assert_eq!(member.get(page).await.status == 403, OPERATORS_PAGES.contains(&page), "{page}");
    }
    let draft = json!({"source": RULE, "since": "1d", "max_calls": 0});
    member.post("/eval/try", draft).await.expect(403);
    member.post("/texts/policy", json!({"source": RULE})).await.expect(403);
}

#[tokio::test]
async fn every_route_refuses_the_wrong_space() {
    const SECRET: &str = "zebra";
    let world = World::builder().script(roles(steps([]))).start().await;
    world.apply_policy(&format!("# {SECRET}\n{}", RULE.replace("bugs", SECRET))).await;
    world.open_ticket(&format!("Fix the {SECRET} test")).await;
    world.replies(&world.ask(&format!("Every year, test the {SECRET}")).await, 1).await;
    remark(&world, &format!("A {SECRET} test bug"), "would_accept").await;
    world.post("/api/memories", json!({"text": format!("{SECRET} test"), "team": true})).await.expect(200);
    send(&world, Method::PUT, "/api/texts/worker-prompt", json!({"source": SECRET})).await.expect(200);
    world.cli(&["spaces", "create", "guests"]).await.ok();
    world.cli(&["people", "add", SECRET]).await.ok();
    for change in [
        "UPDATE posts SET sent_at = NULL, failed_at = now(), error = 'zebra'",
        "INSERT INTO incidents (kind, subject, session_id, summary, evidence) VALUES ('looping', 'ses_2', 2, 'zebra', '')",
        r#"INSERT INTO machines (fingerprint, name, state, repos, remotes)
           VALUES ('a', 'shared', 'approved', '{zebra}', '{"zebra": "host/zebra"}'), ('b', 'zebra', 'pending', '{}', '{}')"#,
    ] {
        world.db.execute(change).await;
    }
    assert_has(world.get("/api/overview").await.expect(200)["faults"].take(), SECRET);

    for (holder, held) in [("gus", "member"), ("hal", "operator")] {
        let guest = token_in(&world, "guests", holder, held).await;
        for Route { name, method, path, role } in routes(&world).await {
            let body = match path.rsplit('/').next().unwrap() {
                "move" => json!({"machine": "mch_1"}),
                "label" => json!({"right": true}),
                "run" => json!({}),
                _ => json!({"text": "Hello"}),
            };
            let ask = |path: &str| guest.request(method.clone(), path).json(&body);
            assert_eq!(status(ask(&format!("{path}?space=default"))).await, 403, "{name}");
            if name.contains("{id}") {
                let refusal = if role == "operator" && held == "member" { 403 } else { 404 };
                assert_eq!(status(ask(&path)).await, refusal, "{name}");
            } else if method == Method::GET && path != "/api/events" {
                assert!(!guest.get(&format!("{path}?q=test")).await.body.to_string().contains(SECRET), "{name}");
            }
        }
        guest.get("/api/events?ticket=tkt_1").await.expect(404);
        for page in PAGES.into_iter().chain(["/objects/mch_1"]) {
            assert!(!text(&guest.get(page).await.body).contains(SECRET), "{page}");
            let joint = if page.contains('?') { '&' } else { '?' };
            guest.get(&format!("{page}{joint}space=default")).await.expect(403);
        }
        for id in ["tkt_1", "trg_1", "thr_1", "ses_1", "ses_2", "mem_1", "sch_1"] {
            for path in [format!("/objects/{id}"), format!("/api/objects/{id}")] {
                guest.get(&path).await.expect(404);
                world.get(&path).await.expect(200);
            }
        }
    }
    assert_eq!(world.object("tkt_1").await["stage"], "waiting_for_machine");
}

#[tokio::test]
async fn a_cookie_changes_nothing_without_its_pages_token() {
    let world = World::builder().start().await;
    let visitor = Visitor::with_link(&world, &world.cli(&["people", "link"]).await.ok()).await;
    let another = Visitor::with_link(&world, &world.cli(&["people", "link"]).await.ok()).await.csrf_token().await;
    let own = visitor.csrf_token().await;

    let changes = routes(&world).await.into_iter().filter(|route| route.method != Method::GET);
    let parts_of_pages = ["/eval/try", "/texts/policy"].map(|path| (Method::POST, path.to_owned()));
    for (method, path) in changes.map(|route| (route.method, route.path)).chain(parts_of_pages) {
        let request = || visitor.request(method.clone(), &path);
        assert_eq!(status(request()).await, 403, "{path}");
        assert_eq!(status(request().header("x-csrf-token", &another)).await, 403, "{path}");
        assert_eq!(status(request().header("x-csrf-token", &own).header("sec-fetch-site", "same-site")).await, 403);
    }
    assert_eq!(status(visitor.request(Method::DELETE, "/api/sign-in").header("x-csrf-token", &own)).await, 200);
    visitor.get("/api/me").await.expect(401);
}

#[tokio::test]
async fn a_link_works_once_and_both_it_and_its_cookie_expire() {
    let world = World::builder().start().await;
    let link = async || world.cli(&["people", "link"]).await.ok();
    let (first, second, stranger) = (link().await, link().await, Visitor::new(&world));
    let code = first.split_once('#').unwrap().1;
    world.with_token(code).get("/api/me").await.expect(401);
    let from_elsewhere = stranger.request(Method::POST, "/api/sign-in").header("sec-fetch-site", "cross-site");
    assert_eq!(status(from_elsewhere.json(&json!({"code": code}))).await, 403);

    let visitor = Visitor::with_link(&world, &first).await;
    assert_eq!(stranger.use_link(&first).await.status(), 401);
    let backup = world.db.dump();
    assert!(
        !backup.contains(second.split_once('#').unwrap().1)
            && !backup.contains(visitor.cookie.split_once('=').unwrap().1)
    );

    world.shift_clock("25 hours").await;
    assert_eq!(stranger.use_link(&second).await.status(), 401);
    assert_eq!(visitor.get("/api/me").await.expect(200)["role"], "operator");
    world.shift_clock("15 days").await;
    visitor.get("/api/me").await.expect(401);
}

#[tokio::test]
async fn over_tls_the_cookie_is_bound_to_its_host() {
    let world = World::builder().tls().start().await;
    let link = world.cli(&["people", "link"]).await.ok();
    let request = world.anonymous(Method::POST, "/api/sign-in").json(&json!({"code": link.split_once('#').unwrap().1}));
    let answer = request.send().await.unwrap();
    let cookie = answer.headers()["set-cookie"].to_str().unwrap();
    assert!(cookie.starts_with("__Host-") && cookie.ends_with("HttpOnly; SameSite=Lax; Secure"), "{cookie}");
}

#[tokio::test]
async fn a_members_token_signs_in_as_no_more_than_a_member() {
    let world = World::builder().start().await;
    let lesser = world.client_for("ada", "member").await;
    let link = text(&lesser.post("/api/me/sign-in-link", json!({})).await.expect(200)["url"]);
    let visitor = Visitor::with_link(&world, &link).await;
    assert_eq!(visitor.get("/api/me").await.expect(200)["role"], "member");
    visitor.get("/people").await.expect(403);
}
