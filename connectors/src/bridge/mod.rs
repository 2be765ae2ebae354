//! `BridgeConnector`: the host's side of `firmware-bridge`, whose device moves only under a lease.

mod catalog;
mod clock;
mod config;
mod handshake;
mod transport;
mod wire;

pub(crate) use self::config::{BridgeConfig, CLASS};
