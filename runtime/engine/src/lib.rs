//! Runs a compiled skill, through the gates.
//!
//! Make one [`Engine`] from a [`Setup`], and give [`Engine::run`] a [`RunRequest`] and a fresh
//! [`Run`](skillrt_safety::Run) for each run. Every way out of a run is the same: what it armed is stopped,
//! its output is rendered, and an [`Outcome`] comes back. `examples/embed.rs` is a whole program.
//!
//! The engine has no clock, thread or store of its own. Under [`Safety::simulated`](skillrt_safety::Safety) it
//! runs on tokio's paused clock, where ten minutes of motion take a millisecond.

mod allow;
mod effect;
mod engine;
mod environment;
mod exit;
mod frame;
mod gate;
mod halt;
mod interpreter;
mod memory;
mod op_clock;
mod op_log;
mod output;
mod registry;
mod resume;
mod session;
mod skill;
mod stop_record;
mod time;
mod unread;
mod urgency;
mod wait_log;

pub use engine::{Engine, Limits, Observer, Outcome, Policy, RunRequest, Setup};
pub use environment::Environment;
pub use registry::Registry;
pub use skill::{Authority, LoadError, Skill, SkillSource};
pub use stop_record::stop_record;
pub use urgency::Urgency;
pub use {skillrt_contracts as contracts, skillrt_lang as lang, skillrt_safety as safety};
