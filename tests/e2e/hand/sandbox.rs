use std::{env, fs};

use manyhands_protocol::action::{Action, Exit, Outcome};
use manyhands_tests::{Process, Relay, SampleRepo, binary, clean_command, expect, hand::*, until};

#[tokio::test]
async fn a_command_sees_its_own_workspace_and_nothing_of_the_owner_s() {
    let mut rig = Rig::new().await;
    rig.env.push(("OWNER_TOKEN", "canary".into()));
    plant(rig.owner_home().join(".ssh/id_ed25519"), "canary");
    let (mut rig, ticket) = rig.started_with_ticket().await;
    let (other, _) = rig.open(SampleRepo::NAME).await;

    let (home, checkout) = (rig.owner_home(), rig.repo.checkout.clone());
    for path in [
        home.join(".ssh/id_ed25519"),
        home.join("hand/key"),
        checkout.join("calc.sh"),
        rig.clone_of(&other).join("calc.sh"),
    ] {
        assert!(path.exists());
        let path = path.display().to_string();
        rig.sh(&ticket, &format!("[ ! -e {path} ] && ln -sf {path} link")).await;
        for path in [&path, "link", &format!("../../..{path}")] {
            assert_says(&rig.refusal(&ticket, read(path)).await, "No such file");
        }
    }
    assert!(!rig.sh(&ticket, "env; cat /proc/*/environ /proc/*/cmdline; true").await.contains("canary"));
    let writable = "for it in / /usr /etc /dev /sandbox /sandbox/mirror/objects ~ . /tmp; do touch $it/x 2>/dev/null && echo $it; done";
    assert_eq!(rig.sh(&ticket, writable).await, "/sandbox/home\n.\n/tmp");
    assert_eq!(rig.sh(&ticket, "grep CapEff /proc/self/status; whoami").await, "CapEff:\t0000000000000000\nmanyhands");
    assert_eq!(
        rig.sh(&ticket, &format!("! grep -r {} /sandbox/mirror", checkout.parent().unwrap().display())).await,
        ""
    );
}

#[tokio::test]
async fn a_command_cannot_reach_the_machine_s_loopback() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let server = Relay::start().await;
    let dialled = rig.finish(&ticket, &format!(": >/dev/tcp/127.0.0.1/{}", server.address().port())).await;
    assert_says(&printed(&dialled.output), "refused");
    assert_eq!(server.accepted(), 0);
}

#[tokio::test]
async fn a_command_inherits_no_descriptor_and_cannot_touch_the_runner() {
    let mut rig = Rig::new().await;
    let mut leaky = clean_command("sh", &rig.owner_home());
    leaky.args(["-c", "exec \"$0\" run 7<hand/key"]).arg(binary("hand")).env("HAND_HOME", rig.machine.hand_home());
    let _daemon = Process::spawn(&mut leaky);
    rig.reconnect().await;
    let (ticket, _) = rig.open(SampleRepo::NAME).await;

    for terminal in [false, true] {
        let list =
            Action::Bash { command: "ls -1 /proc/$$/fd; :".into(), terminal, patience_ms: 60_000, timeout_s: 60 };
        let listed = expect!(rig.run(&ticket, list).await, Outcome::Finished(end) => printed(&end.output));
        assert_eq!(listed.split_whitespace().collect::<Vec<_>>(), ["0", "1", "2"]);
    }
    rig.sh(&ticket, "touch /tmp/same; ! readlink /proc/1/fd/0 && ! (: >/proc/1/mem) && kill -STOP 1 && kill -9 1")
        .await;
    rig.sh(&ticket, "[ -e /tmp/same ]").await;
    for path in ["/proc/self/fd/0", "/proc/self/fd/7", "/proc/self/mem"] {
        rig.refusal(&ticket, write(path, "forged")).await;
        rig.refusal(&ticket, read(path)).await;
    }
}

