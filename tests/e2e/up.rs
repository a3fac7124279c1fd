//! `brain up` and the quick start.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use manyhands_tests::{
    Output, Process, SampleRepo, TestCa, binary, clean_command, eventually, fix_and_deliver,
    model::{self, Api, ScriptedModel, steps, with_worker},
    postgres,
    process::{Signal, descendants, is_alive},
    run, text, until,
};
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

pub const READY: &str = "Manyhands is up at ";

/// A person's machine. Only they can enter their home, so as root Postgres's own user cannot.
pub struct Laptop {
    pub home: TempDir,
    pub model: ScriptedModel,
    pub repo: SampleRepo,
}

impl Laptop {
    pub async fn new() -> Self {
        let home = TempDir::new().unwrap();
        fs::set_permissions(&home, fs::Permissions::from_mode(0o700)).unwrap();
        let repo = SampleRepo::create_in(home.path(), "calc");
        Self { home, repo, model: ScriptedModel::start(with_worker(steps(fix_and_deliver()))).await }
    }

    fn brain(&self, args: &[&str]) -> Command {
        let mut command = clean_command(binary("brain"), self.home.path());
        command.args(args);
        command
    }

    pub fn up_command(&self, args: &[&str]) -> Command {
        let mut command = self.brain(&["up", "--listen", "127.0.0.1:0"]);
        command.args(args).envs(self.model.env(Api::Chat));
        command
    }

    async fn up(&self, args: &[&str]) -> Process {
        let mut up = Process::spawn(&mut self.up_command(args));
        up.says(READY).await;
        up
    }

    pub async fn cli(&self, args: &[&str]) -> Output {
        run(&mut self.brain(args)).await
    }

    /// Asks with no URL or token, and checks the branch.
    async fn fix(&self) {
        let before = self.repo.pushed_branches();
        let printed = self.cli(&["ask", "--wait", "Fix the failing test"]).await.ok();
        let branch = self.repo.pushed_branches().into_iter().find(|branch| !before.contains(branch)).unwrap();
        assert!(printed.contains(&branch), "{printed}");
        assert!(self.repo.test_passes(&branch));
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.home.path().join(relative)
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap().trim().into()
    }

    fn postmaster(&self) -> u32 {
        self.read("data/postgres/data/postmaster.pid").lines().next().unwrap().parse().unwrap()
    }

    async fn sql(&self, query: &str) -> String {
        let mut psql = clean_command(postgres::tool("psql"), self.home.path());
        run(psql.args(["--dbname", &self.read("data/database-url"), "-Atc", query])).await.ok()
    }
}

async fn hand_of(up: &Process) -> u32 {
    let runs_hand = |pid: &u32| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.ends_with(b"hand\0run\0"));
    let is_hand = |pid: &u32| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "hand\n");
    eventually("the hand", async || descendants(up.pid()).into_iter().filter(is_hand).find(runs_hand)).await
}

fn sigkill(pid: u32) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn it_does_the_main_job_stops_cleanly_and_keeps_its_data() {
    let laptop = Laptop::new().await;
    let data = ".local/share/manyhands/up";
    let mut tokens = Vec::new();

    // The second run is not told of the repository again.
    for (args, signal) in [(&["--repo", "calc"][..], Signal::INT), (&[], Signal::TERM)] {
        let mut up = laptop.up(args).await;
        laptop.fix().await;
        tokens.push(laptop.read(&format!("{data}/token")));

        let children = descendants(up.pid());
        up.signal(signal);
        let printed = up.exit().await.ok();
        assert!(printed.contains("brain ask --wait") && !printed.contains(&tokens[0]), "{printed}");
        until("every child to end", async || !children.iter().copied().any(is_alive)).await;
        assert!(laptop.read(&format!("{data}/postgres.log")).ends_with("database system is shut down"));
        laptop.cli(&["tickets"]).await.fails_with("brain up");
    }

    assert_eq!(tokens[0], tokens[1]);
    assert_eq!(laptop.repo.pushed_branches().len(), 2, "ticket numbers went on from the first run");
}

#[tokio::test]
async fn sigkill_leaves_no_orphans_and_the_next_run_recovers() {
    let laptop = Laptop::new().await;
    let mut first = laptop.up(&["--data", "data", "--repo", "calc"]).await;
    laptop.fix().await;
    let children = descendants(first.pid());
    let sockets = PathBuf::from(laptop.sql("SHOW unix_socket_directories").await);

    first.kill();
    laptop.cli(&["tickets"]).await.fails_with("no brain was found");
    let mut second = laptop.up(&["--data", "data", "--repo", "calc"]).await;

    until("every child to end", async || !children.iter().copied().any(is_alive)).await;
    assert!(!sockets.exists());
    laptop.fix().await;
    assert_eq!(laptop.cli(&["machines", "--json"]).await.json()["machines"].as_array().unwrap().len(), 1);
    second.terminate().await.ok();
}

