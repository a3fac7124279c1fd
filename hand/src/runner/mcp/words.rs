//! What a server says, as a model reads it.

use anyhow::{Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use manyhands_protocol::{
    action::Content,
    limits::{IMAGE_BYTES, PAGE_BYTES},
};
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents, Tool};
use serde_json::Value;

/// A list that would be longer leaves out the schemas.
const LISTING_BYTES: usize = 16 << 10;
const INSTRUCTION_BYTES: usize = 4 << 10;
const MOST_IMAGES: usize = 8;

/// `barred` counts the tools that the Mandate does not allow.
pub fn listing(instructions: Option<&str>, tools: &[&Tool], barred: usize) -> Content {
    let mut lines = Vec::from_iter(tools.iter().map(|tool| whole(tool)));
    if lines.iter().map(String::len).sum::<usize>() > LISTING_BYTES {
        let first_line = |tool: &Tool| {
            start(tool.description.as_deref().unwrap_or_default().trim().lines().next().unwrap_or_default(), 200)
                .to_owned()
        };
        lines = tools.iter().map(|tool| format!("{}: {}", tool.name, first_line(tool))).collect();
        lines.push("[name a `tool` with no `arguments` to see its schema]".into());
    }
    lines
        .extend((barred > 0).then(|| format!("[{barred} more are not marked as read-only, which your Mandate needs]")));
    lines.extend(instructions.map(|text| format!("The server says:\n{}", start(text.trim(), INSTRUCTION_BYTES))));
    text(if lines.is_empty() { "It has no tools.".into() } else { lines.join("\n") })
}

pub fn description(tool: &Tool) -> Content {
    text(format!("Not called. To call it, give `arguments`, if only {{}}.\n{}", whole(tool)))
}

fn whole(tool: &Tool) -> String {
    let mut schema = (*tool.input_schema).clone();
    schema.shift_remove("$schema");
    format!("{}: {}\n  {}", tool.name, tool.description.as_deref().unwrap_or_default().trim(), Value::Object(schema))
}

/// The error is a failure that the tool itself reports.
pub fn result(result: CallToolResult) -> Result<Content> {
    let (mut parts, mut images, mut room) = (Vec::new(), Vec::new(), IMAGE_BYTES);
    for block in result.content {
        match block {
            ContentBlock::Text(block) => parts.push(block.text),
            ContentBlock::Image(image) => match BASE64_STANDARD.decode(image.data) {
                Ok(bytes) if bytes.len() <= room && images.len() < MOST_IMAGES => {
                    room -= bytes.len();
                    images.push(bytes.into());
                }
                _ => parts.push("[an image is left out: it is too large, one too many, or damaged]".into()),
            },
            ContentBlock::Resource(embedded) => parts.push(match embedded.resource {
                ResourceContents::TextResourceContents { uri, text, .. } => format!("{uri}:\n{text}"),
                _ => "[a binary resource is left out]".into(),
            }),
            ContentBlock::ResourceLink(link) => parts.push(format!("{}: {}", link.name, link.uri)),
            _ => parts.push("[a part that is neither text nor an image is left out]".into()),
        }
    }
    if parts.is_empty() {
        parts.extend(result.structured_content.map(|value| value.to_string()));
    }
    let content = Content { images, ..text(parts.join("\n")) };
    if result.is_error == Some(true) {
        bail!("The tool failed: {}", content.text);
    }
    Ok(content)
}

/// What does not fit a page is kept in a file, for commands to pick from.
fn text(mut text: String) -> Content {
    if text.len() > PAGE_BYTES {
        let save = || {
            let (_, path) = tempfile::Builder::new().prefix("mcp-result-").tempfile().ok()?.keep().ok()?;
            std::fs::write(&path, &text).ok().map(|()| format!("; all of it is in {}", path.display()))
        };
        text =
            format!("{}\n[cut from {} bytes{}]", start(&text, PAGE_BYTES / 2), text.len(), save().unwrap_or_default());
    }
    Content { text, images: Vec::new() }
}

/// It ends between words, since the redactor would not know the first part of a secret.
fn start(text: &str, bytes: usize) -> &str {
    if text.len() <= bytes {
        return text;
    }
    let kept = &text[..text.floor_char_boundary(bytes)];
    &kept[..kept.rfind([' ', '\n', '"']).unwrap_or(0)]
}
