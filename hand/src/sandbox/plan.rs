//! Everything that a sandbox can see. It is an allow-list: what is not named here or in `toolchains` is not there.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{seatbelt, toolchains};
use crate::{
    home::{self, Home},
    policy::{self, Destination, Limits, Policy},
    proxy::door,
};

const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/etc/alternatives",
    "/etc/fonts",
    "/etc/ld.so.cache",
    "/etc/ld.so.conf",
    "/etc/ld.so.conf.d",
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/pki/ca-trust/extracted",
    "/etc/pki/tls/certs",
    "/etc/protocols",
    "/etc/services",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/ca-certificates/extracted",
];

/// Parts of the system's folders where people keep settings and source.
const PRIVATE_IN_SYSTEM: &[&str] = &["/usr/etc", "/usr/local/etc", "/usr/src", "/usr/local/src", "/usr/local/var"];

/// Nothing may wait for a person.
const QUIET: &[(&str, &str)] = &[
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("EDITOR", "false"),
    ("VISUAL", "false"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("PIP_NO_INPUT", "1"),
    ("SSH_ASKPASS", "false"),
    ("SSH_ASKPASS_REQUIRE", "force"),
    ("NO_COLOR", "1"),
    ("TERM", "dumb"),
];

const USER: &str = "manyhands";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Bubblewrap,
    Seatbelt,
    /// The owner opted out. Commands still get the runner, a private home and a clean environment.
    Unconfined,
}

impl Backend {
    pub fn chosen(policy: &Policy) -> Self {
        match policy.sandbox {
            false => Self::Unconfined,
            true if cfg!(target_os = "macos") => Self::Seatbelt,
            true => Self::Bubblewrap,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub host: PathBuf,
    pub inside: PathBuf,
    pub writable: bool,
}

/// What a sandbox is for.
pub struct Site<'a> {
    /// Holds the writable `clone` and `home`, and files that the daemon generates.
    pub folder: &'a Path,
    pub repo_name: &'a str,
    pub mirror: &'a Path,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub backend: Backend,
    pub limits: Limits,
    pub mounts: Vec<Mount>,
    /// Files and folders within mounts that appear empty.
    pub hidden: Vec<PathBuf>,
    pub env: BTreeMap<String, OsString>,
    /// These three are paths as commands see them.
    pub root: PathBuf,
    pub mirror: PathBuf,
    pub runner: PathBuf,
    /// A host file with nothing in it.
    pub empty_file: PathBuf,
    /// Ports of the machine's loopback that appear on the sandbox's own.
    pub forwarded: Vec<Destination>,
    /// Where the proxy listens, for a sandbox that shares the machine's loopback.
    pub proxy_port: Option<u16>,
}

impl Plan {
    /// Also makes the folders and the generated files that the plan names.
    pub fn prepare(home: &Home, policy: &Policy, site: &Site) -> Result<Self> {
        Self::prepare_for(Backend::chosen(policy), home, policy, site)
    }

