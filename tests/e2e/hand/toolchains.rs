use std::env;

use manyhands_protocol::action::Exit;
use manyhands_tests::{SampleRepo, hand::*};

#[tokio::test]
async fn the_owner_s_toolchains_are_read_only_and_their_credentials_are_masked() {
    let rig = Rig::new().await;
    let home = rig.owner_home();
    let programs = [".cargo/bin/cargo", ".nvm/versions/node/v20/bin/node", ".pyenv/shims/python", ".local/bin/uv"];
    for program in
        programs.iter().chain(&[".rustup/toolchains/stable/bin/rustc", ".local/share/uv/python/3.13/bin/python"])
    {
        plant(home.join(program), "#!/bin/sh\necho owner\n");
    }
    plant(home.join(".rustup/settings.toml"), "default_toolchain = 'stable'");
    let credentials = ".cargo/credentials.toml .cargo/config.toml .cargo/registry/src/private.rs .local/bin/private .npmrc \
        .nvm/versions/node/v20/etc/npmrc .nvm/versions/node/v20/lib/node_modules/npm/npmrc .pyenv/versions/3.11/pip.conf \
        .pyenv/versions/3.11/envs/app/pip.conf .local/share/uv/python/3.13/pip.conf .local/share/uv/credentials/a";
    credentials.split_whitespace().for_each(|path| plant(home.join(path), "canary"));
    let folders = programs.map(|program| home.join(program).parent().unwrap().display().to_string()).join(":");
    rig.extend_policy(&format!("path = '{folders}:{}'", env::var("PATH").unwrap()), "");

    let (mut rig, ticket) = rig.started_with_ticket().await;
    let all = "cargo; node; python; uv; ~/.rustup/toolchains/stable/bin/rustc; $UV_PYTHON_INSTALL_DIR/3.13/bin/python";
    assert_eq!(rig.sh(&ticket, all).await, ["owner"; 6].join("\n"));
    assert_eq!(rig.sh(&ticket, &format!("! grep -rl canary {} /sandbox/bin", home.display())).await, "");
    rig.sh(&ticket, "echo >>~/.rustup/settings.toml && ! touch $(command -v cargo) && ! touch $PYENV_ROOT/shims/new")
        .await;
}

#[tokio::test]
async fn the_owner_adds_read_only_mounts_and_variables_for_all_repositories_or_one() {
    let rig = Rig::new().await;
    let home = rig.owner_home();
    plant(home.join("sdk/bin/tool"), "#!/bin/sh\necho tool\n");
    plant(home.join(".m2/repository/library"), "library");
    [".m2/settings.xml", "sdk/.env"].iter().for_each(|path| plant(home.join(path), "canary"));
    rig.machine.offer(&SampleRepo::named("other")).await;
    let (mut rig, ticket) = rig.started_with_ticket().await;

    let own = "[repos.calc.env]\nMODE = 'own'";
    rig.extend_policy(
        &format!(
            "slots = 4\nmounts = ['~/sdk', '~/.m2']\nenv = {{ MODE = 'all', TZ = 'UTC', PATH = '{}/sdk/bin' }}",
            home.display()
        ),
        own,
    );
    rig.link().next_offer().await;
    let look =
        format!("tool; echo $MODE $TZ; cd {}; cat .m2/repository/library; ! grep -r canary sdk .m2", home.display());
    assert_eq!(rig.sh(&ticket, &look).await, "tool\nown UTC\nlibrary");
    assert_ne!(rig.finish(&ticket, "touch $(command -v tool)").await.exit, Exit::Code(0));

    rig.extend_policy("slots = 5\nmounts = ['~/hand/mirrors']", "");
    rig.link().next_offer().await;
    assert_says(&rig.refusal(&ticket, bash("true")).await, "overlaps the hand's own state folder");
}