#[tokio::test]
async fn a_sandbox_that_does_not_work_takes_no_work_until_the_owner_opts_out() {
    let mut rig = Rig::new().await;
    let programs = rig.owner_home().join("bin");
    plant(programs.join("bwrap"), "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1\n");
    rig.extend_policy(&format!("path = \"{}:{}\"", programs.display(), env::var("PATH").unwrap()), "");
    rig.start().await;
    let why = rig.link().offer.unavailable.clone().unwrap();
    for words in ["Permission denied", "user namespaces", "sandbox = false"] {
        assert_says(&why, words);
    }
    let ticket = rig.new_ticket();
    assert_says(&rig.refusal(&ticket, ticket.opening(SampleRepo::NAME)).await, &why);

    rig.extend_policy("sandbox = false", "");
    let offer = rig.link().next_offer().await;
    assert_eq!((offer.confined, offer.unavailable), (false, None));
    let (ticket, opened) = rig.open(SampleRepo::NAME).await;
    assert_eq!(rig.sh(&ticket, "echo new >file; pwd").await, opened.root);
    rig.deliver(&ticket).await;

    let job = rig.start_job(&ticket, "setsid sleep 900 & echo $! >pid; touch began; wait").await;
    rig.wait_for_file(&ticket, "began").await;
    let process = format!("/proc/{}/cmdline", fs::read_to_string(rig.clone_of(&ticket).join("pid")).unwrap().trim());
    fs::remove_file(programs.join("bwrap")).unwrap();
    rig.extend_policy("sandbox = true", "");
    expect!(rig.job_end(job).await.exit, Exit::Lost(_) => ());
    until("the unconfined process to die", async || fs::read(&process).unwrap_or_default().is_empty()).await;
    assert_eq!(rig.sh(&ticket, "pwd; git fsck --no-progress").await, "/workspace/calc");
}

#[tokio::test]
async fn a_runner_that_talks_nonsense_only_loses_its_own_sandbox() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let programs = rig.owner_home().join("bin");
    let ready = r"\007\000\000\000\000\005".to_owned() + env!("CARGO_PKG_VERSION");
    // It greets, answers a question that nobody asked, and announces a frame of 4 GiB.
    plant(
        programs.join("bwrap"),
        &format!("#!/bin/sh\nprintf '{ready}\\004\\0\\0\\0\\004\\143\\0\\003\\377\\377\\377\\377' >&0\ncat\n"),
    );
    rig.extend_policy(&format!("slots = 9\npath = \"{}:{}\"", programs.display(), env::var("PATH").unwrap()), "");
    rig.link().next_offer().await;
    rig.rest(&ticket).await;
    assert_says(&rig.refusal(&ticket, bash("true")).await, "sandbox died");
    fs::remove_file(programs.join("bwrap")).unwrap();
    // The hand may have probed its sandbox meanwhile. An edit of the policy has it probe again.
    rig.extend_policy("slots = 8", "");
    while rig.link().next_offer().await.slots != 8 {}
    rig.sh(&ticket, "true").await;
}

#[tokio::test]
async fn the_kernel_s_keyrings_and_a_virtual_machine_s_host_are_closed() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let keyctl = if cfg!(target_arch = "x86_64") { 250 } else { 219 };
    // The id of the session's keyring, and a socket that is only made.
    let asks = format!("syscall({keyctl}, 0, -3, 0) < 0 and print $!, q(,); socket(S, 40, 1, 0) or print $!");
    assert_eq!(rig.sh(&ticket, &format!("perl -e '{asks}'")).await, ["Function not implemented"; 2].join(","));
}

#[tokio::test]
async fn a_workspace_that_a_command_wrecked_can_still_be_entered() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    rig.sh(&ticket, "echo '[broken' >.git/config; chmod 0 . ~").await;
    rig.rest(&ticket).await;
    assert_eq!(rig.sh(&ticket, "cat .git/config").await, "[broken");
}

#[tokio::test]
async fn a_sandbox_that_breaks_later_makes_the_machine_unavailable() {
    let rig = Rig::new().await;
    let programs = rig.owner_home().join("bin");
    rig.extend_policy(&format!("path = '{}'", programs.display()), "");
    let (mut rig, ticket) = rig.started_with_ticket().await;
    rig.rest(&ticket).await;
    plant(programs.join("bwrap"), "#!/bin/sh\necho 'bwrap: Unknown option --size' >&2\nexit 1\n");
    assert_says(&rig.refusal(&ticket, bash("true")).await, "Upgrade bubblewrap");
    assert_says(&rig.link().next_offer().await.unavailable.unwrap(), "Upgrade bubblewrap");
}
