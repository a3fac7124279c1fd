//! A throwaway Postgres server, and a database on it for each test.

use std::{
    fs,
    io::Write,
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

/// A line of input names a signal that stops the server, and the next line starts it again. It stops for good and its
/// folder goes when the input closes, which it does however the tests end.
const KEEPER: &str = r#"folder=$1; shift
while "$@" & read -r signal; kill -"${signal:-QUIT}" $!; wait; read -r _; do :; done
rm -rf "$folder""#;

/// Tests kill brains and hands, never the machine, so they need not wait for the disk.
pub const FOR_TESTS: [&str; 4] = ["fsync=off", "full_page_writes=off", "autovacuum=off", "max_connections=500"];

static SHARED: LazyLock<Arc<Postgres>> = LazyLock::new(|| Postgres::start(&FOR_TESTS));

pub struct Postgres {
    address: SocketAddr,
    password: String,
    databases: AtomicU32,
    folder: PathBuf,
    keeper: Child,
}

impl Postgres {
    /// A server on loopback with stock settings apart from these.
    pub fn start(settings: &[&str]) -> Arc<Self> {
        let password = format!("{:032x}", u128::from_le_bytes(manyhands_protocol::random_bytes()));
        let folder = private_folder(&[("password", &password)]);
        let initdb = ["-D", "data", "-U", "test", "-A", "password", "--pwfile=password", "-E", "UTF8", "--no-sync"];
        succeed(unprivileged(tool("initdb"), &folder).args(initdb));
        Self::launch(folder, password, settings)
    }

    /// A standby of this server. Once this returns, every commit here waits for it.
    pub fn synchronous_standby(&self) -> Arc<Self> {
        let (folder, primary) = (private_folder(&[]), self.url(self.address, "postgres"));
        let copy = ["-D", "data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--dbname", &primary];
        succeed(unprivileged(tool("pg_basebackup"), &folder).args(copy));
        let standby = Self::launch(folder, self.password.clone(), &FOR_TESTS);
        succeed(&mut self.administer("ALTER SYSTEM SET synchronous_standby_names = '*'"));
        succeed(&mut self.administer("SELECT pg_reload_conf()"));
        let state = "SELECT sync_state FROM pg_stat_replication WHERE state = 'streaming'";
        self.wait_until("have a synchronous standby", || succeed(&mut self.administer(state)).contains(" sync\n"));
        standby
    }

    pub fn promote(&self) {
        succeed(&mut self.administer("SELECT pg_promote()"));
    }

    fn launch(folder: PathBuf, password: String, settings: &[&str]) -> Arc<Self> {
        let address = unused_address();
        let keeper = unprivileged("sh", &folder)
            .args(["-c", KEEPER, "keeper"])
            .args([&folder, &tool("postgres")])
            .args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &address.port().to_string()])
            .args(settings.iter().flat_map(|setting| ["-c", setting]))
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(fs::File::create(folder.join("log")).expect("a writable folder"))
            .spawn()
            .expect("sh is installed");
        let server = Self { address, password, databases: AtomicU32::new(0), folder, keeper };
        server.wait_until_ready();
        Arc::new(server)
    }

    /// `INT` is a fast shutdown, and `QUIT` is as good as a crash.
    pub fn stop(&self, signal: &str) {
        self.tell_keeper(signal);
        self.wait_until("stop", || !self.folder.join("data/postmaster.pid").exists());
    }

    pub fn start_again(&self) {
        self.tell_keeper("");
        self.wait_until_ready();
    }

    fn tell_keeper(&self, line: &str) {
        writeln!(self.keeper.stdin.as_ref().expect("it is piped"), "{line}").expect("the keeper reads");
    }

    fn wait_until_ready(&self) {
        self.wait_until("start", || self.read("data/postmaster.pid").contains("\nready"));
    }

    fn wait_until(&self, what: &str, holds: impl Fn() -> bool) {
        let started = Instant::now();
        while !holds() {
            assert!(started.elapsed() < DEADLINE, "Postgres did not {what}:\n{}", self.read("log"));
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.join(file)).unwrap_or_default()
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn create_database(self: &Arc<Self>) -> Database {
        let name = format!("test_{}", self.databases.fetch_add(1, Ordering::Relaxed));
        succeed(&mut self.administer(&format!("CREATE DATABASE {name}")));
        self.database(name)
    }

    fn database(self: &Arc<Self>, name: String) -> Database {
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

    pub fn server(&self) -> &Arc<Postgres> {
        &self.server
    }

    pub fn password(&self) -> &str {
        &self.server.password
    }

    /// The copy of this database on a standby.
    pub fn on(&self, standby: &Arc<Postgres>) -> Self {
        standby.database(self.name.clone())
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

/// A folder with these files that only a server's user can read. The caller removes it.
pub fn private_folder(files: &[(&str, &str)]) -> PathBuf {
    let folder = tempfile::Builder::new().prefix("manyhands-test-pg-").tempdir_in("/tmp").expect("a folder").keep();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o700)).expect("our own folder");
    files.iter().for_each(|(name, text)| fs::write(folder.join(name), text).expect("a writable folder"));
    if rustix::process::geteuid().is_root() {
        for path in files.iter().map(|(name, _)| folder.join(name)).chain([folder.clone()]) {
            chown(path, Some(NOBODY), Some(NOBODY)).expect("root can give files away");
        }
    }
    folder
}

fn unprivileged(program: impl AsRef<std::ffi::OsStr>, folder: &Path) -> Command {
    let mut command = clean_command(program, folder);
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// For a server that cannot take port 0. It lies below the ports that the kernel gives out, so it stays free while
/// the server is stopped.
pub fn unused_address() -> SocketAddr {
    let free = |_| TcpListener::bind(("127.0.0.1", fastrand::u16(10_000..32_000))).ok()?.local_addr().ok();
    (0..100).find_map(free).expect("a free port")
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
