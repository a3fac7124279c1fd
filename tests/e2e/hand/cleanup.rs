use manyhands_tests::{SampleRepo, hand::*, repo::git, until};

async fn tidy_at_once() -> (Rig, Ticket) {
    let rig = Rig::new().await;
    rig.extend_policy("keep_hours = 0\nslots = 9", "");
    rig.started_with_ticket().await
}

async fn rest_until_cleaned(rig: &mut Rig, ticket: &Ticket) {
    rig.rest(ticket).await;
    until("the clean-up", async || !rig.clone_of(ticket).exists()).await;
}

#[tokio::test]
async fn a_delivered_workspace_is_cleaned_up_and_comes_back_when_it_is_used() {
    let (mut rig, ticket) = tidy_at_once().await;
    rig.sh(&ticket, "echo one >file; mkdir -p ~/.cache/locked/in; chmod 500 ~/.cache/locked").await;
    rig.deliver(&ticket).await;
    rest_until_cleaned(&mut rig, &ticket).await;
    assert_eq!(rig.sh(&ticket, "cat file; git branch --show-current").await, format!("one\n{}", ticket.branch()));

    rig.sh(&ticket, "echo two >file").await;
    let delivered = rig.deliver(&ticket).await;
    git(&rig.repo.origin, &["branch", "--delete", "--force", &ticket.branch()]);
    rest_until_cleaned(&mut rig, &ticket).await;
    rig.start().await;
    assert_eq!(
        rig.sh(&ticket, "git rev-parse HEAD").await,
        delivered.commit,
        "even when the remote has dropped the branch"
    );
    let scratch = rig.machine.hand_home().join("scratch");
    let is_the_proxy_s = |folder: std::fs::DirEntry| folder.path().join("roots.pem").exists();
    until("the files to be deleted", async || scratch.read_dir().unwrap().flatten().all(is_the_proxy_s)).await;
}

#[tokio::test]
async fn unpushed_work_is_listed_and_kept_until_its_owner_says_otherwise() {
    let (mut rig, first) = tidy_at_once().await;
    let works = [
        ("echo new >untracked", "changed files: 1"),
        ("git commit --allow-empty -m Mine", "commits: 1"),
        ("git switch -c aside && git commit --allow-empty -m Mine && git switch -", "commits: 1"),
        ("echo new >README.md && git stash", "commits: 2"),
        ("sleep 0.02; echo findings >~/report.md", "files in its home: 1"),
        ("rm -rf .git", "unknown"),
    ];
    let mut tickets = Vec::new();
    for (work, _) in works {
        let (ticket, _) = rig.open(SampleRepo::NAME).await;
        rig.sh(&ticket, work).await;
        rig.rest(&ticket).await;
        tickets.push(ticket);
    }
    // Workspaces are examined by number, so once a later one is gone these have been looked at.
    let (last, _) = rig.open(SampleRepo::NAME).await;
    rest_until_cleaned(&mut rig, &last).await;

    let listed = rig.machine.cli(&["workspaces", "--json"]).await.json();
    assert!(listed[0]["unpushed"].is_null() && rig.clone_of(&first).exists(), "one that is in use stays");
    for (index, (_, kind)) in works.iter().enumerate() {
        assert_says(listed[index + 1]["unpushed"].as_str().unwrap(), kind);
    }
    assert_says(&rig.machine.cli(&["workspaces"]).await.ok(), "tkt_2\tcalc\tmanyhands/tkt-2-fix-the-sum\tUNPUSHED");

    rig.machine.cli(&["workspaces", "remove", "tkt_2"]).await.fails_with("holds unpushed work");
    rig.machine.cli(&["workspaces", "remove", "tkt_99"]).await.fails_with("has no workspace");
    rig.start_job(&first, "sleep 900").await;
    rig.machine.cli(&["workspaces", "remove", "tkt_1"]).await.fails_with("at work");
    rig.machine.cli(&["workspaces", "remove", " TKT-2", "--force"]).await.ok();
    assert_says(&rig.notice(&tickets[0]).await.1, "removed");
    assert_eq!(rig.sh(&tickets[0], "git status --short").await, "");
}
