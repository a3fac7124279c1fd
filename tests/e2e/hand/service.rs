//! No service manager runs here, so these stand in for `systemctl` and `loginctl` and record how they are called.

use std::{env, fs, os::unix::fs::PermissionsExt};

use manyhands_tests::{binary, hand::*, run};

#[tokio::test]
async fn a_systemd_unit_is_installed_to_outlive_logout_and_is_removed_again() {
    let rig = Rig::new().await;
    let home = rig.owner_home();
    for program in ["systemctl", "loginctl"] {
        plant(home.join("bin").join(program), &format!("#!/bin/sh\necho {program} \"$@\" >>\"$HOME/calls\"\n"));
    }
    let path = format!("{}/bin:{}", home.display(), env::var("PATH").unwrap());
    let service = async |verb| {
        run(rig
            .machine
            .command(&["service", verb])
            .env("PATH", &path)
            .env("HTTPS_PROXY", "http://a:1%\"@proxy.invalid"))
        .await
    };
    service("install").await.ok();

    let file = home.join(".config/systemd/user/manyhands-hand.service");
    let unit = fs::read_to_string(&file).unwrap();
    assert_says(&unit, &format!("ExecStart=\"{}\" run\n", binary("hand").canonicalize().unwrap().display()));
    assert_says(&unit, &format!("Environment=\"HAND_HOME={}\"\n", rig.machine.hand_home().display()));
    assert_says(&unit, r#"Environment="HTTPS_PROXY=http://a:1%%\"@proxy.invalid""#);
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o077, 0);
    assert_says(&fs::read_to_string(rig.policy_file()).unwrap(), &path);
    let calls = fs::read_to_string(home.join("calls")).unwrap();
    assert_says(&calls, "loginctl enable-linger ");
    assert_says(
        &calls,
        "systemctl --user enable manyhands-hand.service\nsystemctl --user restart manyhands-hand.service",
    );

    plant(home.join("bin/loginctl"), "#!/bin/sh\necho Access denied >&2; exit 1\n");
    service("install").await.fails_with("sudo loginctl enable-linger");
    service("uninstall").await.ok();
    assert!(!file.exists());
    service("uninstall").await.fails_with("no service is installed");
}

#[tokio::test]
async fn a_launchd_unit_runs_as_the_owner_and_escapes_its_values() {
    let rig = Rig::new().await;
    let plist =
        run(rig.machine.command(&["service", "install", "--print", "launchd"]).env("NO_PROXY", "a&<b>")).await.ok();
    for words in
        ["<key>UserName</key>", "<key>KeepAlive</key><true/>", "<key>NO_PROXY</key><string>a&amp;&lt;b&gt;</string>"]
    {
        assert_says(&plist, words);
    }
}
