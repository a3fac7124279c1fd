//! Finding the binaries and running them as children that cannot outlive their test.

use std::{
    env,
    ffi::OsStr,
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::wait::eventually;

const LOG_LINES_SHOWN: usize = 80;

/// The binary that was built with this program, or the one in `MANYHANDS_BIN_DIR`.
pub fn binary(name: &str) -> PathBuf {
    let folder = env::var_os("MANYHANDS_BIN_DIR").map(PathBuf::from).unwrap_or_else(|| {
        let mut folder = env::current_exe().expect("this program has a path");
        folder.pop();
        if folder.ends_with("deps") {
            folder.pop();
        }
        folder
    });
    let path = std::path::absolute(folder.join(name)).expect("a working directory");
    assert!(path.is_file(), "{} is missing: run `cargo build --workspace --bins` first", path.display());
    path
}

/// A program that `tests/install-peers` has put at this path in the user's cache folder.
pub fn peer(path: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let path =
        cache.or(env::home_dir().map(|home| home.join(".cache"))).expect("a home").join("manyhands-tests").join(path);
    assert!(path.is_file(), "{} is missing: run tests/install-peers first", path.display());
    path
}

/// A command with empty input that sees none of the developer's keys, proxies or git settings.
pub fn clean_command(program: impl AsRef<OsStr>, home: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("PATH", env::var_os("PATH").unwrap_or_default())
        .env("HOME", home)
        .env("LANG", "C.UTF-8")
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .current_dir(home)
        .stdin(Stdio::null());
    command
}

/// Runs a command to its end.
pub async fn run(command: &mut Command) -> Output {
    Process::spawn(command).exit().await
}

/// What an ended process left.
#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The trimmed standard output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout.trim().into()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.ok()).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    /// Asserts that the command failed with an error that holds these words.
    #[track_caller]
    pub fn fails_with(&self, words: &str) {
        assert!(self.code.is_some_and(|code| code != 0), "this should have failed: {self:#?}");
        assert!(self.stderr.contains(words), "the error should say `{words}`: {self:#?}");
    }
}

/// A child that is killed when dropped. If its test is failing, the end of its output is shown.
pub struct Process {
    label: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let program = Path::new(command.get_program()).file_name().unwrap_or_default();
        let words: Vec<_> = [program].into_iter().chain(command.get_args()).map(OsStr::to_string_lossy).collect();
        let label = words.join(" ");
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().expect("a log file"));
        command.stdout(stdout.reopen().expect("a log file")).stderr(stderr.reopen().expect("a log file"));
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start `{label}`: {error}"));
        Self { label, child, stdout, stderr }
    }

    /// Starts a command whose whole standard input is `input`.
    pub fn spawn_with_input(command: &mut Command, input: &[u8]) -> Self {
        let mut file = NamedTempFile::new().expect("an input file");
        file.write_all(input).expect("an input file");
        Self::spawn(command.stdin(file.reopen().expect("an input file")))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("a child can be waited for").is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once a child has been waited for, its id may be another process's.
        assert!(self.is_running(), "`{}` has already ended", self.label);
        kill_process(Pid::from_child(&self.child), signal).expect("a child can be signalled");
    }

    /// SIGSTOP. The other threads run on until the one that got the signal has had its turn, so this waits for that.
    pub async fn pause(&mut self) {
        self.signal(Signal::STOP);
        let pid = self.pid();
        crate::until("a process to stop", async || status(pid, "State").is_some_and(|state| state == "T")).await;
    }

    /// SIGKILL. It is gone when this returns.
    pub fn kill(&mut self) {
        self.child.kill().expect("a child can be killed");
        self.child.wait().expect("a child can be waited for");
    }

    /// SIGTERM, then waits for the end.
    pub async fn terminate(&mut self) -> Output {
        self.signal(Signal::TERM);
        self.exit().await
    }

    pub async fn exit(&mut self) -> Output {
        let what = format!("`{}` to end", self.label);
        let status = eventually(&what, async || self.child.try_wait().expect("a child can be waited for")).await;
        Output { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Waits for a whole line, on either stream, that holds `words`, and returns the rest of that line.
    pub async fn says(&mut self, words: &str) -> String {
        let what = format!("`{}` to say `{words}`", self.label);
        eventually(&what, async || {
            let was_running = self.is_running();
            let streams = [self.stdout(), self.stderr()];
            let mut lines = streams.iter().flat_map(|text| text.split_inclusive('\n')).filter(|l| l.ends_with('\n'));
            let rest = lines.find_map(|line| Some(line.split_once(words)?.1.trim().to_owned()));
            assert!(rest.is_some() || was_running, "`{}` ended without saying `{words}`", self.label);
            rest
        })
        .await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            for (stream, text) in [("output", self.stdout()), ("errors", self.stderr())] {
                let lines: Vec<_> = text.lines().collect();
                let tail = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
                if !tail.is_empty() {
                    eprintln!("---- {stream} of `{}` ({}) ----\n{}", self.label, self.pid(), tail.join("\n"));
                }
            }
        }
    }
}

fn text_of(log: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(log.path()).expect("a log file")).into_owned()
}

/// The ids of a process's children, their children and so on.
pub fn descendants(ancestor: u32) -> Vec<u32> {
    let ids = fs::read_dir("/proc").expect("Linux").flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
    let parents: Vec<(u32, u32)> = ids.filter_map(|pid| Some((pid, status(pid, "PPid")?.parse().ok()?))).collect();
    let mut family = vec![ancestor];
    let mut visited = 0;
    while let Some(&next) = family.get(visited) {
        family.extend(parents.iter().filter(|(_, parent)| *parent == next).map(|(child, _)| child));
        visited += 1;
    }
    family.split_off(1)
}

/// A process that has ended but that nobody has waited for is not alive.
pub fn is_alive(pid: u32) -> bool {
    status(pid, "State").is_some_and(|state| state != "Z")
}

/// The first word of a field in a process's `/proc/PID/status`.
pub fn status(pid: u32, field: &str) -> Option<String> {
    let all = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = all.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    value.split_whitespace().next().map(String::from)
}
