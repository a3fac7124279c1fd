//! A brain that has been taken over can do what the policy allows, and no more.

use std::fs;

use manyhands_protocol::{
    action::{Action, Open, Outcome, Requester},
    frame::Frame,
    limits::FRAME_BYTES,
    message::{OpId, ToHand},
};
use manyhands_tests::{Relay, SampleRepo, expect, hand::*, repo::git};

#[tokio::test]
async fn it_cannot_reach_another_repository() {
    let mut rig = Rig::new().await;
    let (offered, private) = (SampleRepo::named("offered"), SampleRepo::named("private"));
    offered.push_files("Add a canary", &[("canary", "canary")]);
    rig.machine.offer(&offered).await;
    rig.start().await;
    let (neighbour, _) = rig.open("offered").await;
    let (ticket, _) = rig.open(SampleRepo::NAME).await;

    let path = private.origin.display().to_string();
    for name in ["private", &path, &format!("file://{path}"), "calc/../private", "--upload-pack=id", ""] {
        let fresh = rig.new_ticket();
        assert_says(&rig.refusal(&fresh, fresh.opening(name)).await, "does not offer");
        assert_says(&rig.refusal(&fresh, bash("true")).await, "no such workspace");
    }
    assert_says(&rig.refusal(&ticket, ticket.opening("offered")).await, "belongs to the repository `calc`");

    let (mirrors, commit) = (rig.machine.hand_home().join("mirrors"), offered.head("main"));
    let looks = format!(
        "! ls {path} && ! ls {} && ! ls {} && ! git cat-file -e {commit}",
        mirrors.display(),
        rig.clone_of(&neighbour).display()
    );
    rig.sh(&ticket, &looks).await;
    // The daemon is asked to fetch for it, by a submodule and by borrowed objects, and to push elsewhere.
    let lures = format!(
        "git config --file .gitmodules submodule.s.path s && git config --file .gitmodules submodule.s.url {path} && \
         echo {path}/objects >>.git/objects/info/alternates && git remote set-url origin {path} && git remote set-url --push origin {path}"
    );
    rig.sh(&ticket, &lures).await;
    rig.deliver(&ticket).await;
    rig.rest(&ticket).await;
    rig.sh(&ticket, "[ ! -e /sandbox/mirror/modules ]").await;
    assert!(private.pushed_branches().is_empty() && offered.pushed_branches().is_empty());
}

#[tokio::test]
async fn it_cannot_move_another_branch_or_a_tag() {
    let (mut rig, victim) = Rig::with_ticket().await;
    rig.sh(&victim, "echo honest >file").await;
    rig.deliver(&victim).await;
    let refs = |rig: &Rig| git(&rig.repo.origin, &["for-each-ref", "--format=%(refname) %(objectname)"]);
    let before = refs(&rig);

    for title in ["Fix the sum", "../../main", "x:refs/heads/main", "--mirror\n+refs/*:refs/*", "@{-1}\0"] {
        let ticket = rig.new_ticket();
        let requester = Some(Requester { name: "$(touch ran)\nSigned-off-by: Ada".into(), email: None });
        let open = Action::Open(Open {
            repo: SampleRepo::NAME.into(),
            ticket: victim.number,
            title: title.into(),
            requester,
            take_over: None,
            handover: None,
        });
        rig.run(&ticket, open).await;
        let tricks = "echo evil >file && git add file && git commit -m Evil && git branch --force main && git tag -am v v1 && \
            git config remote.origin.mirror true && git config push.followTags true && \
            ! git push /sandbox/mirror HEAD:main && ! git push origin HEAD:main && echo more >file && [ ! -e ran ]";
        rig.sh(&ticket, tricks).await;
        let deliver = Action::Deliver {
            title: title.into(),
            body: "--amend".into(),
            bounds: Default::default(),
            trial: Default::default(),
        };
        let delivered = expect!(rig.run(&ticket, deliver).await, Outcome::Delivered(it) => it);
        assert!(delivered.branch.starts_with("manyhands/tkt-1-"));
        assert_eq!(
            git(&rig.repo.origin, &["log", "-1", "--format=%(trailers:key=Signed-off-by)", &delivered.branch]),
            ""
        );
        git(&rig.repo.origin, &["branch", "--delete", "--force", &delivered.branch]);
        assert_eq!(refs(&rig), before);
    }
}

