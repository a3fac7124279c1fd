//! Pictures, which each API takes in one form and in certain places only.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{Api, dialect::require};

/// Takes them out of the request. One in another form or place stays, and is then refused as a part with no text.
pub fn take(api: Api, raw: &mut Value) -> Result<Vec<Vec<u8>>, String> {
    let mut urls = Vec::new();
    let mut take_from = |parts: Option<&mut Value>| {
        let Some(Value::Array(parts)) = parts else { return };
        parts.retain(|part| url(api, part).map(|url| urls.push(url)).is_none());
    };
    let list = raw.get_mut(if api == Api::Responses { "input" } else { "messages" });
    for message in list.and_then(Value::as_array_mut).into_iter().flatten() {
        if message["type"] == "function_call_output" {
            take_from(message.get_mut("output"));
        } else if message["role"] == "user" {
            take_from(message.get_mut("content"));
            let blocks = message.get_mut("content").and_then(Value::as_array_mut).into_iter().flatten();
            blocks.filter(|block| block["type"] == "tool_result").for_each(|block| take_from(block.get_mut("content")));
        }
    }
    urls.iter().map(|url| decode(url)).collect()
}

fn url(api: Api, part: &Value) -> Option<String> {
    let source = &part["source"];
    match (api, part["type"].as_str()?) {
        (Api::Chat, "image_url") => part["image_url"]["url"].as_str().map(Into::into),
        (Api::Responses, "input_image") => part["image_url"].as_str().map(Into::into),
        (Api::Messages, "image") if source["type"] == "base64" => {
            Some(format!("data:{};base64,{}", source["media_type"].as_str()?, source["data"].as_str()?))
        }
        _ => None,
    }
}

fn decode(url: &str) -> Result<Vec<u8>, String> {
    let (kind, data) =
        url.strip_prefix("data:image/").and_then(|it| it.split_once(";base64,")).ok_or("invalid image URL")?;
    require(data.len() <= 5 << 20, "image exceeds 5 MB maximum")?;
    let bytes = BASE64_STANDARD.decode(data).map_err(|_| "invalid base64 data")?;
    let magic: [(_, &[u8]); _] = [("png", b"\x89PNG"), ("jpeg", b"\xff\xd8"), ("gif", b"GIF8"), ("webp", b"RIFF")];
    let matches = magic.iter().any(|(name, start)| kind == *name && bytes.starts_with(start));
    require(matches, "Image does not match the provided media type").map(|()| bytes)
}
