//! Signing in through OpenID Connect or GitHub: the authorization code flow, with PKCE. Its only state is one secret in
//! the browser, from which `state` and `nonce` are derived.

use std::{collections::BTreeMap, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use manyhands_protocol::address::BrainUrl;
use reqwest::{RequestBuilder, header};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use sha2::{Digest, Sha256};
use url::{Url, form_urlencoded};

use super::{id_token, sign_in::derived};
use crate::{
    net,
    source::{Settings, http},
    text::headline,
};

pub const OIDC: &str = "oidc";
pub const GITHUB: &str = "github";

const DEADLINE: Duration = Duration::from_secs(15);

pub struct Provider {
    pub name: &'static str,
    /// What its button calls it.
    pub label: String,
    client_id: String,
    client_secret: String,
    /// The issuer, or GitHub's own address.
    site: Url,
    github_api: Option<Url>,
    ca_file: Option<std::path::PathBuf>,
}

#[derive(Deserialize)]
struct Endpoints {
    issuer: String,
    authorization_endpoint: Url,
    token_endpoint: Url,
    userinfo_endpoint: Option<Url>,
    jwks_uri: Option<Url>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

/// Whom a provider vouches for.
pub struct Vouched {
    /// It never changes, and is never another person's.
    pub subject: String,
    /// The names by which an operator may have linked them.
    pub accounts: Vec<String>,
}

/// `tables` are brain.toml's `[sign_in.NAME]`.
pub fn configure(
    mut tables: BTreeMap<String, toml::Table>,
    folder: &Path,
    ca_file: Option<&Path>,
    env: &dyn Fn(&str) -> Option<String>,
) -> Result<Vec<Provider>> {
    let mut providers = Vec::new();
    for name in [OIDC, GITHUB] {
        let table = tables.remove(name).unwrap_or_default();
        let is_wanted = !table.is_empty();
        let settings = Settings::new(name, table, folder, ca_file, env);
        let provider = Provider::read(name, &settings, is_wanted);
        providers.extend(provider.with_context(|| format!("signing in with `{name}` is not set up right"))?);
    }
    match tables.keys().next() {
        Some(name) => bail!("[sign_in.{name}] is not a way to sign in: use {OIDC} or {GITHUB}"),
        None => Ok(providers),
    }
}

/// TLS is what proves that an answer is the provider's.
fn protected(url: Url) -> Result<Url> {
    let origin: BrainUrl = url.origin().ascii_serialization().parse().ok().context("it should be an https URL")?;
    ensure!(origin.is_tls() || origin.is_loopback(), "{origin} must use https");
    Ok(url)
}

fn under(base: &Url, path: &str) -> Result<Url> {
    Ok(format!("{}/{path}", base.as_str().trim_end_matches('/')).parse()?)
}

impl Provider {
    fn read(name: &'static str, settings: &Settings, is_wanted: bool) -> Result<Option<Self>> {
        let missing = |key: &str| format!("set {}", settings.variable(key));
        let (client_id, client_secret) = (settings.text("client_id"), settings.secret("client_secret")?);
        if !is_wanted && client_id.is_none() && client_secret.is_none() {
            return Ok(None);
        }
        let (site, github_api) = if name == GITHUB {
            let api = protected(settings.url("api_url", "https://api.github.com")?)?;
            (settings.url("url", "https://github.com")?, Some(api))
        } else {
            settings.text("issuer").with_context(|| missing("issuer"))?;
            (settings.url("issuer", "https://login.example.com")?, None)
        };
        let label = settings.text("label").unwrap_or(if name == GITHUB { "GitHub" } else { "single sign-on" }.into());
        settings.finish(true)?;
        Ok(Some(Self {
            name,
            label,
            client_id: client_id.with_context(|| missing("client_id"))?,
            client_secret: client_secret.with_context(|| missing("client_secret"))?,
            site: protected(site)?,
            github_api,
            ca_file: settings.ca_file.map(Into::into),
        }))
    }

    async fn fetch<T: DeserializeOwned>(
        &self,
        url: Url,
        request: impl FnOnce(&reqwest::Client, Url) -> RequestBuilder,
    ) -> Result<T> {
        let (client, path) = (net::client(&url, self.ca_file.as_deref())?, url.path().to_owned());
        let request = request(&client, protected(url)?).header(header::ACCEPT, "application/json").timeout(DEADLINE);
        let response = request.send().await?;
        let status = response.status();
        let answer: Value = http::json(response).await.with_context(|| format!("{path} answered {status}"))?;
        // GitHub sends its refusals with status 200.
        if !status.is_success() || answer.get("error").is_some() {
            bail!("{path} answered {status}: {}", headline(answer["error"].as_str().unwrap_or("no reason"), 200));
        }
        serde_json::from_value(answer).with_context(|| format!("{path} did not answer as expected"))
    }

    async fn endpoints(&self) -> Result<Endpoints> {
        if let Some(api) = &self.github_api {
            return Ok(Endpoints {
                issuer: self.site.to_string(),
                authorization_endpoint: under(&self.site, "login/oauth/authorize")?,
                token_endpoint: under(&self.site, "login/oauth/access_token")?,
                userinfo_endpoint: Some(under(api, "user")?),
                jwks_uri: None,
                token_endpoint_auth_methods_supported: Some(vec!["client_secret_post".into()]),
            });
        }
        let discovery = under(&self.site, ".well-known/openid-configuration")?;
        let found: Endpoints = self.fetch(discovery, |client, url| client.get(url)).await?;
        let is_same = found.issuer.trim_end_matches('/') == self.site.as_str().trim_end_matches('/');
        ensure!(is_same, "it calls itself {}, which is not the issuer configured", headline(&found.issuer, 200));
        Ok(found)
    }

    fn callback(&self, brain: &BrainUrl) -> String {
        format!("{brain}/sign-in/{}/callback", self.name)
    }

    /// It differs for each provider, so that one's code is never sent to the other.
    pub fn state(&self, verifier: &str) -> String {
        derived(self.name, verifier)
    }

    /// Where the browser goes to sign in.
    pub async fn start(&self, brain: &BrainUrl, verifier: &str) -> Result<Url> {
        let mut url = protected(self.endpoints().await?.authorization_endpoint)?;
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.client_id),
            ("redirect_uri", &self.callback(brain)),
            ("state", &self.state(verifier)),
            ("code_challenge", &URL_SAFE_NO_PAD.encode(Sha256::digest(verifier))),
            ("code_challenge_method", "S256"),
        ]);
        if self.name == OIDC {
            url.query_pairs_mut().extend_pairs([("scope", "openid email"), ("nonce", &derived("nonce", verifier))]);
        }
        Ok(url)
    }

    pub async fn finish(&self, brain: &BrainUrl, verifier: &str, code: &str) -> Result<Vouched> {
        let endpoints = self.endpoints().await?;
        let tokens = self.redeem(&endpoints, brain, verifier, code).await?;
        let user = async || -> Result<Value> {
            let url = endpoints.userinfo_endpoint.clone().context("it does not say who the user is")?;
            let token = tokens["access_token"].as_str().context("it sent no access token")?;
            self.fetch(url, |client, url| client.get(url).bearer_auth(token)).await
        };
        if self.name == GITHUB {
            let user = user().await?;
            let (id, login) = user["id"].as_u64().zip(user["login"].as_str()).context("it named no user")?;
            return Ok(Vouched { subject: format!("{} {id}", endpoints.issuer), accounts: vec![login.to_lowercase()] });
        }
        let mut claims = self.claims(&tokens, &endpoints, verifier).await?;
        let subject = claims["sub"].as_str().context("its ID token has no subject")?.to_owned();
        if claims["email"].is_null() && endpoints.userinfo_endpoint.is_some() {
            claims = user().await?;
            ensure!(claims["sub"] == *subject, "it described another user");
        }
        let is_verified = claims["email_verified"] == true || claims["email_verified"] == "true";
        let email = claims["email"].as_str().filter(|email| is_verified && email.contains('@')).map(str::to_lowercase);
        // A subject must not pass for somebody's address.
        let accounts = email.into_iter().chain(Some(subject.clone()).filter(|it| !it.contains('@'))).collect();
        Ok(Vouched { subject: format!("{} {subject}", endpoints.issuer), accounts })
    }

    async fn redeem(&self, endpoints: &Endpoints, brain: &BrainUrl, verifier: &str, code: &str) -> Result<Value> {
        let methods = endpoints.token_endpoint_auth_methods_supported.as_ref();
        let takes_basic = methods.is_none_or(|methods| methods.iter().any(|it| it == "client_secret_basic"));
        let request = |client: &reqwest::Client, url| {
            let mut form = form_urlencoded::Serializer::new(String::new());
            form.extend_pairs([("grant_type", "authorization_code"), ("code", code), ("code_verifier", verifier)]);
            form.append_pair("redirect_uri", &self.callback(brain));
            let mut request = client.post(url).header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
            if takes_basic {
                let encoded = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
                request = request.basic_auth(encoded(&self.client_id), Some(encoded(&self.client_secret)));
            } else {
                form.extend_pairs([("client_id", &self.client_id), ("client_secret", &self.client_secret)]);
            }
            request.body(form.finish())
        };
        self.fetch(endpoints.token_endpoint.clone(), request).await
    }

    /// The keys are fetched each time, since sign-ins are rare and issuers replace them.
    async fn claims(&self, tokens: &Value, endpoints: &Endpoints, verifier: &str) -> Result<Value> {
        let url = endpoints.jwks_uri.clone().context("it does not say where its keys are")?;
        let published: Value = self.fetch(url, |client, url| client.get(url)).await?;
        let expected = id_token::Expected {
            issuer: &endpoints.issuer,
            client_id: &self.client_id,
            client_secret: &self.client_secret,
            nonce: &derived("nonce", verifier),
            keys: published["keys"].as_array().map_or(&[], Vec::as_slice),
        };
        id_token::claims(tokens["id_token"].as_str().context("it sent no ID token")?, &expected)
    }
}
