//! Settings, admission, scheduling, supervision and the network fronts.
//!
//! [`Setup`] is a home as its files describe it, and touches no device. [`HostRuntime`] starts it, and hands out the
//! [`Host`] that every front calls. Whatever its source, a run passes through one door, in `admission`.

mod admission;
pub mod approval;
pub mod authoring;
pub mod bundle;
mod call;
pub mod catalog;
mod clock;
mod connectors;
pub mod control;
mod credentials;
pub mod doctor;
pub mod editing;
mod execution;
mod faults;
pub mod fleet;
pub mod home;
mod host;
#[cfg(feature = "web")]
pub mod http;
#[cfg(feature = "web")]
mod mcp;
mod metrics;
pub mod monitor;
mod operator;
mod records;
mod recovery;
mod runtime;
pub mod settings;
mod setup;
pub mod starter;
pub mod status;
mod supervisor;
mod systemd;
pub mod testing;
pub mod timeline;
pub mod triggers;
mod unstopped;
pub mod wiring;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use admission::{
    Accepted, Caller, Event, Execute, Executed, Finished, Params, Rejection, SkillRef, Ticket,
};
pub use call::{CallError, ToolCall};
pub use connectors::Wired;
pub use host::{Host, Role};
pub use operator::store_latch;
pub use records::Gaps;
pub use runtime::{GUARD_ARGUMENT, HostRuntime, Mode, StartError, become_init, guard_main};
pub use setup::Setup;
pub use skillrt_contracts as contracts;
pub use skillrt_lang::parse_duration;
pub use skillrt_safety::{Latch, operator_signals};
pub use skillrt_store as store;
pub use status::Status;

/// A panic ends the process, so no lock here is ever left guarding half a change.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
