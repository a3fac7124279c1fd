use manyhands_tests::{SampleRepo, hand::*, repo::git};

async fn fix_is_delivered(rig: Rig) -> (Rig, Ticket) {
    let (mut rig, ticket) = rig.started_with_ticket().await;
    rig.run(&ticket, edit(SampleRepo::FAULTY_FILE, SampleRepo::FAULT, SampleRepo::FIX)).await;
    rig.deliver(&ticket).await;
    assert!(rig.repo.test_passes(&ticket.branch()));
    (rig, ticket)
}

#[tokio::test]
async fn a_branch_is_delivered_over_ssh() {
    let (rig, server) = (Rig::new().await, SshServer::start().await);
    git(&rig.repo.checkout, &["remote", "set-url", "origin", &server.url(&rig.repo.origin)]);
    git(&rig.repo.checkout, &["config", "core.sshCommand", &server.client("admitted")]);
    let (mut rig, ticket) = fix_is_delivered(rig).await;

    git(&rig.repo.checkout, &["config", "core.sshCommand", &server.client("stranger")]);
    rig.rest(&ticket).await;
    rig.sh(&ticket, "echo 'work goes on' >file").await;
    assert_says(&rig.refusal(&ticket, delivery()).await, "Permission denied (publickey)");
}

#[tokio::test]
async fn a_branch_is_delivered_over_https_with_the_owner_s_credential_helper() {
    let rig = Rig::new().await;
    let server = HttpsServer::start(rig.repo.origin.parent().unwrap()).await;
    let (home, url) = (rig.owner_home(), format!("https://{}/calc.git", server.address));
    let settings = format!("[credential]\nhelper = store\n[http]\nsslCAInfo = {}\n", server.ca.ca_file.display());
    plant(home.join(".gitconfig"), &settings);
    rig.machine.cli(&["repo", "remove", "calc"]).await.ok();
    rig.machine.cli(&["repo", "add", &url]).await.fails_with("with no prompt");

    plant(home.join(".git-credentials"), &format!("https://{}@{}\n", HttpsServer::CREDENTIALS, server.address));
    rig.machine.cli(&["repo", "add", &url]).await.ok();
    fix_is_delivered(rig).await;
}

#[tokio::test]
async fn a_password_in_the_origin_s_url_reaches_neither_the_sandbox_nor_the_brain() {
    let rig = Rig::new().await;
    let server = HttpsServer::start(rig.repo.origin.parent().unwrap()).await;
    let url = format!("https://{}@{}/calc.git", HttpsServer::CREDENTIALS, server.address);
    git(&rig.repo.checkout, &["remote", "set-url", "origin", &url]);
    git(&rig.repo.checkout, &["config", "http.sslCAInfo", server.ca.ca_file.to_str().unwrap()]);
    let (mut rig, ticket) = fix_is_delivered(rig).await;
    rig.sh(&ticket, "! grep -rs correct-hors[e] /sandbox/mirror ~ . /etc/gitconfig /proc/self/environ").await;

    git(&rig.repo.checkout, &["remote", "set-url", "origin", &url.replace("calc.git", "absent.git")]);
    let refusal = rig.refusal(&ticket, delivery()).await;
    assert!(refusal.contains("absent.git") && !refusal.contains("horse"), "{refusal}");
}
