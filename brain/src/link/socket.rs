//! A hand's websocket. Until its key is known to be approved, it takes only frames of a handshake's size.

use axum::{body::Body, extract::Request, response::Response};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use manyhands_protocol::limits;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        handshake::server::create_response_with_body,
        protocol::{Role, WebSocketConfig},
    },
};

pub type Socket = WebSocketStream<TokioIo<Upgraded>>;

/// The answer that opens a websocket, and the connection that follows it. None for any other request.
pub fn accept(mut request: Request) -> Option<(Response, OnUpgrade)> {
    let response = create_response_with_body(&request, Body::empty).ok()?;
    Some((response, hyper::upgrade::on(&mut request)))
}

pub async fn narrow(upgrade: OnUpgrade) -> hyper::Result<Socket> {
    Ok(with_limit(TokioIo::new(upgrade.await?), limits::HANDSHAKE_BYTES).await)
}

/// Only while the hand waits for its verdict, since what it had sent ahead would be dropped.
pub async fn widen(socket: Socket) -> Socket {
    with_limit(socket.into_inner(), limits::FRAME_BYTES).await
}

async fn with_limit(stream: TokioIo<Upgraded>, bytes: usize) -> Socket {
    // The default buffer of 128 KiB would be most of what an idle hand costs.
    let config = WebSocketConfig::default().read_buffer_size(8 << 10);
    let config = config.max_frame_size(Some(bytes)).max_message_size(Some(bytes));
    WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await
}
