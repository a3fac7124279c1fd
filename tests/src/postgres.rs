//! A throwaway Postgres server, and a database on it for each test.

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use sqlx::{PgPool, postgres::PgPoolOptions};

use crate::{process::clean_command, wait::DEADLINE};

/// Postgres refuses to run as root.
const NOBODY: u32 = 65534;

/// The server stops and its folder goes when this script's input closes, which it does however the tests end.
const KEEPER: &str = r#"folder=$1; shift; "$@" & read -r _; kill -QUIT $!; wait; rm -rf "$folder""#;

/// Tests kill brains and hands, never the machine, so they need not wait for the disk.
const FOR_TESTS: [&str; 4] = ["fsync=off", "full_page_writes=off", "autovacuum=off", "max_connections=500"];

static SHARED: LazyLock<Arc<Postgres>> = LazyLock::new(|| Postgres::start(&FOR_TESTS));

pub struct Postgres {
    address: SocketAddr,
    password: String,
    databases: AtomicU32,
    keeper: Child,
}

impl Postgres {
    /// A server on loopback with stock settings apart from these.
    pub fn start(settings: &[&str]) -> Arc<Self> {
        let folder = tempfile::Builder::new().prefix("manyhands-test-pg-").tempdir_in("/tmp").expect("a folder").keep();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700)).expect("our own folder");
        let password = format!("{:032x}", u128::from_le_bytes(manyhands_protocol::random_bytes()));
        let password_file = folder.join("password");
        fs::write(&password_file, &password).expect("a writable folder");
        let as_root = rustix::process::geteuid().is_root();
        if as_root {
            for path in [&folder, &password_file] {
                chown(path, Some(NOBODY), Some(NOBODY)).expect("root can give files away");
            }
        }
        let unprivileged = |program: &Path| {
            let mut command = clean_command(program, &folder);
            if as_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };

        let initdb = ["-D", "data", "-U", "test", "-A", "password", "--pwfile=password", "-E", "UTF8", "--no-sync"];
        succeed(unprivileged(&tool("initdb")).args(initdb));
        let address = TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr()).expect("a free port");
        let log = folder.join("log");
        let keeper = unprivileged(Path::new("sh"))
            .args(["-c", KEEPER, "keeper"])
            .args([&folder, &tool("postgres")])
            .args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &address.port().to_string()])
            .args(settings.iter().flat_map(|setting| ["-c", setting]))
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(fs::File::create(&log).expect("a writable folder"))
            .spawn()
            .expect("sh is installed");

        let started = Instant::now();
        let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
        while !read(&folder.join("data/postmaster.pid")).contains("\nready") {
            assert!(started.elapsed() < DEADLINE, "Postgres did not start:\n{}", read(&log));
            std::thread::sleep(Duration::from_millis(10));
        }
        Arc::new(Self { address, password, databases: AtomicU32::new(0), keeper })
    }

    pub fn create_database(self: &Arc<Self>) -> Database {
        let name = format!("test_{}", self.databases.fetch_add(1, Ordering::Relaxed));
        succeed(&mut self.administer(&format!("CREATE DATABASE {name}")));
        let url = self.url(self.address, &name);
        let pool = PgPoolOptions::new().max_connections(4).connect_lazy(&url).expect("a database URL");
        Database { server: self.clone(), name, url, pool }
    }

    fn url(&self, address: SocketAddr, database: &str) -> String {
        format!("postgres://test:{}@{address}/{database}?sslmode=disable", self.password)
    }

    fn administer(&self, statement: &str) -> Command {
        let mut psql = client("psql", &self.url(self.address, "postgres"));
        psql.args(["--command", statement]);
        psql
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Waiting closes the keeper's input.
        self.keeper.wait().expect("a child can be waited for");
    }
}

/// An empty database that is dropped with this value.
pub struct Database {
    pub url: String,
    pub pool: PgPool,
    server: Arc<Postgres>,
    name: String,
}

impl Database {
    /// On the server that this program's tests share.
    pub fn create() -> Self {
        SHARED.create_database()
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    /// The URL of this database behind a relay.
    pub fn url_through(&self, relay: SocketAddr) -> String {
        self.server.url(relay, &self.name)
    }

    /// Everything in the database, as the SQL of a backup.
    pub fn dump(&self) -> String {
        succeed(&mut client("pg_dump", &self.url))
    }

    /// A new database with the contents of a dump.
    pub fn restored_from(dump: &str) -> Self {
        let database = Self::create();
        let file = tempfile::NamedTempFile::new().expect("a temporary file");
        fs::write(&file, dump).expect("a temporary file");
        succeed(client("psql", &database.url).args(["--set", "ON_ERROR_STOP=1", "--file"]).arg(file.path()));
        database
    }

    /// Runs statements and returns how many rows they changed.
    pub async fn execute(&self, sql: &'static str) -> u64 {
        sqlx::raw_sql(sql).execute(&self.pool).await.unwrap_or_else(|error| panic!("{sql}: {error}")).rows_affected()
    }

    /// The one `bigint` that a query returns, such as a count.
    pub async fn number(&self, sql: &'static str) -> i64 {
        sqlx::query_scalar(sql).fetch_one(&self.pool).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // This only saves disk space: the whole server goes at the end.
        let _ = self.server.administer(&format!("DROP DATABASE {} WITH (FORCE)", self.name)).output();
    }
}

/// A program of the newest Postgres in Debian's layout, or else of the one on `PATH`.
pub fn tool(name: &str) -> PathBuf {
    let installed = |major: u32| Some(PathBuf::from(format!("/usr/lib/postgresql/{major}/bin")));
    let newest = (13..100).rev().filter_map(installed).find(|folder| folder.join("initdb").exists());
    newest.unwrap_or_default().join(name)
}

fn client(name: &str, url: &str) -> Command {
    let mut command = clean_command(tool(name), Path::new("/"));
    command.args(["--dbname", url]);
    command
}

fn succeed(command: &mut Command) -> String {
    let program = command.get_program().to_owned();
    let output = command.output().unwrap_or_else(|error| panic!("{program:?}: {error}. `tests/run` installs Postgres"));
    assert!(output.status.success(), "{program:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