#[tokio::test]
async fn it_ends_when_postgres_is_killed_and_the_next_run_has_everything() {
    let laptop = Laptop::new().await;
    let mut first = laptop.up(&["--data", "data", "--repo", "calc"]).await;
    laptop.fix().await;

    sigkill(laptop.postmaster());
    first.exit().await.fails_with("postgres.log");

    let mut second = laptop.up(&["--data", "data"]).await;
    assert_eq!(laptop.cli(&["show", "tkt_1", "--json"]).await.json()["stage"], "done");
    second.terminate().await.ok();
}

#[tokio::test]
async fn ctrl_c_while_the_database_is_being_made_spoils_nothing() {
    let laptop = Laptop::new().await;
    let mut first = Process::spawn(&mut laptop.up_command(&["--data", "data"]));
    until("initdb to start", async || laptop.path("data/postgres.log").exists()).await;
    first.signal(Signal::INT);
    first.exit().await.ok();

    let mut second = laptop.up(&["--data", "data", "--repo", "calc"]).await;
    laptop.fix().await;
    second.terminate().await.ok();
}

#[tokio::test]
async fn a_killed_hand_is_started_again() {
    let laptop = Laptop::new().await;
    let mut up = laptop.up(&["--repo", "calc"]).await;
    sigkill(hand_of(&up).await);
    laptop.fix().await;
    up.terminate().await.ok();
}

#[tokio::test]
async fn its_database_and_secrets_are_private() {
    let laptop = Laptop::new().await;
    let mut command = laptop.up_command(&["--data", "data"]);
    command.env("DEEPSEEK_API_KEY", "unused-key").env("KEY_BY_ANOTHER_NAME", model::KEY);
    command.env("DATABASE_DIRECT_URL", "postgres://of-the-team:not a URL");
    let mut up = Process::spawn(command.env("SSH_AUTH_SOCK", "/the/agent"));
    up.says(READY).await;

    assert_eq!(["data", "data/token", "data/database-url"].map(|it| mode(&laptop.path(it))), [0o700, 0o600, 0o600]);
    assert_eq!(laptop.sql("SHOW listen_addresses").await, "");
    assert_eq!(mode(laptop.sql("SHOW unix_socket_directories").await.as_ref()), 0o700);
    assert_eq!(laptop.sql("SELECT upper('é'), current_setting('fsync')").await, "É|on");

    let hand = hand_of(&up).await;
    let environment = fs::read_to_string(format!("/proc/{hand}/environ")).unwrap();
    assert!(environment.contains("SSH_AUTH_SOCK=/the/agent"), "the owner's git set-up still works");
    for secret in [model::KEY, "unused-key", "postgres:", &laptop.read("data/token")] {
        assert!(!environment.contains(secret), "{secret}");
    }
    for open in fs::read_dir(format!("/proc/{hand}/fd")).unwrap().flat_map(|fd| fs::read_link(fd?.path())) {
        assert!(!open.starts_with(laptop.path("data")) || open.starts_with(laptop.path("data/hand")), "{open:?}");
    }

    let mut create = laptop.brain(&["token", "create", "bob", "--role", "member"]);
    let token = run(create.env("DATABASE_URL", laptop.read("data/database-url"))).await.ok();
    run(laptop.brain(&["tickets"]).env("BRAIN_TOKEN", token)).await.ok();
    up.terminate().await.ok();
}

#[tokio::test]
async fn a_restart_replaces_a_revoked_token_and_does_not_share_a_machine_that_was_made_personal() {
    let laptop = Laptop::new().await;
    let machine = async || laptop.cli(&["machines", "--json"]).await.json()["machines"][0].take();
    let mut first = laptop.up(&[]).await;
    laptop.cli(&["machines", "approve", &text(&machine().await["fingerprint"]), "--owner", "bob"]).await.ok();
    laptop.cli(&["token", "revoke", "operator"]).await.ok();
    laptop.cli(&["tickets"]).await.fails_with("revoked");
    first.terminate().await.ok();

    let mut second = laptop.up(&[]).await;
    assert_eq!(machine().await["owner"], "bob");
    second.terminate().await.ok();
}