    pub(super) fn prepare_for(backend: Backend, home: &Home, policy: &Policy, site: &Site) -> Result<Self> {
        let generated = site.folder.join("etc");
        for name in ["clone", "home", "etc"] {
            home::private_dir(&site.folder.join(name))?;
            // A command may have locked itself out.
            fs::set_permissions(site.folder.join(name), fs::Permissions::from_mode(0o700))?;
        }
        let mut plan = Self {
            backend,
            limits: policy.limits.clone(),
            mounts: Vec::new(),
            hidden: Vec::new(),
            env: QUIET.iter().map(|(name, value)| (name.to_string(), value.into())).collect(),
            root: PathBuf::new(),
            mirror: PathBuf::new(),
            runner: PathBuf::new(),
            empty_file: generated.join("empty"),
            forwarded: Vec::new(),
            proxy_port: None,
        };
        fs::write(&plan.empty_file, "")?;

        SYSTEM.iter().chain(seatbelt::SYSTEM).for_each(|path| plan.show(path));
        toolchains::system_settings().iter().for_each(|path| plan.show(path));
        PRIVATE_IN_SYSTEM.iter().chain(seatbelt::PRIVATE_IN_SYSTEM).for_each(|path| plan.hide(path));
        let additions = policy.additions(site.repo_name);
        for mount in &additions.mounts {
            let real = home::real(mount);
            ensure!(
                !real.starts_with(home.path()) && !home.path().starts_with(&real),
                "`mounts` in the machine's policy names {}, which overlaps the hand's own state folder",
                mount.display()
            );
            plan.show(mount);
        }

        // The same paths for every ticket, because build caches and virtual environments embed them.
        plan.root = plan.place(site.folder.join("clone"), &format!("/workspace/{}", site.repo_name), true);
        let private_home = plan.place(site.folder.join("home"), "/sandbox/home", true);
        // Only bubblewrap gives a sandbox a /tmp of its own.
        let mut temporary = PathBuf::from("/tmp");
        if backend != Backend::Bubblewrap {
            home::private_dir(&site.folder.join("tmp"))?;
            temporary = plan.place(site.folder.join("tmp"), "/tmp", true);
        }
        plan.mirror = plan.place(site.mirror.into(), "/sandbox/mirror", false);
        plan.runner = plan.place(super::own_program()?, "/sandbox/hand", false);

        let (uid, gid) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
        let mut generate = |name: &str, text: &str| {
            // A running sandbox may be reading it.
            if !fs::read(generated.join(name)).is_ok_and(|found| found == text.as_bytes()) {
                fs::write(generated.join(name), text)
                    .with_context(|| format!("cannot write in {}", generated.display()))?;
            }
            anyhow::Ok(plan.place(generated.join(name), &format!("/etc/{name}"), false))
        };
        generate("passwd", &format!("{USER}:x:{uid}:{gid}::{}:/bin/bash\n", private_home.display()))?;
        generate("group", &format!("{USER}:x:{gid}:\n"))?;
        generate("hosts", "127.0.0.1 localhost sandbox\n::1 localhost\n")?;
        let lfs = policy.find_program("git-lfs").map_or("", |_| include_str!("gitconfig-lfs"));
        let git_config = generate("gitconfig", &[include_str!("gitconfig"), lfs].concat())?;

        let mut path: Vec<_> = additions.env.get("PATH").iter().flat_map(std::env::split_paths).collect();
        path.extend([private_home.join(".local/bin"), private_home.join(".cargo/bin")]);
        path.extend(toolchains::add(&mut plan, policy, &private_home, &additions.mounts));
        let is_confined = plan.backend != Backend::Unconfined;
        path.extend(policy.search_path().into_iter().filter(|folder| !is_confined || plan.shows(folder)));
        // Text is UTF-8. With LANG every program would load eleven more locale files, all of them the default.
        plan.set("LC_CTYPE", "C.UTF-8");
        additions.env.iter().for_each(|(name, value)| plan.set(name, value));
        plan.set("PATH", policy::join_paths(path));
        plan.set("SHELL", policy.find_program("bash").context("bash is not installed")?);
        plan.set("HOME", &private_home);
        plan.set("USER", USER);
        plan.set("TMPDIR", temporary);
        plan.set("GIT_CONFIG_SYSTEM", git_config);

        door::plan_for(&mut plan, policy, site.repo_name);
        plan.hide(home.path());
        Ok(plan)
    }

    /// Mounts `host`, and says where commands find it. Only bubblewrap can move a path.
    pub fn place(&mut self, host: PathBuf, inside: &str, writable: bool) -> PathBuf {
        let inside = if self.backend == Backend::Bubblewrap { inside.into() } else { host.clone() };
        self.mounts.push(Mount { host, inside: inside.clone(), writable });
        inside
    }

    /// Read-only and where it is, if it exists.
    pub fn show(&mut self, path: impl AsRef<Path>) {
        let path = path.as_ref();
        if path.exists() && !self.shows(path) {
            self.mounts.push(Mount { host: path.into(), inside: path.into(), writable: false });
        }
    }

    /// Hides a host path under every mount that would show it.
    pub fn hide(&mut self, path: impl AsRef<Path>) {
        let Ok(real) = path.as_ref().canonicalize() else { return };
        for mount in self.mounts.iter().filter(|mount| !mount.writable) {
            if let Some(below) = mount.host.canonicalize().ok().and_then(|host| real.strip_prefix(host).ok()) {
                let inside: PathBuf = mount.inside.join(below).components().collect();
                if !self.hidden.iter().any(|hidden| inside.starts_with(hidden)) {
                    self.hidden.push(inside);
                }
            }
        }
    }

    pub fn shows(&self, path: &Path) -> bool {
        self.mounts.iter().any(|mount| mount.host == mount.inside && path.starts_with(&mount.inside))
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.insert(name.into(), value.into());
    }
}
