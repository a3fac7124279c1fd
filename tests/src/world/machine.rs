//! A hand with a home of its own, set up by the commands that its owner would type.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use crate::{Output, Process, SampleRepo, TestCa, binary, clean_command, eventually, run};

pub struct Machine {
    pub fingerprint: String,
    daemon: Option<Process>,
    home: TempDir,
}

impl Machine {
    pub async fn join(url: &str, ca: Option<&TestCa>) -> Self {
        let home = TempDir::new().expect("a temporary folder");
        let mut machine = Self { fingerprint: String::new(), daemon: None, home };
        let mut join = machine.command(&["join", url]);
        if let Some(ca) = ca {
            join.arg("--ca").arg(&ca.ca_file);
        }
        let printed = run(&mut join).await.ok();
        let fingerprint = printed.split_whitespace().find(|word| word.starts_with("SHA256:"));
        machine.fingerprint = fingerprint.expect("`hand join` prints a fingerprint").into();
        machine
    }

    pub fn hand_home(&self) -> PathBuf {
        self.home.path().join("hand")
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = clean_command(binary("hand"), self.home.path());
        command.args(args).env("HAND_HOME", self.hand_home());
        command
    }

    pub async fn cli(&self, args: &[&str]) -> Output {
        run(&mut self.command(args)).await
    }

    pub async fn offer(&self, repo: &SampleRepo) {
        run(self.command(&["repo", "add"]).arg(&repo.checkout)).await.ok();
    }

    /// Puts `top` before the policy file's text and `bottom` after it, which is in the last repository's table.
    pub fn extend_policy(&self, top: &str, bottom: &str) {
        let file = self.hand_home().join("policy.toml");
        let text = fs::read_to_string(&file).expect("a policy");
        let key = |line: &str| line.split('=').next().map(String::from);
        let kept = text.lines().filter(|line| !top.lines().any(|new| key(new) == key(line)));
        let lines: Vec<_> = top.lines().chain(kept).chain(bottom.lines()).collect();
        fs::write(&file, lines.join("\n") + "\n").expect("a writable policy");
    }

    /// Starts `hand run`, after a SIGKILL for one that still runs.
    pub fn start(&mut self) {
        self.kill();
        self.daemon = Some(Process::spawn(&mut self.command(&["run"])));
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        if let Some(daemon) = &mut self.daemon {
            daemon.kill();
        }
    }

    /// That of the newest daemon.
    pub fn log(&self) -> String {
        self.daemon.iter().map(Process::stderr).collect()
    }

    pub fn daemon(&mut self) -> &mut Process {
        self.daemon.as_mut().expect("this hand was never started")
    }

    /// Waits until a workspace has a file of this name, which is how a test sees what a command has done so far.
    pub async fn workspace_file(&self, name: &str) -> PathBuf {
        eventually(&format!("a command to make `{name}`"), async || find_file(&self.hand_home(), name)).await
    }
}

pub fn find_file(folder: &Path, name: &str) -> Option<PathBuf> {
    fs::read_dir(folder).ok()?.flatten().find_map(|entry| match entry.file_type().ok()?.is_dir() {
        true => find_file(&entry.path(), name),
        false => (entry.file_name() == name).then(|| entry.path()),
    })
}
