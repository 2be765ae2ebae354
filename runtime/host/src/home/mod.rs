//! One runtime's folder, and what its files configure. The few things that every other part needs are here too.

pub(crate) mod clock;
pub mod connectors;
pub(crate) mod credentials;
pub(crate) mod duty;
pub(crate) mod faults;
pub mod interlocks;
pub(crate) mod motion;
mod paths;
pub mod sensing;
pub mod settings;
pub mod simulation;
pub mod starter;
mod tasks;
pub mod watches;
pub mod wiring;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use paths::Home;
use serde::{Deserialize, Serialize};
pub use tasks::Tasks;
pub(crate) use tasks::start_thread;

/// What kind of process has a home open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// `serve` or `dashboard`: it fires triggers, supervises and honours `holdMs`.
    Daemon,
    /// A plain command, which ends with its work.
    Command,
}

/// A panic ends the process, so no lock in this crate is ever left guarding half a change.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
