use std::fs;

use manyhands_protocol::action::{Action, Bounds, Open, Outcome};
use manyhands_tests::{SampleRepo, expect, hand::*, repo::git, until};

/// A person adds a commit to a branch of the origin.
fn person_pushes(repo: &SampleRepo, branch: &str, file: &str) -> String {
    git(&repo.checkout, &["fetch", "--quiet"]);
    git(&repo.checkout, &["checkout", "--quiet", "-B", branch, &format!("origin/{branch}")]);
    repo.push_files("Help out", &[(file, "by a person\n")])
}

#[tokio::test]
async fn a_fix_becomes_one_branch_that_credits_its_requester() {
    let mut rig = Rig::new().await;
    plant(rig.repo.checkout.join("README.md"), "the owner's unsaved thoughts");
    rig.start().await;
    let (ticket, opened) = rig.open(SampleRepo::NAME).await;
    assert_eq!((&*opened.branch, &*opened.base_branch), ("manyhands/tkt-1-fix-the-sum", "main"));
    assert_eq!(opened.base_commit, rig.repo.head("main"));
    assert_eq!(rig.run(&ticket, ticket.opening(SampleRepo::NAME)).await, Outcome::Opened(opened.clone()));
    assert_says(&rig.refusal(&ticket, delivery()).await, "changes nothing");

    rig.sh(&ticket, "echo note >note && git add note && git commit -m 'Add a note' && git tag v9").await;
    rig.run(&ticket, edit(SampleRepo::FAULTY_FILE, SampleRepo::FAULT, SampleRepo::FIX)).await;
    let delivered = rig.deliver(&ticket).await;
    assert_eq!((delivered.files, delivered.added, delivered.removed), (2, 2, 1));
    assert_eq!(rig.repo.head(&opened.branch), delivered.commit);
    assert!(rig.repo.test_passes(&opened.branch));
    let refs = git(&rig.repo.origin, &["for-each-ref", "--format=%(refname:short)"]);
    assert_eq!(refs, format!("main\n{}", opened.branch));
    let credit = "Co-authored-by: Grace <grace@example.com>";
    assert_eq!(
        git(&rig.repo.origin, &["log", "--format=%an: %B", &format!("main..{}", opened.branch)]),
        format!("Manyhands: Fix the sum\n\nIt subtracted.\n\n{credit}\n\nManyhands: Add a note\n\n{credit}")
    );
    assert_eq!(git(&rig.repo.checkout, &["status", "--short"]), "M README.md");
    assert_eq!(rig.deliver(&ticket).await, delivered);
}

#[tokio::test]
async fn a_ticket_may_rewrite_its_own_commits_and_never_a_person_s() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let branch = ticket.branch();
    rig.sh(&ticket, "echo one >mine").await;
    rig.deliver(&ticket).await;
    rig.sh(&ticket, "echo two >mine && git commit --all --amend").await;
    rig.deliver(&ticket).await;

    let theirs = person_pushes(&rig.repo, &branch, "theirs");
    rig.sh(&ticket, "echo three >mine").await;
    assert_says(&rig.refusal(&ticket, delivery()).await, &format!("git merge origin/{branch}"));
    assert_eq!(rig.repo.head(&branch), theirs);
    rig.sh(&ticket, &format!("git merge origin/{branch}")).await;
    let merged = rig.deliver(&ticket).await;
    assert_eq!(
        (rig.repo.file(&branch, "mine"), rig.repo.file(&branch, "theirs")),
        ("three".into(), "by a person".into())
    );

    rig.sh(&ticket, "git reset --hard HEAD^").await;
    assert_says(&rig.refusal(&ticket, delivery()).await, "would drop it");
    assert_eq!(rig.repo.head(&branch), merged.commit);
}

#[tokio::test]
async fn a_commit_that_arrives_during_delivery_is_not_erased() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    rig.sh(&ticket, "echo one >mine").await;
    rig.deliver(&ticket).await;
    let hook = "#!/bin/sh\ntouch .git/committing; until [ -e .git/go ]; do sleep 0.05; done\n";
    plant(rig.clone_of(&ticket).join(".git/hooks/pre-commit"), hook);
    rig.sh(&ticket, "echo two >mine").await;
    let op = rig.begin(&ticket, delivery()).await;
    rig.wait_for_file(&ticket, ".git/committing").await;
    let theirs = person_pushes(&rig.repo, &ticket.branch(), "theirs");
    plant(rig.clone_of(&ticket).join(".git/go"), "");
    assert_says(&expect!(rig.outcome(op).await, Outcome::Failed(text) => text), "moved on the remote");
    assert_eq!(rig.repo.head(&ticket.branch()), theirs);
}

#[tokio::test]
async fn a_moved_base_is_seen_on_waking_and_its_conflict_must_be_resolved() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    rig.sh(&ticket, "echo mine >README.md && git commit -am Mine").await;
    rig.rest(&ticket).await;
    let moved = rig.repo.push_files("Move on", &[("README.md", "theirs\n"), ("more", "more\n")]);
    assert_eq!(rig.sh(&ticket, "git fetch && git rev-parse origin/main").await, moved);

    rig.sh(&ticket, "! git rebase origin/main").await;
    assert_says(&rig.refusal(&ticket, delivery()).await, "A rebase is under way");
    rig.sh(&ticket, "git rebase --abort && ! git merge origin/main").await;
    assert_says(
        &rig.refusal(&ticket, delivery()).await,
        "conflicts. Resolve them, and mark each with \"git add\":\nREADME.md",
    );
    rig.sh(&ticket, "echo both >README.md && git add README.md").await;
    assert_eq!(rig.deliver(&ticket).await.files, 1, "the base's own changes are not the branch's");
    git(&rig.repo.origin, &["merge-base", "--is-ancestor", "main", &ticket.branch()]);
}

