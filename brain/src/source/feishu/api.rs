//! Feishu's open API, and the short-lived token that it takes.

use std::time::Duration;

use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::{Mutex, OnceCell},
    time::Instant,
};
use url::Url;

use super::message::{File, Message, text};
use crate::source::{
    Fault, Limits,
    catch_up::Patience,
    chat::REQUEST_TIMEOUT,
    files::{self, First},
    http,
};

const MAX_PAGES: usize = 200;
/// A token is renewed this long before it expires.
const MARGIN: Duration = Duration::from_secs(300);

/// Codes with which Feishu refuses a request.
pub mod code {
    /// The message was recalled or deleted, or its topic was.
    pub const GONE: [i64; 4] = [230011, 230019, 230110, 231003];
    /// The bot is not in the chat, or the chat was dissolved.
    pub const NO_CHAT: [i64; 2] = [230002, 232009];
    pub const NO_THREAD_HERE: [i64; 2] = [230071, 230072];
    /// The words themselves, by the company's own rules.
    pub const FORBIDDEN_WORDS: [i64; 2] = [230022, 230028];
}

pub struct Api {
    client: Client,
    url: Url,
    pub app_id: String,
    app_secret: String,
    token: Mutex<Option<(String, Instant)>>,
    identity: OnceCell<Identity>,
    pub limits: Limits,
}

#[derive(Deserialize)]
pub struct Identity {
    pub open_id: String,
    #[serde(default)]
    pub app_name: String,
}

impl Api {
    pub fn new(client: Client, url: Url, app_id: String, app_secret: String) -> Self {
        let (token, identity, limits) = Default::default();
        Self { client, url, app_id, app_secret, token, identity, limits }
    }

    pub async fn identity(&self) -> Result<&Identity, Fault> {
        let ask = async || {
            let mut info = self.read(&["bot", "v3", "info"], &[], Patience::GivesWay).await;
            // Without it no message can be read, so none may be given up on.
            info = info.map_err(|fault| Fault::Passing(format!("{fault}. The app needs the Bot feature")));
            Ok(Identity::deserialize(&info?["bot"])?)
        };
        self.identity.get_or_try_init(ask).await
    }

    /// Where the long connection is.
    pub async fn endpoint(&self) -> Result<Value, Fault> {
        let body = json!({"AppID": self.app_id, "AppSecret": self.app_secret});
        Ok(self.sign_in(&["callback", "ws", "endpoint"], body).await?["data"].take())
    }

    pub async fn read(&self, path: &[&str], query: &[(&str, &str)], patience: Patience) -> Result<Value, Fault> {
        patience.with(|| self.call(Method::GET, path, query, None, "reading")).await
    }

    /// The items on every page.
    pub async fn list(&self, path: &[&str], query: &[(&str, &str)], patience: Patience) -> Result<Vec<Value>, Fault> {
        let (mut items, mut next) = (Vec::new(), String::new());
        for _ in 0..MAX_PAGES {
            let mut query = [query, &[("page_size", "50")]].concat();
            query.extend((!next.is_empty()).then_some(("page_token", &*next)));
            let page = self.read(path, &query, patience).await?["data"].take();
            items.extend(page["items"].as_array().cloned().unwrap_or_default());
            next = text(&page["page_token"]).into();
            if page["has_more"] != true {
                break;
            }
        }
        Ok(items)
    }

    pub async fn message(&self, id: &str, patience: Patience) -> Result<Message, Fault> {
        Ok(Message::from_history(&self.read(&["im", "v1", "messages", id], &[], patience).await?["data"]["items"][0]))
    }

    pub async fn write(&self, path: &[&str], query: &[(&str, &str)], chat: &str, body: &Value) -> Result<Value, Fault> {
        self.call(Method::POST, path, query, Some(body), chat).await
    }

