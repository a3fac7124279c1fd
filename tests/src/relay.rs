//! A TCP relay on loopback. It plays the load balancer in front of replicas, and the network that fails.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard},
};

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinHandle,
};

pub struct Relay {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    acceptor: JoinHandle<()>,
}

#[derive(Default)]
struct State {
    target: Option<SocketAddr>,
    /// One for each connection so far, saying whether it is frozen. Dropping it cuts the connection.
    switches: Vec<watch::Sender<bool>>,
    accepted: usize,
}

impl Relay {
    /// Until it is pointed somewhere, it hangs up on every caller.
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let address = listener.local_addr().expect("a bound address");
        let state = Arc::<Mutex<State>>::default();
        let acceptor = tokio::spawn(accept(listener, state.clone()));
        Self { address, state, acceptor }
    }

    pub async fn to(target: SocketAddr) -> Self {
        let relay = Self::start().await;
        relay.point_to(target);
        relay
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// New connections go there. Open ones stay where they are.
    pub fn point_to(&self, target: SocketAddr) {
        assert!(target.ip().is_loopback(), "tests talk only to their own servers");
        self.state().target = Some(target);
    }

    /// Closes both ends of the open connections. New ones work.
    pub fn cut(&self) {
        self.state().switches.clear();
    }

    /// An outage: cuts the open connections, and hangs up on new ones until the next `point_to`.
    pub fn unplug(&self) {
        self.state().target = None;
        self.cut();
    }

    /// The open connections pass nothing on, not even a close, as after a laptop's sleep. New ones work.
    pub fn freeze(&self) {
        self.set_frozen(true);
    }

    /// What was held back arrives now.
    pub fn thaw(&self) {
        self.set_frozen(false);
    }

    /// How many callers there have been, including those that were hung up on.
    pub fn accepted(&self) -> usize {
        self.state().accepted
    }

    fn set_frozen(&self, frozen: bool) {
        for switch in &self.state().switches {
            switch.send_replace(frozen);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder of this lock panics")
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.acceptor.abort();
        self.cut();
    }
}

async fn accept(listener: TcpListener, state: Arc<Mutex<State>>) {
    while let Ok((caller, _)) = listener.accept().await {
        let mut state = state.lock().expect("no holder of this lock panics");
        state.accepted += 1;
        if let Some(target) = state.target {
            let (switch, frozen) = watch::channel(false);
            state.switches.push(switch);
            tokio::spawn(carry(caller, target, frozen));
        }
    }
}

async fn carry(mut caller: TcpStream, target: SocketAddr, mut frozen: watch::Receiver<bool>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    caller.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let mut copying = std::pin::pin!(copy_bidirectional(&mut caller, &mut server));
    loop {
        let flowing = !*frozen.borrow_and_update();
        tokio::select! {
            biased;
            switched = frozen.changed() => if switched.is_err() { return Ok(()) },
            ended = &mut copying, if flowing => return ended.map(drop),
        }
    }
}
