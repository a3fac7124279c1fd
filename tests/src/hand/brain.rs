//! A brain that speaks the real protocol and decides nothing: the test says what it sends.

use std::{
    collections::VecDeque,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use futures_util::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use manyhands_protocol::{
    address::BrainUrl,
    frame::Frame,
    handshake::{Challenge, Proof, Verdict},
    message::{FromHand, Offer, ToHand},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    task::JoinHandle,
};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::{
    WebSocketStream, accept_hdr_async,
    tungstenite::{
        Message,
        handshake::server::{Request, Response},
    },
};

use crate::{Relay, TestCa, within};

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

type Socket = WebSocketStream<Box<dyn Stream>>;

pub struct FakeBrain {
    pub url: String,
    /// The network between the two, if the test asked for one that can fail.
    pub relay: Option<Relay>,
    pub address: SocketAddr,
    door: Arc<Mutex<Door>>,
    links: mpsc::UnboundedReceiver<Link>,
    acceptor: JoinHandle<()>,
}

/// How handshakes go.
pub struct Door {
    pub verdict: Verdict,
    pub version: u32,
    /// The `Date` header.
    pub date: String,
    /// Every proof that was valid.
    pub proofs: Vec<Proof>,
}

impl FakeBrain {
    pub async fn start() -> Self {
        Self::serve(None, false).await
    }

    pub async fn with_tls(ca: &TestCa) -> Self {
        Self::serve(Some(ca.server_config().into()), false).await
    }

    pub async fn behind_a_relay() -> Self {
        Self::serve(None, true).await
    }

    async fn serve(tls: Option<TlsAcceptor>, is_relayed: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let address = listener.local_addr().expect("a bound address");
        let relay = if is_relayed { Some(Relay::to(address).await) } else { None };
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", relay.as_ref().map_or(address, Relay::address));
        let date = chrono::Utc::now().format("%a, %d %b %Y %T GMT").to_string();
        let door = Door { date, verdict: Verdict::Approved, version: manyhands_protocol::VERSION, proofs: Vec::new() };
        let (door, (arrivals, links)) = (Arc::new(Mutex::new(door)), mpsc::unbounded_channel());
        let (shared, public): (_, BrainUrl) = (door.clone(), url.parse().expect("a URL"));
        let acceptor = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (tls, door, public, arrivals) = (tls.clone(), shared.clone(), public.clone(), arrivals.clone());
                tokio::spawn(async move {
                    greet(stream, tls, &door, &public).await.map(|link| arrivals.send(link).is_ok())
                });
            }
        });
        Self { url, relay, address, door, links, acceptor }
    }

    pub fn door<T>(&self, look: impl FnOnce(&mut Door) -> T) -> T {
        look(&mut self.door.lock().expect("no holder of this lock panics"))
    }

    /// The next connection that was approved and made its offer.
    pub async fn link(&mut self) -> Link {
        within("the hand to connect", self.links.recv()).await.expect("the acceptor runs")
    }
}

impl Drop for FakeBrain {
    fn drop(&mut self) {
        self.acceptor.abort();
    }
}

async fn greet(stream: TcpStream, tls: Option<TlsAcceptor>, door: &Mutex<Door>, public: &BrainUrl) -> Result<Link> {
    let door = || door.lock().expect("no holder of this lock panics");
    stream.set_nodelay(true)?;
    let stream: Box<dyn Stream> = match tls {
        Some(tls) => Box::new(tls.accept(stream).await?),
        None => Box::new(stream),
    };

    let add_date = |_: &Request, mut response: Response| {
        response.headers_mut().insert("date", door().date.parse().expect("a header"));
        Ok(response)
    };
    let (mut sink, mut stream) = accept_hdr_async(stream, add_date).await?.split();
    let challenge = Challenge { version: door().version, ..Challenge::fresh() };
    sink.send(Message::binary(challenge.encode()?)).await?;
    let proof: Proof = receive(&mut stream).await.context("no proof")?;
    challenge.check(&proof, public)?;
    door().proofs.push(proof);
    let verdict = door().verdict.clone();
    sink.send(Message::binary(verdict.encode()?)).await?;
    anyhow::ensure!(verdict == Verdict::Approved);
    let FromHand::Offer(offer) = receive(&mut stream).await.context("it only came to join")? else {
        panic!("the first frame must be the offer");
    };
    // Reading goes on while the test does other things, so that pings are answered.
    let (arrivals, frames) = mpsc::unbounded_channel();
    let reader = tokio::spawn(async move {
        while let Some(frame) = receive(&mut stream).await {
            let _ = arrivals.send(frame);
        }
    });
    Ok(Link { offer, passed_over: VecDeque::new(), sink, frames, reader })
}

async fn receive<T: Frame>(stream: &mut SplitStream<Socket>) -> Option<T> {
    loop {
        if let Message::Binary(bytes) = stream.next().await?.ok()? {
            return Some(T::decode(&bytes).expect("the hand sends well-formed frames"));
        }
    }
}

/// One approved connection. Dropping it hangs up.
pub struct Link {
    /// The first offer.
    pub offer: Offer,
    /// Frames that have come and that nobody has waited for.
    pub passed_over: VecDeque<FromHand>,
    sink: SplitSink<Socket, Message>,
    frames: mpsc::UnboundedReceiver<FromHand>,
    reader: JoinHandle<()>,
}

impl Link {
    pub async fn send(&mut self, frame: ToHand) {
        self.send_bytes(frame.encode().expect("a frame within the limit")).await.expect("an open link");
    }

    pub async fn send_bytes(&mut self, bytes: Vec<u8>) -> Result<()> {
        Ok(self.sink.send(Message::binary(bytes)).await?)
    }

    /// Waits for the first frame that `pick` takes.
    pub async fn expect<T>(&mut self, what: &str, pick: impl Fn(&FromHand) -> Option<T>) -> T {
        if let Some((index, found)) = self.passed_over.iter().enumerate().find_map(|(i, frame)| Some((i, pick(frame)?)))
        {
            self.passed_over.remove(index);
            return found;
        }
        loop {
            let frame =
                within(what, self.frames.recv()).await.unwrap_or_else(|| panic!("the hand hung up before {what}"));
            match pick(&frame) {
                Some(found) => return found,
                None => self.passed_over.push_back(frame),
            }
        }
    }

    /// The next frame, however long it takes.
    pub async fn next(&mut self) -> Option<FromHand> {
        self.frames.recv().await
    }

    pub async fn next_offer(&mut self) -> Offer {
        self.expect("a new offer", |frame| if let FromHand::Offer(offer) = frame { Some(offer.clone()) } else { None })
            .await
    }

    pub async fn closed(&mut self) {
        while let Some(frame) = within("the hand to hang up", self.frames.recv()).await {
            self.passed_over.push_back(frame);
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.reader.abort();
    }
}
