//! Brings an event to the agent, by a webhook or a socket, until it is acknowledged.

use std::{collections::HashMap, time::Duration};

use axum::{
    extract::{
        Query, State, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::Value;
use tokio::{
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};

use super::{Road, Service, Shared, feishu_wire, slack};
use crate::tls::http_client;

const ANSWER_WITHIN: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_millis(250);
const MAX_TRIES: usize = 200;

enum Order {
    Send(Value, oneshot::Sender<()>),
    SayGoodbye,
}

#[derive(Clone)]
pub struct Socket(mpsc::UnboundedSender<Order>);

impl Socket {
    /// Dropping it closes it.
    pub fn close(self, politely: bool) {
        if politely {
            self.0.send(Order::SayGoodbye).ok();
        }
    }
}

/// What a client has sent on a socket.
pub enum Heard {
    Acknowledgement(String),
    Answer(Message),
    Wrong(String),
}

pub async fn deliver(shared: &Shared, event: Value) {
    if let Some(held) = &mut shared.lock().held {
        return held.push(event);
    }
    for _copy in 0..2 {
        let id = format!("Ev{}", fastrand::u64(..));
        for tries in 0..MAX_TRIES {
            match attempt(shared, &id, &event, tries).await {
                Some(true) => break,
                None if tries == 0 => return,
                _ => sleep(RETRY_AFTER).await,
            }
        }
    }
}

/// Whether it was acknowledged. None if there is no socket to send it on.
async fn attempt(shared: &Shared, id: &str, event: &Value, tries: usize) -> Option<bool> {
    let (service, road, url) = {
        let state = shared.lock();
        (state.service, state.road, state.webhook.clone())
    };
    let payload = if service == Service::Slack { slack::wrap(id, event) } else { feishu_wire::wrap(id, event) };
    if road == Road::Socket {
        let (acknowledge, acknowledged) = oneshot::channel();
        fastrand::choice(&shared.lock().sockets)?.0.send(Order::Send(payload, acknowledge)).ok();
        return Some(matches!(timeout(ANSWER_WITHIN, acknowledged).await, Ok(Ok(()))));
    }
    let request = http_client(None).post(url).timeout(ANSWER_WITHIN).header("content-type", "application/json");
    let request = match service {
        Service::Slack => slack::sign(request, &payload, tries),
        Service::Feishu => feishu_wire::seal(request, &payload),
    };
    let Ok(response) = request.send().await else { return Some(false) };
    if response.status().is_client_error() {
        shared.lock().complaints.push(format!("{} for {payload}", response.status()));
        return Some(true);
    }
    Some(response.status() == StatusCode::OK)
}

pub async fn accept(
    State(shared): State<Shared>,
    Query(query): Query<HashMap<String, String>>,
    upgrade: WebSocketUpgrade,
) -> Response {
    let mut state = shared.lock();
    let Some(ticket) = state.socket_tickets.iter().position(|ticket| Some(ticket) == query.get("ticket")) else {
        return StatusCode::FORBIDDEN.into_response();
    };
    state.socket_tickets.remove(ticket);
    let (socket, orders) = mpsc::unbounded_channel();
    state.sockets.push(Socket(socket));
    state.sockets_opened += 1;
    state.most_sockets = state.most_sockets.max(state.sockets.len());
    let (shared, service) = (shared.clone(), state.service);
    upgrade.on_upgrade(async move |socket| {
        serve(&shared, service, socket, orders).await.ok();
        shared.lock().sockets.retain(|socket| !socket.0.is_closed());
    })
}

async fn serve(
    shared: &Shared,
    service: Service,
    mut socket: WebSocket,
    mut orders: mpsc::UnboundedReceiver<Order>,
) -> Result<(), axum::Error> {
    let is_slack = service == Service::Slack;
    if is_slack {
        socket.send(Message::text(slack::HELLO)).await?;
    }
    let mut unacknowledged: HashMap<String, oneshot::Sender<()>> = HashMap::new();
    loop {
        tokio::select! {
            order = orders.recv() => match order {
                None => return Ok(()),
                Some(Order::SayGoodbye) => {
                    return socket.send(if is_slack { Message::text(slack::GOODBYE) } else { Message::Close(None) }).await;
                }
                Some(Order::Send(payload, acknowledge)) => {
                    let id = fastrand::u64(..).to_string();
                    for frame in if is_slack { slack::frames(&id, payload) } else { feishu_wire::frames(&id, &payload) } {
                        socket.send(frame).await?;
                    }
                    unacknowledged.insert(id, acknowledge);
                }
            },
            heard = socket.recv() => match heard.transpose()? {
                None | Some(Message::Close(_)) => return Ok(()),
                Some(Message::Ping(_) | Message::Pong(_)) => {}
                Some(frame) => match if is_slack { slack::hear(&frame) } else { feishu_wire::hear(&frame) } {
                    Heard::Acknowledgement(id) => drop(unacknowledged.remove(&id).map(|waiting| waiting.send(()))),
                    Heard::Answer(answer) => socket.send(answer).await?,
                    Heard::Wrong(why) => shared.lock().complaints.push(why),
                },
            },
        }
    }
}
