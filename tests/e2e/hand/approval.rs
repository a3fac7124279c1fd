use manyhands_tests::{hand::*, repo::git};

const WORKFLOW: &str = ".github/workflows/ci.yml";

#[tokio::test]
async fn a_change_to_ci_waits_for_an_approval_of_that_very_commit_which_is_used_once() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    rig.machine.cli(&["approve", "tkt_1"]).await.fails_with("nothing of tkt_1 waits");
    rig.run(&ticket, write(WORKFLOW, "run: make\n\u{1b}[2K\n")).await;
    assert_says(&rig.refusal(&ticket, delivery()).await, "hand approve tkt_1");
    let commit = rig.sh(&ticket, "git rev-parse HEAD").await;
    assert_says(&rig.machine.cli(&["status"]).await.ok(), "waits for `hand approve tkt_1`");
    let shown = rig.machine.cli(&["approve", "tkt_1"]).await;
    assert_says(&shown.ok(), "+run: make\n+\\u{1b}[2K");
    assert_says(&shown.stderr, &format!("hand approve tkt_1 {commit}"));
    rig.machine.cli(&["approve", "tkt_1", &commit[..12]]).await.fails_with("whole id");

    rig.start().await;
    rig.machine.cli(&["approve", "tkt_1", &commit]).await.ok();
    assert_says(&rig.notice(&ticket).await.1, "Deliver again");
    rig.start().await;
    rig.run(&ticket, write(WORKFLOW, "run: steal")).await;
    assert_says(&rig.refusal(&ticket, delivery()).await, "hand approve");
    assert!(rig.repo.pushed_branches().is_empty());
    rig.sh(&ticket, &format!("git reset --hard {commit}")).await;
    assert_eq!(rig.deliver(&ticket).await.commit, commit);

    rig.sh(&ticket, "echo 'more, and none of it CI' >file").await;
    rig.deliver(&ticket).await;
    git(&rig.repo.origin, &["branch", "--delete", "--force", &ticket.branch()]);
    rig.sh(&ticket, &format!("git reset --hard {commit}")).await;
    assert_says(&rig.refusal(&ticket, delivery()).await, "hand approve");
}

#[tokio::test]
async fn the_base_s_own_ci_changes_pass_and_reviving_old_ones_does_not() {
    let rig = Rig::new().await;
    let old = rig.repo.push_files("Add CI", &[(WORKFLOW, "unsafe")]);
    rig.repo.push_files("Mend CI", &[(WORKFLOW, "safe")]);
    let (mut rig, ticket) = rig.started_with_ticket().await;
    rig.sh(&ticket, &format!("git reset --hard {old} && echo work >file")).await;
    assert_says(&rig.refusal(&ticket, delivery()).await, WORKFLOW);

    rig.repo.push_files("Speed CI up", &[(WORKFLOW, "fast")]);
    rig.rest(&ticket).await;
    rig.sh(&ticket, "git merge origin/main").await;
    rig.deliver(&ticket).await;
}

#[tokio::test]
async fn the_policy_can_allow_ci_changes() {
    let rig = Rig::new().await;
    rig.extend_policy("", "allow_ci_changes = true");
    let (mut rig, ticket) = rig.started_with_ticket().await;
    rig.run(&ticket, write(WORKFLOW, "run: make")).await;
    rig.deliver(&ticket).await;
}
