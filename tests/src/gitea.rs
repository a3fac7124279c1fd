//! A real Gitea on loopback, with an administrator `ada` and the machine user `agent`.

use std::{
    collections::BTreeMap,
    fs,
    net::TcpListener,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
};

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Process, clean_command, eventually,
    process::peer,
    run, text,
    tls::{http_builder, http_client},
    until,
    world::Response,
};

const NOBODY: u32 = 65534;
const PASSWORD: &str = "a-Password-1";

pub struct Gitea {
    pub url: String,
    pub agent_token: String,
    http: reqwest::Client,
    _server: Process,
    _folder: TempDir,
}

impl Gitea {
    pub async fn start() -> Self {
        let folder = tempfile::Builder::new().prefix("manyhands-test-gitea-").tempdir_in("/tmp").expect("a folder");
        let home = folder.path();
        let port = TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr()).expect("a free port").port();
        let url = format!("http://127.0.0.1:{port}");
        let settings = format!(
            "[server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = {url}/\nDISABLE_SSH = true\nOFFLINE_MODE = true\n\
             [database]\nDB_TYPE = sqlite3\nSQLITE_JOURNAL_MODE = WAL\nSQLITE_TIMEOUT = 30000\n\
             [security]\nINSTALL_LOCK = true\nPASSWORD_HASH_ALGO = pbkdf2$1$16\n\
             [oauth2]\nENABLED = false\n[indexer]\nISSUE_INDEXER_TYPE = db\n[log]\nLEVEL = warn\n\
             [webhook]\nALLOWED_HOST_LIST = loopback\nDELIVER_TIMEOUT = 60\n\
             [cron.update_checker]\nENABLED = false\n[picture]\nDISABLE_GRAVATAR = true\n"
        );
        fs::write(home.join("app.ini"), settings).expect("a writable folder");
        // It does not run as root, and another user cannot reach root's cache.
        let (as_root, program) = (rustix::process::geteuid().is_root(), home.join("gitea"));
        if fs::hard_link(peer("gitea/bin/gitea"), &program).is_err() {
            run(clean_command("cp", home).arg(peer("gitea/bin/gitea")).arg(&program)).await.ok();
        }
        for path in [home, &home.join("app.ini")].into_iter().filter(|_| as_root) {
            chown(path, Some(NOBODY), Some(NOBODY)).expect("root can give files away");
        }
        fs::set_permissions(home, fs::Permissions::from_mode(0o700)).expect("our own folder");
        let gitea = |args: &[&str]| {
            let mut command = clean_command(&program, home);
            command.env("GITEA_WORK_DIR", home).arg("--config").arg(home.join("app.ini")).args(args);
            if as_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };
        run(&mut gitea(&["migrate"])).await.ok();
        let create = ["admin", "user", "create", "--admin", "--username=ada", "--email=ada@example.com"];
        run(gitea(&create).args(["--password", PASSWORD, "--must-change-password=false"])).await.ok();
        let (server, http) = (Process::spawn(&mut gitea(&["web"])), http_client(None));
        until("Gitea to listen", async || http.get(format!("{url}/api/healthz")).send().await.is_ok()).await;

        let mut gitea = Self { url, agent_token: String::new(), http, _server: server, _folder: folder };
        for name in ["agent", "bob", "eve"] {
            let email = format!("{name}@example.com");
            let user = json!({"username": name, "email": email, "password": PASSWORD, "must_change_password": false});
            gitea.post("ada", "/admin/users", user).await;
        }
        let scopes = json!({"name": "brain", "scopes": ["write:issue", "write:repository", "read:user"]});
        gitea.agent_token = text(&gitea.post("agent", "/users/agent/tokens", scopes).await["sha1"]);
        gitea
    }

    pub fn request(&self, user: &str, method: Method, route: &str) -> reqwest::RequestBuilder {
        self.http.request(method, format!("{}/api/v1{route}", self.url)).basic_auth(user, Some(PASSWORD))
    }

    pub async fn call(&self, user: &str, method: Method, route: &str, body: Value) -> Value {
        let response = Response::to(self.request(user, method, route).json(&body)).await;
        assert!(response.status < 300, "{route}: {response:?}");
        response.body
    }

    pub async fn post(&self, user: &str, route: &str, body: Value) -> Value {
        self.call(user, Method::POST, route, body).await
    }

    pub async fn list(&self, route: &str) -> Vec<Value> {
        Response::to(self.request("ada", Method::GET, route)).await.expect(200).as_array().cloned().unwrap_or_default()
    }

    /// Sends a form of its pages, for what the API cannot do.
    pub async fn submit(&self, user: &str, page: &str, fields: &[(&str, &str)]) {
        let browser = http_builder(None).redirect(reqwest::redirect::Policy::none());
        let (browser, mut cookies) = (browser.build().expect("a client"), BTreeMap::<String, String>::new());
        let sign_in = [("user_name", user), ("password", PASSWORD)];
        for (page, fields) in [("/user/login", &sign_in[..]), (page, fields)] {
            let form = reqwest::Url::parse_with_params(&self.url, fields).expect("a URL");
            let form =
                format!("{}&_csrf={}", form.query().unwrap_or_default(), cookies.get("_csrf").map_or("", |it| it));
            let jar = Vec::from_iter(cookies.iter().map(|(name, value)| format!("{name}={value}"))).join("; ");
            let request = browser.post(format!("{}{page}", self.url)).header("cookie", jar);
            let response = request.header("content-type", "application/x-www-form-urlencoded").body(form).send().await;
            let response = response.expect("Gitea answers");
            assert!(response.status().as_u16() < 400, "{page}: {response:?}");
            let set = response.headers().get_all("set-cookie").iter();
            let set = set.filter_map(|cookie| cookie.to_str().ok()?.split(';').next()?.split_once('='));
            cookies.extend(set.map(|(name, value)| (name.into(), value.into())));
        }
    }

    /// Plays a runner with the label `test`, which fails the repository's next job with this log.
    pub async fn fail_job(&self, path: &str, log: &[&str]) {
        let call = |method: &str, body: Value| {
            self.http.post(format!("{}/api/actions/runner.v1.RunnerService/{method}", self.url)).json(&body)
        };
        let route = format!("/repos/{path}/actions/runners/registration-token");
        let runner =
            json!({"name": "runner", "labels": ["test"], "token": self.post("ada", &route, json!({})).await["token"]});
        let runner = Response::to(call("Register", runner)).await.expect(200)["runner"].take();
        let call = async |method: &str, body: Value| {
            let request = call(method, body).header("x-runner-uuid", text(&runner["uuid"]));
            Response::to(request.header("x-runner-token", text(&runner["token"]))).await.expect(200)
        };
        let task = eventually("a job", async || call("FetchTask", json!({})).await["task"].get("id").cloned()).await;
        let now = chrono::Utc::now();
        let rows = Vec::from_iter(log.iter().map(|line| json!({"time": now, "content": line})));
        call("UpdateLog", json!({"taskId": task, "rows": rows, "noMore": true})).await;
        call("UpdateTask", json!({"state": {"id": task, "result": "RESULT_FAILURE", "stoppedAt": now}})).await;
    }

    /// With Ada's password in it.
    pub fn git_url(&self, path: &str) -> String {
        format!("{}/{path}.git", self.url.replace("://", &format!("://ada:{PASSWORD}@")))
    }
}
