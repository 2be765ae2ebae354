//! The open documents, and what each message does to them.
//!
//! Only the fields that are used have types here. The protocol's whole set would cost a controller's flash memory.

use std::collections::BTreeMap;

use lsp_server::{ErrorCode, Message, Notification, Request, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use super::document::Document;
use super::position::Position;

#[derive(Default)]
pub(super) struct Server {
    /// The open skills, by URI.
    documents: BTreeMap<String, Document>,
}

/// The parameters of every message that is handled.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Parameters {
    text_document: TextDocument,
    #[serde(default)]
    content_changes: Vec<Change>,
    position: Option<Position>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TextDocument {
    uri: String,
    language_id: Option<String>,
    version: Option<i64>,
    text: Option<String>,
}

/// The whole new text.
#[derive(Deserialize)]
struct Change {
    text: String,
}

impl Server {
    pub(super) fn answer(&self, Request { id, method, params }: Request) -> Response {
        let answer = match method.as_str() {
            "textDocument/completion" => Document::complete,
            "textDocument/hover" => Document::hover,
            _ => {
                return Response::new_err(
                    id,
                    ErrorCode::MethodNotFound as i32,
                    format!("{method} is not offered"),
                );
            }
        };
        let Ok(Parameters { text_document, position: Some(position), .. }) = serde_json::from_value(params)
        else {
            let message = format!("{method} needs a textDocument and a position");
            return Response::new_err(id, ErrorCode::InvalidParams as i32, message);
        };
        let document = self.documents.get(&text_document.uri);
        Response::new_ok(id, document.and_then(|document| answer(document, position)))
    }

    /// Takes a notification. One that is unknown or malformed is passed over, since it can have no answer.
    pub(super) fn note(&mut self, Notification { method, params }: Notification) -> Option<Message> {
        let Parameters { text_document, mut content_changes, .. } = serde_json::from_value(params).ok()?;
        let TextDocument { uri, language_id, version, text } = text_document;
        match method.as_str() {
            // An editor that takes skills for Markdown sends every other Markdown file too.
            "textDocument/didOpen" if uri.ends_with(".skill.md") || language_id? == "skillscript" => {
                let document = Document::open(&uri, text?, version);
                self.documents.insert(uri, document);
            }
            "textDocument/didChange" => {
                self.documents.get_mut(&uri)?.edit(content_changes.pop()?.text, version)
            }
            "textDocument/didClose" => {
                return self.documents.remove(&uri).map(|_| publish(&uri, None, Vec::new()));
            }
            _ => {}
        }
        None
    }

    pub(super) fn has_unchecked_edits(&self) -> bool {
        self.documents.values().any(Document::has_unchecked_edits)
    }

    /// The findings of each document that has changed, or whose home has.
    pub(super) fn check(&mut self) -> Vec<Message> {
        let stale = self.documents.iter_mut().filter(|(_, document)| document.needs_check());
        stale.map(|(uri, document)| publish(uri, document.version(), document.check())).collect()
    }
}

fn publish(uri: &str, version: Option<i64>, diagnostics: Vec<Value>) -> Message {
    let mut params = json!({ "uri": uri, "diagnostics": diagnostics });
    if let Some(version) = version {
        params["version"] = version.into();
    }
    Notification { method: "textDocument/publishDiagnostics".to_owned(), params }.into()
}
