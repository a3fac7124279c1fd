//! A plan as the arguments of macOS's `sandbox-exec`.
//!
//! Seatbelt filters what a process may do and gives it no view of its own. Paths stay where they are, and loopback
//! would be the owner's, with the owner's servers on it, so it is closed too, but for the proxy's port.

use std::{ffi::OsString, fmt::Write, path::Path};

use super::plan::Plan;

pub const PROGRAM: &str = "/usr/bin/sandbox-exec";

pub const SYSTEM: &[&str] = &[
    "/System/Library",
    "/System/Cryptexes",
    "/System/Volumes/Preboot/Cryptexes",
    "/Library/Apple",
    "/Library/Developer/CommandLineTools",
    "/Applications/Xcode.app",
    "/opt/homebrew",
    "/private/var/db/timezone",
    "/private/var/select",
];

pub const PRIVATE_IN_SYSTEM: &[&str] = &["/opt/homebrew/etc", "/opt/homebrew/var"];

/// Paths are passed as parameters, so none can be read as a part of the profile.
pub fn arguments(plan: &Plan) -> Vec<OsString> {
    let (mut all, mut profile) = (Vec::new(), String::from(include_str!("seatbelt.sbpl")));
    let mut rule = |rules: &str, path: &Path| {
        let name = format!("PATH_{}", all.len());
        // Seatbelt matches a path after its links are followed, and /etc, /tmp and /var are links.
        let real = crate::home::real(path);
        all.push([format!("-D{name}=").into(), real.into_os_string()].into_iter().collect());
        let _ = writeln!(profile, "{}", rules.replace("PATH", &format!("(param \"{name}\")")));
    };
    for mount in &plan.mounts {
        let rules = if mount.writable {
            "(allow file-read* file-write* file-map-executable network-bind network-inbound network-outbound (subpath PATH))"
        } else {
            "(allow file-read* file-map-executable (subpath PATH))"
        };
        rule(rules, &mount.host);
        if mount.writable {
            // Or a command could put a link in the folder's place, for the daemon to follow.
            rule("(deny file-write-unlink (literal PATH))", &mount.host);
        }
    }
    // The last rule that matches decides.
    plan.hidden.iter().for_each(|path| rule("(deny file-read* (subpath PATH))", path));
    if let Some(port) = plan.proxy_port {
        let _ = writeln!(profile, "(allow network-outbound (remote tcp \"localhost:{port}\"))");
    }
    all.extend(["-p".into(), profile.into(), "--".into(), plan.runner.clone().into()]);
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        home::Home,
        policy::Policy,
        sandbox::{Backend, Site},
    };

    #[test]
    fn the_profile_allows_the_plan_and_nothing_else() {
        let scratch = tempfile::tempdir().unwrap();
        let home = Home::open(Some(scratch.path().join("a \"name\") (allow default"))).unwrap();
        let (folder, mirror) = (home.path().join("workspace"), home.mirrors());
        let site = Site { folder: &folder, repo_name: "app", mirror: &mirror };
        let mut plan = Plan::prepare_for(Backend::Seatbelt, &home, &Policy::default(), &site).unwrap();
        plan.hide("/usr/bin/env");
        assert_eq!(plan.root, folder.join("clone"));

        let arguments: Vec<_> = arguments(&plan).into_iter().map(|it| it.into_string().unwrap()).collect();
        let [parameters @ .., _, profile, _, _] = &arguments[..] else { panic!("too few arguments") };
        let rules: Vec<_> = profile.lines().filter(|line| !line.starts_with(';') && !line.is_empty()).collect();
        assert_eq!(rules[..2], ["(version 1)", "(deny default)"]);
        assert_eq!(profile.matches('(').count(), profile.matches(')').count());
        assert!(!profile.contains("allow default") && !profile.contains("(remote") && !profile.contains("network*"));

        let paths_under = |rule: &str| -> Vec<_> {
            let named =
                |name: &str| rules.iter().any(|line| line.starts_with(rule) && line.contains(&format!("\"{name}\"")));
            let pairs = parameters.iter().filter_map(|it| it.strip_prefix("-D")?.split_once('='));
            pairs.filter(|(name, _)| named(name)).map(|(_, path)| Path::new(path).to_owned()).collect()
        };
        assert_eq!(
            paths_under("(allow file-read* file-write*"),
            ["clone", "home", "tmp"].map(|name| folder.join(name))
        );
        let readable = paths_under("(allow file-read*");
        assert!(readable.contains(&mirror) && readable.contains(&"/usr".into()));
        assert!(!readable.iter().any(|path| home.key().starts_with(path)));
        assert!(paths_under("(deny file-read*").contains(&"/usr/bin/env".into()));
        assert!(rules.last().unwrap().starts_with("(deny file-read*"));

        plan.proxy_port = Some(4242);
        let with_proxy = super::arguments(&plan)[parameters.len() + 1].to_string_lossy().replace(profile, "");
        assert_eq!(with_proxy, "(allow network-outbound (remote tcp \"localhost:4242\"))\n");
    }
}
