//! Values to bytes and back, within a size limit.

use serde::{Serialize, de::DeserializeOwned};

use crate::limits;

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a frame of {size} bytes is over the limit of {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("a frame is malformed: {0}")]
    Malformed(#[from] postcard::Error),
    #[error("a frame has {0} bytes after its end")]
    Trailing(usize),
}

/// A value that travels as one websocket message.
pub trait Frame: Serialize + DeserializeOwned {
    const LIMIT: usize = limits::FRAME_BYTES;

    fn encode(&self) -> Result<Vec<u8>, FrameError> {
        let bytes = postcard::to_stdvec(self)?;
        within(bytes.len(), Self::LIMIT)?;
        Ok(bytes)
    }

    fn decode(bytes: &[u8]) -> Result<Self, FrameError> {
        within(bytes.len(), Self::LIMIT)?;
        match postcard::take_from_bytes(bytes)? {
            (value, []) => Ok(value),
            (_, rest) => Err(FrameError::Trailing(rest.len())),
        }
    }
}

fn within(size: usize, limit: usize) -> Result<(), FrameError> {
    if size > limit { Err(FrameError::TooLarge { size, limit }) } else { Ok(()) }
}
