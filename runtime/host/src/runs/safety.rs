//! Starts the safety core and its guard process.

use std::io;
use std::process::Command;

use skillrt_safety::Safety;
use skillrt_safety::guard::GuardOptions;
pub use skillrt_safety::guard::main as guard_main;

use crate::home::settings::Settings;

/// The program that starts a host must call [`guard_main`] when this is its first argument.
pub const GUARD_ARGUMENT: &str = "guard";

fn guard_command() -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(GUARD_ARGUMENT);
    Ok(command)
}

/// In a container's process 1, call this first. It runs the program again as a child, so that the guard can outlive
/// the runtime (S6). It returns only if it fails.
pub fn become_init() -> io::Error {
    guard_command().map_or_else(|error| error, skillrt_safety::guard::become_init)
}

/// Only a process that `moves` something gets real-time priority and a guard process.
pub(crate) fn start_safety(settings: &Settings, moves: bool) -> io::Result<Safety> {
    let guard = || {
        let mut command = guard_command()?;
        command.env_clear();
        io::Result::Ok(GuardOptions { command, timeout: settings.guard_timeout })
    };
    let safety = Safety::start(skillrt_safety::Options {
        max_runs: settings.limits.concurrent_runs,
        priority: moves.then_some(settings.real_time_priority),
        guard: moves.then(guard).transpose()?,
    })?;
    safety.stop_on_signals()?;
    if moves && safety.status().real_time.priority.is_none() {
        tracing::warn!(
            "no real-time rights (RLIMIT_RTPRIO or CAP_SYS_NICE): every stop is still made, but a busy CPU can delay it"
        );
    }
    Ok(safety)
}
