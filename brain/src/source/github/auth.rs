//! Credentials: a token, or an App that gets a short-lived one for each installation.

use std::{collections::HashMap, time::Duration};

use anyhow::anyhow;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use chrono::Utc;
use reqwest::Method;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::api::{Api, Request};
use crate::{source::Fault, store::Time};

/// A token is replaced this long before it expires.
const MARGIN: Duration = Duration::from_secs(300);

pub enum Credential {
    /// Webhooks are stored, and nothing is read or written.
    None,
    Token(String),
    App(Box<App>),
}

pub struct App {
    id: String,
    key: RsaKeyPair,
    /// By the repositories' owner, who has one installation.
    tokens: Mutex<HashMap<String, Issued>>,
}

#[derive(Deserialize)]
struct Issued {
    token: String,
    expires_at: Time,
}

impl Credential {
    pub fn app(id: String, pem: &str) -> anyhow::Result<Self> {
        // In a variable, the line ends of a key are often written as `\n`.
        let key = match PrivateKeyDer::from_pem_slice(pem.replace("\\n", "\n").as_bytes()) {
            Ok(PrivateKeyDer::Pkcs1(der)) => RsaKeyPair::from_der(der.secret_pkcs1_der()).ok(),
            Ok(PrivateKeyDer::Pkcs8(der)) => RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).ok(),
            _ => None,
        };
        let key = key.ok_or(anyhow!("the private key is not an RSA key in PEM form, as the App's page gives it"))?;
        Ok(Self::App(Box::new(App { id, key, tokens: Mutex::default() })))
    }
}

impl App {
    fn jwt(&self) -> Result<String, Fault> {
        let now = Utc::now().timestamp();
        let parts = [json!({"alg": "RS256", "typ": "JWT"}), json!({"iat": now - 60, "exp": now + 480, "iss": self.id})];
        let signed = parts.map(|part| BASE64.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public().modulus_len()];
        self.key
            .sign(&RSA_PKCS1_SHA256, &ring::rand::SystemRandom::new(), signed.as_bytes(), &mut signature)
            .map_err(|_| anyhow!("cannot sign with the App's private key"))?;
        Ok(format!("{signed}.{}", BASE64.encode(signature)))
    }
}

fn owner(path: &str) -> &str {
    path.split('/').next().unwrap_or(path)
}

impl Api {
    pub fn has_credential(&self) -> bool {
        !matches!(self.credential, Credential::None)
    }

    /// Whose rate limit a call about a repository counts against.
    pub(super) fn scope<'a>(&self, path: &'a str) -> &'a str {
        if matches!(self.credential, Credential::App(_)) { owner(path) } else { "" }
    }

    pub(super) async fn token(&self, path: &str) -> Result<String, Fault> {
        let app = match &self.credential {
            Credential::App(app) => app,
            Credential::Token(token) => return Ok(token.clone()),
            Credential::None => {
                let fix = "set BRAIN_GITHUB_TOKEN, or run `brain connect github` to make an App";
                return Err(Fault::Final(format!("with a webhook secret alone nothing can be read or posted: {fix}")));
            }
        };
        let mut tokens = app.tokens.lock().await;
        if let Some(issued) = tokens.get(owner(path)).filter(|issued| issued.expires_at > Utc::now() + MARGIN) {
            return Ok(issued.token.clone());
        }
        let found = self.as_app(app, Method::GET, &format!("/repos/{path}/installation")).await?;
        if found.status == 404 {
            return Err(Fault::Final(format!("the App is not installed on {path}: install it from the App's page")));
        }
        let route = format!("/app/installations/{}/access_tokens", found.json::<Value>()?["id"]);
        let issued: Issued = self.as_app(app, Method::POST, &route).await?.json()?;
        Ok(tokens.entry(owner(path).into()).insert_entry(issued).get().token.clone())
    }

    /// Returns whether another token can be had.
    pub(super) async fn forget_token(&self, path: &str) -> bool {
        match &self.credential {
            Credential::App(app) => app.tokens.lock().await.remove(owner(path)).is_some(),
            _ => false,
        }
    }

    async fn as_app(&self, app: &App, method: Method, route: &str) -> Result<super::api::Reply, Fault> {
        self.exchange("/app", &app.jwt()?, &Request::new(method, self.url(route)?)).await
    }

    /// The name under which posts appear.
    pub async fn login(&self) -> Result<String, Fault> {
        let name = |reply: Value, field: &str| reply[field].as_str().map(str::to_lowercase);
        let login = match &self.credential {
            Credential::App(app) => {
                name(self.as_app(app, Method::GET, "/app").await?.json()?, "slug").map(|slug| format!("{slug}[bot]"))
            }
            _ => name(self.call("", Request::new(Method::GET, self.url("/user")?)).await?.json()?, "login"),
        };
        login.ok_or(Fault::Passing(format!("{} is not a GitHub or Gitea API: check BRAIN_GITHUB_API_URL", self.base)))
    }
}
