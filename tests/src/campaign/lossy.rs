//! A relay to Postgres that can pass a commit on and lose its reply.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
};

use super::Tally;

/// ReadyForQuery with no transaction open: what came before it is committed.
const COMMITTED: &[u8] = b"Z\0\0\0\x05I";

/// What statements that commit hold: a transaction's end, a step's two saves, and a request at intake.
pub const MARKS: [&str; 5] = ["COMMIT", "COMMIT", r#"{"reply""#, r#"{"result""#, "Count for"];

type Armed = Arc<Mutex<Vec<&'static str>>>;

pub struct Lossy {
    pub address: SocketAddr,
    armed: Armed,
    acceptor: JoinHandle<()>,
}

impl Lossy {
    pub async fn start(postgres: SocketAddr, tally: Tally) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let (address, armed) = (listener.local_addr().expect("a bound address"), Armed::default());
        let shared = armed.clone();
        let acceptor = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, postgres, shared.clone(), tally.clone()));
            }
        });
        Self { address, armed, acceptor }
    }

    /// For the next commit whose statement holds `mark`.
    pub fn lose_a_reply_to(&self, mark: &'static str) {
        let mut armed = self.armed.lock().expect("not poisoned");
        if !armed.contains(&mark) {
            armed.push(mark);
        }
    }

    pub fn disarm(&self) {
        self.armed.lock().expect("not poisoned").clear();
    }
}

impl Drop for Lossy {
    fn drop(&mut self) {
        self.acceptor.abort();
    }
}

async fn carry(mut client: TcpStream, postgres: SocketAddr, armed: Armed, tally: Tally) -> std::io::Result<()> {
    let mut server = TcpStream::connect(postgres).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut asked, mut answered, mut hit) = (vec![0; 64 << 10], vec![0; 64 << 10], None);
    loop {
        tokio::select! {
            length = client.read(&mut asked) => {
                let bytes @ [_, ..] = &asked[..length?] else { return Ok(()) };
                let marks = armed.lock().expect("not poisoned").clone();
                let text = if marks.is_empty() { "".into() } else { String::from_utf8_lossy(bytes) };
                hit = marks.into_iter().find(|mark| text.contains(mark));
                server.write_all(bytes).await?;
            }
            length = server.read(&mut answered) => {
                let bytes @ [_, ..] = &answered[..length?] else { return Ok(()) };
                if let Some(mark) = hit.filter(|_| bytes.ends_with(COMMITTED)) {
                    armed.lock().expect("not poisoned").retain(|other| *other != mark);
                    tally.count("commit reply lost");
                    return Ok(());
                }
                client.write_all(bytes).await?;
            }
        }
    }
}