#[tokio::test]
async fn a_delivery_that_a_crash_cut_off_is_safe_to_repeat() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let (origin, hook) = (rig.repo.origin.clone(), rig.repo.origin.join("hooks/post-receive"));
    plant(&hook, "#!/bin/sh\ntouch arrived; for _ in $(seq 1200); do [ -e \"$0\" ] && sleep 0.05; done\n");
    rig.sh(&ticket, "echo one >mine").await;
    let op = rig.begin(&ticket, delivery()).await;
    until("the push to arrive", async || origin.join("arrived").exists()).await;
    rig.start().await;
    fs::remove_file(hook).unwrap();

    assert_says(&expect!(rig.ask_again(op, delivery()).await, Outcome::Unknown(text) => text), "safe to repeat");
    // The commit that arrived is known as the ticket's own, so it can still be rewritten.
    rig.sh(&ticket, "echo two >mine && git commit --all --amend").await;
    assert_eq!(rig.deliver(&ticket).await.commit, rig.repo.head(&ticket.branch()));
    assert_eq!(git(&origin, &["rev-list", "--count", &format!("main..{}", ticket.branch())]), "1");
}

#[tokio::test]
async fn bounds_are_checked_before_anything_is_pushed() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    rig.sh(&ticket, "mkdir -p docs/deep; seq 3 >docs/deep/a.md; git mv README.md docs/").await;
    let within = |paths: &[&str], max_lines| {
        delivery_within(Bounds { paths: paths.iter().map(|it| it.to_string()).collect(), max_lines })
    };
    assert_says(&rig.refusal(&ticket, within(&["docs/**"], None)).await, "also changes README.md.");
    assert_says(&rig.refusal(&ticket, within(&["*.md", "docs/*"], None)).await, "also changes docs/deep/a.md.");
    assert_says(&rig.refusal(&ticket, within(&[], Some(8))).await, "at most 8 lines, and the branch changes 9");
    assert_says(&rig.refusal(&ticket, within(&["["], None)).await, "not a valid glob");
    assert!(rig.repo.pushed_branches().is_empty());
    expect!(rig.run(&ticket, within(&["**/*.md"], Some(9))).await, Outcome::Delivered(_) => ());
}

#[tokio::test]
async fn tickets_open_and_deliver_at_once_without_racing_on_the_mirror() {
    let mut rig = Rig::new().await;
    rig.start().await;
    let tickets = [(); 6].map(|()| rig.new_ticket());
    // The same number and title from every one, as after the brain's database was started afresh.
    let open = Action::Open(Open {
        repo: SampleRepo::NAME.into(),
        ticket: 1,
        title: "Same".into(),
        requester: None,
        take_over: None,
        handover: None,
    });
    for action in [open, bash("echo $RANDOM$RANDOM >mine"), delivery()] {
        for ticket in &tickets {
            rig.begin(ticket, action.clone()).await;
        }
        for ticket in &tickets {
            expect!(rig.outcome(ticket.last_op()).await, Outcome::Opened(_) | Outcome::Finished(_) | Outcome::Delivered(_) => ());
        }
    }
    assert_eq!(rig.repo.pushed_branches().len(), tickets.len());
}

#[tokio::test]
async fn with_no_origin_the_branch_goes_to_the_checkout_itself() {
    let mut rig = Rig::new().await;
    let checkout = rig.repo.checkout.clone();
    git(&checkout, &["remote", "remove", "origin"]);
    rig.machine.offer(&rig.repo).await;
    git(&checkout, &["switch", "--quiet", "--create", "the-owner-s-own-work"]);
    rig.start().await;
    let (ticket, opened) = rig.open(SampleRepo::NAME).await;
    assert_eq!(opened.base_branch, "main");
    rig.sh(&ticket, "echo one >mine").await;
    assert_eq!(rig.deliver(&ticket).await.commit, git(&checkout, &["rev-parse", &opened.branch]));
    assert!(!checkout.join("mine").exists());

    git(&checkout, &["switch", "--quiet", &opened.branch]);
    rig.sh(&ticket, "echo two >mine").await;
    assert_says(&rig.refusal(&ticket, delivery()).await, "has this branch checked out");
}

#[tokio::test]
async fn what_git_finds_unsafe_is_not_pushed() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    rig.sh(&ticket, "git switch --create other").await;
    assert_says(&rig.refusal(&ticket, delivery()).await, &format!("git switch -C {}", ticket.branch()));
    let forge = "git switch - && tree=$(printf '040000 tree %s\\t.GIT\\n' $(git rev-parse HEAD:) | git mktree) && \
        git reset --soft $(git commit-tree -p HEAD -m Trap $tree)";
    rig.sh(&ticket, forge).await;
    assert_says(&rig.refusal(&ticket, delivery()).await, "malformed or unsafe");
    assert!(rig.repo.pushed_branches().is_empty());
}
