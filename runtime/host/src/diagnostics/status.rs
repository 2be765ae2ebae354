//! The runtime at one moment, for `status`, the dashboard and the fleet.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use skillrt_connectors::Entry;
pub use skillrt_connectors::LinkState;
use skillrt_safety as safety;

pub use super::interlocks::{InterlockState, InterlockStatus};
use super::settings::SettingsFiles;
pub use super::settings::{ReloadOutcome, SettingsStatus};
use crate::home::connectors::{Connectors, RunningConnector};
use crate::home::faults::Faults;
use crate::home::{Role, clock};
use crate::runs::{Interlocks, Rejection, RunStatus, Runs};
use crate::skills::Setup;
use crate::skills::declarations::Survey;
use crate::skills::release::{ReleaseStatus, Releases};
use crate::triggers::{Triggers, WatchStatus, Watches};

/// What `status --json` prints.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The process that owns the home's ports, if one does.
    pub process: Option<Process>,
    /// The longest that any run may take.
    pub ceiling_ms: Option<f64>,
    /// Whether the e-stop is engaged.
    pub estop: bool,
    /// Whether triggers are held.
    pub paused: bool,
    /// Whether the wall clock has been set. Until it is, cron and events with an expiry do not run.
    pub clock_set: bool,
    /// The skill that hears of failed runs.
    pub supervisor: Option<String>,
    /// The runs that wait or run, oldest first.
    pub runs: Vec<RunStatus>,
    /// Every entry of connectors.json.
    pub connectors: Vec<ConnectorStatus>,
    /// Every interlock.
    #[serde(default)]
    pub interlocks: Vec<InterlockStatus>,
    /// What is wrong with the runtime's storage, its own tasks and its devices.
    pub faults: Vec<String>,
    /// The watches. Only a daemon reads them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub watches: Vec<WatchStatus>,
    /// How many records could not be stored since the start.
    pub not_stored: u64,
    /// The link to the fleet's broker, in a daemon that has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fleet: Option<FleetStatus>,
    /// The fleet's releases, in a home that has been sent one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<ReleaseStatus>,
    /// The settings that the process runs on, if there is a process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<SettingsStatus>,
    /// Whether the daemon is trying new settings, and so admits no run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reloading: bool,
    /// How the last reload ended, if the daemon has had one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reload: Option<ReloadOutcome>,
}

/// The process that owns a home's ports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Process {
    /// Its id.
    pub pid: u32,
    /// What kind it is.
    pub role: Role,
    /// Its version of skillrt.
    pub version: String,
    /// How long it has run.
    pub uptime_seconds: u64,
    /// The safety thread's `SCHED_FIFO` priority, or `None` for ordinary scheduling.
    pub real_time_priority: Option<u8>,
    /// Whether its memory is locked.
    pub memory_locked: bool,
    /// Whether the guard process is running.
    pub guarded: bool,
}

/// One entry of connectors.json.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ConnectorStatus {
    /// Its name.
    pub name: String,
    /// Its class.
    pub class: String,
    /// The state of its link.
    pub link: LinkState,
    /// Present for an actuator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actuator: Option<ActuatorStatus>,
}

/// One actuator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ActuatorStatus {
    /// What it is doing.
    pub state: ActuatorState,
    /// The run that owns it, or that has left it in a hold.
    pub owner: Option<String>,
    /// Whether the device answers every stop. If not, `stopped` is not the device's own word.
    pub confirms: bool,
    /// Whether it is sent no stop while it is believed to be at rest (`onAbort.idle`).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skips_idle_stop: bool,
    /// Whether it is never sent a stop (`"onAbort": "keep"`).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_on_abort: bool,
    /// Whether a command that was sent before its stop may still move it. Its stop is repeated meanwhile.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_late_command: bool,
}

/// What an actuator is doing, as far as the runtime knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ActuatorState {
    /// It has been stopped.
    Stopped,
    /// A run owns it, and it is taken to be moving.
    Armed,
    /// A clean run has left it moving, for `holdMs`.
    Held,
    /// It has been told to stop, and is inside its budget or has a late command.
    Stopping,
    /// It did not confirm its stop, and may be moving.
    Faulted,
    /// Its link is not open, so nothing is known.
    Unknown,
    /// No run owns it, and it is left as it is, since its `onAbort` is `"keep"`.
    Kept,
}

/// The fleet link, as `status` shows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FleetStatus {
    /// The broker.
    pub url: String,
    /// This robot's name in the fleet.
    pub robot_id: String,
    /// The state of the connection.
    pub link: LinkState,
    /// While it is up, how long the broker waits for a silent robot before it says `lost`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub will_delay_ms: Option<u32>,
}

impl Status {
    /// The status as far as the files show it, for a home that no process owns.
    pub fn of_files(setup: &Setup) -> Self {
        let home = &setup.settings.home;
        let died = "the last runtime did not shut down cleanly, or could not store its last runs; `skillrt stop` stops every actuator and records its runs";
        let unreadable = Faults::default();
        Self {
            release: if_any(Releases::open(setup, unreadable.clone()).status()),
            estop: home.estop_latch().is_engaged(),
            paused: home.pause_latch().is_engaged(),
            faults: setup
                .needs_recovery()
                .then(|| died.to_owned())
                .into_iter()
                .chain(setup.traces.faults_on_disk())
                .chain(setup.damaged_copies())
                .chain(Survey::of(setup).faults())
                .chain(unreadable.all())
                .collect(),
            ..Self::of_settings(setup)
        }
    }

