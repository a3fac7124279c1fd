//! How a sandbox reaches the proxy.
//!
//! Under bubblewrap the runner opens ports in the sandbox's own network namespace and hands them to the daemon, so no
//! other process can reach them and no byte takes an extra hop. Elsewhere loopback is shared, so the daemon opens a
//! port there and asks for a password.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::Stdio,
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::future::select_all;
use http::HeaderValue;
use rustix::{
    io::FdFlags,
    net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage},
    process::{Resource, getrlimit, setrlimit},
};
use tokio::{task::JoinSet, time::sleep};

use super::{Caller, connection};
use crate::{
    policy::{self, Destination, Host, Policy},
    sandbox::{Backend, Plan},
};

/// Above the ports that Linux hands out by itself.
const INSIDE: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 61080);
/// More wait until one ends.
const MOST_CONNECTIONS: usize = 512;
/// Each connection takes two descriptors, and a usual limit is 1024. This is the most that macOS grants.
const DESCRIPTORS: u64 = 10_240;

const PROXY_VARIABLES: &[&str] = &["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
const ROOTS_VARIABLES: &[&str] = &[
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

/// The part of a plan that follows from the policy, so that a change to it starts a new sandbox.
pub fn plan_for(plan: &mut Plan, policy: &Policy, repo: &str) {
    for (name, _) in policy.secrets(repo) {
        plan.set(name, policy::placeholder(repo, name));
    }
    let secrets = policy.repos.values().flat_map(|repo| repo.secrets.values());
    secrets.filter_map(|secret| secret.file.as_ref()).for_each(|file| plan.hide(file));
    // Programs do not use a proxy for loopback, so an allowed port of the machine's appears on the sandbox's own.
    let loopback = policy.hosts(repo).filter(|rule| rule.host.is_loopback());
    plan.forwarded = loopback.filter_map(|it| Some(Destination { host: it.host.clone(), port: it.port? })).collect();
}

pub struct Door {
    pub caller: Rc<Caller>,
    forwarded: Vec<Destination>,
    way: Way,
}

enum Way {
    /// Listeners will come over this socket.
    Namespace(UnixStream),
    Shared(TcpListener, HeaderValue),
}

/// What to start the runner with.
pub struct Fitting {
    pub arguments: Vec<String>,
    pub stdout: Stdio,
}

impl Door {
    /// Adds the way to the proxy to a plan that is about to be started.
    pub async fn fit(caller: &Rc<Caller>, plan: &mut Plan) -> Result<(Self, Fitting)> {
        caller.proxy.vault.learn(&caller.proxy.policy(), &caller.actor.repo).await;
        raise_descriptor_limit();
        let roots = plan.place(caller.proxy.authority()?.bundle(), "/sandbox/roots.pem", false);
        ROOTS_VARIABLES.iter().for_each(|name| plan.set(name, &roots));

        let (way, url, fitting) = if plan.backend == Backend::Bubblewrap {
            let (ours, theirs) = UnixStream::pair()?;
            let addresses = [INSIDE].into_iter().chain(plan.forwarded.iter().map(address_of));
            let arguments = addresses.map(|address| address.to_string()).collect();
            let fitting = Fitting { arguments, stdout: OwnedFd::from(theirs).into() };
            (Way::Namespace(ours), format!("http://{INSIDE}"), fitting)
        } else {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot open a port for the proxy")?;
            let (address, secret) = (listener.local_addr()?, manyhands_protocol::random_bytes::<16>());
            let user = format!("hand:{}", hex::encode(secret));
            plan.proxy_port = Some(address.port());
            let way = Way::Shared(listener, format!("Basic {}", STANDARD.encode(&user)).try_into()?);
            (way, format!("http://{user}@{address}"), Fitting { arguments: Vec::new(), stdout: Stdio::null() })
        };
        PROXY_VARIABLES.iter().for_each(|name| plan.set(name, &url));
        plan.set("NODE_USE_ENV_PROXY", "1");
        // Under Seatbelt a sandbox has no loopback of its own to keep direct.
        if plan.backend != Backend::Seatbelt {
            ["no_proxy", "NO_PROXY"].iter().for_each(|name| plan.set(name, "localhost,127.0.0.1,::1,sandbox"));
        }
        Ok((Self { caller: caller.clone(), forwarded: plan.forwarded.clone(), way }, fitting))
    }

    /// Call it once the runner is ready. Dropping the future ends every connection.
    pub async fn serve(self) -> io::Result<()> {
        let (listeners, password) = match self.way {
            Way::Namespace(socket) => (receive(&socket, 1 + self.forwarded.len()), None),
            Way::Shared(listener, password) => (vec![listener], Some(password)),
        };
        let mut ports = Vec::new();
        for listener in listeners {
            let address = listener.local_addr()?;
            let destination = self.forwarded.iter().find(|it| address != INSIDE && address_of(it) == address);
            listener.set_nonblocking(true)?;
            ports.push((tokio::net::TcpListener::from_std(listener)?, destination.filter(|_| password.is_none())));
        }
        let mut connections = JoinSet::new();
        while !ports.is_empty() {
            while connections.try_join_next().is_some() {}
            if connections.len() >= MOST_CONNECTIONS {
                connections.join_next().await;
            }
            let (accepted, index, _) = select_all(ports.iter().map(|(listener, _)| Box::pin(listener.accept()))).await;
            let Ok((client, _)) = accepted else {
                // Out of descriptors, most likely.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (_, caller) = (client.set_nodelay(true), self.caller.clone());
            match ports[index].1 {
                Some(to) => connections.spawn_local(connection::serve_forwarded(caller, client, to.clone())),
                None => connections.spawn_local(connection::serve_proxy(caller, client, password.clone())),
            };
        }
        Ok(())
    }
}

fn address_of(loopback: &Destination) -> SocketAddr {
    match loopback.host {
        Host::Address(address) => (address, loopback.port).into(),
        _ => (Ipv4Addr::LOCALHOST, loopback.port).into(),
    }
}

/// The runner's part, before it says that it is ready. A port that it may not open, one below 1024, is left out.
pub fn open_inside(addresses: &[SocketAddr]) -> Result<()> {
    for listener in addresses.iter().filter_map(|address| TcpListener::bind(address).ok()) {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, descriptors) = (SendAncillaryBuffer::new(&mut space), [listener.as_fd()]);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        net::sendmsg(io::stdout(), &[IoSlice::new(&[0])], &mut control, net::SendFlags::empty())?;
    }
    Ok(())
}

fn receive(socket: &UnixStream, most: usize) -> Vec<TcpListener> {
    let next = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::DONTWAIT).ok()?;
        let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = control.drain().next() else { return None };
        let listener = descriptors.next()?;
        rustix::io::fcntl_setfd(&listener, FdFlags::CLOEXEC).ok()?;
        Some(TcpListener::from(listener))
    };
    std::iter::from_fn(next).take(most).collect()
}

fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.current.map(|now| now.max(DESCRIPTORS).min(limit.maximum.unwrap_or(u64::MAX)));
    let _ = setrlimit(Resource::Nofile, limit);
}
