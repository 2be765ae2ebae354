//! The host's handle: start-up, the operator's orders, and status.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::guard::{self, GuardOptions};
use crate::machine::{ActuatorRow, MAX_ACTUATORS, Machine};
use crate::shared::Shared;
use crate::timer::{self, Clock};
use crate::{
    Actuator, ActuatorId, ActuatorSpec, ActuatorState, Admission, Cut, Full, InterlockSet, InterlockStatus,
    RealTime, Run, RunSpec, signals,
};

/// How long a process that is about to end or to sleep goes on repeating a stop that has not been confirmed.
pub(crate) const LAST_STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// How to start [`Safety`].
#[derive(Debug)]
pub struct Options {
    /// The most runs that may be under way at once.
    pub max_runs: usize,
    /// The `SCHED_FIFO` priority to ask for, with locked memory. `None` asks for neither.
    pub priority: Option<u8>,
    /// How to start the guard. Without one, runs are still bounded, but none can arm.
    pub guard: Option<GuardOptions>,
}

/// The runtime's safety at one moment.
#[derive(Clone, Debug)]
pub struct Status {
    /// What the safety thread was granted.
    pub real_time: RealTime,
    /// Whether the guard is running.
    pub guarded: bool,
    /// Whether the e-stop is engaged.
    pub estop: bool,
    /// Every actuator, in the order in which they were added.
    pub actuators: Vec<ActuatorStatus>,
    /// Every interlock, in the order in which they were added.
    pub interlocks: Vec<InterlockStatus>,
    /// The runs that are waiting for an interlock to clear.
    pub suspended: Vec<SuspendedRun>,
}

/// A run that is waiting for an interlock to clear.
#[derive(Clone, Debug)]
pub struct SuspendedRun {
    /// The run's id.
    pub run_id: Arc<str>,
    /// The name of the interlock that suspended it.
    pub interlock: Arc<str>,
}

/// One actuator at one moment.
#[derive(Clone, Debug)]
pub struct ActuatorStatus {
    /// Its name.
    pub name: Arc<str>,
    /// What it is doing.
    pub state: ActuatorState,
    /// Whether its link is up.
    pub linked: bool,
    /// The id of the run that owns it, or that keeps it while suspended.
    pub owner: Option<Arc<str>>,
    /// See [`Actuator::keep_on_abort`].
    pub keeps_on_abort: bool,
    /// Whether it has been commanded, and no stop has succeeded since.
    pub has_unstopped_command: bool,
    /// See [`Actuator::set_late_command`].
    pub has_late_command: bool,
}

/// Owns every deadline, lease renewal and stop of a process.
///
/// Its methods may be called from any thread. Those that stop something have written the stops, as far as the
/// wires would take them, by the time they return.
#[derive(Clone)]
pub struct Safety {
    pub(crate) shared: Arc<Shared>,
    real_time: RealTime,
    priority: Option<u8>,
}

impl Safety {
    /// Starts the safety thread and the guard, which last as long as the process.
    pub fn start(options: Options) -> io::Result<Self> {
        let shared = Shared::new(Clock::monotonic()?, options.max_runs);
        if let Some(guard) = options.guard {
            guard::start(&shared, guard, options.priority)?;
        }
        let real_time = timer::start(&shared, options.priority)?;
        Ok(Self { shared, real_time, priority: options.priority })
    }

    /// The same decisions on the current tokio runtime's clock, which a test can pause. There is no thread and
    /// no guard, yet runs can arm: never give this a wire to a real machine.
    pub fn simulated(max_runs: usize) -> Self {
        let shared = Shared::new(Clock::simulated(), max_runs);
        shared.step(|state| state.machine.guard_up(Duration::from_secs(3600)));
        let real_time = timer::start(&shared, None).expect("a simulated timer is only a task");
        Self { shared, real_time, priority: None }
    }

    /// The time on the clock that deadlines are measured by.
    pub fn now(&self) -> Instant {
        self.shared.clock.now()
    }

    /// Adds an actuator. It takes no command until its link is up and has been stopped.
    pub fn add_actuator(&self, spec: ActuatorSpec) -> Result<Actuator, Full> {
        let row = ActuatorRow::new(spec.clone(), self.shared.is_cut.len());
        let id = self.shared.step(|state| {
            let id = state.machine.add_actuator(row)?;
            if state.assumed_moving.contains(&spec.name) {
                state.machine.assume_moving(id);
            }
            Ok(id)
        })?;
        Ok(Actuator::new(Arc::clone(&self.shared), id, spec))
    }

    /// Takes the actuator of this name to be moving until it confirms a stop, whatever its
    /// [`StopRules::idle`](crate::StopRules::idle) says. It need not have been added yet.
    pub fn doubt(&self, name: &str) {
        self.shared.step(|state| {
            match state.machine.actuators().iter().position(|row| *row.spec.name == *name) {
                Some(index) => state.machine.assume_moving(ActuatorId(index)),
                None => state.assumed_moving.push(name.into()),
            }
        });
    }

    /// Carries [`ActuatorStatus::has_unstopped_command`] over from an earlier process, unless the actuator of this
    /// name has been stopped since. It must have been added.
    pub fn inherit_command(&self, name: &str) {
        self.shared.step(|state| state.machine.inherit_command(name));
    }

    /// The name of the actuator that a [`Cut`] or a [`StopReport`](crate::StopReport) speaks of.
    pub fn actuator_name(&self, id: ActuatorId) -> Arc<str> {
        self.shared.step(|state| Arc::clone(&state.machine.actuators()[id.0].spec.name))
    }

