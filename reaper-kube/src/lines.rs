//! One request to a daemon, and its answer.

use anyhow::{Context, Result, ensure};
use reaper_core::protocol::Request;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const MAX_ANSWER_BYTES: u64 = 32 << 20;

/// The inner error is the daemon's own complaint.
pub async fn ask<T: DeserializeOwned>(
    stream: &mut (impl AsyncBufRead + AsyncWrite + Unpin),
    request: &Request,
) -> Result<Result<T, String>> {
    stream.write_all((serde_json::to_string(request)? + "\n").as_bytes()).await?;
    let line = read(stream, MAX_ANSWER_BYTES).await?.context("the daemon does not answer")?;
    serde_json::from_slice(&line).context("the daemon's answer makes no sense")
}

/// `None` if the stream ends first.
pub async fn read(stream: &mut (impl AsyncBufRead + Unpin), most: u64) -> Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    stream.take(most).read_until(b'\n', &mut line).await?;
    ensure!((line.len() as u64) < most, "a message is larger than {} KiB", most >> 10);
    Ok(line.ends_with(b"\n").then_some(line))
}
