//! Turns signals and panics into stops (S6).

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, panic, process, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;
use signal_hook::low_level;

use crate::safety::{PATIENCE, is_at_rest, longest_budget};
use crate::shared::Shared;
use crate::{sys, timer};

const TIME_TO_PRINT: Duration = Duration::from_millis(50);

/// The signals by which an operator ends or suspends a process. SIGHUP is not one in a process that `nohup` started.
pub fn operator_signals() -> Vec<i32> {
    let hang_up = (!sys::is_ignored(SIGHUP)).then_some(SIGHUP);
    [SIGINT, SIGTERM, SIGQUIT, SIGTSTP].into_iter().chain(hang_up).collect()
}

pub(crate) fn install(shared: &Arc<Shared>, priority: Option<u8>) -> io::Result<()> {
    let mut signals = Signals::new(operator_signals())?;
    timer::spawn("signals", shared, move |shared| {
        priority.and_then(sys::raise_priority);
        let mut ending_since = None;
        for signal in signals.forever() {
            if signal == SIGTSTP {
                shared.step(|state| state.machine.suspend());
                await_rest(shared);
                _ = low_level::raise(SIGSTOP);
                shared.step(|state| state.machine.wake_up());
                continue;
            }
            shared.step(|state| state.machine.shut_down());
            // Someone who asks again has waited long enough for the records. The guard covers what is left.
            if ending_since.get_or_insert_with(Instant::now).elapsed() > 2 * PATIENCE {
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
    while !shared.step(|state| is_at_rest(&state.machine)) && started.elapsed() < PATIENCE {
        thread::sleep(Duration::from_millis(2));
    }
}
