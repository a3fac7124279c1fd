//! `hand service`

use std::{env, fs, path::Path, process::Command as Program};

use anyhow::{Context, Result, ensure};

use crate::{
    home::{self, Home},
    link::Enrollment,
    policy, sandbox,
};

const UNIT: &str = "manyhands-hand.service";
const LABEL: &str = "manyhands.hand";

/// What a login shell may have set, and a service would lack.
const CARRIED: &[&str] = &[
    "ALL_PROXY",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "all_proxy",
    "https_proxy",
    "http_proxy",
    "no_proxy",
    "HAND_CA_FILE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "GIT_SSH_COMMAND",
    "XDG_CONFIG_HOME",
    "CARGO_HOME",
    "RUSTUP_HOME",
    "NVM_DIR",
    "PYENV_ROOT",
    "UV_PYTHON_INSTALL_DIR",
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the daemon from now on, also after logout and reboot
    Install {
        /// Only print the unit for this service manager
        #[arg(long, value_name = "MANAGER")]
        print: Option<Manager>,
    },
    /// Stop the service and remove its unit
    Uninstall,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Manager {
    Systemd,
    Launchd,
}

pub fn run(home: Home, command: Command) -> Result<()> {
    let mut env = vec![("HAND_HOME", home.path().display().to_string())];
    env.extend(CARRIED.iter().filter_map(|&name| Some((name, env::var(name).ok()?))));
    let program = sandbox::own_program()?.display().to_string();
    let user = || ask("id", &["-un"]);
    let plist =
        || anyhow::Ok(launchd(&program, &env, &user()?, &home.path().join("service/log").display().to_string()));
    let installed_plist = format!("/Library/LaunchDaemons/{LABEL}.plist");
    let unit = dirs::config_dir().context("this user has no home folder")?.join("systemd/user").join(UNIT);
    let is_mac = cfg!(target_os = "macos");

    match command {
        Command::Install { print: Some(Manager::Systemd) } => say!("{}", systemd(&program, &env).trim_end()),
        Command::Install { print: Some(Manager::Launchd) } => say!("{}", plist()?.trim_end()),
        Command::Install { print: None } => {
            Enrollment::require(&home)?;
            policy::edit(&home, |file| {
                policy::record_path(file);
                Ok(())
            })?;
            if is_mac {
                // Only a daemon of the system outlives a logout, and only root can install one.
                let draft = home.path().join(format!("service/{LABEL}.plist"));
                write(&draft, &plist()?)?;
                eprintln!("To finish, run:\n  sudo install -m 600 '{}' {installed_plist}", draft.display());
                eprintln!("  sudo launchctl bootstrap system {installed_plist}");
            } else {
                write(&unit, &systemd(&program, &env))?;
                let user = user()?;
                let lingers = ask("loginctl", &["enable-linger", &user]);
                for step in [&["daemon-reload"][..], &["enable", UNIT], &["restart", UNIT]] {
                    systemctl(step)?;
                }
                lingers.with_context(|| {
                    format!("the hand runs, and will stop at logout until you run `sudo loginctl enable-linger {user}`")
                })?;
                eprintln!("The hand now runs as a service. Its log: journalctl --user --unit {UNIT}");
            }
            if env::var_os("SSH_AUTH_SOCK").is_some() {
                eprintln!(
                    "A service does not have this session's SSH agent. SSH remotes need a key that works without it."
                );
            }
        }
        Command::Uninstall if is_mac => {
            eprintln!("Run:\n  sudo launchctl bootout system/{LABEL}\n  sudo rm {installed_plist}")
        }
        Command::Uninstall => {
            ensure!(unit.exists(), "no service is installed at {}", unit.display());
            systemctl(&["disable", "--now", UNIT])?;
            fs::remove_file(unit)?;
            systemctl(&["daemon-reload"])?;
            eprintln!("The service is stopped and removed. Workspaces and the key stay in {}.", home.path().display());
        }
    }
    Ok(())
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::create_dir_all(path.parent().expect("a unit is in a folder"))?;
    home::save(path, text.as_bytes())
}

fn systemctl(arguments: &[&str]) -> Result<String> {
    let advice = "systemd did not take the command. Log in as this user directly, not through su; on WSL2, turn systemd on in /etc/wsl.conf";
    ask("systemctl", &[&["--user"], arguments].concat()).context(advice)
}

fn ask(program: &str, arguments: &[&str]) -> Result<String> {
    let output = Program::new(program).args(arguments).output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

fn systemd(program: &str, env: &[(&str, String)]) -> String {
    let quote = |text: &str| {
        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('%', "%%"))
    };
    let env: String =
        env.iter().map(|(name, value)| format!("Environment={}\n", quote(&format!("{name}={value}")))).collect();
    format!(include_str!("service.systemd"), program = quote(program), env = env)
}

fn launchd(program: &str, env: &[(&str, String)], user: &str, log: &str) -> String {
    let escape = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let env: String =
        env.iter().map(|(name, value)| format!("    <key>{name}</key><string>{}</string>\n", escape(value))).collect();
    format!(
        include_str!("service.plist"),
        label = LABEL,
        program = escape(program),
        user = escape(user),
        log = escape(log),
        env = env
    )
}
