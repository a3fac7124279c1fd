//! An OpenID provider and GitHub's sign-in, on loopback. It checks the client, the redirect and PKCE as they do, and a
//! code works once.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    extract::{Query, State},
    http::{HeaderMap, StatusCode, Uri},
    response::Redirect,
    routing::{get, post},
};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use reqwest::Url;
use ring::{
    hmac,
    rand::SystemRandom,
    signature::{self, EcdsaKeyPair, KeyPair, RsaKeyPair, RsaPublicKeyComponents},
};
use rustls::pki_types::{PrivatePkcs1KeyDer, pem::PemObject};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const CLIENT: &str = "panel-client";
const SECRET: &str = "s3cret/with:signs";
const ACCESS_TOKEN: &str = "an-access-token";

type Parameters = HashMap<String, String>;

/// How ID tokens are signed.
#[derive(Clone, Copy)]
pub enum Signing {
    Rs256,
    Es256,
    Hs256,
    Unsigned,
    /// With a key that is not published.
    Foreign,
}

struct Shared {
    url: String,
    rsa: RsaKeyPair,
    curve: EcdsaKeyPair,
    signing: Mutex<Signing>,
    user: Mutex<Value>,
    codes: Mutex<HashMap<String, Parameters>>,
}

pub struct IdentityProvider {
    shared: Arc<Shared>,
    server: tokio::task::JoinHandle<()>,
}

impl IdentityProvider {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a loopback port is free");
        let url = format!("http://{}", listener.local_addr().expect("it has an address"));
        let pem = PrivatePkcs1KeyDer::from_pem_slice(crate::github::APP_KEY.as_bytes()).expect("a key");
        let (rsa, curve) = (RsaKeyPair::from_der(pem.secret_pkcs1_der()).expect("a key"), new_curve_key());
        let signing = Mutex::new(Signing::Rs256);
        let shared = Arc::new(Shared { url, rsa, curve, signing, user: Mutex::default(), codes: Mutex::default() });
        let routes = Router::new()
            .route("/.well-known/openid-configuration", get(discovery))
            .route("/login/oauth/authorize", get(authorize))
            .route("/token", post(openid_token))
            .route("/login/oauth/access_token", post(github_token))
            .route("/keys", get(keys))
            .route("/user", get(user))
            .with_state(shared.clone());
        Self { shared, server: tokio::spawn(async { axum::serve(listener, routes).await.expect("it serves") }) }
    }

    /// What turns both ways to sign in on.
    pub fn env(&self) -> [(&'static str, &str); 7] {
        let url = &self.shared.url;
        [
            ("BRAIN_OIDC_ISSUER", url),
            ("BRAIN_OIDC_CLIENT_ID", CLIENT),
            ("BRAIN_OIDC_CLIENT_SECRET", SECRET),
            ("BRAIN_GITHUB_URL", url),
            ("BRAIN_GITHUB_API_URL", url),
            ("BRAIN_GITHUB_CLIENT_ID", CLIENT),
            ("BRAIN_GITHUB_CLIENT_SECRET", SECRET),
        ]
    }

    /// Who is signed in there: claims, which go over the usual ones, or GitHub's `id` and `login`.
    pub fn set_user(&self, user: Value) {
        *self.shared.user.lock().expect("not poisoned") = user;
    }

    pub fn set_signing(&self, signing: Signing) {
        *self.shared.signing.lock().expect("not poisoned") = signing;
    }
}

