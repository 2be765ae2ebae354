//! Turns signals and panics into stops (S6).

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, panic, process, thread};

use nix::sys::signal::Signal;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;
use signal_hook::low_level;

use crate::safety::{LAST_STOP_TIMEOUT, is_at_rest, longest_budget};
use crate::shared::Shared;
use crate::{sys, timer};

/// The least time that a panic gets to print its message.
const TIME_TO_PRINT: Duration = Duration::from_millis(50);
/// Once a shutdown has taken this long, another signal ends the process at once.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// The signals by which an operator ends or suspends a process. SIGHUP is not one in a process that `nohup` started.
pub fn operator_signals() -> Vec<i32> {
    let hang_up = (!sys::is_ignored(Signal::SIGHUP)).then_some(SIGHUP);
    [SIGINT, SIGTERM, SIGQUIT, SIGTSTP].into_iter().chain(hang_up).collect()
}

pub(crate) fn install(shared: &Arc<Shared>, priority: Option<u8>) -> io::Result<()> {
    let mut signals = Signals::new(operator_signals())?;
    timer::spawn("signals", shared, move |shared| {
        priority.and_then(sys::raise_priority);
        let mut ending_since = None;
        for signal in signals.forever() {
            if signal == SIGTSTP {
                shared.step(|state| state.machine.fall_asleep());
                await_rest(shared);
                _ = low_level::raise(SIGSTOP);
                shared.step(|state| state.machine.wake_up());
                continue;
            }
            shared.step(|state| state.machine.shut_down());
            // Records may be lost that way, but the guard process stops whatever still moves.
            if ending_since.get_or_insert_with(Instant::now).elapsed() > SHUTDOWN_TIMEOUT {
                _ = low_level::emulate_default_handler(signal);
            }
        }
    })?;

    // The stops go before the message, since a write to standard error can block. A panic under the safety
    // lock panics again here, which aborts at once and leaves the stops to the guard.
    let (shared, print) = (Arc::clone(shared), panic::take_hook());
    panic::set_hook(Box::new(move |panic| {
        let budget = shared.step(|state| {
            state.machine.shut_down();
            longest_budget(&state.machine)
        });
        // This may be the very thread that should send a mailbox's stop. Then only death, which fires the
        // connection's last will, can stop that device.
        _ = thread::Builder::new().spawn(move || {
            thread::sleep(budget.max(TIME_TO_PRINT));
            process::abort();
        });
        print(panic);
        await_rest(&shared);
        process::abort();
    }));
    Ok(())
}

/// Gives the links' tasks the time to send their stops, from a thread that cannot await.
fn await_rest(shared: &Shared) {
    let started = Instant::now();
    while !shared.step(|state| is_at_rest(&state.machine)) && started.elapsed() < LAST_STOP_TIMEOUT {
        thread::sleep(Duration::from_millis(2));
    }
}
