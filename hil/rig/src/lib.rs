//! The child processes that the rig and the benchmark both start, and the priority that they run at.

mod mosquitto;
pub mod priority;
mod process;

pub use mosquitto::{Mosquitto, free_port};
pub use process::Process;
