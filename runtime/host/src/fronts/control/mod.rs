//! The control socket, through which commands reach the process that owns the home's ports.
//!
//! One process at a time holds the home's [`Ownership`], and that process serves the socket: a daemon, or a plain
//! command for as long as it runs. To add a request, add it to [`Request`] and to `answer`.

mod answer;
mod client;
mod orders;
mod protocol;
mod running;
mod server;
mod socket;
pub(crate) mod state_folder;

pub(crate) use answer::{Requester, answer};
pub use client::{Client, ControlError, Reached, reach};
pub use orders::{is_owned, order, order_estop};
pub use protocol::Request;
pub use running::{has_free_actuators, other_running_homes};
pub(crate) use server::Server;
pub use socket::Ownership;
