//! The client's side of MCP, apart from how its messages travel.

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};
use skillrt_contracts::connector::{ConnectorError, ToolSpec};

use crate::services::service::{Dispatch, ToolCall};
use crate::services::{check_json, json_or_text, quote};

/// The last revision that has a handshake. A server that is older answers with its own.
pub(super) const HANDSHAKE_REVISION: &str = "2025-11-25";
/// The first revision in which every request stands alone.
const STATELESS_REVISION: &str = "2026-07-28";
const METHOD_NOT_FOUND: i64 = -32601;
/// How a server of the stateless revision refuses `initialize` over HTTP, for its lack of a revision.
const HEADER_MISMATCH: i64 = -32020;
const UNSUPPORTED_REVISION: i64 = -32022;
/// Ends the listing of a server whose pages never do.
const MAX_TOOL_PAGES: usize = 100;

/// A server's answer to a request: its result, or its error.
pub(super) type Answer = Result<Value, RpcError>;

#[derive(Debug, Deserialize)]
pub(super) struct RpcError {
    code: i64,
    #[serde(default)]
    message: String,
}

impl From<RpcError> for ConnectorError {
    fn from(error: RpcError) -> Self {
        Self::Rejected(format!("{} (JSON-RPC error {})", quote(&error.message), error.code))
    }
}

/// A message from a server.
pub(super) enum Incoming {
    /// The answer to our request `id`, or why it is not usable.
    Answer { id: u64, answer: Result<Answer, ConnectorError> },
    /// A request of the server's own, with what to reply.
    Request { reply: Value },
    /// A notification, or something that is not JSON-RPC.
    Other,
}

impl Incoming {
    pub(super) fn parse(bytes: &[u8]) -> Self {
        let Ok(Value::Object(mut message)) = serde_json::from_slice(bytes) else { return Self::Other };
        let Some(id) = message.remove("id") else { return Self::Other };
        if let Some(method) = message.get("method") {
            let reply = if method == "ping" {
                json!({ "jsonrpc": "2.0", "id": id, "result": {} })
            } else {
                let error = json!({ "code": METHOD_NOT_FOUND, "message": "this client only calls tools" });
                json!({ "jsonrpc": "2.0", "id": id, "error": error })
            };
            return Self::Request { reply };
        }
        let Some(id) = id.as_u64() else { return Self::Other };
        let answer =
            match (message.remove("error").filter(|error| !error.is_null()), message.remove("result")) {
                (Some(error), _) => serde_json::from_value(error).ok().map(Err),
                (None, result) => result.map(Ok),
            };
        Self::Answer { id, answer: answer.ok_or_else(|| nonsense("has neither a result nor an error")) }
    }
}

/// The request that `message` answers, if it is an answer. This builds no tree.
pub(super) fn answered_id(message: &[u8]) -> Option<u64> {
    #[derive(Deserialize)]
    struct Head {
        id: u64,
        method: Option<serde::de::IgnoredAny>,
    }
    serde_json::from_slice(message).ok().filter(|head: &Head| head.method.is_none()).map(|head| head.id)
}

pub(super) fn nonsense(fault: &str) -> ConnectorError {
    ConnectorError::Unanswered(format!("the server's answer {fault}"))
}

pub(super) fn request(id: u64, method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
}

pub(super) fn initialized() -> Value {
    json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })
}

pub(super) fn cancellation(id: u64) -> Value {
    let params = json!({ "requestId": id, "reason": "the run no longer wants it" });
    json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": params })
}

/// How we introduce ourselves.
#[derive(Clone, Debug)]
pub(super) struct ClientInfo {
    client: Value,
    revision: String,
}

impl ClientInfo {
    pub(super) fn new(name: Option<&str>, version: Option<&str>, revision: Option<&str>) -> Self {
        let (name, version) = (name.unwrap_or("skillrt"), version.unwrap_or(env!("CARGO_PKG_VERSION")));
        let revision = revision.unwrap_or(HANDSHAKE_REVISION).to_owned();
        Self { client: json!({ "name": name, "version": version }), revision }
    }

    /// The parameters of `initialize`.
    pub(super) fn params(&self) -> Value {
        json!({ "protocolVersion": self.revision, "capabilities": {}, "clientInfo": self.client })
    }

    /// What the answer to `initialize` settles. A server that has no handshake is spoken to without one.
    pub(super) fn agree(&self, answer: Answer) -> Result<Negotiated, ConnectorError> {
        let revision = match answer {
            Ok(result) => result["protocolVersion"].as_str().unwrap_or(&self.revision).to_owned(),
            Err(RpcError { code: METHOD_NOT_FOUND | HEADER_MISMATCH | UNSUPPORTED_REVISION, .. }) => {
                STATELESS_REVISION.into()
            }
            Err(error) => return Err(error.into()),
        };
        Ok(Negotiated { client: self.client.clone(), revision })
    }
}

/// The revision that both ends speak.
#[derive(Clone, Debug)]
pub(super) struct Negotiated {
    client: Value,
    pub(super) revision: String,
}