    async fn call(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
        scope: &str,
    ) -> Result<Value, Fault> {
        self.limits.check(scope)?;
        let request = self.request(method, &[&["open-apis"], path].concat()).query(query);
        let request = body.into_iter().fold(request, RequestBuilder::json);
        self.answer(scope, request.bearer_auth(self.token().await?).send().await?).await
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
        self.client.request(method, url).timeout(REQUEST_TIMEOUT)
    }

    async fn token(&self) -> Result<String, Fault> {
        let mut held = self.token.lock().await;
        if let Some((token, _)) = held.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(token.clone());
        }
        let path = ["open-apis", "auth", "v3", "tenant_access_token", "internal"];
        let granted = self.sign_in(&path, json!({"app_id": self.app_id, "app_secret": self.app_secret})).await?;
        let life = Duration::from_secs(granted["expire"].as_u64().unwrap_or(0).min(7200)).saturating_sub(MARGIN);
        Ok(held.insert((text(&granted["tenant_access_token"]).into(), Instant::now() + life)).0.clone())
    }

    async fn sign_in(&self, path: &[&str], credentials: Value) -> Result<Value, Fault> {
        let answer: Value = http::json(self.request(Method::POST, path).json(&credentials).send().await?).await?;
        if answer["code"] == 0 {
            return Ok(answer);
        }
        let advice = "Check BRAIN_FEISHU_APP_ID and BRAIN_FEISHU_APP_SECRET, and for Lark set BRAIN_FEISHU_API_URL";
        Err(Fault::Passing(format!("{}. {advice}", refusal(&answer))))
    }

    async fn answer(&self, scope: &str, response: Response) -> Result<Value, Fault> {
        let (status, wait) = (response.status(), http::seconds(response.headers(), "x-ogw-ratelimit-reset"));
        let answer: Value = http::json(response).await.unwrap_or_default();
        let wait = || self.limits.close(scope, wait.unwrap_or(Duration::from_secs(1)));
        Err(match answer["code"].as_i64() {
            Some(0) => return Ok(answer),
            Some(99991400 | 230020) => wait(),
            _ if status == StatusCode::TOO_MANY_REQUESTS => wait(),
            Some(99991661..=99991668) => {
                *self.token.lock().await = None;
                Fault::Passing(refusal(&answer))
            }
            Some(99991672) => {
                Fault::Passing(format!("{}. Grant the scope, and publish the app again", refusal(&answer)))
            }
            // The first says that a request with the same `uuid` is still under way.
            Some(code) if code == 230049 || status.is_server_error() => Fault::Passing(refusal(&answer)),
            Some(_) => Fault::Final(refusal(&answer)),
            None => Fault::Passing(format!("Feishu answered {status} without a code")),
        })
    }
}

impl files::Store for Api {
    type File = File;

    fn name(file: &File) -> &str {
        &file.name
    }

    async fn first_message(&self, _: &str, root: &str) -> Result<First<File>, Fault> {
        let first = self.message(root, Patience::GivesWay).await?;
        let (text, files) = first.content(&[]);
        Ok(First { account: first.account, text, files })
    }

    async fn download(&self, file: &File) -> Result<Response, Fault> {
        let path = ["open-apis", "im", "v1", "messages", &file.message, "resources", &file.key];
        let request = self.request(Method::GET, &path).query(&[("type", if file.is_image { "image" } else { "file" })]);
        let response = request.bearer_auth(self.token().await?).send().await?;
        if response.status() == StatusCode::OK {
            return Ok(response);
        }
        Err(self.answer("downloading", response).await.err().unwrap_or(Fault::Final("Feishu sent no file".into())))
    }
}

fn refusal(answer: &Value) -> String {
    format!("Feishu refused with code {}: {}", answer["code"], text(&answer["msg"]))
}

/// Whether Feishu refused with one of these codes.
pub fn is_about(fault: &Fault, codes: &[i64]) -> bool {
    matches!(fault, Fault::Final(why) if codes.iter().any(|code| why.contains(&format!("code {code}:"))))
}
