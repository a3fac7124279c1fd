//! A web server that wants a credential, repeats what it is told, and remembers all that it was sent.

use std::{
    collections::HashMap,
    fs,
    io::{self, Read},
    net::SocketAddr,
    path::Path,
    sync::{Arc, Mutex},
};

use axum::{
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, Query, State},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{
    Compression,
    read::{GzEncoder, ZlibEncoder},
};
use futures_util::{StreamExt, stream};
use manyhands_tests::{Proxy, TestCa, clean_command};
use tempfile::TempDir;
use tokio::{net::TcpListener, task::JoinHandle};

/// It has no well-known shape, so only its being registered can hide it.
pub const VALUE: &str = "canary-7c1f0b2e9d4a6-registered";

pub struct Site {
    pub plain: SocketAddr,
    pub tls: SocketAddr,
    pub ca: TestCa,
    shared: Arc<Shared>,
    server: JoinHandle<io::Result<()>>,
    _front: Proxy,
}

struct Shared {
    requests: Mutex<Vec<String>>,
    credential: Mutex<String>,
    folder: TempDir,
}

impl Site {
    pub async fn start(ca: TestCa) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (plain, folder) = (listener.local_addr().unwrap(), TempDir::new().unwrap());
        let shared = Arc::new(Shared { requests: Mutex::default(), credential: Mutex::new(VALUE.into()), folder });
        let app = axum::Router::new().fallback(answer).layer(DefaultBodyLimit::disable()).with_state(shared.clone());
        let server = tokio::spawn(axum::serve(listener, app).into_future());
        let front = Proxy::ending_tls_for(plain, &ca).await;
        Self { plain, tls: front.address, ca, shared, server, _front: front }
    }

    /// Its files and bare repositories are served to those who have the credential.
    pub fn folder(&self) -> &Path {
        self.shared.folder.path()
    }

    pub fn demand(&self, credential: &str) {
        *self.shared.credential.lock().unwrap() = credential.into();
    }

    /// Each request's line, headers and body.
    pub fn requests(&self) -> Vec<String> {
        self.shared.requests.lock().unwrap().clone()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    Query(query): Query<HashMap<String, String>>,
    head: Parts,
    body: Bytes,
) -> Response {
    let request = format!("{} {} {:?} {}", head.method, head.uri, head.headers, String::from_utf8_lossy(&body));
    shared.requests.lock().unwrap().push(request);
    let given = header(&head, "authorization");
    let plain = given.strip_prefix("Basic ").map(|it| String::from_utf8(STANDARD.decode(it).unwrap()).unwrap());
    let is_known = plain.unwrap_or(given.clone()).rsplit([' ', ':']).next() == Some(&shared.credential.lock().unwrap());
    match head.uri.path() {
        "/open" => "open to all".into_response(),
        "/echo" => echo(given, query.get("as").map_or("", String::as_str)),
        "/redirect" => {
            (StatusCode::FOUND, [("location", query["to"].replace("ECHO", &given.replace(' ', "+")))]).into_response()
        }
        _ if !is_known => (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic realm=\"site\"")]).into_response(),
        path if path.ends_with("/user") => axum::Json(serde_json::json!({"login": "owner"})).into_response(),
        path if path.contains(".git/") => git(shared.folder.path(), &head, &body),
        path => {
            let name = path[1..].strip_suffix('/').map_or(path[1..].into(), |folder| format!("{folder}/index.html"));
            let kind = if name.ends_with(".html") { "text/html" } else { "application/octet-stream" };
            let file = fs::read(shared.folder.path().join(name)).or(Err(StatusCode::NOT_FOUND));
            ([("content-type", kind)], file).into_response()
        }
    }
}

fn header(head: &Parts, name: &str) -> String {
    head.headers.get(name).map_or("", |value| value.to_str().unwrap()).into()
}

fn echo(given: String, manner: &str) -> Response {
    let text = format!("you sent {given}.");
    let read = |mut from: Box<dyn Read + '_>| {
        let mut all = Vec::new();
        from.read_to_end(&mut all).map(|_| all).unwrap()
    };
    let gzip = |part: &str| read(Box::new(GzEncoder::new(part.as_bytes(), Compression::best())));
    let encoded = |body: Vec<u8>| ([("content-encoding", manner)], body).into_response();
    let mut response = match manner {
        // In two members, which meet in the middle of the credential.
        "gzip" => encoded([gzip(&text[..25]), gzip(&text[25..])].concat()),
        "deflate" => encoded(read(Box::new(ZlibEncoder::new(text.as_bytes(), Compression::best())))),
        "br" | "gzip,gzip" => encoded(text.into()),
        "base64" => STANDARD.encode(text).into_response(),
        "hex" => text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>().into_response(),
        "drip" => {
            Body::from_stream(stream::iter(text.into_bytes()).map(|byte| io::Result::Ok(vec![byte]))).into_response()
        }
        _ => text.into_response(),
    };
    response.headers_mut().insert("x-echo", given.parse().unwrap());
    response
}

/// Git's own server, as a CGI program.
fn git(root: &Path, head: &Parts, body: &[u8]) -> Response {
    let input = tempfile::NamedTempFile::new().unwrap();
    fs::write(&input, body).unwrap();
    let mut backend = clean_command("git", root);
    backend.arg("http-backend").stdin(input.reopen().unwrap()).env("GIT_PROJECT_ROOT", root).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", "owner"),
        ("REQUEST_METHOD", head.method.as_str()),
        ("PATH_INFO", head.uri.path()),
        ("QUERY_STRING", head.uri.query().unwrap_or_default()),
        ("CONTENT_TYPE", &header(head, "content-type")),
        ("GIT_PROTOCOL", &header(head, "git-protocol")),
    ]);
    let answer = backend.output().unwrap().stdout;
    let (lines, body) = answer.split_at(answer.windows(4).position(|it| it == b"\r\n\r\n").unwrap());
    let headers = str::from_utf8(lines).unwrap().lines().map(|line| line.split_once(": ").unwrap());
    let response = headers.fold(Response::builder(), |response, (name, value)| response.header(name, value));
    response.body(body[4..].to_vec().into()).unwrap()
}
