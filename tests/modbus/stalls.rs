//! Tells a failure of skillrt from a stall of the computer that plays the bus and the drives.

use std::panic::{UnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use skillrt_rig::priority;

use crate::support::let_time_pass;

/// Half of the default `replyTimeoutMs`. A bus that stands still for longer makes a healthy drive late.
const STALL: Duration = Duration::from_millis(50);
const TRIES: usize = 3;

/// Runs `test` again if it fails, but only if a stall was measured meanwhile. No real bus has those.
pub(super) fn without_stalls(test: impl Fn() + UnwindSafe + Copy) {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    for tries_left in (0..TRIES).rev() {
        let is_over = &AtomicBool::new(false);
        let (outcome, stall) = thread::scope(|scope| {
            // A virtual machine can lose one core while the others run.
            let cores = (0..CpuSet::count()).filter(|core| allowed.is_set(*core).unwrap());
            let meters = Vec::from_iter(cores.map(|core| scope.spawn(move || longest_stall(core, is_over))));
            let outcome = catch_unwind(test);
            is_over.store(true, Ordering::Relaxed);
            (outcome, meters.into_iter().map(|meter| meter.join().unwrap()).max().unwrap())
        });
        match outcome {
            Ok(()) => return,
            Err(_) if stall > STALL && tries_left > 0 => eprintln!("a core stalled for {stall:?}"),
            Err(panic) => resume_unwind(panic),
        }
    }
}

/// It has the priority of the bus.
fn longest_stall(core: usize, is_over: &AtomicBool) -> Duration {
    const PERIOD: Duration = Duration::from_millis(10);
    priority::observe();
    let mut only = CpuSet::new();
    only.set(core).unwrap();
    sched_setaffinity(Pid::from_raw(0), &only).unwrap();
    let (mut longest, mut last) = (Duration::ZERO, Instant::now());
    while !is_over.load(Ordering::Relaxed) {
        let_time_pass(PERIOD);
        let slept = std::mem::replace(&mut last, Instant::now()).elapsed();
        longest = longest.max(slept.saturating_sub(PERIOD));
    }
    longest
}
