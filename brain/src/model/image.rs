//! A picture in a form that all three APIs take.

use base64::{Engine, prelude::BASE64_STANDARD};
use imagesize::ImageType;
use manyhands_protocol::limits::IMAGE_BYTES;
use serde::{Deserialize, Serialize};

/// Anthropic's limit, the lowest among the providers.
const LONGEST_SIDE: usize = 8000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub media_type: String,
    pub base64: String,
}

impl Image {
    /// Goes by the bytes, since providers refuse a picture whose stated type is wrong. The error says why it cannot be shown.
    pub fn new(bytes: &[u8]) -> Result<Self, String> {
        let media_type = match imagesize::image_type(bytes) {
            Ok(ImageType::Png) => "image/png",
            Ok(ImageType::Jpeg) => "image/jpeg",
            Ok(ImageType::Gif) => "image/gif",
            Ok(ImageType::Webp) => "image/webp",
            _ => return Err("it is not a PNG, JPEG, GIF or WebP image".into()),
        };
        let size = imagesize::blob_size(bytes).map_err(|_| "the image is damaged")?;
        if bytes.len() > IMAGE_BYTES || size.width.max(size.height) > LONGEST_SIDE {
            let (width, height, bytes) = (size.width, size.height, bytes.len());
            return Err(format!(
                "it has {width}x{height} pixels and {bytes} bytes, and the limits are {LONGEST_SIDE} pixels a side and \
                 {IMAGE_BYTES} bytes"
            ));
        }
        Ok(Self { media_type: media_type.into(), base64: BASE64_STANDARD.encode(bytes) })
    }

    pub(super) fn url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }
}
