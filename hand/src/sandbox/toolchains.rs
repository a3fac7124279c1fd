//! The owner's toolchains, read-only, without the credentials that live inside them.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use super::plan::Plan;
use crate::policy::Policy;

/// Where package managers read settings below an installation's prefix.
const CREDENTIALS_IN_A_PREFIX: &[&str] = &[
    ".condarc",
    ".env",
    ".git/config",
    ".netrc",
    ".npmrc",
    "condarc",
    "etc/npmrc",
    "etc/yarnrc",
    "lib/node_modules/npm/.npmrc",
    "lib/node_modules/npm/npmrc",
    "pip.conf",
    "uv.toml",
];

/// Below the owner's home. They are hidden even if the owner mounts a folder that holds them.
const CREDENTIALS_AT_HOME: &[&str] = &[
    ".aws",
    ".azure",
    ".config",
    ".docker",
    ".gem/credentials",
    ".git-credentials",
    ".gitconfig",
    ".gnupg",
    ".gradle/gradle.properties",
    ".kube",
    ".local/share/keyrings",
    ".local/share/uv/credentials",
    ".m2/settings-security.xml",
    ".m2/settings.xml",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".ssh",
    ".yarnrc",
    ".yarnrc.yml",
];

/// Returns folders for `PATH` that the owner's does not have.
pub fn add(plan: &mut Plan, policy: &Policy, private_home: &Path, owner_mounts: &[PathBuf]) -> Vec<PathBuf> {
    let owner = dirs::home_dir().unwrap_or_else(|| "/nonexistent".into());
    let folder = |variable, usual| env::var_os(variable).map_or_else(|| owner.join(usual), PathBuf::from);
    let mut prefixes = vec![PathBuf::from("/usr"), PathBuf::from("/usr/local")];
    prefixes.extend_from_slice(owner_mounts);
    let mut programs = Vec::new();

    // rustup writes in its home, so each sandbox has its own, which `start.sh` fills with links to these.
    let (rustup, cargo) = (folder("RUSTUP_HOME", ".rustup"), folder("CARGO_HOME", ".cargo"));
    if rustup.join("toolchains").is_dir() {
        [rustup.join("toolchains"), rustup.join("settings.toml"), cargo.join("bin")]
            .iter()
            .for_each(|it| plan.show(it));
        plan.set("MANYHANDS_RUSTUP", &rustup);
    }
    // A shared installation, such as /usr/local/cargo, lies inside a system folder.
    for name in ["credentials", "credentials.toml", "config", "config.toml", "registry", "git"] {
        plan.hide(cargo.join(name));
    }

    let pyenv = folder("PYENV_ROOT", ".pyenv");
    if pyenv.is_dir() {
        for part in ["bin", "libexec", "plugins", "pyenv.d", "shims", "version", "versions"] {
            plan.show(pyenv.join(part));
        }
        plan.set("PYENV_ROOT", &pyenv);
        // This hook rewrites the shims after `pip install`, and fails the command when it cannot.
        plan.hide(pyenv.join("pyenv.d/exec/pip-rehash.bash"));
        for version in children(&pyenv.join("versions")) {
            prefixes.extend(children(&version.join("envs")));
            prefixes.push(version);
        }
    }

    let node_versions = folder("NVM_DIR", ".nvm").join("versions/node");
    plan.show(&node_versions);
    prefixes.extend(children(&node_versions));
    plan.set("npm_config_prefix", private_home.join(".local"));

    let pythons = folder("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python");
    if pythons.is_dir() {
        plan.show(&pythons);
        plan.set("UV_PYTHON_INSTALL_DIR", &pythons);
        prefixes.extend(children(&pythons));
    }
    // uv lives in ~/.local/bin, beside the owner's own scripts, so it is taken alone.
    for name in ["uv", "uvx"] {
        if let Some(program) = policy.find_program(name).filter(|program| !plan.shows(program)) {
            programs.extend(plan.place(program, &format!("/sandbox/bin/{name}"), false).parent().map(Path::to_owned));
        }
    }
    programs.dedup();

    CREDENTIALS_AT_HOME.iter().for_each(|path| plan.hide(owner.join(path)));
    for prefix in prefixes {
        CREDENTIALS_IN_A_PREFIX.iter().for_each(|file| plan.hide(prefix.join(file)));
    }
    programs
}

/// Debian keeps parts of these runtimes in `/etc`.
pub fn system_settings() -> Vec<PathBuf> {
    let is_wanted = |name: &str| name.starts_with("java-") || name.starts_with("python3");
    let mut paths = children(Path::new("/etc"));
    paths.retain(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(is_wanted));
    paths.extend(["/etc/maven/m2.conf", "/etc/maven/logging"].map(PathBuf::from));
    paths
}

fn children(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