    /// What the actuator's link last gave as the cause of a [`Cut`], with [`Actuator::interrupt`].
    pub fn last_cause(&self, id: ActuatorId) -> Option<Arc<str>> {
        self.shared.step(|state| state.causes[id.0].clone())
    }

    /// Whether every actuator is stopped.
    pub fn is_at_rest(&self) -> bool {
        self.shared.step(|state| is_at_rest(&state.machine))
    }

    /// Call this when a run is accepted, and pass the result to [`Safety::begin`].
    pub fn admit(&self) -> Admission {
        self.shared.step(|state| state.machine.admit())
    }

    /// Starts a run's clock.
    pub fn begin(&self, spec: RunSpec) -> Result<Run, Full> {
        Run::begin(self.clone(), spec)
    }

    /// Cancels the run of this id, which stops what it armed. Returns whether there was one.
    pub fn cancel(&self, run_id: &str) -> bool {
        self.shared.step(|state| {
            let run = state.machine.run_slots().find(|run| state.run_ids[run.0].as_deref() == Some(run_id));
            run.map(|run| state.machine.cut(run, Cut::Cancelled)).is_some()
        })
    }

    /// Cancels every run and stops every actuator, armed or not. Nothing latches.
    pub fn stop_all(&self) {
        self.shared.step(|state| state.machine.stop_all());
    }

    /// Ends every run that has armed an actuator, stops every actuator, and lets none arm until the release.
    /// To make that outlast the process, engage a [`Latch`](crate::Latch) afterwards.
    pub fn engage_estop(&self) {
        self.shared.step(|state| state.machine.engage_estop());
    }

    /// Lets runs that are admitted from now on arm. Nothing resumes.
    ///
    /// Returns `false`, and releases nothing, while there is an [e-stop interlock](Safety::estop_interlock) that is tripped.
    pub fn release_estop(&self) -> bool {
        self.shared.step(|state| state.machine.release_estop())
    }

    /// Cuts every run, and any that begins later, and stops what is moving.
    pub fn shut_down(&self) {
        self.shared.step(|state| state.machine.shut_down());
    }

    /// Waits until [`Safety::shut_down`] has been called, or a signal has had that effect.
    pub async fn until_shut_down(&self) {
        self.shared.until_shut_down().await;
    }

    /// Waits until every actuator is stopped, for a second more than the longest budget at most. Returns
    /// whether they are. Unconfirmed stops are repeated meanwhile.
    pub async fn settled(&self) -> bool {
        let limit = LAST_STOP_TIMEOUT + self.shared.step(|state| longest_budget(&state.machine));
        let is_settled = |machine: &Machine| is_at_rest(machine) && !awaits_late_command(machine);
        tokio::time::timeout(limit, self.shared.wait_until(is_settled)).await.is_ok()
    }

    /// Waits, without limit, until no open link [has a late command](Actuator::set_late_command).
    pub async fn until_no_late_command(&self) {
        self.shared.wait_until(|machine| !awaits_late_command(machine)).await;
    }

    /// Makes SIGINT, SIGTERM, SIGHUP and SIGQUIT shut down, Ctrl-Z stop everything before it suspends, and a
    /// panic on any thread stop everything and abort. The caller ends the process after
    /// [`Safety::until_shut_down`].
    pub fn stop_on_signals(&self) -> io::Result<()> {
        signals::install(&self.shared, self.priority)
    }

    /// A snapshot, for people.
    pub fn status(&self) -> Status {
        let mut actuators = Vec::with_capacity(MAX_ACTUATORS);
        let mut interlocks = Vec::with_capacity(InterlockSet::CAPACITY);
        let mut suspended = Vec::with_capacity(self.shared.is_cut.len());
        self.shared.step(|state| {
            actuators.extend(state.machine.actuators().iter().map(|row| ActuatorStatus {
                name: Arc::clone(&row.spec.name),
                state: row.state(),
                linked: row.linked_at.is_some(),
                owner: row.assigned_to().and_then(|run| state.run_ids[run.0].clone()),
                keeps_on_abort: row.keeps_on_abort,
                has_unstopped_command: row.has_unstopped_command,
                has_late_command: row.has_late_command,
            }));
            interlocks.extend(state.machine.interlock_statuses());
            suspended.extend(state.machine.run_slots().filter_map(|run| {
                let trip = state.machine.suspended_by(run).filter(|_| state.machine.cut_of(run).is_none())?;
                let interlock = Arc::clone(&state.machine.interlocks()[trip.interlock.0].name);
                Some(SuspendedRun { run_id: state.run_ids[run.0].clone()?, interlock })
            }));
            let (guarded, estop) = (state.machine.is_guarded(), state.machine.is_estopped());
            Status { real_time: self.real_time, guarded, estop, actuators, interlocks, suspended }
        })
    }
}

pub(crate) fn is_at_rest(machine: &Machine) -> bool {
    machine.actuators().iter().all(|row| row.state() == ActuatorState::Idle)
}

/// Among the stops that are under way.
pub(crate) fn longest_budget(machine: &Machine) -> Duration {
    let stopping = machine.actuators().iter().filter(|row| row.state() == ActuatorState::Stopping);
    stopping.map(|row| row.spec.stop_budget).max().unwrap_or_default()
}

fn awaits_late_command(machine: &Machine) -> bool {
    machine.actuators().iter().any(|row| row.has_late_command && row.linked_at.is_some())
}