impl Negotiated {
    /// Revisions are dates, so they sort as text.
    pub(super) fn is_stateless(&self) -> bool {
        self.revision.as_str() >= STATELESS_REVISION
    }

    /// Adds to the object `params` what each request must carry in this revision.
    pub(super) fn complete(&self, mut params: Value) -> Value {
        if self.is_stateless() {
            let meta = &mut params["_meta"];
            meta["io.modelcontextprotocol/protocolVersion"] = json!(self.revision);
            meta["io.modelcontextprotocol/clientInfo"] = self.client.clone();
            meta["io.modelcontextprotocol/clientCapabilities"] = json!({});
        }
        params
    }
}

/// A server with which the handshake has been made.
#[async_trait]
pub(super) trait Server: Sync {
    /// `maxValueBytes`.
    fn answer_limit(&self) -> usize;

    /// Sends one request. Dropping the future, or withdrawing it, cancels it at the server.
    async fn ask(&self, method: &str, params: Value, dispatch: &Dispatch) -> Result<Answer, ConnectorError>;

    async fn list_tools(&self) -> Result<Vec<ToolSpec>, ConnectorError> {
        let (mut tools, mut params) = (Vec::new(), json!({}));
        for _ in 0..MAX_TOOL_PAGES {
            let page = self.ask("tools/list", params, &Dispatch::call()).await??;
            let listed = page["tools"].as_array().ok_or_else(|| nonsense("lists no tools"))?;
            tools.extend(listed.iter().filter_map(tool_spec));
            let Some(cursor) = page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()) else {
                return Ok(tools);
            };
            params = json!({ "cursor": cursor });
        }
        Err(nonsense(&format!("goes on for more than {MAX_TOOL_PAGES} pages")))
    }

    async fn call_tool(&self, tool_call: &ToolCall, dispatch: &Dispatch) -> Result<Value, ConnectorError> {
        let mut params = json!({ "name": tool_call.tool, "arguments": tool_call.args });
        if let Some(epoch) = dispatch.epoch {
            params["_meta"] = json!({ "skillrt/epoch": epoch });
        }
        tool_value(self.ask("tools/call", params, dispatch).await??, self.answer_limit())
    }
}

fn tool_spec(tool: &Value) -> Option<ToolSpec> {
    Some(ToolSpec {
        name: tool["name"].as_str()?.to_owned(),
        description: tool["description"].as_str().map(str::to_owned),
        input_schema: tool.get("inputSchema").filter(|schema| schema.is_object()).cloned(),
        read_only: tool["annotations"]["readOnlyHint"] == true,
    })
}

/// What a skill binds: the first text, parsed if it is JSON; failing that, whatever else the tool gave.
fn tool_value(mut result: Value, limit: usize) -> Result<Value, ConnectorError> {
    if !result.is_object() {
        return Err(nonsense("is not a tool's result"));
    }
    if let Some(kind) = result["resultType"].as_str().filter(|kind| *kind != "complete") {
        return Err(nonsense(&format!("is of type {}, which a skill cannot follow up", quote(kind))));
    }
    let first = &result["content"][0];
    let text = first["text"].as_str().filter(|_| first["type"] == "text");
    if result["isError"] == true {
        return Err(ConnectorError::Rejected(text.map_or("the tool reported an error".into(), quote)));
    }
    Ok(match text {
        Some(text) => {
            check_json(text.as_bytes(), limit).map_err(ConnectorError::Unanswered)?;
            json_or_text(text)
        }
        None if !first.is_null() => result["content"].take(),
        None => result.get_mut("structuredContent").map(Value::take).unwrap_or(result),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tool_value(result: Value) -> Result<Value, ConnectorError> {
        super::tool_value(result, usize::MAX)
    }

    #[test]
    fn a_result_binds_its_first_text_or_else_what_it_has() {
        let text = |text: &str| json!({ "content": [{ "type": "text", "text": text }, { "type": "image" }] });
        assert_eq!(tool_value(text("{\"x\": 1}")), Ok(json!({ "x": 1 })));
        assert_eq!(tool_value(text("x is 1")), Ok(json!("x is 1")));
        assert_eq!(tool_value(json!({ "content": [{ "type": "image" }] })), Ok(json!([{ "type": "image" }])));
        assert_eq!(
            tool_value(json!({ "content": [], "structuredContent": { "x": 1 } })),
            Ok(json!({ "x": 1 }))
        );
    }

    #[test]
    fn s5_an_error_or_an_unfinished_result_is_no_success() {
        let failed = json!({ "content": [{ "type": "text", "text": "jammed" }], "isError": true });
        assert_eq!(tool_value(failed), Err(ConnectorError::Rejected("jammed".into())));
        for result in [json!(null), json!("ok"), json!({ "resultType": "input_required" })] {
            assert!(matches!(tool_value(result), Err(ConnectorError::Unanswered(_))));
        }
    }
}
