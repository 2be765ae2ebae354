//! The clock of a run's sleeps and op timeouts, which stands still while an interlock has the run suspended (S16).

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use skillrt_safety::Run;
use tokio::sync::Notify;

/// A time on an [`OpClock`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OpTime(Instant);

impl std::ops::Add<Duration> for OpTime {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0 + span)
    }
}

pub(crate) struct OpClock<'a> {
    run: &'a Run,
    state: Mutex<State>,
    restarted: Notify,
}

#[derive(Clone, Copy, Default)]
struct State {
    /// How long it has stood still, apart from the present stop.
    behind: Duration,
    stopped_at: Option<Instant>,
}

impl<'a> OpClock<'a> {
    pub(crate) fn new(run: &'a Run) -> Self {
        Self { run, state: Mutex::default(), restarted: Notify::new() }
    }

    /// What it shows, if the real time is `now`.
    pub(crate) fn read(&self, now: Instant) -> OpTime {
        let State { behind, stopped_at } = self.state();
        OpTime(stopped_at.unwrap_or(now) - behind)
    }

    /// When it will show `time`, unless it stops first.
    pub(crate) fn real_time_of(&self, time: OpTime) -> Instant {
        time.0 + self.lock().behind
    }

    /// Keeps it stopped from the run's suspension until [`OpClock::restart`], which is after the suspension's end.
    pub(crate) fn stop(&self) {
        let state = self.state();
        *self.lock() = state;
    }

    pub(crate) fn restart(&self) {
        let (now, mut state) = (self.run.safety().now(), self.lock());
        let stopped_for = state.stopped_at.take().map_or(Duration::ZERO, |at| now - at);
        state.behind += stopped_for;
        self.restarted.notify_waiters();
    }

    pub(crate) async fn sleep_until(&self, time: OpTime) {
        loop {
            let restarted = self.restarted.notified();
            if self.read(self.run.safety().now()) >= time {
                return;
            } else if self.state().stopped_at.is_some() {
                restarted.await;
            } else {
                tokio::time::sleep_until(self.real_time_of(time).into()).await;
            }
        }
    }

    /// It stops at the trip, however much later the run's task hears of that.
    fn state(&self) -> State {
        let state = *self.lock();
        State { stopped_at: state.stopped_at.or_else(|| Some(self.run.suspension()?.at)), ..state }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
