//! The parts that carry out runs, for unit tests: a home in a temporary folder, and one motor that notes what it receives.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skillrt_contracts::trace::TraceRecord;
use skillrt_engine::Engine;
use skillrt_safety::{ActuatorSpec, Epoch, Grant, Safety, Wire};
use skillrt_store::traces::FiresFilter;
use tempfile::TempDir;
use tokio::runtime::Handle;

use super::observers::{Observer, Observers};
use super::records::Records;
use super::{Job, Links, Origin, Runs, RunsParts, fired, restore_estop};
use crate::home::connectors::Connectors;
use crate::home::faults::Faults;
use crate::home::settings::{Flags, Settings};
use crate::home::{Home, Role, Tasks, lock};
use crate::skills::Setup;

pub(crate) struct Fixture {
    pub setup: Setup,
    pub safety: Safety,
    pub runs: Arc<Runs>,
    pub faults: Faults,
    stops: Arc<Mutex<usize>>,
}

#[derive(Default)]
pub(super) struct Motor(Arc<Mutex<usize>>);

impl Wire for Motor {
    fn command(&mut self, _: &[u8], _: Grant) -> io::Result<()> {
        Ok(())
    }

    fn stop(&mut self, _: Epoch) -> io::Result<()> {
        *lock(&self.0) += 1;
        Ok(())
    }
}

impl Fixture {
    /// Starts as a daemon does. A second one in the same folder is a restart.
    pub(crate) fn start(folder: &TempDir, observers: Vec<Arc<dyn Observer>>) -> Self {
        let settings = Settings::load_with(Home::new(folder.path()), &Flags::default(), []).unwrap();
        let (setup, safety) = (Setup::load(settings).unwrap(), Safety::simulated(8));
        restore_estop(&setup.settings.home, &safety);
        let (stop_budget, stops) = (Duration::from_millis(50), Arc::default());
        let spec = ActuatorSpec {
            name: "motor".into(),
            stop_budget,
            hold: Duration::ZERO,
            keepalive: None,
            confirms: false,
        };
        safety.add_actuator(spec).unwrap().link_up(Box::new(Motor(Arc::clone(&stops))), None);
        let tasks = Tasks {
            runs: Handle::current(),
            compute: Handle::current(),
            motion: None,
            links: Handle::current(),
            real_time: Handle::current(),
        };
        let (observers, faults, traces) =
            (Observers::new(observers), Faults::default(), setup.traces.clone());
        let runs = Runs::new(RunsParts {
            setup: setup.clone(),
            role: Role::Daemon,
            safety: safety.clone(),
            engine: Engine::new(setup.settings.engine_setup()),
            links: Links { setup: setup.clone(), connectors: Connectors::default(), safety: safety.clone() },
            records: Records { traces, journal: None, observers: observers.clone(), tasks: tasks.clone() },
            observers,
            faults: faults.clone(),
            tasks,
        });
        Self { setup, safety, runs, faults, stops }
    }

    /// How many stops the motor has received since the last call.
    pub(crate) fn take_stops(&self) -> usize {
        std::mem::take(&mut lock(&self.stops))
    }

    /// Stores an approved skill that has these ops.
    pub(crate) fn save(&self, name: &str, ops: &str) {
        let source = format!(
            "# Skill: {name}\n# Status: Approved\n# Vars: FAILED_SKILL=none\n\ngo:\n    {ops}\n\ndefault: go\n"
        );
        self.setup.catalog.store().save(name, &source, None).unwrap();
    }

    /// A run of a stored skill.
    pub(crate) fn job(&self, name: &str, origin: Origin) -> Job {
        self.runs.job(self.setup.catalog.get(name).unwrap(), origin, fired("event", name.to_owned(), None))
    }

    /// The stored traces, newest first.
    pub(crate) async fn traces(&self, skill: Option<&str>) -> Vec<TraceRecord> {
        self.setup.traces.flush().await;
        self.setup.traces.fires(FiresFilter::latest(skill, 100)).await.unwrap()
    }
}
