//! Connectors to other programs: REST services, MCP servers, Ollama and webhooks.

mod actuator;
mod http;
pub(crate) mod mcp;
pub(crate) mod ollama;
pub(crate) mod rest;
mod rules;
mod service;
#[cfg(test)]
mod tests;
pub(crate) mod webhook;

use serde_json::Value;
use skillrt_contracts::{json, memory};

/// A far end's text, for an error message: unchanged or not at all, since the engine masks only whole secrets.
fn quote(text: &str) -> String {
    const LONGEST: usize = 4096;
    if text.len() > LONGEST { format!("({} bytes, too long to quote)", text.len()) } else { text.to_owned() }
}

fn json_or_text(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| text.into())
}

fn too_long(limit: usize) -> String {
    format!("the answer is longer than the limit of {limit} bytes for one value (maxValueBytes)")
}

/// Refuses an answer that would be past a limit of one value once it is parsed.
fn check_limits(answer: &[u8], limit: usize) -> Result<(), String> {
    json::check(answer, limit, json::DEEPEST).map_err(|past| format!("the answer {past}"))
}

/// [`check_limits`], and then borrows the memory of the answer's tree for the run that is calling.
fn check_json(answer: &[u8], limit: usize) -> Result<(), String> {
    check_limits(answer, limit)?;
    memory::borrow(json::tree_bytes(answer)).map_err(|full| full.to_string())
}
