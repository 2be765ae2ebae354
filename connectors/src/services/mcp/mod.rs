//! Clients of MCP servers: a child on standard input and output, or a server over HTTP.
//!
//! The messages are written here rather than by the official SDK, whose client has no `Content-Length` framing
//! and sends in order of arrival, so that a stop could wait behind other requests.

mod child;
mod framing;
pub(crate) mod http;
mod protocol;
mod session;
pub(crate) mod stdio;
