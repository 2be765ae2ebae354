//! The clock, and the thread that wakes when the state machine has something due.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{self, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nix::time::{ClockId, clock_gettime};
use tokio::sync::watch;

use crate::shared::Shared;
use crate::sys;

/// The threads of this crate call nothing deep, and a locked stack counts against the memory-lock limit.
const STACK_SIZE: usize = 256 * 1024;
/// The kernel's time on a 32-bit controller ends here, 68 years after its start.
const LATEST_ALARM: Duration = Duration::from_secs(i32::MAX as u64);

/// What the operating system granted to the safety thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RealTime {
    /// Its `SCHED_FIFO` priority. `None` means ordinary scheduling, under which a busy CPU delays a stop.
    pub priority: Option<u8>,
    /// Whether the pages that the process has touched stay in memory.
    pub memory_locked: bool,
}

impl RealTime {
    /// Gives the calling thread as much of `priority` as it may have, and locks the process's memory if it may.
    pub fn request(priority: u8) -> Self {
        Self { priority: sys::raise_priority(priority), memory_locked: sys::lock_memory() }
    }
}

pub(crate) enum Clock {
    Monotonic {
        timer: Arc<TimerFd>,
        /// One moment as `Instant` and as the kernel tell it. The kernel's was read second, so a conversion
        /// errs late by nanoseconds, and never early.
        origin: (Instant, Duration),
    },
    /// tokio's clock, which a test can pause and advance.
    Simulated(watch::Sender<Instant>),
}

impl Clock {
    pub(crate) fn monotonic() -> io::Result<Self> {
        let timer = Arc::new(TimerFd::new(timerfd::ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?);
        // A pause between the two readings would make every alarm that much late, so take the best of several.
        let readings =
            (0..8).map(|_| (Instant::now(), clock_gettime(ClockId::CLOCK_MONOTONIC), Instant::now()));
        let (before, kernel, _) =
            readings.min_by_key(|(before, _, after)| *after - *before).expect("there are eight");
        Ok(Self::Monotonic { timer, origin: (before, kernel?.into()) })
    }

    pub(crate) fn simulated() -> Self {
        Self::Simulated(watch::Sender::new(tokio::time::Instant::now().into_std()))
    }

    pub(crate) fn now(&self) -> Instant {
        match self {
            Self::Monotonic { .. } => Instant::now(),
            Self::Simulated(_) => tokio::time::Instant::now().into_std(),
        }
    }

    /// Has the timer step the machine at `at`, in place of any earlier alarm.
    pub(crate) fn set_alarm(&self, at: Instant) {
        match self {
            Self::Monotonic { timer, origin } => {
                let alarm = TimeSpec::from((origin.1 + (at - origin.0)).min(LATEST_ALARM));
                let flags = TimerSetTimeFlags::TFD_TIMER_ABSTIME;
                timer.set(Expiration::OneShot(alarm), flags).expect("the timer is open");
            }
            Self::Simulated(alarm) => drop(alarm.send_replace(at)),
        }
    }
}

/// Starts what drives `shared` from its clock, and reports the rights that it got.
pub(crate) fn start(shared: &Arc<Shared>, priority: Option<u8>) -> io::Result<RealTime> {
    match &shared.clock {
        Clock::Monotonic { timer, .. } => start_thread(shared, Arc::clone(timer), priority),
        Clock::Simulated(alarm) => {
            tokio::spawn(simulate(Arc::clone(shared), alarm.subscribe()));
            Ok(RealTime::default())
        }
    }
}

fn start_thread(shared: &Arc<Shared>, timer: Arc<TimerFd>, priority: Option<u8>) -> io::Result<RealTime> {
    // Waking a task takes locks that inherit no priority, so an ordinary thread does it for the safety thread.
    let notifier = spawn("notifier", shared, |shared| {
        loop {
            thread::park();
            shared.wake_waiters();
        }
    })?;
    let (report, rights) = mpsc::sync_channel(1);
    spawn("safety", shared, move |shared| {
        // Without a priority nothing is reported, and nobody waits.
        _ = priority.map(|priority| report.send(RealTime::request(priority)));
        drop(report);
        loop {
            _ = timer.wait();
            if let ((), true) = shared.step_quietly(|_| ()) {
                notifier.unpark();
            }
        }
    })?;
    Ok(priority.and_then(|_| rights.recv().ok()).unwrap_or_default())
}

async fn simulate(shared: Arc<Shared>, mut alarm: watch::Receiver<Instant>) {
    loop {
        let at = *alarm.borrow_and_update();
        if tokio::time::timeout_at(at.into(), alarm.changed()).await.is_err() {
            shared.step(|_| ());
            _ = alarm.changed().await;
        }
    }
}

/// Starts a thread that lasts as long as the process.
pub(crate) fn spawn(
    name: &str,
    shared: &Arc<Shared>,
    body: impl FnOnce(&Shared) + Send + 'static,
) -> io::Result<thread::Thread> {
    let shared = Arc::clone(shared);
    let handle =
        thread::Builder::new().name(name.into()).stack_size(STACK_SIZE).spawn(move || body(&shared))?;
    Ok(handle.thread().clone())
}
