//! Commits that hold a secret are not pushed.

use manyhands_tests::hand::*;

use super::*;

#[tokio::test]
async fn a_value_or_a_placeholder_anywhere_in_the_new_commits_refuses_the_delivery() {
    let (mut rig, ticket, _site) = bound(&[]).await;
    plant(rig.clone_of(&ticket).join(".git/leak"), VALUE);
    for (change, words) in [
        ("cp .git/leak a", "the value of $TOKEN, in a version of a"),
        ("echo $TOKEN >'b c'", "the placeholder in $TOKEN, in a version of b c"),
        ("(head -c 65530 /dev/zero; base64 .git/leak) >d", "in a version of d"),
        ("ln -s $(cat .git/leak) e", "in a version of e"),
        ("touch $(cat .git/leak)", "in a file's name"),
        ("touch f; git add f; git commit -qF .git/leak", "in a commit's message"),
        ("git lfs track g; cp .git/leak g", "in a Git LFS file"),
        ("cp .git/leak h; git add h; git commit -qm Add; echo clean >h", "in a version of h"),
    ] {
        rig.sh(&ticket, &format!("git reset -q --hard origin/main; {change}")).await;
        assert_says(&rig.refusal(&ticket, delivery()).await, words);
    }
    assert!(rig.repo.pushed_branches().is_empty());

    rig.sh(&ticket, "git reset --soft origin/main").await;
    rig.deliver(&ticket).await;
    assert_eq!(rig.repo.file(&ticket.branch(), "h"), "clean");
}
