//! Headless Chromium, driven over WebDriver. It can reach nothing but this machine's loopback address.

use std::path::Path;

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, clean_command, eventually, text, tls::http_client, until, world::Response};

const FLAGS: [&str; 11] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--hide-scrollbars",
    // The browser ends when this pipe closes, however its driver ends.
    "--remote-debugging-pipe",
];

/// WebDriver's codes for keys that are not letters.
pub const ENTER: &str = "\u{e007}";
pub const CONTROL: &str = "\u{e009}";

pub struct Browser {
    session: String,
    http: reqwest::Client,
    _driver: Process,
    _home: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let home = TempDir::new().expect("a temporary folder");
        let mut command = clean_command("chromedriver", home.path());
        let mut driver = Process::spawn(command.arg("--port=0").env("TMPDIR", home.path()));
        let port = driver.says("started successfully on port ").await;
        let session = format!("http://127.0.0.1:{}/session", port.trim_end_matches('.'));
        let mut browser = Self { session, http: http_client(None), _driver: driver, _home: home };

        // Chromium's own sandbox does not start as root.
        let flags =
            Vec::from_iter(FLAGS.into_iter().chain(rustix::process::geteuid().is_root().then_some("--no-sandbox")));
        let wanted = json!({
            "goog:chromeOptions": {"args": flags},
            "goog:loggingPrefs": {"browser": "ALL"},
            "unhandledPromptBehavior": "accept",
        });
        let started = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}})).await.expect(200);
        browser.session += &format!("/{}", text(&started["value"]["sessionId"]));
        browser.resize(1280, 800, false).await;
        browser
    }

    async fn post(&self, path: &str, body: Value) -> Response {
        Response::to(self.http.request(Method::POST, format!("{}{path}", self.session)).json(&body)).await
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters})).await.expect(200)["value"].take()
    }

    pub async fn resize(&self, width: u32, height: u32, is_dark: bool) {
        let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", size).await;
        let scheme = json!({"name": "prefers-color-scheme", "value": if is_dark { "dark" } else { "light" }});
        self.devtools("Emulation.setEmulatedMedia", json!({"features": [scheme]})).await;
    }

    pub async fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).await.expect(200);
    }

    /// The value of a JavaScript expression, or null while a page is on its way.
    pub async fn value(&self, expression: &str) -> Value {
        let mut answer =
            self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await;
        if answer.status == 200 { answer.body["value"].take() } else { Value::Null }
    }

    /// Waits until something that matches the selector shows these words, and returns all that it shows.
    pub async fn sees(&self, selector: &str, words: &str) -> String {
        let shown = format!("[...document.querySelectorAll({selector:?})].map(it => it.innerText).join('\\n')");
        let look = async || self.value(&shown).await.as_str().filter(|all| all.contains(words)).map(String::from);
        eventually(&format!("`{selector}` to show `{words}`"), look).await
    }

    pub async fn lacks(&self, selector: &str) {
        let is_gone = format!("!document.querySelector({selector:?})");
        until(&format!("`{selector}` to go"), async || self.value(&is_gone).await == true).await;
    }

    /// Waits until the element is there and takes the action.
    async fn act(&self, selector: &str, action: &str, body: Value) {
        let attempt = async || {
            let found = self.post("/element", json!({"using": "css selector", "value": selector})).await;
            let id = found.body["value"].as_object().filter(|_| found.status == 200)?.values().next()?.as_str()?;
            (self.post(&format!("/element/{id}/{action}"), body.clone()).await.status == 200).then_some(())
        };
        eventually(&format!("`{selector}` to take a {action}"), attempt).await;
    }

    pub async fn click(&self, selector: &str) {
        self.act(selector, "click", json!({})).await;
    }

    pub async fn type_into(&self, selector: &str, keys: &str) {
        self.act(selector, "value", json!({"text": keys})).await;
    }

    pub async fn replace(&self, selector: &str, keys: &str) {
        self.act(selector, "clear", json!({})).await;
        self.type_into(selector, keys).await;
    }

    /// The errors in the console since this was last called: of scripts, of requests and of the security policy.
    pub async fn errors(&self) -> Vec<String> {
        let log = self.post("/se/log", json!({"type": "browser"})).await.expect(200);
        let entries = log["value"].as_array().into_iter().flatten();
        entries.filter(|entry| entry["level"] == "SEVERE").map(|entry| text(&entry["message"])).collect()
    }

    pub async fn screenshot(&self, file: &Path) {
        let picture = self.devtools("Page.captureScreenshot", json!({})).await;
        std::fs::write(file, STANDARD.decode(text(&picture["data"])).expect("base64")).expect("a writable folder");
    }
}
