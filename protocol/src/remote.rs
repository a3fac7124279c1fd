//! Which repository a git URL names, in a form that is the same over HTTPS and SSH and holds no credential.

use url::Url;

/// `host/path` in lower case, without user, port or `.git`. None for a local path.
pub fn canonical(address: &str) -> Option<String> {
    let address = address.trim();
    let url = match address.split_once(':') {
        Some((_, rest)) if rest.starts_with("//") => Url::parse(address),
        Some((host, path)) if !host.contains('/') => Url::parse(&format!("ssh://{host}/{path}")),
        _ => return None,
    };
    let url = url.ok().filter(|url| url.scheme() != "file")?;
    // GitHub's second name, for SSH through port 443.
    let host = url.host_str().map(|host| if host == "ssh.github.com" { "github.com" } else { host })?;
    let path = url.path().trim_matches('/').to_lowercase();
    let path = path.strip_suffix(".git").unwrap_or(&path);
    let remote = format!("{}/{path}", host.to_lowercase());
    (!path.is_empty() && remote.len() <= crate::limits::REMOTE_BYTES).then_some(remote)
}

#[test]
fn every_spelling_names_one_repository() {
    for address in [
        "https://ada:p%40ss@GitHub.com/Acme/Calc.git/?token=1",
        "git@github.com:acme/calc.git",
        "github.com:/acme/calc",
        " ssh://git@ssh.github.com:443/acme/calc.git\n",
    ] {
        assert_eq!(canonical(address).as_deref(), Some("github.com/acme/calc"), "{address}");
    }
    for address in ["/srv/calc.git", "./a:b", "file://host/srv/calc", "https://github.com/"] {
        assert_eq!(canonical(address), None, "{address}");
    }
}