    fn of_settings(setup: &Setup) -> Self {
        let describe = |entry: &Entry| ConnectorStatus {
            name: entry.name().to_owned(),
            class: entry.class().to_owned(),
            link: LinkState::Idle,
            actuator: (entry.motion()).map(|motion| ActuatorStatus {
                state: ActuatorState::Unknown,
                owner: None,
                confirms: motion.confirms && motion.idle == safety::IdleStop::Confirm,
                skips_idle_stop: motion.idle == safety::IdleStop::Skip && !motion.keeps_on_abort,
                keeps_on_abort: motion.keeps_on_abort,
                has_late_command: false,
            }),
        };
        Self {
            process: None,
            ceiling_ms: setup.settings.ceiling.map(|ceiling| ceiling.as_micros() as f64 / 1e3),
            estop: false,
            paused: false,
            clock_set: clock::is_set(Timestamp::now()),
            supervisor: setup.settings.supervisor_skill.clone(),
            runs: Vec::new(),
            connectors: setup.wiring.entries().iter().map(describe).collect(),
            interlocks: setup.interlocks.iter().map(InterlockStatus::unknown).collect(),
            faults: Vec::new(),
            watches: Watches::new(setup).status(),
            not_stored: 0,
            fleet: None,
            release: None,
            settings: None,
            reloading: false,
            reload: None,
        }
    }
}

/// The parts of a running process that know its status.
pub(crate) struct StatusSource {
    pub setup: Setup,
    pub role: Role,
    pub started: Instant,
    pub safety: safety::Safety,
    pub connectors: Connectors,
    pub interlocks: Interlocks,
    pub runs: Arc<Runs>,
    pub triggers: Arc<Triggers>,
    pub watches: Watches,
    pub faults: Faults,
    pub releases: Arc<Releases>,
    pub files: Arc<SettingsFiles>,
    pub reload: OnceLock<ReloadOutcome>,
    /// Gives the state of the fleet link, in a daemon that has one.
    pub fleet: Box<dyn Fn() -> Option<FleetStatus> + Send + Sync>,
}

impl StatusSource {
    /// The status now. It is answered from memory, even while the disk is stalled.
    pub(crate) fn status(&self) -> Status {
        let (safety, storage) = (self.safety.status(), self.setup.traces.status());
        let mut status = Status::of_settings(&self.setup);
        for wired in self.connectors.iter() {
            let connector = &mut status.connectors[wired.index];
            connector.link = self.setup.wiring.masked_state(&wired.link);
            let known = safety.actuators.iter().find(|actuator| *actuator.name == wired.name);
            if let (Some(actuator), Some(known)) = (&mut connector.actuator, known) {
                (actuator.state, actuator.has_late_command) = (state_of(known), known.has_late_command);
                actuator.owner = match actuator.state {
                    ActuatorState::Held => self.runs.incidents.holder(&wired.name),
                    _ => known.owner.as_deref().map(str::to_owned),
                };
            }
        }
        if !self.interlocks.is_empty() {
            status.interlocks = InterlockStatus::in_force(&self.interlocks, &safety.interlocks, &self.safety);
        }
        let mut runs = self.runs.list();
        for run in &mut runs {
            let suspension = safety.suspended.iter().find(|suspended| *suspended.run_id == run.run_id);
            run.suspended_by = suspension.map(|suspended| suspended.interlock.to_string());
        }
        let announced = |wired: &RunningConnector| {
            Some(format!(
                "{}: {}",
                wired.name,
                self.setup.wiring.secrets().masked(wired.link.remarks().fault?)
            ))
        };
        let journal = self
            .runs
            .records
            .journal
            .as_deref()
            .and_then(safety::Journal::fault)
            .map(|fault| format!("journal: {fault}"));
        Status {
            process: Some(Process {
                pid: std::process::id(),
                role: self.role,
                version: env!("CARGO_PKG_VERSION").to_owned(),
                uptime_seconds: self.started.elapsed().as_secs(),
                real_time_priority: safety.real_time.priority,
                memory_locked: safety.real_time.memory_locked,
                guarded: safety.guarded,
            }),
            estop: safety.estop,
            paused: self.runs.is_paused(),
            runs,
            faults: storage
                .fault
                .into_iter()
                .chain(storage.notices)
                .chain(journal)
                .chain(self.connectors.iter().filter_map(announced))
                .chain(self.faults.all())
                .chain(self.triggers.faults())
                .chain(
                    (self.role == Role::Daemon)
                        .then(|| self.watches.faults(&self.triggers))
                        .into_iter()
                        .flatten(),
                )
                .collect(),
            watches: self.watches.status(),
            not_stored: storage.dropped,
            fleet: (self.fleet)(),
            release: if_any(self.releases.status()),
            settings: Some(self.files.status.borrow().clone()),
            reloading: matches!(self.runs.check_open(), Err(Rejection::Reloading)),
            reload: self.reload.get().cloned(),
            ..status
        }
    }
}

fn if_any(status: ReleaseStatus) -> Option<ReleaseStatus> {
    (status.highest > 0).then_some(status)
}

fn state_of(actuator: &safety::ActuatorStatus) -> ActuatorState {
    match actuator.state {
        safety::ActuatorState::Faulted => ActuatorState::Faulted,
        _ if !actuator.linked => ActuatorState::Unknown,
        safety::ActuatorState::Idle if actuator.keeps_on_abort => ActuatorState::Kept,
        safety::ActuatorState::Idle if actuator.has_late_command => ActuatorState::Stopping,
        safety::ActuatorState::Idle => ActuatorState::Stopped,
        safety::ActuatorState::Armed => ActuatorState::Armed,
        safety::ActuatorState::Held => ActuatorState::Held,
        safety::ActuatorState::Stopping => ActuatorState::Stopping,
    }
}
