//! What the daemon and a runner say to each other. The daemon believes a runner no more than the commands that it
//! runs: frames are bounded, and they can only answer what was asked.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use bytes::Bytes;
use manyhands_protocol::{
    action::{Content, Lines, Mcp},
    frame::Frame,
    limits::IMAGE_BYTES,
};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::policy::McpServer;

/// The most output in one frame.
pub const CHUNK_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub enum ToRunner {
    Start(u64, Launch),
    Input(u64, Bytes),
    Resize(u64, TerminalSize),
    /// Ends the process's whole tree.
    Kill(u64),
    Ask(u64, Request),
}

/// `bash -c script bash arguments...`
#[derive(Default, Serialize, Deserialize)]
pub struct Launch {
    pub script: String,
    pub arguments: Vec<String>,
    pub terminal: Option<TerminalSize>,
    /// The operation that it belongs to. A service has none.
    pub seq: Option<u64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Read {
        path: String,
        first_line: u64,
        max_lines: u32,
    },
    Edit {
        path: String,
        old: String,
        new: String,
    },
    Write {
        path: String,
        content: String,
    },
    /// Ends every process of these operations.
    End(RangeInclusive<u64>),
    Mcp {
        name: String,
        server: Box<McpServer>,
        call: Mcp,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Lines(Lines),
    Edited(u64),
    Written(bool),
    Ended,
    Content(Content),
}

#[derive(Serialize, Deserialize)]
pub enum FromRunner {
    /// The first frame, with the runner's version.
    Ready(String),
    Output(u64, Bytes),
    /// The shell is gone. Unless `closed`, a process that it left behind may print more.
    Exited {
        id: u64,
        ending: Ending,
        closed: bool,
    },
    Closed(u64),
    Answer(u64, Result<Reply, String>),
}

#[derive(Serialize, Deserialize)]
pub enum Ending {
    Code(i32),
    Signal(i32),
    NotStarted(String),
}

impl Frame for ToRunner {}

impl Frame for FromRunner {
    const LIMIT: usize = IMAGE_BYTES + 2 * CHUNK_BYTES;
}

pub fn encode(frame: &impl Frame) -> Result<Vec<u8>> {
    let body = frame.encode()?;
    Ok([&(body.len() as u32).to_le_bytes()[..], &body].concat())
}

pub async fn receive<T: Frame>(stream: &mut (impl AsyncRead + Unpin)) -> Result<T> {
    let length = stream.read_u32_le().await? as usize;
    ensure!(length <= T::LIMIT, "a frame of {length} bytes is over the limit");
    let mut body = vec![0; length];
    stream.read_exact(&mut body).await?;
    Ok(T::decode(&body)?)
}
