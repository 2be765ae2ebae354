//! The language server: lint's findings, completion and hover, for an editor on standard input and output.
//!
//! It needs no running host. The home is read again for every answer, and its files are watched in between.

mod document;
mod position;
mod server;

use std::io;
use std::time::Duration;

use lsp_server::{Connection, Message, ProtocolError};
use serde_json::json;

use self::server::Server;

/// Findings wait until no message has come for this long, so that a burst of edits costs one lint.
const EDIT_PAUSE: Duration = Duration::from_millis(30);
/// How often the home's files are looked at. Not every editor can watch files for a server.
const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// Why the server ended, if the editor did not shut it down.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LspError {
    /// The input was not framed as the protocol's messages are, or the output was closed.
    #[error("cannot talk to the editor: {0}")]
    Io(#[from] io::Error),
    /// A message came out of order.
    #[error("the editor broke the protocol: {0}")]
    Protocol(#[from] ProtocolError),
    /// The input ended.
    #[error("the editor left without shutting the server down")]
    Disconnected,
}

/// Serves one editor until it leaves.
pub fn serve() -> Result<(), LspError> {
    let (connection, threads) = Connection::stdio();
    let outcome = match converse(&connection) {
        Err(LspError::Protocol(error)) if error.channel_is_disconnected() => Err(LspError::Disconnected),
        // The thread that reads may still be waiting for input, so it cannot be joined.
        Err(error @ LspError::Protocol(_)) => return Err(error),
        outcome => outcome,
    };
    drop(connection);
    threads.join()?;
    outcome
}

fn converse(connection: &Connection) -> Result<(), LspError> {
    const FULL_TEXT: u8 = 1;
    let (id, _) = connection.initialize_start()?;
    let introduction = json!({
        "serverInfo": { "name": "skillrt", "version": env!("CARGO_PKG_VERSION") },
        "capabilities": {
            "positionEncoding": "utf-16",
            "textDocumentSync": { "openClose": true, "change": FULL_TEXT },
            "completionProvider": { "triggerCharacters": [".", "=", "{", "("] },
            "hoverProvider": true,
        },
    });
    connection.initialize_finish(id, introduction)?;

    let mut server = Server::default();
    loop {
        let timeout = if server.has_unchecked_edits() { EDIT_PAUSE } else { WATCH_INTERVAL };
        let messages: Vec<Message> = match connection.receiver.recv_timeout(timeout) {
            Ok(Message::Request(request)) if connection.handle_shutdown(&request)? => return Ok(()),
            Ok(Message::Request(request)) => vec![server.answer(request).into()],
            Ok(Message::Notification(notification)) => server.note(notification).into_iter().collect(),
            Ok(Message::Response(_)) => Vec::new(),
            Err(error) if error.is_timeout() => server.check(),
            Err(_) => return Err(LspError::Disconnected),
        };
        for message in messages {
            connection.sender.send(message).map_err(|_| LspError::Disconnected)?;
        }
    }
}
