//! How messages are told apart in a stream of bytes.

use std::io;

use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use crate::services::{check_json, check_limits, too_long};

/// The framing on a child's standard input and output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(super) enum Framing {
    /// A `Content-Length` header before each message.
    #[default]
    Lsp,
    /// One message a line, as the MCP specification has it.
    Newline,
}

impl Framing {
    pub(super) fn encode(self, message: &Value) -> Vec<u8> {
        let text = message.to_string();
        match self {
            Self::Lsp => format!("Content-Length: {}\r\n\r\n{text}", text.len()).into_bytes(),
            Self::Newline => (text + "\n").into_bytes(),
        }
    }

    /// Reads the next message, or the next stray line. `None` is the end of the stream.
    pub(super) async fn read(
        self,
        input: &mut (impl AsyncBufRead + Unpin),
        limit: usize,
    ) -> io::Result<Option<Vec<u8>>> {
        let Some(line) = read_line(input, limit).await? else { return Ok(None) };
        let Some(length) = content_length(&line).filter(|_| self == Self::Lsp) else {
            return checked(line, limit);
        };
        if length > limit {
            return Err(io::Error::other(too_long(limit)));
        }
        while read_line(input, limit).await?.is_some_and(|header| !header.is_empty()) {}
        let mut message = vec![0; length];
        input.read_exact(&mut message).await?;
        checked(message, limit)
    }
}

fn checked(message: Vec<u8>, limit: usize) -> io::Result<Option<Vec<u8>>> {
    check_limits(&message, limit).map(|()| Some(message)).map_err(io::Error::other)
}

fn content_length(line: &[u8]) -> Option<usize> {
    let (name, value) = str::from_utf8(line).ok()?.split_once(':')?;
    name.eq_ignore_ascii_case("content-length").then(|| value.trim().parse().ok())?
}

/// Reads the data of the next server-sent event. `None` is the end of the stream.
pub(super) async fn read_event(
    input: &mut (impl AsyncBufRead + Unpin),
    limit: usize,
) -> io::Result<Option<Vec<u8>>> {
    let mut data = Vec::new();
    while let Some(line) = read_line(input, limit).await? {
        if let Some(more) = line.strip_prefix(b"data:") {
            data.extend_from_slice(more);
            data.push(b'\n');
        } else if line.is_empty() && !data.is_empty() {
            break;
        }
        if data.len() > limit {
            return Err(io::Error::other(too_long(limit)));
        }
    }
    check_json(&data, limit).map_err(io::Error::other)?;
    Ok(Some(data).filter(|data| !data.is_empty()))
}

/// Reads a line, less its ending. It yields now and then, so that a flood of short lines starves no other task.
async fn read_line(input: &mut (impl AsyncBufRead + Unpin), limit: usize) -> io::Result<Option<Vec<u8>>> {
    tokio::task::coop::consume_budget().await;
    let mut line = Vec::new();
    match input.take(limit as u64 + 1).read_until(b'\n', &mut line).await? {
        0 => Ok(None),
        length if length > limit => Err(io::Error::other(too_long(limit))),
        _ => {
            line.truncate(line.trim_ascii_end().len());
            Ok(Some(line))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_message_comes_back_whole_in_either_framing() {
        let message = json!({ "text": "größe\n🦾" });
        for framing in [Framing::Lsp, Framing::Newline] {
            let stream = [b"starting up\r\n".to_vec(), framing.encode(&message)].concat();
            let mut input = stream.as_slice();
            assert_eq!(framing.read(&mut input, 99).await.unwrap().unwrap(), b"starting up");
            assert_eq!(framing.read(&mut input, 99).await.unwrap().unwrap(), message.to_string().as_bytes());
            assert_eq!(framing.read(&mut input, 99).await.unwrap(), None);
        }
    }

    #[tokio::test]
    async fn a_length_past_the_limit_is_refused_before_it_is_allocated() {
        let mut input = b"content-length: 999999999999\r\n\r\n".as_slice();
        assert!(Framing::Lsp.read(&mut input, 99).await.unwrap_err().to_string().contains("99 bytes"));
    }

    #[tokio::test]
    async fn an_event_joins_its_data_lines_and_skips_the_rest() {
        let mut input = b": hello\r\n\r\nid: 1\ndata: [1,\ndata:2]\n\ndata: 3".as_slice();
        assert_eq!(read_event(&mut input, 99).await.unwrap().unwrap(), b" [1,\n2]\n");
        assert_eq!(read_event(&mut input, 99).await.unwrap().unwrap(), b" 3\n");
        assert_eq!(read_event(&mut input, 99).await.unwrap(), None);
    }
}
