//! Clients of MCP servers: a child on standard input and output, or a server over HTTP.
//!
//! These do not use rmcp, the official SDK, because it would leave as much code here and make the binary larger:
//!
//! - It has no `Content-Length` framing, and sends through one queue, in order. An actuator's stop must pass the requests
//!   that wait, and a command that a stop has withdrawn must never leave.
//! - It parses each message whole before its caller sees it. Here an answer is first checked against `maxValueBytes`, and
//!   charged to the memory of the run that waits for it.
//! - The child's process group, its restart, and the HTTP sessions of each author would still be written here.
//!
//! So both transports would stay, behind rmcp's traits, and actuators would still need `protocol`, which is all that rmcp
//! could replace. The tests run these clients against rmcp's server.

mod child;
mod framing;
pub(crate) mod http;
mod protocol;
mod session;
pub(crate) mod stdio;
