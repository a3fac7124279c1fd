//! The long connection: protobuf frames on a websocket.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Context;
use prost::Message as _;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};
use url::Url;

use super::api::Api;
use crate::{
    net::Dialer,
    source::{
        Fault,
        socket::{MAX_MESSAGE_BYTES, Message, Socket},
    },
    text::parse_json,
};

const CONTROL: i32 = 0;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Frame {
    #[prost(uint64, required, tag = 1)]
    sequence: u64,
    #[prost(uint64, required, tag = 2)]
    log: u64,
    #[prost(int32, required, tag = 3)]
    service: i32,
    #[prost(int32, required, tag = 4)]
    method: i32,
    #[prost(message, repeated, tag = 5)]
    headers: Vec<Header>,
    #[prost(string, optional, tag = 6)]
    payload_encoding: Option<String>,
    #[prost(string, optional, tag = 7)]
    payload_type: Option<String>,
    #[prost(bytes = "vec", optional, tag = 8)]
    payload: Option<Vec<u8>>,
    #[prost(string, optional, tag = 9)]
    new_log: Option<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Header {
    #[prost(string, required, tag = 1)]
    key: String,
    #[prost(string, required, tag = 2)]
    value: String,
}

impl Frame {
    fn ping(service: i32) -> Self {
        Self { service, headers: vec![Header { key: "type".into(), value: "ping".into() }], ..Self::default() }
    }

    fn header(&self, key: &str) -> &str {
        self.headers.iter().find(|header| header.key == key).map_or("", |header| &header.value)
    }
}

/// The parts of events that came split, by message id and position.
#[derive(Default)]
struct Parts {
    events: BTreeMap<String, BTreeMap<usize, Vec<u8>>>,
    bytes: usize,
}

impl Parts {
    /// The whole payload, once this frame completes it.
    fn add(&mut self, frame: &mut Frame) -> Option<Vec<u8>> {
        const OVERHEAD: usize = 200;
        let part = frame.payload.take().unwrap_or_default();
        let (count, position) = (frame.header("sum").parse().unwrap_or(1), frame.header("seq").parse().unwrap_or(0));
        if count <= 1 {
            return Some(part);
        }
        // What is dropped here was never acknowledged, and so comes again.
        if self.bytes > 2 * MAX_MESSAGE_BYTES {
            *self = Self::default();
        }
        let id = frame.header("message_id");
        self.bytes += part.len() + id.len() + OVERHEAD;
        let parts = self.events.entry(id.into()).or_default();
        parts.extend((position < count).then_some((position, part)));
        if parts.len() < count {
            return None;
        }
        let whole = self.events.remove(id)?.into_values().flatten().collect();
        self.bytes = if self.events.is_empty() { 0 } else { self.bytes };
        Some(whole)
    }
}

pub struct Connection {
    socket: Socket,
    service: i32,
    ping_every: Duration,
    ping_at: Instant,
    parts: Parts,
}

fn ping_interval(config: &Value) -> Option<Duration> {
    config["PingInterval"].as_u64().map(|seconds| Duration::from_secs(seconds.clamp(1, 3600)))
}

impl Connection {
    pub async fn open(api: &Api, dialer: &Dialer) -> Result<Self, Fault> {
        let endpoint = api.endpoint().await?;
        let url: Url =
            endpoint["URL"].as_str().unwrap_or_default().parse().context("Feishu gave no websocket's URL")?;
        let service = url.query_pairs().find(|(name, _)| name == "service_id").and_then(|(_, id)| id.parse().ok());
        Ok(Self {
            socket: Socket::open(dialer, &url).await?,
            service: service.unwrap_or_default(),
            ping_every: ping_interval(&endpoint["ClientConfig"]).unwrap_or(Duration::from_secs(120)),
            ping_at: Instant::now(),
            parts: Parts::default(),
        })
    }

    /// The next whole event, and the frame to acknowledge it with. None once Feishu has closed the connection.
    pub async fn next_event(&mut self) -> Result<Option<(Frame, Value)>, Fault> {
        loop {
            if Instant::now() >= self.ping_at {
                self.ping_at = Instant::now() + self.ping_every;
                self.send(&Frame::ping(self.service)).await?;
            }
            let Ok(heard) = timeout_at(self.ping_at, self.socket.next()).await else { continue };
            let Some(bytes) = heard? else { return Ok(None) };
            let mut frame = Frame::decode(bytes).context("Feishu sent a frame that cannot be read")?;
            let Some(payload) = self.parts.add(&mut frame) else { continue };
            let payload: Value = parse_json(&payload).unwrap_or_default();
            if frame.method == CONTROL {
                self.ping_every = ping_interval(&payload).unwrap_or(self.ping_every);
            } else if frame.header("type") == "event" {
                return Ok(Some((frame, payload)));
            }
        }
    }

    pub async fn acknowledge(&mut self, frame: Frame) -> Result<(), Fault> {
        self.send(&Frame { payload: Some(br#"{"code":200}"#.into()), ..frame }).await
    }

    async fn send(&mut self, frame: &Frame) -> Result<(), Fault> {
        self.socket.send(Message::binary(frame.encode_to_vec())).await
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_ping_is_the_same_bytes_as_from_larks_sdk() {
        assert_eq!(hex::encode(Frame::ping(1).encode_to_vec()), "08001000180120002a0c0a0474797065120470696e67");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn parts_of_two_events_join_in_any_order(order in Just(Vec::from_iter(0..8u8)).prop_shuffle()) {
            let mut parts = Parts::default();
            let frames = order.iter().map(|number| {
                let headers = [("message_id", number / 4), ("sum", 4), ("seq", number % 4)];
                let headers = headers.map(|(key, value)| Header { key: key.into(), value: value.to_string() });
                Frame { headers: headers.into(), payload: Some(vec![*number]), ..Frame::default() }
            });
            let mut whole: Vec<_> = frames.filter_map(|mut frame| parts.add(&mut frame)).collect();
            whole.sort();
            prop_assert_eq!(whole, [[0, 1, 2, 3], [4, 5, 6, 7]]);
            prop_assert_eq!(parts.bytes, 0);
        }
    }
}
