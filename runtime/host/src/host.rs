//! The handle through which every front reaches the running runtime.

use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use skillrt_engine::Engine;
use skillrt_safety::{Journal, Safety};
use skillrt_store::TraceStore;
use tokio::runtime::Handle;
use tokio::sync::{broadcast, watch};
use tokio::task::JoinHandle;

use crate::admission::Admission;
use crate::catalog::Catalog;
use crate::editing::Editor;
use crate::faults::Faults;
use crate::fleet::Fleet;
use crate::metrics::Counters;
use crate::operator::Latches;
use crate::settings::Settings;
use crate::triggers::Triggers;
use crate::wiring::Wiring;
use crate::{Finished, Setup, Wired};

/// A subscriber that falls further behind than this is told how many runs it has missed.
const FINISHED_BACKLOG: usize = 256;

/// What kind of process a host lives in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// `serve` or `dashboard`: it fires triggers, supervises and honours `holdMs`.
    Daemon,
    /// A plain command, which ends with its work.
    Command,
}

/// The running runtime. Clones are cheap, and may be used from any thread.
#[derive(Clone)]
pub struct Host(Arc<Inner>);

/// What [`HostRuntime`](crate::HostRuntime) has started.
pub(crate) struct Parts {
    pub setup: Setup,
    pub role: Role,
    pub safety: Safety,
    pub connectors: Vec<Wired>,
    pub engine: Engine,
    /// The model behind `$ llm`, which lint asks what it has.
    #[cfg(feature = "web")]
    pub local_model: Option<skillrt_connectors::Ollama>,
    pub latches: Latches,
    pub faults: Faults,
    /// Absent where no run can arm, and where it could not be opened.
    pub journal: Option<Journal>,
    /// Present in a daemon whose home is in a fleet.
    pub fleet: Option<Arc<Fleet>>,
    pub runs: Handle,
    pub links: Handle,
    pub real_time: Handle,
}

struct Inner {
    parts: Parts,
    triggers: Triggers,
    admission: Admission,
    counters: Counters,
    changes: watch::Sender<()>,
    finished: broadcast::Sender<Arc<Finished>>,
    started: Instant,
}

impl Host {
    pub(crate) fn new(parts: Parts) -> Self {
        let settings = &parts.setup.settings;
        Self(Arc::new(Inner {
            triggers: Triggers::new(&parts.setup, parts.faults.clone()),
            admission: Admission::new(&settings.limits),
            counters: Counters::default(),
            changes: watch::Sender::default(),
            finished: broadcast::Sender::new(FINISHED_BACKLOG),
            started: Instant::now(),
            parts,
        }))
    }

    /// The home, as its files described it at the start.
    pub fn setup(&self) -> &Setup {
        &self.0.parts.setup
    }

    /// What the operator has set.
    pub fn settings(&self) -> &Settings {
        &self.setup().settings
    }

    /// What connectors.json says.
    pub fn wiring(&self) -> &Wiring {
        &self.setup().wiring
    }

    /// The skills.
    pub fn catalog(&self) -> &Catalog {
        &self.setup().catalog
    }

    /// The way to change skills. Afterwards, [refresh](Triggers::refresh) the triggers.
    pub fn editor(&self) -> Editor {
        self.setup().editor()
    }

    /// The trace database.
    pub fn traces(&self) -> &TraceStore {
        &self.setup().traces
    }

    /// The triggers.
    pub fn triggers(&self) -> &Triggers {
        &self.0.triggers
    }

    /// The entries of connectors.json that this process has started.
    pub fn connectors(&self) -> &[Wired] {
        &self.0.parts.connectors
    }

    /// What kind of process this is.
    pub fn role(&self) -> Role {
        self.0.parts.role
    }

    /// Whether this is `dashboard`, and not `serve`.
    pub fn serves_dashboard(&self) -> bool {
        self.settings().http.dashboard
    }

    /// Whether the limits on agents apply (S13).
    pub fn limits_agents(&self) -> bool {
        self.setup().limits_agents()
    }

    /// Wakes when a run is admitted, starts or ends, and when the e-stop or the pause changes.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.0.changes.subscribe()
    }

    /// Every admitted run that ends from now on.
    pub fn finished(&self) -> broadcast::Receiver<Arc<Finished>> {
        self.0.finished.subscribe()
    }

    /// The runtime on which links are read, and which no skill keeps busy. Nothing on it may wait for the disk.
    pub fn links(&self) -> &Handle {
        &self.0.parts.links
    }

    /// The runtime whose thread is just below the safety thread's priority. Each wake-up there must be short.
    pub(crate) fn real_time(&self) -> &Handle {
        &self.0.parts.real_time
    }

    /// Starts a task on the runtime that carries out runs.
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.0.parts.runs.spawn(task)
    }

    /// Starts `work` on a thread where it may wait for the disk. It finishes even if the future is dropped.
    pub fn blocking<T, W>(&self, work: W) -> impl Future<Output = T> + use<T, W>
    where
        T: Send + 'static,
        W: FnOnce(&Self) -> T + Send + 'static,
    {
        let host = self.clone();
        let done = self.0.parts.runs.spawn_blocking(move || work(&host));
        async move {
            match done.await {
                Ok(outcome) => outcome,
                // The runtime is gone, or the work panicked: either way the process is about to end.
                Err(_) => std::future::pending().await,
            }
        }
    }

    pub(crate) fn changed(&self) {
        self.0.changes.send_replace(());
    }

    pub(crate) fn announce(&self, finished: Arc<Finished>) {
        let _ = self.0.finished.send(finished);
    }

    #[cfg(feature = "web")]
    pub(crate) fn local_model(&self) -> Option<&skillrt_connectors::Ollama> {
        self.0.parts.local_model.as_ref()
    }

    pub(crate) fn safety(&self) -> &Safety {
        &self.0.parts.safety
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.0.parts.engine
    }

    pub(crate) fn fleet(&self) -> Option<&Arc<Fleet>> {
        self.0.parts.fleet.as_ref()
    }

    pub(crate) fn journal(&self) -> Option<&Journal> {
        self.0.parts.journal.as_ref()
    }

    pub(crate) fn latches(&self) -> &Latches {
        &self.0.parts.latches
    }

    pub(crate) fn faults(&self) -> &Faults {
        &self.0.parts.faults
    }

    pub(crate) fn admission(&self) -> &Admission {
        &self.0.admission
    }

    pub(crate) fn counters(&self) -> &Counters {
        &self.0.counters
    }

    pub(crate) fn started(&self) -> Instant {
        self.0.started
    }
}
