//! A plan as bubblewrap's arguments.

use std::{ffi::OsString, path::Path};

use super::plan::Plan;

/// `/tmp` and `/dev/shm` are memory, and unsized each could take half of it.
const TMPFS_BYTES: u64 = 2 << 30;

pub fn arguments(plan: &Plan) -> Vec<OsString> {
    let mut all: Vec<OsString> = Vec::new();
    let mut add = |flags: &str, paths: &[&Path]| {
        all.extend(flags.split(' ').map(OsString::from));
        all.extend(paths.iter().map(OsString::from));
    };
    add("--unshare-all --unshare-user --cap-drop ALL --hostname sandbox --die-with-parent --new-session", &[]);
    // No process in a namespace can signal its first one, so no command can kill the runner.
    add("--as-pid-1 --proc /proc --dev /dev", &[]);
    add(
        &format!("--size {TMPFS_BYTES} --tmpfs /tmp --size {TMPFS_BYTES} --tmpfs /dev/shm --symlink /tmp /var/tmp"),
        &[],
    );
    for mount in &plan.mounts {
        add(if mount.writable { "--bind" } else { "--ro-bind" }, &[&mount.host, &mount.inside]);
    }
    for path in &plan.hidden {
        if path.is_dir() {
            add("--tmpfs", &[path]);
            add("--remount-ro", &[path]);
        } else {
            add("--ro-bind", &[&plan.empty_file, path]);
        }
    }
    add("--remount-ro /dev --remount-ro / --chdir", &[&plan.root]);
    add("--", &[&plan.runner]);
    all
}

pub const MISSING: &str = "bubblewrap is not installed. Install it (`sudo apt install bubblewrap`)";

/// What to do about bubblewrap's complaint.
pub fn remedy(complaint: &str) -> &'static str {
    let setting = |name: &str| std::fs::read_to_string(format!("/proc/sys/{name}")).unwrap_or_default();
    if complaint.contains("Unknown option") {
        "Upgrade bubblewrap to 0.8 or later"
    } else if setting("kernel/apparmor_restrict_unprivileged_userns").trim() == "1" {
        "AppArmor denies user namespaces to bubblewrap. Allow them with `sudo apt install apparmor-profiles` and \
         `sudo ln -s /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/`, then \
         `sudo systemctl reload apparmor`"
    } else if setting("kernel/unprivileged_userns_clone").trim() == "0" {
        "Allow user namespaces with `sudo sysctl kernel.unprivileged_userns_clone=1`"
    } else if setting("user/max_user_namespaces").trim() == "0" {
        "Allow user namespaces with `sudo sysctl user.max_user_namespaces=15000`"
    } else {
        "bubblewrap needs user namespaces and to mount /proc, which containers often forbid. Run the hand where it may"
    }
}