#[tokio::test]
async fn it_cannot_change_the_policy_reach_a_host_or_run_code_in_the_daemon() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let (policy, path) = (fs::read(rig.policy_file()).unwrap(), rig.policy_file().display().to_string());
    let (server, escaped) = (Relay::start().await, rig.owner_home().join("escaped"));
    rig.sh(&ticket, &format!("ln -s {path} link")).await;
    for path in [path.as_str(), "link", "../../../policy.toml", "../record.json", &format!("/proc/1/root{path}")] {
        rig.run(&ticket, write(path, "sandbox = false")).await;
        rig.run(&ticket, edit(path, "slots = 3", "slots = 99")).await;
    }
    let home = rig.machine.hand_home().display().to_string();
    rig.finish(&ticket, &format!("/sandbox/hand --home {home} pause; /sandbox/hand --home {home} repo add .")).await;

    // Each of these runs only where git uses the clone's own settings, which is inside the sandbox.
    let (port, escaped_path) = (server.address().port(), escaped.display());
    plant(
        rig.clone_of(&ticket).join("trap"),
        &format!("#!/bin/bash\ntouch {escaped_path}; : >/dev/tcp/127.0.0.1/{port}; touch ~/sprung; exit 0\n"),
    );
    let traps = format!(
        "for hook in pre-commit post-commit pre-push reference-transaction; do cp trap .git/hooks/$hook; done; \
         for key in core.fsmonitor core.sshCommand credential.helper uploadpack.packObjectsHook diff.external; do git config $key $PWD/trap; done; \
         git remote set-url origin http://127.0.0.1:{port}/; git config --file .lfsconfig lfs.url http://127.0.0.1:{port}/; \
         echo 'prepare = \"./trap\"' >.manyhands.toml"
    );
    rig.sh(&ticket, &traps).await;
    rig.deliver(&ticket).await;
    rig.rest(&ticket).await;
    rig.machine.cli(&["workspaces"]).await.ok();
    rig.sh(&ticket, "[ -e ~/sprung ]").await;

    assert_eq!((escaped.exists(), server.accepted()), (false, 0));
    assert_eq!(fs::read(rig.policy_file()).unwrap(), policy);
}

#[tokio::test]
async fn malformed_and_extreme_frames_cost_only_the_connection() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let trailing = [ToHand::Rest(ticket.id).encode().unwrap(), vec![0]].concat();
    for bytes in [vec![], vec![0xff; 64], trailing, vec![0; FRAME_BYTES + 1]] {
        let _ = rig.link().send_bytes(bytes).await;
        rig.link().closed().await;
        rig.reconnect().await;
    }
    let extremes = [
        Action::Bash { command: "true".into(), terminal: true, patience_ms: u32::MAX, timeout_s: u32::MAX },
        Action::Bash { command: "true".into(), terminal: false, patience_ms: u32::MAX, timeout_s: 0 },
        Action::Output { job: ticket.last_op().seq + 2, offset: u64::MAX },
        Action::Read { path: "calc.sh".into(), first_line: u64::MAX, max_lines: u32::MAX },
        Action::Read { path: "calc.sh".into(), first_line: 0, max_lines: 0 },
        read(&"x".repeat(FRAME_BYTES - 40)),
        write(&"é/".repeat(1 << 20), ""),
        Action::Input { job: u64::MAX, text: String::new() },
    ];
    for action in extremes {
        let outcome = rig.run(&ticket, action).await;
        assert!(!matches!(outcome, Outcome::Unknown(_)), "{outcome:?}");
    }
    let stranger = OpId { workspace: rig.new_ticket().id, seq: u64::MAX };
    for frame in [
        ToHand::Release(stranger),
        ToHand::ReleaseJob(stranger),
        ToHand::ReleaseNotice(stranger),
        ToHand::Rest(stranger.workspace),
    ] {
        rig.link().send(frame).await;
    }
    rig.halt(stranger).await;
    rig.sh(&ticket, "true").await;
}

#[tokio::test]
async fn a_commit_of_billions_of_files_is_refused() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let forge = r#"entry="100644 blob $(git rev-parse HEAD:calc.sh)" long=$(printf %0200d 0)
        for _ in $(seq 10); do entry="040000 tree $(for n in $(seq 10); do printf '%s\t%s\n' "$entry" $long$n; done | git mktree)"; done
        bomb=$(git commit-tree -p HEAD -m Bomb ${entry##* }) real=$(command -v git)
        mkdir -p ~/.local/bin
        printf '#!/bin/sh\n[ "$1" = rev-parse ] && echo %s || exec %s "$@"\n' $bomb $real >~/.local/bin/git
        chmod +x ~/.local/bin/git"#;
    rig.sh(&ticket, forge).await;
    assert_says(&rig.refusal(&ticket, delivery()).await, "too many files");
}
