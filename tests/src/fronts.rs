//! HAProxy in front of replicas, and PgBouncer in front of Postgres, each on loopback.

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use crate::{
    Database, Process, clean_command,
    postgres::{private_folder, unused_address},
};

/// Debian keeps both programs in a folder that an ordinary user's `PATH` lacks.
pub fn system_program(name: &str) -> PathBuf {
    Some(Path::new("/usr/sbin").join(name)).filter(|path| path.exists()).unwrap_or(name.into())
}

pub struct LoadBalancer {
    pub address: SocketAddr,
    _process: Process,
    _folder: TempDir,
}

impl LoadBalancer {
    /// Takes turns among the replicas whose `/readyz` answers.
    pub fn start(replicas: &[SocketAddr]) -> Self {
        assert!(replicas.iter().all(|address| address.ip().is_loopback()), "tests talk only to their own servers");
        let server = |(number, address)| format!("  server r{number} {address} check inter 250ms fall 1 rise 1\n");
        let config = "global\n  nbthread 1\n  maxconn 400\n\
                      defaults\n  mode http\n  retries 2\n  option redispatch 1\n  timeout connect 1s\n  timeout check 2s\n  \
                      timeout client 60s\n  timeout server 60s\n  timeout tunnel 60s\n\
                      listen brain\n  bind fd@0\n  balance roundrobin\n  option httpchk GET /readyz\n";
        let folder = TempDir::new().expect("a temporary folder");
        let servers = String::from_iter(replicas.iter().enumerate().map(server));
        fs::write(folder.path().join("haproxy.cfg"), format!("{config}{servers}")).expect("a writable folder");
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let address = listener.local_addr().expect("a bound address");
        let mut command = clean_command(system_program("haproxy"), folder.path());
        let process = Process::spawn(command.args(["-db", "-f", "haproxy.cfg"]).stdin(OwnedFd::from(listener)));
        Self { address, _process: process, _folder: folder }
    }
}

pub struct PgBouncer {
    /// Of the database, through it.
    pub url: String,
    _process: Process,
    folder: PathBuf,
}

impl PgBouncer {
    /// In transaction mode, with fewer server connections than one replica has.
    pub async fn start(database: &Database, prepared_statements: u32) -> Self {
        let installer = concat!(env!("CARGO_MANIFEST_DIR"), "/install-pgbouncer");
        let found = Command::new(installer).output().expect("the script runs");
        assert!(found.status.success(), "{}", String::from_utf8_lossy(&found.stderr));
        let (address, server) = (unused_address(), database.address());
        // It refuses to run as root.
        let user = if rustix::process::geteuid().is_root() { "user = nobody" } else { "" };
        let config = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\nauth_type = plain\n\
             auth_file = users\npool_mode = transaction\ndefault_pool_size = 4\n\
             max_prepared_statements = {prepared_statements}\n{user}\n",
            server.port(),
            address.port()
        );
        let folder =
            private_folder(&[("config", &config), ("users", &format!("\"test\" \"{}\"\n", database.password()))]);
        let mut process =
            Process::spawn(clean_command(String::from_utf8_lossy(&found.stdout).trim(), &folder).arg("config"));
        process.says("process up").await;
        Self { url: database.url_through(address), _process: process, folder }
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.folder).ok();
    }
}
