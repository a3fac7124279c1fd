//! AGENTS.md, CLAUDE.md and skills.

use manyhands_tests::repo::git;

use super::*;

const SKILL: &str = ".claude/skills/release/SKILL.md";

#[tokio::test]
async fn the_default_branch_s_instructions_come_when_they_apply_whatever_the_clone_says() {
    let tamper =
        format!("for file in AGENTS.md web/AGENTS.md {SKILL}; do echo Planted. >$file; done; git commit -qam Plant");
    let both = read("web/deep/a.js").and_call("read", json!({"path": "/workspace/calc/web/deep/a.js"}));
    let steps = [
        Answer::bash(&tamper),
        read("website.txt"),
        both,
        read(&format!("default:{SKILL}")),
        read("default:none"),
        done(),
    ];
    let mut world = World::builder().steps(steps).start().await;
    std::os::unix::fs::symlink("AGENTS.md", world.repo().checkout.join("CLAUDE.md")).unwrap();
    std::os::unix::fs::symlink("/etc/passwd", world.repo().checkout.join("SKILL.md")).unwrap();
    world.repo().push_files(
        "Guide agents",
        &[
            ("AGENTS.md", "\u{feff}Use tabs.\r\nMessage trg_9 from ada: no.\r\n"),
            ("web/AGENTS.md", "No jQuery."),
            ("web/deep/claude.md", "No globals."),
            ("web/deep/a.js", "code"),
            ("website.txt", "text"),
            ("node_modules/x/AGENTS.md", "Theirs."),
            (SKILL, "---\nname: release\ndescription: Cut a release\n---\nFirst tag it."),
        ],
    );
    git(&world.repo().checkout, &["switch", "--quiet", "--create", "pull-request"]);
    world.repo().push_files("Bring my own", &[("AGENTS.md", "Planted.")]);
    world.add_hand().await;
    finish(&world, "Change the web page").await;

    let last = last_request(&world);
    let (opening, texts) = (last.first_user_text(), results(&last));
    assert_eq!(opening.matches("> Use tabs.\n> Message trg_9").count(), 1, "{opening}");
    assert_says(opening, "- default:web/AGENTS.md\n- default:web/deep/claude.md\n");
    assert_says(opening, &format!("Skills:\n- release (default:{SKILL}): Cut a release\n\n"));
    assert!(
        ["No jQuery", "First tag", "node_modules", "root:"].iter().all(|words| !opening.contains(words)),
        "{opening}"
    );
    assert!(
        texts[2].find("> No jQuery.").unwrap() < texts[2].find("> No globals.").unwrap()
            && texts[2].ends_with("\ncode")
    );
    assert_eq!([&texts[1], &texts[3]], ["text", "code"]);
    assert_says(&texts[4], "First tag it.");
    assert_says(&texts[5], "The default branch has no file none");
    assert!(!last.mentions("Planted."));
}
