//! `SerialConnector`: any device that takes lines of text, described in connectors.json.

mod config;
mod grbl;
#[cfg(any(test, fuzzing))]
pub(crate) mod invariants;
mod lines;
mod reply;
mod transport;
mod wire;

pub(crate) use self::config::SerialConfig;

pub(crate) const CLASS: &str = "SerialConnector";
