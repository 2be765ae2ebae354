//! The tokio runtimes on which a process does its work.
//!
//! Work is boxed before tokio gets it. Otherwise the binary has several KiB of tokio's task code for each caller.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use skillrt_engine::Urgency;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::motion::{Motion, Run, poll_until};

/// How long a run that cannot move anything may keep a thread of `runs` busy, in all.
const MOST_BUSY: Duration = Duration::from_millis(5);

/// Starts work on the right threads.
#[derive(Clone)]
pub struct Tasks {
    /// Carries out runs.
    pub(crate) runs: Handle,
    /// Takes over the runs that compute for long.
    pub(crate) compute: Handle,
    /// Takes over the runs that are urgent. It is present where real-time priority is.
    pub(crate) motion: Option<Arc<Motion>>,
    /// Reads links, and is never kept busy by a skill. Nothing on it may wait for the disk.
    pub(crate) links: Handle,
    /// Has one thread, just below the safety thread's priority. Each wake-up there must be short.
    pub(crate) real_time: Handle,
}

impl Tasks {
    /// Starts a task on the runtime that carries out runs.
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.runs.spawn::<BoxFuture<'static, T>>(Box::pin(task))
    }

    /// Starts a task on the runtime that reads links.
    pub(crate) fn spawn_on_links(&self, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        self.links.spawn::<BoxFuture<'static, ()>>(Box::pin(task))
    }

    /// Starts a run. One that can move something has an `urgency`. Any other leaves `runs` once it has been busy for
    /// [`MOST_BUSY`], so those threads sleep most of the time, and on a busy controller the kernel runs them first when they wake.
    pub(crate) fn spawn_run(&self, urgency: Option<Urgency>, run: impl Future<Output = ()> + Send + 'static) {
        let run: Run = Box::pin(run);
        match (urgency, &self.motion) {
            (Some(urgency), Some(motion)) => Arc::clone(motion).spawn(run, urgency),
            (Some(_), None) => drop(self.runs.spawn(run)),
            (None, _) => {
                let (compute, mut busy) = (self.compute.clone(), Duration::ZERO);
                self.spawn(async move {
                    let is_busy = |poll| {
                        busy += poll;
                        busy > MOST_BUSY
                    };
                    poll_until(run, is_busy).await.map(|run| compute.spawn(run));
                });
            }
        }
    }

    /// Starts `work` on a thread where it may wait for the disk. It finishes even if the future is dropped.
    pub(crate) fn blocking<T, W>(&self, work: W) -> impl Future<Output = T> + use<T, W>
    where
        T: Send + 'static,
        W: FnOnce() -> T + Send + 'static,
    {
        let (answer, done) = oneshot::channel();
        let work: Box<dyn FnOnce() + Send> = Box::new(move || drop(answer.send(work())));
        self.runs.spawn_blocking(work);
        async move {
            match done.await {
                Ok(outcome) => outcome,
                // The runtime is gone, or the work panicked: either way the process is about to end.
                Err(_) => std::future::pending().await,
            }
        }
    }
}

/// Starts a runtime on one thread, which first calls `set_priority` and lasts as long as the process. Work that blocks
/// goes to threads that are named `pool`.
pub(crate) fn start_thread(
    name: &str,
    pool: &str,
    set_priority: impl FnOnce() + Send + 'static,
) -> io::Result<Handle> {
    let runtime = Builder::new_current_thread().thread_name(pool).enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name(name.into()).spawn(move || {
        set_priority();
        runtime.block_on(std::future::pending::<()>());
    })?;
    Ok(handle)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

    use super::*;

    #[test]
    fn only_a_busy_run_that_cannot_move_anything_leaves_the_threads_of_runs() {
        let start = |name| Builder::new_multi_thread().worker_threads(1).thread_name(name).build().unwrap();
        let (runs, compute) = (start("runs"), start("compute"));
        let (runs, compute) = (runs.handle().clone(), compute.handle().clone());
        let tasks = Tasks { links: runs.clone(), real_time: runs.clone(), motion: None, runs, compute };
        for (can_move, expected) in [(false, ["runs", "compute"]), (true, ["runs", "runs"])] {
            let (tell, told) = mpsc::channel();
            tasks.spawn_run(can_move.then(Urgency::default), async move {
                for _ in 0..2 {
                    tell.send(thread::current().name().unwrap().to_owned()).unwrap();
                    thread::sleep(MOST_BUSY * 2);
                    tokio::task::yield_now().await;
                }
            });
            assert_eq!(Vec::from_iter(told), expected);
        }
    }
}
