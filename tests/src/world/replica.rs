//! One `brain serve`.

use std::{net::SocketAddr, process::Command};

use crate::Process;

pub struct Replica {
    pub process: Process,
    pub url: String,
    pub address: SocketAddr,
}

impl Replica {
    pub(super) async fn start(mut brain: Command) -> Self {
        let mut process = Process::spawn(brain.args(["serve", "--listen", "127.0.0.1:0"]));
        let url = process.says("listening on ").await;
        let address = url.split_once("://").and_then(|(_, address)| address.parse().ok()).expect("a URL with a port");
        Self { process, url, address }
    }
}
