//! What stands between clients and servers in a company: a CONNECT proxy, and a front that ends TLS.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, copy_bidirectional, split},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::TestCa;

/// A listener on loopback that passes every connection to one server. It stops listening when dropped.
pub struct Proxy {
    pub address: SocketAddr,
    heads: Arc<Mutex<Vec<String>>>,
    acceptor: JoinHandle<()>,
}

impl Proxy {
    /// Answers CONNECT with a tunnel to `target`, whichever host was named.
    pub async fn tunnelling_to(target: SocketAddr) -> Self {
        Self::serve(move |caller, heads| async move {
            let (mut caller, mut head) = (BufReader::new(caller), String::new());
            while caller.read_line(&mut head).await? > 2 {}
            heads.lock().expect("no holder of this lock panics").push(head);
            caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            copy_bidirectional(&mut caller, &mut TcpStream::connect(target).await?).await
        })
        .await
    }

    /// Speaks TLS to callers and plain TCP to `target`.
    pub async fn ending_tls_for(target: SocketAddr, ca: &TestCa) -> Self {
        let tls = TlsAcceptor::from(ca.server_config());
        Self::serve(move |caller, _| {
            let handshake = tls.accept(caller);
            async move { copy_bidirectional(&mut handshake.await?, &mut TcpStream::connect(target).await?).await }
        })
        .await
    }

    /// Speaks TLS on both sides of a protocol of lines, and passes the server's through `edit`, which hangs up by
    /// returning None.
    pub async fn editing_lines_of(
        target: SocketAddr,
        ca: &TestCa,
        edit: impl Fn(String) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let (tls, edit) = (TlsAcceptor::from(ca.server_config()), Arc::new(edit));
        let connector = TlsConnector::from(Arc::new(ca.client_config()));
        Self::serve(move |caller, heard| {
            let (handshake, connector, edit) = (tls.accept(caller), connector.clone(), edit.clone());
            async move {
                let server = connector.connect(target.ip().into(), TcpStream::connect(target).await?).await?;
                let ((from_caller, to_caller), (from_server, to_server)) = (split(handshake.await?), split(server));
                let record = |line: String| {
                    heard.lock().expect("no holder of this lock panics").push(line.clone());
                    Some(line)
                };
                tokio::select! {
                    ended = copy_lines(from_caller, to_server, record) => ended,
                    ended = copy_lines(from_server, to_caller, &*edit) => ended,
                }
            }
        })
        .await
    }

    /// The head of each CONNECT request so far, or each line that callers have sent.
    pub fn requests(&self) -> Vec<String> {
        self.heads.lock().expect("no holder of this lock panics").clone()
    }

    async fn serve<F, T: Send + 'static>(
        carry: impl Fn(TcpStream, Arc<Mutex<Vec<String>>>) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = io::Result<T>> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let (address, heads) = (listener.local_addr().expect("a bound address"), Arc::<Mutex<Vec<String>>>::default());
        let shared = Arc::clone(&heads);
        let acceptor = tokio::spawn(async move {
            while let Ok((caller, _)) = listener.accept().await {
                tokio::spawn(carry(caller, shared.clone()));
            }
        });
        Self { address, heads, acceptor }
    }
}

async fn copy_lines(
    from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    edit: impl Fn(String) -> Option<String>,
) -> io::Result<()> {
    let mut lines = BufReader::new(from).lines();
    while let Some(line) = lines.next_line().await?.and_then(&edit) {
        to.write_all(format!("{line}\r\n").as_bytes()).await?;
        to.flush().await?;
    }
    Ok(())
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.acceptor.abort();
    }
}
