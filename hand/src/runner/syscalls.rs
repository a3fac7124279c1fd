//! Closes the doors that namespaces leave open.

use std::collections::BTreeMap;

use anyhow::Result;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

/// On x86-64 every call has a second number, with this bit set.
const X32: i64 = 0x4000_0000;

/// For this process and all that it starts. A program built for another architecture, such as 32-bit x86, is killed.
pub fn restrict() -> Result<()> {
    let is_vsock = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, libc::AF_VSOCK as u64)?;
    let refused = [
        // The kernel's keyrings hold the owner's credentials, such as Kerberos tickets.
        (libc::SYS_add_key, vec![]),
        (libc::SYS_keyctl, vec![]),
        (libc::SYS_request_key, vec![]),
        // This reaches a virtual machine's host, whatever the network namespace.
        (libc::SYS_socket, vec![SeccompRule::new(vec![is_vsock])?]),
        // It could open such a socket unseen by this filter.
        (libc::SYS_io_uring_setup, vec![]),
    ];
    let rules: BTreeMap<_, _> =
        refused.into_iter().flat_map(|(call, when)| [(call, when.clone()), (call | X32, when)]).collect();
    let refusal = SeccompAction::Errno(libc::ENOSYS as u32);
    let program: BpfProgram =
        SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?.try_into()?;
    Ok(seccompiler::apply_filter(&program)?)
}
