//! What a Manyhands brain and its hands say to each other.
//!
//! Each websocket message is one postcard value. Postcard is positional, so the types in [`handshake`] never
//! change, and enum variants elsewhere are only appended. `tests/frames.rs` pins the bytes.

pub mod action;
pub mod address;
pub mod frame;
pub mod handshake;
pub mod key;
pub mod limits;
pub mod message;
pub mod proof;
pub mod remote;
pub mod shapes;

/// Both sides must speak the same version.
pub const VERSION: u32 = 1;

/// Where, below its public URL, a brain accepts hands.
pub const LINK_PATH: &str = "/hands";

/// Bytes from the operating system's generator.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system has no random numbers");
    bytes
}
