//! Submodules and Git LFS.

use std::fs;

use manyhands_tests::{SampleRepo, hand::*, repo::git};

fn add_submodule(repo: &SampleRepo, url: &str, path: &str) {
    git(&repo.checkout, &["-c", "protocol.file.allow=always", "submodule", "--quiet", "add", url, path]);
    repo.push_files("Add a submodule", &[("note", path)]);
}

#[tokio::test]
async fn submodules_are_checked_out_and_follow_a_moved_base() {
    let rig = Rig::new().await;
    let beside = rig.repo.origin.parent().unwrap();
    let (library, inner) = (SampleRepo::create_in(beside, "library"), SampleRepo::create_in(beside, "inner"));
    add_submodule(&library, inner.origin.to_str().unwrap(), "inner");
    add_submodule(&rig.repo, "../library.git", "vendor/a library");
    let (mut rig, ticket) = rig.started_with_ticket().await;
    rig.sh(&ticket, "cat vendor/*/inner/calc.sh && echo work >file").await;
    rig.deliver(&ticket).await;

    rig.sh(&ticket, "cd vendor/* && git commit --allow-empty -m Unpushable").await;
    assert_says(&rig.refusal(&ticket, delivery()).await, "Undo them:\nvendor/a library");
    rig.sh(&ticket, "git submodule update").await;

    library.push_files("Improve", &[("better", "better")]);
    git(&rig.repo.checkout.join("vendor/a library"), &["pull", "--quiet"]);
    rig.repo.push_files("Update the library", &[("note", "updated")]);
    rig.rest(&ticket).await;
    rig.sh(&ticket, "git merge origin/main").await;
    assert_says(&rig.refusal(&ticket, delivery()).await, "git submodule update");
    assert_eq!(rig.sh(&ticket, "git submodule --quiet update && cat vendor/*/better").await, "better");
    assert_eq!(rig.deliver(&ticket).await.files, 1);
}

#[tokio::test]
async fn a_submodule_that_cannot_be_fetched_is_named() {
    let mut rig = Rig::new().await;
    let gone = SampleRepo::named("gone");
    add_submodule(&rig.repo, gone.origin.to_str().unwrap(), "gone");
    drop(gone);
    rig.start().await;
    assert_says(&rig.open(SampleRepo::NAME).await.1.notes.join("\n"), "The submodule gone is missing");
}

#[tokio::test]
async fn large_files_are_fetched_and_pushed() {
    let rig = Rig::new().await;
    let checkout = rig.repo.checkout.clone();
    git(&checkout, &["lfs", "install", "--local"]);
    git(&checkout, &["lfs", "track", "*.bin"]);
    rig.repo.push_files("Add a large file", &[("old.bin", "old content")]);
    let (mut rig, ticket) = rig.started_with_ticket().await;
    assert_eq!(rig.sh(&ticket, "cat old.bin; git status --short").await, "old content");

    // Git would store a file anew if its time were as recent as the index's.
    rig.sh(&ticket, "seq 9999 >new.bin && touch -d '1 hour ago' new.bin").await;
    rig.sh(&ticket, "git add new.bin && git commit -m Add && mv .git/lfs .git/aside").await;
    rig.sh(&ticket, "git update-index --assume-unchanged new.bin old.bin").await;
    assert_says(&rig.refusal(&ticket, delivery()).await, "is not in the clone");
    // A ticket's own .lfsconfig does not choose where the daemon sends files.
    rig.sh(&ticket, "cp -r .git/aside/. .git/lfs && git config --file .lfsconfig lfs.url file:///nonexistent").await;
    rig.deliver(&ticket).await;

    assert_says(&rig.repo.file(&ticket.branch(), "new.bin"), "oid sha256:");
    git(&checkout, &["fetch", "--quiet"]);
    git(&checkout, &["checkout", "--quiet", &format!("origin/{}", ticket.branch()), "--", "new.bin"]);
    assert_eq!(fs::read_to_string(checkout.join("new.bin")).unwrap().lines().count(), 9999);
    let origin = rig.repo.origin.display().to_string();
    rig.sh(&ticket, &format!("! grep -r {origin} /sandbox/mirror")).await;
}
