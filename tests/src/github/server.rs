//! The rules that hold for every request: credentials, limits, paging and conditional requests.

use std::sync::{Arc, Mutex};

use axum::{
    body::{Body, Bytes},
    extract::{Query, State as Shared},
    http::{HeaderMap, Method, Uri},
    response::Response,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use rustls::pki_types::{PrivatePkcs1KeyDer, pem::PemObject};
use serde_json::{Value, json};

use super::{APP_ID, APP_KEY, Call, Mishap, State, TOKEN, routes, sign};

pub struct Answer {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn json(status: u16, body: Value) -> Self {
        Self { status, headers: Vec::new(), body: body.to_string().into() }
    }

    pub fn error(status: u16, message: &str) -> Self {
        Self::json(status, json!({"message": message}))
    }
}

impl State {
    /// One page of a list, as an array or under a field.
    pub(super) fn page(&self, call: &Call, items: Vec<Value>, field: Option<&str>) -> Answer {
        let number = |name, default| call.query.get(name).map_or(default, |it| it.parse().expect("a number"));
        let (page, size) = (number("page", 1usize), number("per_page", 30).min(self.page_size.unwrap_or(100)));
        let shown = Value::from_iter(items.iter().skip((page - 1) * size).take(size).cloned());
        let mut answer = Answer::json(200, field.map_or(shown.clone(), |field| json!({field: shown})));
        if items.len() > page * size {
            let link = |page: usize| {
                let mut query = std::collections::BTreeMap::from_iter(call.query.clone());
                query.insert("page".into(), page.to_string());
                reqwest::Url::parse_with_params(&format!("{}{}", self.url, call.path), query).expect("a URL")
            };
            answer.headers.push(("link", format!(r#"<{}>; rel="first", <{}>; rel="next""#, link(1), link(page + 1))));
        }
        answer
    }
}

fn is_the_apps(jwt: &str) -> Option<()> {
    let (signed, signature) = jwt.rsplit_once('.')?;
    let der = PrivatePkcs1KeyDer::from_pem_slice(APP_KEY.as_bytes()).expect("a key");
    let key = RsaKeyPair::from_der(der.secret_pkcs1_der()).expect("a key");
    let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?;
    UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key.public()).verify(signed.as_bytes(), &signature).ok()?;
    let part = |text| serde_json::from_slice::<Value>(&BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok();
    let (header, claims) = signed.split_once('.').and_then(|(header, claims)| part(header).zip(part(claims)))?;
    let now = chrono::Utc::now().timestamp();
    let is_timely = claims["iat"].as_i64()? <= now && (now..=now + 600).contains(&claims["exp"].as_i64()?);
    (header["alg"] == "RS256" && claims["iss"] == APP_ID && is_timely).then_some(())
}

fn answer(state: &mut State, call: &Call, headers: &HeaderMap) -> Answer {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let token = header("authorization").and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
    let Some(route) = call.path.strip_prefix("/api/v3").or(call.path.strip_prefix("/api")) else {
        if !token.is_empty() {
            state.violations.push(format!("a token was sent with the download of {}", call.path));
        }
        // A private attachment is there only at the signed address that `body_html` gives.
        let is_allowed = !call.path.starts_with("/user-attachments/") || call.query.contains_key("jwt");
        let file = state.files.get(&call.path).filter(|_| is_allowed).cloned();
        return file.map_or(Answer::error(404, "Not Found"), |body| Answer { status: 200, headers: Vec::new(), body });
    };
    if header("user-agent").is_none() || header("x-github-api-version").is_some_and(|it| it != "2022-11-28") {
        state.violations.push(format!("{route} came with wrong headers"));
    }
    let login = match token {
        _ if state.refuses_credentials => None,
        _ if route.starts_with("/app-manifests/") => Some(""),
        _ if route.starts_with("/app") || route.ends_with("/installation") => is_the_apps(token).map(|()| ""),
        TOKEN => Some("agent"),
        _ => state.tokens.iter().any(|valid| valid == token).then_some("agent[bot]"),
    };
    let Some(login) = login else { return Answer::error(401, "Bad credentials") };
    if call.body["body"].as_str().is_some_and(|body| body.encode_utf16().count() > 65_536) {
        return Answer::error(422, "Body is too long (maximum is 65536 characters)");
    }
    let Some(mut answer) = routes::route(state, call, route, login, header("accept").unwrap_or_default()) else {
        state.violations.push(format!("the agent has no business with {} {route}", call.method));
        return Answer::error(404, "Not Found");
    };
    if call.method == "GET" && answer.status == 200 {
        let etag = format!("W/\"{}\"", sign("", &answer.body));
        if header("if-none-match") == Some(&etag) {
            answer = Answer { status: 304, headers: Vec::new(), body: Vec::new() };
        }
        answer.headers.push(("etag", etag));
    }
    answer
}

pub async fn serve(
    Shared(state): Shared<Arc<Mutex<State>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let (query, body) =
        (Query::try_from_uri(&uri).expect("a query").0, serde_json::from_slice(&body).unwrap_or_default());
    let call = Call {
        method: method.to_string(),
        path: uri.path().into(),
        query,
        body,
        status: 0,
        at: std::time::Instant::now(),
    };
    let (answer, gate) = {
        let mut state = state.lock().expect("not poisoned");
        let due = state.mishaps.iter().position(|(method, end, _)| *method == call.method && call.path.ends_with(end));
        let (answer, gate) = match due.map(|place| state.mishaps.remove(place).2) {
            Some(Mishap::Refuse { status, headers, message }) => {
                (Answer { headers, ..Answer::error(status, message) }, None)
            }
            Some(Mishap::LoseAnswer) => (Answer { status: 502, ..answer(&mut state, &call, &headers) }, None),
            Some(Mishap::Hold(gate)) => (answer(&mut state, &call, &headers), Some(gate)),
            None => (answer(&mut state, &call, &headers), None),
        };
        state.calls.push(Call { status: answer.status, ..call });
        (answer, gate)
    };
    if let Some(gate) = gate {
        gate.opened().await;
    }
    let response = answer.headers.into_iter().fold(Response::builder(), |it, (name, value)| it.header(name, value));
    response.status(answer.status).body(Body::from(answer.body)).expect("a valid response")
}
