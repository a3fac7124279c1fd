//! What a Worker is told of the network and the secrets when its workspace opens.

use crate::policy::Policy;

const MOST_HOSTS_NAMED: usize = 40;

pub fn briefing(policy: &Policy, repo: &str) -> Vec<String> {
    let mut hosts: Vec<_> = policy.hosts(repo).map(ToString::to_string).collect();
    hosts.sort();
    hosts.dedup();
    if hosts.len() > MOST_HOSTS_NAMED {
        hosts.splice(MOST_HOSTS_NAMED.., ["more".into()]);
    }
    let mut notes = vec![format!(
        "The network is reached through a proxy that is already set up. It admits {}. If you need another host, do \
         not look for a way around: report the `hand allow` command that the refusal names. Credentials in output \
         are shown as [redacted:…], which is not what files hold.",
        if hosts.is_empty() { "no host yet".into() } else { hosts.join(", ") }
    )];
    let secrets: Vec<_> =
        policy.secrets(repo).map(|(name, secret)| format!("${name} for {}", secret.scope())).collect();
    if !secrets.is_empty() {
        notes.push(format!(
            "These variables hold placeholders, which the proxy replaces with credentials in request headers, Basic \
             authentication too, and not in URLs or bodies: {}. Use them as you would the real thing, and never \
             commit their contents.",
            secrets.join("; ")
        ));
    }
    notes
}
