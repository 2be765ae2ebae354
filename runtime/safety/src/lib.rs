//! Keeps one promise: a machine moves only while a run, inside its deadline, owns it.
//!
//! This crate knows no skills and no protocol. A connector lends it a [`Wire`] through an [`Actuator`]; the
//! engine sends commands through a [`Run`]; a sensor's reader feeds an [`Interlock`]; the host starts [`Safety`]
//! and brings the operator's orders.
//!
//! To audit it, read in this order:
//!
//! 1. `machine`, which takes every decision, and has no I/O and no clock.
//! 2. `shared`, which holds that machine and the wires under one lock and carries out what it decides.
//!    Commands and stops are both written under this lock, so a command can never follow its run's stop.
//! 3. `timer`, the real-time thread that brings the time.
//! 4. [`guard`], the second process, which stops the machine when this one cannot.
//!
//! `docs/safety.md` lists the promises S1 to S16 that the comments and tests cite.

mod actuator;
pub mod guard;
mod interlock;
mod journal;
mod latch;
mod machine;
mod mailbox;
mod notice;
mod process_group;
mod run;
mod safety;
mod shared;
mod signals;
mod sys;
mod timer;
mod types;
mod wire;

pub use actuator::Actuator;
pub use interlock::{
    Interlock, InterlockId, InterlockSpec, InterlockState, InterlockStatus, OnTrip, Quote, Trip, TripCause,
    Verdict,
};
pub use journal::{Interrupted, Journal, JournalEntry, Recovery};
pub use latch::Latch;
pub use machine::{InterlockSet, Scope};
pub use mailbox::{Mailbox, Order, Orders};
pub use notice::{Hold, Incident, Notice};
pub use process_group::ProcessGroup;
pub use run::Run;
pub use safety::{ActuatorStatus, Options, Safety, Status, SuspendedRun};
pub use signals::operator_signals;
pub use sys::{
    Allocator, Locked, Peer, PriorityMutex, enable_rs485, keep_little_free_memory, raise_priority,
    raise_to_lowest_real_time, request_short_slice, return_free_memory, unsent_bytes,
};
pub use timer::RealTime;
pub use types::{
    ActuatorId, ActuatorSpec, ActuatorState, Admission, CommandSpec, Cut, Ending, Epoch, Full, Grant,
    IdleStop, Refusal, RunSpec, StopReason, StopReport, StopRules,
};
pub use wire::Wire;
