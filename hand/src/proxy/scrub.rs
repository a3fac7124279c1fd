//! Takes the values of secrets out of what a bound host answers. What cannot be read is not passed on.

use std::{io, pin::Pin, rc::Rc};

use anyhow::{Result, bail};
use async_compression::tokio::bufread::{GzipDecoder, ZlibDecoder};
use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use http::{HeaderMap, HeaderValue, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use tokio_util::io::{ReaderStream, StreamReader};

use super::exchange::{Body, listed};
use crate::{
    redact::{Redactor, Stream, Style},
    secret::Vault,
};

const DECODED_CHUNK_BYTES: usize = 64 << 10;

type Chunks = Pin<Box<dyn futures_util::Stream<Item = io::Result<Bytes>>>>;

/// Asks for an answer that can be scrubbed.
pub fn prepare(headers: &mut HeaderMap, carries_secret: bool) {
    let takes_gzip = listed(headers, header::ACCEPT_ENCODING).iter().any(|coding| coding.starts_with("gzip"));
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static(if takes_gzip { "gzip" } else { "identity" }));
    // An echo could be fetched a few bytes at a time. A client must be ready for the whole in any case.
    if carries_secret {
        headers.remove(header::RANGE);
    }
}

/// A compressed body is passed on decoded. Any other keeps its length. Trailers are dropped.
pub fn response(vault: &Rc<Vault>, headers: &mut HeaderMap, body: Incoming) -> Result<Body> {
    let mut codings = [header::CONTENT_ENCODING, header::TRANSFER_ENCODING].map(|name| listed(headers, name)).concat();
    codings.retain(|coding| coding != "identity" && coding != "chunked");
    let is_empty = body.is_end_stream();
    let raw = body.into_data_stream().map_err(io::Error::other);
    let chunks: Chunks = match &codings.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => Box::pin(raw),
        _ if is_empty => Box::pin(raw),
        ["gzip" | "x-gzip"] => {
            let mut decoder = GzipDecoder::new(StreamReader::new(raw));
            decoder.multiple_members(true);
            Box::pin(ReaderStream::with_capacity(decoder, DECODED_CHUNK_BYTES))
        }
        ["deflate"] => {
            Box::pin(ReaderStream::with_capacity(ZlibDecoder::new(StreamReader::new(raw)), DECODED_CHUNK_BYTES))
        }
        _ => bail!("its answer is in an encoding that was not asked for, and cannot be checked for secrets"),
    };
    if !codings.is_empty() {
        headers.remove(header::CONTENT_ENCODING);
        headers.remove(header::CONTENT_LENGTH);
    }
    let scrubber = vault.scrubber();
    for value in headers.values_mut() {
        *value = HeaderValue::from_bytes(&scrubber.bytes(value.as_bytes(), Style::SameLength))?;
    }
    Ok(scrubbed(scrubber, chunks))
}

fn scrubbed(scrubber: Rc<Redactor>, chunks: Chunks) -> Body {
    let frames = stream::try_unfold(Some((scrubber, chunks, Stream::default())), async |state| {
        let Some((scrubber, mut chunks, mut stream)) = state else { return Ok(None) };
        // A small compressed body can unpack without end, and the daemon has other work.
        tokio::task::consume_budget().await;
        let chunk = chunks.try_next().await?;
        let mut clean = Vec::with_capacity(chunk.as_ref().map_or(0, Bytes::len));
        stream.push(&scrubber, chunk.as_deref().unwrap_or_default(), chunk.is_none(), |piece| {
            clean.extend_from_slice(&piece.shown(Style::SameLength));
        });
        Ok(Some((Frame::data(Bytes::from(clean)), chunk.map(|_| (scrubber, chunks, stream)))))
    });
    Box::pin(StreamBody::new(frames))
}