impl Drop for IdentityProvider {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn discovery(State(shared): State<Arc<Shared>>) -> Json<Value> {
    let url = &shared.url;
    Json(json!({
        "issuer": url,
        "authorization_endpoint": format!("{url}/login/oauth/authorize"),
        "token_endpoint": format!("{url}/token"),
        "userinfo_endpoint": format!("{url}/user"),
        "jwks_uri": format!("{url}/keys"),
    }))
}

fn new_curve_key() -> EcdsaKeyPair {
    let (algorithm, random) = (&signature::ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
    let made = EcdsaKeyPair::generate_pkcs8(algorithm, &random).expect("a key");
    EcdsaKeyPair::from_pkcs8(algorithm, made.as_ref(), &random).expect("a key")
}

async fn keys(State(shared): State<Arc<Shared>>) -> Json<Value> {
    let rsa = RsaPublicKeyComponents::<Vec<u8>>::from(shared.rsa.public());
    let (x, y) = shared.curve.public_key().as_ref()[1..].split_at(32);
    let [n, e, x, y] = [&rsa.n, &rsa.e, x, y].map(|part| URL_SAFE_NO_PAD.encode(part));
    Json(json!({"keys": [
        {"kty": "EC", "use": "sig", "crv": "P-256", "x": x, "y": y},
        {"kty": "RSA", "use": "sig", "n": n, "e": e},
    ]}))
}

fn sign(shared: &Shared, claims: &Value) -> String {
    let (signing, random) = (*shared.signing.lock().expect("not poisoned"), SystemRandom::new());
    let algorithm = ["RS256", "ES256", "HS256", "none", "ES256"][signing as usize];
    let signed = [&json!({"alg": algorithm}), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let by_curve = |key: &EcdsaKeyPair| key.sign(&random, signed.as_bytes()).expect("it signs").as_ref().to_vec();
    let signature = match signing {
        Signing::Rs256 => {
            let mut bytes = vec![0; shared.rsa.public().modulus_len()];
            shared.rsa.sign(&signature::RSA_PKCS1_SHA256, &random, signed.as_bytes(), &mut bytes).expect("it signs");
            bytes
        }
        Signing::Es256 => by_curve(&shared.curve),
        Signing::Hs256 => {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes()), signed.as_bytes()).as_ref().to_vec()
        }
        Signing::Unsigned => Vec::new(),
        Signing::Foreign => by_curve(&new_curve_key()),
    };
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))
}

async fn authorize(State(shared): State<Arc<Shared>>, Query(asked): Query<Parameters>) -> Redirect {
    assert_eq!(
        [&asked["client_id"], &asked["response_type"], &asked["code_challenge_method"]],
        [CLIENT, "code", "S256"]
    );
    let code = format!("{:016x}", fastrand::u64(..));
    let back = Url::parse_with_params(&asked["redirect_uri"], [("code", &code), ("state", &asked["state"])]);
    shared.codes.lock().expect("not poisoned").insert(code, asked);
    Redirect::to(back.expect("a URL").as_str())
}

/// What the browser asked for, if the form redeems its code.
fn redeem(shared: &Shared, form: &Parameters) -> Option<Parameters> {
    let asked = shared.codes.lock().expect("not poisoned").remove(form.get("code")?)?;
    let challenge = URL_SAFE_NO_PAD.encode(Sha256::digest(form.get("code_verifier").filter(|it| it.len() >= 43)?));
    (asked["code_challenge"] == challenge && asked.get("redirect_uri") == form.get("redirect_uri")).then_some(asked)
}

fn form(headers: &HeaderMap, body: &str) -> Parameters {
    assert_eq!(headers["content-type"], "application/x-www-form-urlencoded");
    Query::try_from_uri(&format!("/?{body}").parse::<Uri>().expect("a form")).expect("a form").0
}

async fn openid_token(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, Json<Value>) {
    let basic = format!("Basic {}", STANDARD.encode("panel-client:s3cret%2Fwith%3Asigns"));
    let form = form(&headers, &body);
    let is_client = headers["authorization"] == basic && form["grant_type"] == "authorization_code";
    let Some(asked) = redeem(&shared, &form).filter(|asked| is_client && asked["scope"].contains("openid")) else {
        return (StatusCode::BAD_REQUEST, Json(json!({"error": "invalid_grant"})));
    };
    let expiry = chrono::Utc::now().timestamp() + 600;
    let mut claims = json!({"iss": shared.url, "aud": CLIENT, "exp": expiry, "nonce": asked["nonce"]});
    for (name, value) in shared.user.lock().expect("not poisoned").as_object().expect("a user is set") {
        claims[name] = value.clone();
    }
    let id_token = sign(&shared, &claims);
    (StatusCode::OK, Json(json!({"access_token": ACCESS_TOKEN, "token_type": "Bearer", "id_token": id_token})))
}

/// GitHub refuses with status 200, and answers in JSON only if asked to.
async fn github_token(State(shared): State<Arc<Shared>>, headers: HeaderMap, body: String) -> Json<Value> {
    assert_eq!(headers["accept"], "application/json");
    let form = form(&headers, &body);
    Json(match redeem(&shared, &form).filter(|_| form["client_id"] == CLIENT && form["client_secret"] == SECRET) {
        Some(_) => json!({"access_token": ACCESS_TOKEN, "token_type": "bearer", "scope": ""}),
        None => json!({"error": "bad_verification_code"}),
    })
}

async fn user(State(shared): State<Arc<Shared>>, headers: HeaderMap) -> Json<Value> {
    assert!(headers["authorization"] == format!("Bearer {ACCESS_TOKEN}") && headers.contains_key("user-agent"));
    Json(shared.user.lock().expect("not poisoned").clone())
}
