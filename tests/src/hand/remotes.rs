//! Real git servers on loopback: OpenSSH, and `git http-backend` behind TLS with a password.

use std::{
    fs,
    net::SocketAddr,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    process::Stdio,
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::DefaultBodyLimit,
    http::{HeaderMap, Method, Response, Uri},
    serve::Listener,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use tempfile::TempDir;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    process::Command,
    task::JoinHandle,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::{TestCa, clean_command, run};

pub struct SshServer {
    port: u16,
    folder: TempDir,
    acceptor: JoinHandle<()>,
}

impl SshServer {
    /// It admits one key, as the user who runs the tests.
    pub async fn start() -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        for key in ["host", "admitted", "stranger"] {
            run(clean_command("ssh-keygen", folder.path()).args(["-q", "-t", "ed25519", "-N", "", "-f", key]))
                .await
                .ok();
        }
        let (path, host_key) =
            (folder.path().display(), fs::read_to_string(folder.path().join("host.pub")).expect("a key"));
        let settings = format!(
            "HostKey {path}/host\nAuthorizedKeysFile {path}/admitted.pub\nStrictModes no\nPermitUserRC no\nAuthenticationMethods publickey\n"
        );
        fs::write(folder.path().join("sshd_config"), settings).expect("a writable folder");
        fs::write(folder.path().join("known_hosts"), format!("* {host_key}")).expect("a writable folder");
        if rustix::process::getuid().is_root() {
            // As root sshd wants this empty folder, which its service would have made.
            fs::create_dir_all("/run/sshd").expect("root can write in /run");
        }

        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let (port, home) = (listener.local_addr().expect("a bound address").port(), folder.path().to_owned());
        let acceptor = tokio::spawn(async move {
            let mut sessions = Vec::new();
            while let Ok((caller, _)) = listener.accept().await {
                let caller = caller.into_std().expect("a socket");
                caller.set_nonblocking(false).expect("a socket");
                let mut sshd = Command::from(clean_command("/usr/sbin/sshd", &home));
                sshd.args(["-i", "-E", "log", "-f"]).arg(home.join("sshd_config")).kill_on_drop(true);
                sshd.stdin(OwnedFd::from(caller.try_clone().expect("a socket"))).stdout(OwnedFd::from(caller));
                sessions.push(sshd.spawn().expect("openssh-server is installed"));
            }
        });
        Self { port, folder, acceptor }
    }

    pub fn url(&self, repository: &Path) -> String {
        format!("ssh://127.0.0.1:{}{}", self.port, repository.display())
    }

    /// For `core.sshCommand`. `key` is `admitted` or `stranger`.
    pub fn client(&self, key: &str) -> String {
        let path = self.folder.path().display();
        format!("ssh -F none -o IdentitiesOnly=yes -o UserKnownHostsFile={path}/known_hosts -i {path}/{key}")
    }
}

impl Drop for SshServer {
    fn drop(&mut self) {
        self.acceptor.abort();
    }
}

pub struct HttpsServer {
    pub address: SocketAddr,
    pub ca: TestCa,
    server: JoinHandle<()>,
}

impl HttpsServer {
    pub const CREDENTIALS: &str = "ada:correct-horse";

    /// Serves the repositories in a folder.
    pub async fn start(root: &Path) -> Self {
        let (ca, root) = (TestCa::create(), root.to_owned());
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let address = listener.local_addr().expect("a bound address");
        let app = Router::new().fallback(move |method, uri, headers, body| backend(root, method, uri, headers, body));
        let serving =
            axum::serve(TlsListener(listener, ca.server_config().into()), app.layer(DefaultBodyLimit::disable()));
        Self { address, ca, server: tokio::spawn(async { serving.await.expect("it serves for ever") }) }
    }
}

impl Drop for HttpsServer {
    fn drop(&mut self) {
        self.server.abort();
    }
}

struct TlsListener(TcpListener, TlsAcceptor);

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, address) = Listener::accept(&mut self.0).await;
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

async fn backend(root: PathBuf, method: Method, uri: Uri, headers: HeaderMap, body: Bytes) -> Response<Body> {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if header("authorization") != format!("Basic {}", STANDARD.encode(HttpsServer::CREDENTIALS)) {
        let refusal = Response::builder().status(401).header("www-authenticate", "Basic realm=\"git\"");
        return refusal.body(Body::empty()).expect("a response");
    }
    let mut git = Command::from(clean_command("git", &root));
    git.arg("http-backend").env("GIT_PROJECT_ROOT", &root).stdin(Stdio::piped()).stdout(Stdio::piped()).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", "ada"),
        ("REQUEST_METHOD", method.as_str()),
        ("PATH_INFO", uri.path()),
        ("QUERY_STRING", uri.query().unwrap_or_default()),
        ("CONTENT_TYPE", header("content-type")),
        ("HTTP_CONTENT_ENCODING", header("content-encoding")),
        ("HTTP_GIT_PROTOCOL", header("git-protocol")),
    ]);
    let mut git = git.spawn().expect("git is installed");
    git.stdin.take().expect("it is piped").write_all(&body).await.expect("git reads its request");
    let output = git.wait_with_output().await.expect("git ends").stdout;
    let head_end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").expect("a head");
    let mut response = Response::builder();
    for (name, value) in String::from_utf8_lossy(&output[..head_end]).lines().filter_map(|line| line.split_once(": ")) {
        response = if name == "Status" { response.status(&value[..3]) } else { response.header(name, value) };
    }
    response.body(output[head_end + 4..].to_vec().into()).expect("a response")
}
