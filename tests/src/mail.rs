//! A real Dovecot and a real Mailpit on loopback, for one test.

use std::{
    fs::{self, File},
    net::{SocketAddr, TcpListener},
    os::unix::{fs::chown, process::CommandExt},
    path::Path,
    process::Command,
    time::{Duration, SystemTime},
};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::{
    Process, Relay, TestCa, clean_command, eventually,
    process::{Signal, descendants, peer, status},
    tls::http_client,
    until,
    world::{Response, text},
};

pub const AGENT: &str = "agent@ours.example";
/// Their certificate holds for this name too, which only a test's proxy can reach.
pub const NAME: &str = "mail.test";
const PASSWORD: &str = "pässword\"1";
const NOBODY: u32 = 65534;

/// How both servers come to speak TLS.
#[derive(Clone, Copy, PartialEq)]
pub enum Tls {
    Implicit,
    Start,
}

pub struct MailServers {
    /// The brain reaches Dovecot through it.
    pub imap: Relay,
    pub imap_address: SocketAddr,
    pub smtp: SocketAddr,
    api: String,
    tls: Tls,
    dovecot: Process,
    _mailpit: Process,
    pub ca: TestCa,
    folder: TempDir,
}

/// Neither server can say which port it chose, so free ones are chosen for it, again if one was taken meanwhile.
async fn start_server<const N: usize>(command: impl Fn([SocketAddr; N]) -> Command) -> (Process, [SocketAddr; N]) {
    const TRIES: usize = 3;
    for tried in 1.. {
        let listeners = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").expect("a free port"));
        let addresses = listeners.map(|listener| listener.local_addr().expect("a bound address"));
        let mut server = Process::spawn(&mut command(addresses));
        let is_up = eventually("a mail server to listen", async || {
            for address in addresses {
                if TcpStream::connect(address).await.is_err() {
                    return (!server.is_running()).then_some(false);
                }
            }
            Some(server.is_running())
        });
        if is_up.await {
            return (server, addresses);
        }
        assert!(tried < TRIES, "a mail server does not start");
    }
    unreachable!()
}

