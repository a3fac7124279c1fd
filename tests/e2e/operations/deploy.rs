//! The release archives and the hand's installer.

use std::{fs, path::Path};

use manyhands_tests::{Output, binary, clean_command, run};

async fn script(name: &str, home: &Path, args: &[&str]) -> Output {
    let mut command = clean_command(format!("{}/../deploy/{name}", env!("CARGO_MANIFEST_DIR")), home);
    run(command.args(args).env("MANYHANDS_BIN_DIR", home.join("built"))).await
}

#[tokio::test]
async fn the_installer_takes_a_release_only_if_its_sum_holds() {
    let home = tempfile::tempdir().unwrap();
    let (home, installed) = (home.path(), home.path().join(".local/bin/hand"));
    // Debug binaries would take long to compress, so the archives hold scripts that run them.
    fs::create_dir(home.join("built")).unwrap();
    for name in ["brain", "hand"] {
        let path = home.join("built").join(name);
        fs::write(&path, format!("#!/bin/sh\nexec '{}' \"$@\"\n", binary(name).display())).unwrap();
        fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    }
    script("release", home, &["out"]).await.ok();
    let sums = fs::read_to_string(home.join("out/SHA256SUMS")).unwrap();
    let (sum, archive) = sums.lines().find(|line| line.contains("manyhands-hand-")).unwrap().split_once("  ").unwrap();
    assert!(sums.contains("manyhands-brain-"), "{sums}");

    let (path, whole) = (home.join("out").join(archive), fs::read(home.join("out").join(archive)).unwrap());
    fs::write(&path, [&whole[..], b"more"].concat()).unwrap();
    script("install-hand", home, &["out"]).await.fails_with("does not match");
    fs::write(&path, whole).unwrap();
    script("install-hand", home, &["out", &"0".repeat(64)]).await.fails_with("does not match");
    script("install-hand", home, &["http://127.0.0.1:9/releases"]).await.fails_with("https://");
    assert!(!installed.exists());

    script("install-hand", home, &[&format!("file://{}/out/", home.display()), &sum.to_uppercase()]).await.ok();
    assert!(run(clean_command(installed, home).arg("--version")).await.ok().starts_with("hand "));
}
