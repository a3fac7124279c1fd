//! A private Postgres, run from the installed programs. It listens only on a socket that other users cannot reach.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, chown},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Error, Result, anyhow, ensure};
use command_fds::{CommandFdExt, FdMapping};
use nix::unistd::{User, geteuid};
use tempfile::TempDir;
use tokio::{
    process::Command,
    time::{sleep, timeout},
};

use super::{
    DataFolder,
    folder::make_private,
    installed::{self, Installation},
    tether::Tethered,
};

/// A socket's path holds about 100 bytes, so it cannot be in the data folder, or under a `TMPDIR` of any length.
const SOCKET_PARENT: &str = "/tmp";
const SOCKET_PREFIX: &str = "manyhands-pg-";
/// Letter case works beyond ASCII. Sorting stays by bytes, which no upgrade of the C library can change under an index.
const CHARACTER_TYPES: &str = if cfg!(target_os = "macos") { "--lc-ctype=UTF-8" } else { "--lc-ctype=C.UTF-8" };
const LOOK_AGAIN: Duration = Duration::from_millis(10);
const EARLIER_SERVER_PATIENCE: Duration = Duration::from_secs(60);
const LOG_LINES_SHOWN: usize = 10;

pub struct Postgres {
    server: Tethered,
    sockets: TempDir,
    cluster: Cluster,
}

impl Postgres {
    pub async fn start(data: &DataFolder) -> Result<Self> {
        let cluster = Cluster::open(data).await?;
        let bin = cluster.installation().await?.bin;
        if !cluster.folder.join("data").exists() {
            cluster.create(&bin).await?;
        }
        // We hold the lock, so a server of ours that left this file is gone, whoever has its process id now.
        if cluster.pid_file().contains(SOCKET_PREFIX) {
            fs::remove_file(cluster.folder.join("data/postmaster.pid"))?;
        }

        let sockets = socket_folder(data)?;
        cluster.give(sockets.path())?;
        let mut command = cluster.command(&bin.join("postgres"), "data")?;
        command.args(["-h", "", "-p", "5432", "-c", "log_checkpoints=off", "-k"]).arg(sockets.path());
        let mut postgres = Self { server: Tethered::spawn(command)?, sockets, cluster };

        let our_first_line = format!("{}\n", postgres.server.id().unwrap_or_default());
        loop {
            let state = postgres.cluster.pid_file();
            if state.starts_with(&our_first_line) && state.contains("\nready") {
                return Ok(postgres);
            }
            if let Ok(failure) = timeout(LOOK_AGAIN, postgres.failure()).await {
                return Err(failure);
            }
        }
    }

    pub fn url(&self) -> String {
        format!("postgres:///postgres?host={}&port=5432&user=manyhands&sslmode=disable", self.sockets.path().display())
    }

    /// Resolves only if the server ends by itself.
    pub async fn failure(&mut self) -> Error {
        match self.server.ended().await {
            Ok(status) => self.cluster.explain(&format!("Postgres ended ({status})")),
            Err(error) => error,
        }
    }

    pub async fn stop(self) -> Result<()> {
        self.server.stop().await
    }
}

/// The `postgres` folder in the data folder, and who runs programs in it.
struct Cluster {
    folder: PathBuf,
    /// Locked. Every Postgres process inherits it, so the lock is free only when the last of them has ended.
    handle: File,
    /// Postgres refuses to run as root, so root runs it with this user and group.
    account: Option<(u32, u32)>,
    log: PathBuf,
}

impl Cluster {
    async fn open(data: &DataFolder) -> Result<Self> {
        let folder = data.path().join("postgres");
        make_private(&folder)?;
        let handle = File::open(&folder).with_context(|| format!("cannot open {}", folder.display()))?;
        let locked = async {
            while handle.try_lock().is_err() {
                sleep(LOOK_AGAIN).await;
            }
        };
        timeout(EARLIER_SERVER_PATIENCE, locked).await.map_err(|_| {
            anyhow!(
                "an earlier Postgres still uses {0}. Stop it; its id is in {0}/data/postmaster.pid",
                folder.display()
            )
        })?;
        let account = geteuid().is_root().then(|| unprivileged_account(&handle)).transpose()?;
        let cluster = Self { folder, handle, account, log: data.path().join("postgres.log") };
        cluster.give(&cluster.folder)?;
        Ok(cluster)
    }

