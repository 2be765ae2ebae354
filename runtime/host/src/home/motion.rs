//! The thread for urgent runs, so that a busy controller does not let a machine run past its mark.
//!
//! It has the lowest real-time priority, so the safety thread and the devices' thread go before it. It gets a quarter of a
//! core at most, so it starves no ordinary thread either. Past that, urgent runs go on at ordinary priority.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use rustix::time::{ClockId, clock_gettime};
use skillrt_engine::Urgency;
use skillrt_safety::{PriorityMutex, raise_to_lowest_real_time};
use tokio::runtime::Handle;

use super::duty::Duty;
use super::start_thread;

pub(super) type Run = BoxFuture<'static, ()>;

pub(crate) struct Motion {
    thread: Handle,
    /// Where a run is while it is not urgent.
    runs: Handle,
    budget: PriorityMutex<Budget>,
}

/// All urgent runs share it.
struct Budget {
    duty: Duty,
    /// How much of the thread's processor time has been counted. That includes tokio's own work.
    counted: Duration,
    /// No run is polled on the thread before this.
    rest_until: Instant,
}

impl Motion {
    /// The thread lasts as long as the process.
    pub(crate) fn start(runs: Handle) -> io::Result<Arc<Self>> {
        let (thread, now) = (start_thread("motion", "runs", raise_to_lowest_real_time)?, Instant::now());
        let budget = PriorityMutex::new(Budget {
            duty: Duty::one_in(4, now),
            counted: Duration::ZERO,
            rest_until: now,
        });
        Ok(Arc::new(Self { thread, runs, budget }))
    }

    /// Carries out `run` on the threads of `runs`, and on this one while it is urgent.
    pub(super) fn spawn(self: Arc<Self>, run: Run, urgency: Urgency) {
        self.runs.clone().spawn::<Run>(Box::pin(async move {
            if let Some(run) = poll_until(run, |_| urgency.is_urgent() && self.is_rested()).await {
                self.take_over(run, urgency);
            }
        }));
    }

    fn take_over(self: Arc<Self>, mut run: Run, urgency: Urgency) {
        self.thread.clone().spawn::<Run>(Box::pin(async move {
            let has_ended = poll_fn(|context| {
                if !self.is_rested() {
                    return Poll::Ready(false);
                }
                let has_ended = run.as_mut().poll(context).is_ready();
                self.count_work();
                if has_ended || !urgency.is_urgent() { Poll::Ready(has_ended) } else { Poll::Pending }
            });
            if !has_ended.await {
                self.spawn(run, urgency);
            }
        }));
    }

    fn is_rested(&self) -> bool {
        self.budget.lock().rest_until <= Instant::now()
    }

    /// Call it on the thread.
    fn count_work(&self) {
        let (used, now, mut budget) = (thread_time(), Instant::now(), self.budget.lock());
        let work = used.saturating_sub(std::mem::replace(&mut budget.counted, used));
        budget.rest_until = budget.duty.worked(work, now).unwrap_or(now);
    }
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// Polls `run` to its end, or gives it back as soon as it `leaves`. That is told how long the last poll took.
pub(super) async fn poll_until(mut run: Run, mut leaves: impl FnMut(Duration) -> bool) -> Option<Run> {
    let has_ended = poll_fn(|context| {
        let began = Instant::now();
        let has_ended = run.as_mut().poll(context).is_ready();
        if has_ended || leaves(began.elapsed()) { Poll::Ready(has_ended) } else { Poll::Pending }
    });
    (!has_ended.await).then_some(run)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

    use tokio::runtime::Builder;
    use tokio::task::yield_now;

    use super::*;

    /// Carries out the future that `run` makes, and returns its result.
    fn carry_out<T: Send + 'static, F>(run: impl FnOnce(Urgency) -> F) -> T
    where
        F: Future<Output = T> + Send + 'static,
    {
        let runs = Builder::new_multi_thread().worker_threads(1).thread_name("runs").build().unwrap();
        let (urgency, (tell, told)) = (Urgency::default(), mpsc::channel());
        let run = run(urgency.clone());
        let motion = Motion::start(runs.handle().clone()).unwrap();
        motion.spawn(Box::pin(async move { tell.send(run.await).unwrap() }), urgency);
        told.recv().unwrap()
    }

    fn is_on_motion() -> bool {
        thread::current().name() == Some("motion")
    }

    #[test]
    fn a_run_is_on_the_thread_only_while_it_is_urgent() {
        carry_out(async |urgency| {
            for is_urgent in [false, true, false, true] {
                urgency.set(is_urgent);
                yield_now().await;
                // The budget may be spent, if the processor is slow.
                while is_urgent && !is_on_motion() {
                    yield_now().await;
                }
                assert_eq!(is_on_motion(), is_urgent);
            }
        });
    }

    #[test]
    fn s4_an_urgent_run_that_never_sleeps_gets_a_quarter_of_a_core_there_and_goes_on_elsewhere() {
        let began = Instant::now();
        let (used, polls_elsewhere) = carry_out(async |urgency| {
            urgency.set(true);
            let (mut used, mut polls_elsewhere) = (Duration::ZERO, 0);
            while used < Duration::from_millis(50) {
                yield_now().await;
                if is_on_motion() { used = thread_time() } else { polls_elsewhere += 1 }
            }
            (used, polls_elsewhere)
        });
        // The last burst has not had its rest.
        assert!(used * 3 < began.elapsed() && polls_elsewhere > 0, "{used:?} in {:?}", began.elapsed());
    }

    #[test]
    fn what_an_urgent_run_starts_has_ordinary_priority() {
        let stat = carry_out(async |urgency| {
            urgency.set(true);
            while !is_on_motion() {
                yield_now().await;
            }
            thread::spawn(|| std::fs::read_to_string("/proc/thread-self/stat").unwrap()).join().unwrap()
        });
        // The policy is the 41st field, and the name is the second.
        assert_eq!(stat.rsplit_once(')').unwrap().1.split_whitespace().nth(38), Some("0"));
    }
}
