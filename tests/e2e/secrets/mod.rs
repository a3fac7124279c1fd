//! The proxy, secrets, the redactor and the owner's log. Every server is the test's own, on loopback.

mod canaries;
mod clients;
mod delivery;
mod hosts;
mod log;
mod redaction;
mod site;
mod sources;
mod swapping;

use std::process::Command;

use manyhands_tests::{
    Output, Process, Proxy, TestCa,
    hand::{Rig, Ticket, printed},
};
use site::{Site, VALUE};

/// A running hand with one ticket, and a site at `$SITE` to which `$TOKEN` is bound.
async fn bound(more: &[&str]) -> (Rig, Ticket, Site) {
    let (mut rig, site) = (Rig::new().await, Site::start(TestCa::create()).await);
    rig.use_real_toolchains();
    rig.env.push(("HAND_CA_FILE", site.ca.ca_file.clone().into()));
    rig.extend_policy(&format!("env = {{ SITE = 'https://{}' }}", site.tls), "");
    add_secret(&rig, &[&["TOKEN", "--host", &site.tls.to_string()], more].concat(), VALUE).await.ok();
    let (rig, ticket) = rig.started_with_ticket().await;
    (rig, ticket, site)
}

/// A hand that does not run yet, for which every name leads to one site by way of an upstream proxy. No name is
/// looked up.
async fn behind_a_proxy() -> (Rig, Site, Proxy) {
    let mut rig = Rig::new().await;
    let site = Site::start(TestCa::for_names(&["api.site.test", "files.site.test", "other.test"])).await;
    let proxy = Proxy::tunnelling_to(site.tls).await;
    rig.env.push(("HAND_CA_FILE", site.ca.ca_file.clone().into()));
    rig.env.push(("HTTPS_PROXY", format!("http://owner:word@{}", proxy.address).into()));
    // A server takes whole URLs as a proxy does.
    rig.env.push(("HTTP_PROXY", format!("http://owner:word@{}", site.plain).into()));
    (rig, site, proxy)
}

async fn add_secret(rig: &Rig, args: &[&str], value: &str) -> Output {
    with_input(rig.machine.command(&["secret", "add"]).args(args), value).await
}

async fn with_input(command: &mut Command, input: &str) -> Output {
    Process::spawn_with_input(command, input.as_bytes()).exit().await
}

/// What a command prints, however it ends.
async fn output(rig: &mut Rig, ticket: &Ticket, command: &str) -> String {
    printed(&rig.finish(ticket, command).await.output)
}

const CURL: &str = r#"curl -sS -H "Authorization: Bearer $TOKEN""#;