    async fn installation(&self) -> Result<Installation> {
        let mut found = Vec::new();
        for bin in installed::candidates() {
            let banner = self.isolated(Command::new(bin.join("postgres"))).arg("--version").output().await;
            let major = banner.ok().and_then(|it| installed::major_version(&String::from_utf8_lossy(&it.stdout)));
            found.extend(major.map(|major| Installation { major, bin }));
        }
        let made_by = fs::read_to_string(self.folder.join("data/PG_VERSION")).ok();
        installed::choose(found, made_by.as_deref().and_then(installed::major_version))
    }

    /// Under another name at first, so that an interrupted attempt is never taken for data.
    async fn create(&self, bin: &Path) -> Result<()> {
        let unfinished = self.folder.join("unfinished");
        if unfinished.exists() {
            fs::remove_dir_all(&unfinished)?;
        }
        let mut command = self.command(&bin.join("initdb"), "unfinished")?;
        command.args(["--username=manyhands", "--auth-local=trust", "--auth-host=reject", "--no-instructions"]);
        command.args(["--encoding=UTF8", "--locale=C", CHARACTER_TYPES]);
        let status = Tethered::spawn(command)?.ended().await?;
        ensure!(status.success(), self.explain("initdb could not make the database"));
        fs::rename(unfinished, self.folder.join("data"))?;
        Ok(self.handle.sync_all()?)
    }

    fn command(&self, program: &Path, data: &str) -> Result<Command> {
        let log = File::options().create(true).append(true).mode(0o600).open(&self.log)?;
        // The account may be unable to enter the folders above, such as /root, so it goes in through our handle.
        let folder = if self.account.is_some() && cfg!(target_os = "linux") {
            "/proc/self/fd/3".as_ref()
        } else {
            self.folder.as_path()
        };
        // To Postgres, SIGINT means: end the sessions, write a checkpoint and stop.
        let mut command = self.isolated(Tethered::command(program, "INT"));
        command.arg("-D").arg(folder.join(data)).stdout(log.try_clone()?).stderr(log);
        command
            .as_std_mut()
            .fd_mappings(vec![FdMapping { parent_fd: self.handle.try_clone()?.into(), child_fd: 3 }])?;
        Ok(command)
    }

    fn isolated(&self, mut command: Command) -> Command {
        command.env_clear().env("PATH", "/usr/bin:/bin").env("LC_ALL", "C").current_dir("/");
        if let Some((user, group)) = self.account {
            command.uid(user).gid(group);
        }
        command
    }

    fn give(&self, folder: &Path) -> Result<()> {
        let Some((user, group)) = self.account else { return Ok(()) };
        chown(folder, Some(user), Some(group)).with_context(|| format!("cannot give {} to Postgres", folder.display()))
    }

    fn pid_file(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join("data/postmaster.pid")).unwrap_or_default()).into_owned()
    }

    fn explain(&self, what: &str) -> Error {
        let log = String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned();
        let lines: Vec<_> = log.lines().collect();
        let last = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
        anyhow!("{what}. The end of {} says:\n{last}", self.log.display())
    }
}

/// A run that was killed leaves its folder behind, empty, so each run notes its own for the next to remove.
fn socket_folder(data: &DataFolder) -> Result<TempDir> {
    const NOTE: &str = "last-socket-folder";
    let _ = fs::remove_dir(data.read(NOTE).unwrap_or_default());
    let mut builder = tempfile::Builder::new();
    let made = builder.prefix(SOCKET_PREFIX).permissions(Permissions::from_mode(0o700)).tempdir_in(SOCKET_PARENT);
    let folder = made.context("cannot make a folder for Postgres's socket")?;
    data.write(NOTE, &folder.path().to_string_lossy())?;
    Ok(folder)
}

/// Whoever owns the data already, or else the account that the Postgres package made, or else `nobody`.
fn unprivileged_account(folder: &File) -> Result<(u32, u32)> {
    let owner = folder.metadata()?;
    if owner.uid() != 0 {
        return Ok((owner.uid(), owner.gid()));
    }
    let user = ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok()?);
    let user = user.context("Postgres cannot run as root. Run `brain up` as another user, or add a `postgres` user")?;
    Ok((user.uid.as_raw(), user.gid.as_raw()))
}