fn dovecot(folder: &Path, address: SocketAddr, tls: Tls) -> Command {
    // It refuses to keep mail as root.
    let as_root = rustix::process::geteuid().is_root();
    let id = |flag| {
        let output = Command::new("id").arg(flag).args(as_root.then_some("nobody")).output().expect("`id` runs");
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    };
    let (user, group, root, port) = (id("-un"), id("-gn"), folder.display(), address.port());
    let (plain_port, tls_port) = if tls == Tls::Start { (port, 0) } else { (0, port) };
    let config = format!(
        "base_dir = {root}/run\nstate_dir = {root}/run\nlog_path = {root}/log\nlisten = 127.0.0.1\nprotocols = imap
         default_internal_user = {user}\ndefault_login_user = {user}\ndefault_internal_group = {group}
         first_valid_uid = 1\nmail_location = maildir:{root}/mail\nauth_failure_delay = 0
         ssl = required\nssl_cert = <{root}/cert.pem\nssl_key = <{root}/key.pem
         passdb {{\n driver = passwd-file\n args = {root}/users\n}}
         userdb {{\n driver = static\n args = uid={user} gid={group} home={root}\n}}
         service anvil {{\n chroot =\n}}
         service imap-login {{\n chroot =
           inet_listener imap {{\n port = {plain_port}\n}}\n inet_listener imaps {{\n port = {tls_port}\n}}\n}}\n"
    );
    fs::write(folder.join("dovecot.conf"), config).expect("a writable folder");
    let mut command = clean_command("/usr/sbin/dovecot", folder);
    command.args(["-F", "-c"]).arg(folder.join("dovecot.conf"));
    if as_root {
        for path in ["", "mail", "mail/new", "mail/cur", "mail/tmp"] {
            chown(folder.join(path), Some(NOBODY), Some(NOBODY)).expect("root can give files away");
        }
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

impl MailServers {
    pub async fn start(tls: Tls) -> Self {
        let (folder, ca) = (TempDir::new().expect("a temporary folder"), TestCa::for_names(&["127.0.0.1", NAME]));
        let root = folder.path();
        ["mail/new", "mail/cur", "mail/tmp"].iter().for_each(|it| fs::create_dir_all(root.join(it)).expect("a folder"));
        fs::copy(&ca.cert_file, root.join("cert.pem"))
            .and(fs::copy(&ca.key_file, root.join("key.pem")))
            .expect("copies");
        fs::write(root.join("users"), format!("{AGENT}:{{PLAIN}}{PASSWORD}\n")).expect("a writable folder");
        fs::write(root.join("smtp-users"), format!("{AGENT}:{PASSWORD}\n")).expect("a writable folder");
        let (dovecot, [imap_address]) = start_server(|[address]| dovecot(root, address, tls)).await;
        let (mailpit, [api, smtp]) = start_server(|[api, smtp]| {
            let mut command = clean_command(peer("mailpit/bin/mailpit"), root);
            command.args(["--listen", &api.to_string(), "--smtp", &smtp.to_string(), "--database", "mailpit.db"]);
            command.args([
                "--disable-version-check",
                "--smtp-disable-rdns",
                "--enable-chaos",
                "--smtp-strict-rfc-headers",
            ]);
            command.args([
                "--smtp-tls-cert",
                "cert.pem",
                "--smtp-tls-key",
                "key.pem",
                "--smtp-auth-file",
                "smtp-users",
            ]);
            command.arg(if tls == Tls::Start { "--smtp-require-starttls" } else { "--smtp-require-tls" });
            command
        })
        .await;
        let (imap, api) = (Relay::to(imap_address).await, format!("http://{api}/api/v1"));
        Self { imap, imap_address, smtp, api, tls, dovecot, _mailpit: mailpit, ca, folder }
    }

    /// The environment that points a brain at them.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        let s = if self.tls == Tls::Implicit { "s" } else { "" };
        vec![
            ("BRAIN_MAIL_ADDRESS", AGENT.into()),
            ("BRAIN_MAIL_PASSWORD", PASSWORD.into()),
            ("BRAIN_MAIL_AUTHSERV_ID", "mx.ours.example".into()),
            ("BRAIN_MAIL_IMAP_URL", format!("imap{s}://{}", self.imap.address())),
            ("BRAIN_MAIL_SMTP_URL", format!("smtp{s}://{}", self.smtp)),
            ("BRAIN_CA_FILE", self.ca.ca_file.display().to_string()),
        ]
    }

    /// Puts a mail in the inbox, as having come `age` ago.
    pub fn deliver(&self, mail: &str, age: Duration) {
        let name = SystemTime::UNIX_EPOCH.elapsed().expect("a later time");
        let name = format!("{}.M{}.test", name.as_secs(), name.subsec_micros());
        let [draft, delivered] = ["mail/tmp", "mail/new"].map(|place| self.folder.path().join(place).join(&name));
        fs::write(&draft, mail.replace('\n', "\r\n")).expect("a writable folder");
        File::open(&draft).and_then(|file| file.set_modified(SystemTime::now() - age)).expect("a file of ours");
        fs::rename(draft, delivered).expect("a writable folder");
    }

    /// As after a restore from a backup: the mailbox gets another UIDVALIDITY.
    pub async fn renumber(&self) {
        let is_a_session = |pid: &u32| status(*pid, "Name").is_some_and(|name| name == "imap");
        until("the IMAP sessions to end", async || !descendants(self.dovecot.pid()).iter().any(is_a_session)).await;
        let mail = self.folder.path().join("mail");
        for file in fs::read_dir(&mail).expect("a mailbox").flatten().filter(|it| it.path().is_file()) {
            fs::remove_file(file.path()).ok();
        }
        fs::write(mail.join("dovecot-uidlist"), "3 V77 N1\n").expect("a writable folder");
        let owner = std::os::unix::fs::MetadataExt::uid(&fs::metadata(&mail).expect("a mailbox"));
        chown(mail.join("dovecot-uidlist"), Some(owner), None).expect("a file of ours");
    }

    pub fn any_is_marked_read(&self) -> bool {
        let files = fs::read_dir(self.folder.path().join("mail/cur")).expect("a mailbox").flatten();
        files
            .into_iter()
            .any(|file| file.file_name().to_string_lossy().split_once(":2,").is_some_and(|it| it.1.contains('S')))
    }

    /// Has Mailpit answer every recipient with this code, or with none accept them again.
    pub async fn refuse_with(&self, code: Option<u16>) {
        let trigger = json!({"ErrorCode": code.unwrap_or(451), "Probability": if code.is_some() { 100 } else { 0 }});
        Response::to(http_client(None).put(format!("{}/chaos", self.api)).json(&json!({"Recipient": trigger})))
            .await
            .expect(200);
    }

    /// All that Mailpit has taken, oldest first and with `Headers`, once there are at least `count`.
    pub async fn await_sent(&self, count: usize) -> Vec<Value> {
        let get =
            async |path: &str| Response::to(http_client(None).get(format!("{}/{path}", self.api))).await.expect(200);
        let listed = eventually(&format!("{count} mails"), async || {
            get("messages").await["messages"].as_array().filter(|all| all.len() >= count).cloned()
        })
        .await;
        let mut sent = Vec::new();
        for summary in listed.iter().rev() {
            let path = format!("message/{}", text(&summary["ID"]));
            let mut mail = get(&path).await;
            mail["Headers"] = get(&format!("{path}/headers")).await;
            sent.push(mail);
        }
        sent
    }
}

impl Drop for MailServers {
    fn drop(&mut self) {
        // Killed outright, it would leave its children behind.
        self.imap.unplug();
        for pid in descendants(self.dovecot.pid()) {
            rustix::process::Pid::from_raw(pid as i32).map(|pid| rustix::process::kill_process(pid, Signal::KILL));
        }
        if std::thread::panicking() {
            eprintln!("---- Dovecot ----\n{}", fs::read_to_string(self.folder.path().join("log")).unwrap_or_default());
        }
    }
}
