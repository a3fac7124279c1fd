//! How Feishu's events travel: encrypted and signed, or in protobuf frames.

use aes::cipher::{BlockModeEncrypt, KeyIvInit, block_padding::Pkcs7};
use axum::extract::ws;
use base64::{Engine, prelude::BASE64_STANDARD};
use prost::Message;
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::delivery::Heard;

pub const APP_ID: &str = "cli_fake";
pub const ENCRYPT_KEY: &str = "encrypt-key-of-the-fake";
pub const VERIFICATION_TOKEN: &str = "verification-token-of-the-fake";
const SERVICE: i32 = 7;

/// Every field is optional here, so that a required one is seen to be missing.
#[derive(Clone, PartialEq, Message)]
struct Frame {
    #[prost(uint64, optional, tag = 1)]
    seq_id: Option<u64>,
    #[prost(uint64, optional, tag = 2)]
    log_id: Option<u64>,
    #[prost(int32, optional, tag = 3)]
    service: Option<i32>,
    #[prost(int32, optional, tag = 4)]
    method: Option<i32>,
    #[prost(message, repeated, tag = 5)]
    headers: Vec<Pair>,
    #[prost(bytes = "vec", optional, tag = 8)]
    payload: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
struct Pair {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(string, tag = 2)]
    value: String,
}

fn frame(method: i32, headers: &[(&str, &str)], payload: &[u8]) -> ws::Message {
    let headers = headers.iter().map(|&(key, value)| Pair { key: key.into(), value: value.into() }).collect();
    let (seq_id, log_id, service) = (Some(0), Some(0), Some(SERVICE));
    let frame = Frame { seq_id, log_id, service, method: Some(method), headers, payload: Some(payload.into()) };
    ws::Message::binary(frame.encode_to_vec())
}

/// `event` has its `type` and its `body`.
pub fn wrap(id: &str, event: &Value) -> Value {
    let header = json!({"event_id": id, "event_type": event["type"], "token": VERIFICATION_TOKEN, "app_id": APP_ID});
    json!({"schema": "2.0", "header": header, "event": event["body"]})
}

pub fn encrypt(payload: &Value) -> String {
    let iv = fastrand::u128(..).to_le_bytes();
    let cipher = cbc::Encryptor::<aes::Aes256>::new_from_slices(&Sha256::digest(ENCRYPT_KEY), &iv).expect("a key");
    let sealed = [&iv[..], &cipher.encrypt_padded_vec::<Pkcs7>(payload.to_string().as_bytes())].concat();
    json!({"encrypt": BASE64_STANDARD.encode(sealed)}).to_string()
}

pub fn seal(request: RequestBuilder, payload: &Value) -> RequestBuilder {
    let body = encrypt(payload);
    let (time, nonce) = (chrono::Utc::now().timestamp(), fastrand::u32(..));
    request
        .header("x-lark-request-timestamp", time)
        .header("x-lark-request-nonce", nonce)
        .header("x-lark-signature", hex::encode(Sha256::digest(format!("{time}{nonce}{ENCRYPT_KEY}{body}"))))
        .body(body)
}

/// Two parts, the second first.
pub fn frames(id: &str, payload: &Value) -> Vec<ws::Message> {
    let payload = payload.to_string();
    let (first, second) = payload.as_bytes().split_at(payload.len() / 2);
    let headers = |seq| [("type", "event"), ("message_id", id), ("trace_id", id), ("sum", "2"), ("seq", seq)];
    vec![frame(1, &headers("1"), second), frame(1, &headers("0"), first)]
}

pub fn hear(message: &ws::Message) -> Heard {
    let heard = if let ws::Message::Binary(bytes) = message { Frame::decode(&bytes[..]).ok() } else { None };
    let Some(heard @ Frame { seq_id: Some(_), log_id: Some(_), service: Some(SERVICE), .. }) = heard else {
        return Heard::Wrong(format!("not a whole frame for this service: {message:?}"));
    };
    let header = |key: &str| heard.headers.iter().find(|pair| pair.key == key).map(|pair| &*pair.value);
    let payload: Value = serde_json::from_slice(heard.payload.as_deref().unwrap_or_default()).unwrap_or_default();
    match (heard.method, header("type"), header("message_id")) {
        (Some(0), Some("ping"), _) => Heard::Answer(frame(0, &[("type", "pong")], config().to_string().as_bytes())),
        (Some(1), Some("event"), Some(id)) if payload["code"] == 200 => Heard::Acknowledgement(id.into()),
        _ => Heard::Wrong(format!("neither a ping nor an acknowledgement: {heard:?}")),
    }
}

pub fn config() -> Value {
    json!({"ReconnectCount": -1, "ReconnectInterval": 120, "ReconnectNonce": 30, "PingInterval": 1})
}
