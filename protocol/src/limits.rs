//! Sizes and deadlines that both ends rely on.

use std::time::Duration;

/// The largest frame before the peer has proved who it is.
pub const HANDSHAKE_BYTES: usize = 4 << 10;
/// The largest frame afterwards.
pub const FRAME_BYTES: usize = 8 << 20;
/// The most text that one action may carry, which leaves room for the rest of its frame.
pub const ACTION_TEXT_BYTES: usize = 4 << 20;

/// How much of a command's output an outcome carries from its start, and how much from its end.
pub const EXCERPT_HEAD_BYTES: usize = 8 << 10;
pub const EXCERPT_TAIL_BYTES: usize = 16 << 10;
/// The most that one read of a file or of a command's output returns.
pub const PAGE_BYTES: usize = 48 << 10;
/// How much of its diff a delivery carries.
pub const PATCH_BYTES: usize = 256 << 10;
/// The largest picture. In base64 it has the 5 MB that providers take.
pub const IMAGE_BYTES: usize = 3_750_000;
pub const CHECKPOINT_BYTES: usize = 4 << 20;

pub const REPOS_PER_MACHINE: usize = 1000;
pub const SLOTS_PER_MACHINE: u32 = 1024;
/// For the names of machines and repositories.
pub const NAME_BYTES: usize = 200;
pub const REMOTE_BYTES: usize = 500;

pub const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
/// Each end pings after this much silence from the other...
pub const PING_AFTER: Duration = Duration::from_secs(10);
/// ...and drops the connection after this much.
pub const SILENCE_DEADLINE: Duration = Duration::from_secs(25);
