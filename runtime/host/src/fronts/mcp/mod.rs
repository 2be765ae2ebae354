//! The MCP server: JSON-RPC in `protocol`, and what an agent can ask for in `tools`.

pub(crate) mod protocol;
pub(crate) mod tools;
