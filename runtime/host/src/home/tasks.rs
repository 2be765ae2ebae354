//! The three tokio runtimes on which a process does its work.

use tokio::runtime::Handle;
use tokio::task::JoinHandle;

/// Starts work on the right threads.
#[derive(Clone)]
pub struct Tasks {
    /// Carries out runs.
    pub(crate) runs: Handle,
    /// Reads links, and is never kept busy by a skill. Nothing on it may wait for the disk.
    pub(crate) links: Handle,
    /// Has one thread, just below the safety thread's priority. Each wake-up there must be short.
    pub(crate) real_time: Handle,
}

impl Tasks {
    /// Starts a task on the runtime that carries out runs.
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.runs.spawn(task)
    }

    /// Starts `work` on a thread where it may wait for the disk. It finishes even if the future is dropped.
    pub(crate) fn blocking<T, W>(&self, work: W) -> impl Future<Output = T> + use<T, W>
    where
        T: Send + 'static,
        W: FnOnce() -> T + Send + 'static,
    {
        let done = self.runs.spawn_blocking(work);
        async move {
            match done.await {
                Ok(outcome) => outcome,
                // The runtime is gone, or the work panicked: either way the process is about to end.
                Err(_) => std::future::pending().await,
            }
        }
    }
}