#[tokio::test]
async fn it_serves_tls_that_its_own_hand_trusts() {
    let (laptop, ca) = (Laptop::new().await, TestCa::create());
    let mut command = laptop.up_command(&[]);
    command.env("BRAIN_TLS_CERT", &ca.cert_file).env("BRAIN_TLS_KEY", &ca.key_file).env("BRAIN_CA_FILE", &ca.ca_file);
    let mut up = Process::spawn(&mut command);

    assert!(up.says(READY).await.starts_with("https://"));
    let machines = run(laptop.brain(&["machines", "--json"]).env("BRAIN_CA_FILE", &ca.ca_file)).await.json();
    assert_eq!(machines["machines"][0]["online"], true);
    up.terminate().await.ok();
}

#[tokio::test]
async fn it_offers_several_repositories_from_a_long_and_odd_data_path() {
    let laptop = Laptop::new().await;
    SampleRepo::create_in(laptop.home.path(), "other");
    let data = format!("{}/it's $HOME, \"déjà\" vu", "long-".repeat(40));
    let mut up = laptop.up(&["--data", &data, "--repo", "calc", "--repo", "other"]).await;

    let machine = laptop.cli(&["machines", "--json"]).await.json()["machines"][0].take();
    assert_eq!(machine["repos"], serde_json::json!(["calc", "other"]));
    assert_eq!((text(&machine["state"]).as_str(), &machine["online"]), ("approved", &true.into()));
    up.terminate().await.ok();
}

#[tokio::test]
async fn a_second_run_is_refused_the_folder_or_the_port_and_disturbs_nothing() {
    let laptop = Laptop::new().await;
    let mut up = laptop.up(&["--data", "data"]).await;

    run(&mut laptop.up_command(&["--data", "data"])).await.fails_with("another `brain up`");
    let address = laptop.read("data/url").replace("http://", "");
    let mut same_port = laptop.brain(&["up", "--data", "other", "--listen", &address]);
    run(same_port.envs(laptop.model.env(Api::Chat))).await.fails_with(&address);

    laptop.cli(&["tickets"]).await.ok();
    up.terminate().await.ok();
}

#[tokio::test]
async fn what_stops_it_from_starting_is_named() {
    let laptop = Laptop::new().await;
    let no_model = laptop.cli(&["up", "--data", "data"]).await;
    no_model.fails_with("BRAIN_MODEL_URL");
    assert!(!laptop.path("data").exists());

    run(&mut laptop.up_command(&["--data", "data", "--repo", "missing"])).await.fails_with("missing");
    run(&mut laptop.up_command(&["--data", "calc/calc.sh"])).await.fails_with("--data");

    fs::create_dir_all(laptop.path("old/postgres/data")).unwrap();
    fs::write(laptop.path("old/postgres/data/PG_VERSION"), "10\n").unwrap();
    run(&mut laptop.up_command(&["--data", "old"])).await.fails_with("made by Postgres 10");
}

fn quickstart(laptop: &Laptop, args: &[&str]) -> Command {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/quickstart");
    let mut command = clean_command(script, laptop.home.path());
    command.args(args).env("MANYHANDS_BIN_DIR", binary("brain").parent().unwrap());
    command
}

#[tokio::test]
async fn the_quick_start_without_a_model_runs_a_labelled_demonstration() {
    let laptop = Laptop::new().await;
    let printed = run(&mut quickstart(&laptop, &["--repo", "calc"])).await.ok();

    for words in ["DEMONSTRATION", "+    echo $(($1 + $2))", "`sh test.sh` passes", "BRAIN_MODEL_URL"] {
        assert!(printed.contains(words), "{words}: {printed}");
    }
    assert!(laptop.repo.pushed_branches().is_empty(), "the person's repository is left alone");
}

#[tokio::test]
async fn the_quick_start_with_a_model_becomes_brain_up() {
    let laptop = Laptop::new().await;
    let mut command = quickstart(&laptop, &["--repo", "calc", "--listen", "127.0.0.1:0"]);
    let mut up = Process::spawn(command.envs(laptop.model.env(Api::Chat)));
    up.says(READY).await;

    laptop.fix().await;
    assert!(!up.terminate().await.ok().contains("DEMONSTRATION"));
}

#[tokio::test]
async fn it_prints_a_link_that_signs_one_browser_in() {
    let laptop = Laptop::new().await;
    let mut up = laptop.up(&[]).await;
    let (url, code) = (up.says(READY).await, up.says("/sign-in#").await);
    let client = manyhands_tests::world::Client::new(&url, "", None);
    for status in [200, 401] {
        client.post("/api/sign-in", serde_json::json!({"code": code})).await.expect(status);
    }
    up.terminate().await.ok();
}
