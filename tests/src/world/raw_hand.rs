//! The hand's end of a link, driven frame by frame, for what the real hand would never send.

use futures_util::{SinkExt, StreamExt};
use manyhands_protocol::{
    address::BrainUrl,
    frame::Frame,
    handshake::{Challenge, Proof, Verdict},
    key::SecretKey,
    message::{FromHand, Offer},
};
use tokio::net::TcpStream;
use tokio_tungstenite::{
    WebSocketStream, client_async_with_config,
    tungstenite::{Message, protocol::WebSocketConfig},
};

use super::World;
use crate::{SampleRepo, within};

pub struct RawHand {
    pub challenge: Challenge,
    pub socket: WebSocketStream<TcpStream>,
    brain: BrainUrl,
}

impl RawHand {
    pub async fn dial(world: &World) -> Self {
        Self::dial_as(world, world.public_url()).await
    }

    /// Reaches the world's newest replica, but believes and says in `Host` that it is at `url`.
    pub async fn dial_as(world: &World, url: &str) -> Self {
        let brain: BrainUrl = url.parse().expect("a brain's URL");
        let stream = TcpStream::connect(world.brain.address).await.expect("the replica listens");
        let small = WebSocketConfig::default().read_buffer_size(4096);
        let (mut socket, _) = client_async_with_config(brain.link(), stream, Some(small)).await.expect("a websocket");
        Self { challenge: next_frame(&mut socket).await.expect("a challenge"), socket, brain }
    }

    /// Has a new key approved as a shared machine's.
    pub async fn approved_key(world: &World) -> SecretKey {
        let key = SecretKey::generate();
        assert_eq!(Self::dial(world).await.prove(&key).await, Verdict::Pending);
        world.cli(&["machines", "approve", &key.public().fingerprint().to_string(), "--shared"]).await.ok();
        key
    }

    /// A link on which the sample repository is on offer.
    pub async fn online(world: &World, key: &SecretKey) -> Self {
        let mut hand = Self::dial(world).await;
        assert_eq!(hand.prove(key).await, Verdict::Approved);
        hand.send(&Self::offer()).await;
        world.machine(&key.public().fingerprint().to_string(), "be online", |it| it["online"] == true).await;
        hand
    }

    pub fn offer() -> FromHand {
        let repos = vec![SampleRepo::NAME.into()];
        FromHand::Offer(Offer {
            repos,
            slots: 3,
            confined: true,
            unavailable: None,
            platform: "test".into(),
            remotes: [].into(),
        })
    }

    pub fn proof(&self, key: &SecretKey) -> Proof {
        self.challenge.answer(key, &self.brain, "raw hand").expect("both speak one version")
    }

    pub async fn prove(&mut self, key: &SecretKey) -> Verdict {
        self.present(&self.proof(key)).await
    }

    pub async fn present(&mut self, proof: &Proof) -> Verdict {
        self.send(proof).await;
        self.receive().await.expect("a verdict")
    }

    pub async fn send(&mut self, frame: &impl Frame) {
        self.send_bytes(frame.encode().expect("a frame within its limit")).await;
    }

    /// The brain may have hung up already, which the next `receive` shows.
    pub async fn send_bytes(&mut self, bytes: Vec<u8>) {
        let _ = self.socket.send(Message::binary(bytes)).await;
    }

    /// The next frame, or `None` once the brain has hung up. Pings are answered meanwhile.
    pub async fn receive<F: Frame>(&mut self) -> Option<F> {
        next_frame(&mut self.socket).await
    }
}

async fn next_frame<F: Frame>(socket: &mut WebSocketStream<TcpStream>) -> Option<F> {
    within("a frame or the end of the link", async {
        loop {
            if let Message::Binary(bytes) = socket.next().await?.ok()? {
                return Some(F::decode(&bytes).expect("the expected kind of frame"));
            }
        }
    })
    .await
}
