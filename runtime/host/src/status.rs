//! The runtime at one moment, for `status`, the dashboard and the fleet.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use skillrt_connectors::Entry;
pub use skillrt_connectors::LinkState;
use skillrt_safety as safety;

use crate::fleet::FleetStatus;
use crate::triggers::Survey;
use crate::{Host, Role, Setup, Wired, clock};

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
    /// What is wrong with the runtime's storage, its own tasks and its devices.
    pub faults: Vec<String>,
    /// How many records could not be stored since the start.
    pub not_stored: u64,
    /// The link to the fleet's broker, in a daemon that has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fleet: Option<FleetStatus>,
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

/// One admitted run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunStatus {
    /// Its id.
    pub run_id: String,
    /// Its skill.
    pub skill_name: String,
    /// What started it: `cron`, `event`, `inline` or `supervisor`.
    pub source: String,
    /// Whether it has started.
    pub state: RunState,
    /// Its skill's `# Priority:`.
    pub priority: i32,
    /// The time since its trigger.
    pub age_ms: u64,
    /// The id of the event that started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event_id: Option<String>,
    /// The front that the event came through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<String>,
}

/// Whether a run has started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunState {
    /// It waits for its links or its turn.
    Waiting,
    /// Its clock is running.
    Running,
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
    /// It has been told to stop, and is inside its budget.
    Stopping,
    /// It did not confirm its stop, and may be moving.
    Faulted,
    /// Its link is not open, so nothing is known.
    Unknown,
}

impl Setup {
    /// The status as far as the files show it, for a home that no process owns.
    pub fn status(&self) -> Status {
        let home = &self.settings.home;
        let died = "the last runtime did not shut down cleanly, or could not store its last runs; `skillrt stop` stops every actuator and records its runs";
        Status {
            estop: home.estop_latch().is_engaged(),
            paused: home.pause_latch().is_engaged(),
            faults: self
                .needs_recovery()
                .then(|| died.to_owned())
                .into_iter()
                .chain(self.traces.faults_on_disk())
                .chain(self.damaged_copies())
                .chain(Survey::of(self).faults())
                .collect(),
            ..self.bare_status()
        }
    }

    fn bare_status(&self) -> Status {
        let describe = |entry: &Entry| ConnectorStatus {
            name: entry.name().to_owned(),
            class: entry.class().to_owned(),
            link: LinkState::Idle,
            actuator: (entry.motion()).map(|motion| ActuatorStatus {
                state: ActuatorState::Unknown,
                owner: None,
                confirms: motion.confirms && motion.idle == safety::IdleStop::Confirm,
                skips_idle_stop: motion.idle == safety::IdleStop::Skip,
            }),
        };
        Status {
            process: None,
            ceiling_ms: self.settings.ceiling.map(|ceiling| ceiling.as_micros() as f64 / 1e3),
            estop: false,
            paused: false,
            clock_set: clock::is_set(Timestamp::now()),
            supervisor: self.settings.supervisor_skill.clone(),
            runs: Vec::new(),
            connectors: self.wiring.entries().iter().map(describe).collect(),
            faults: Vec::new(),
            not_stored: 0,
            fleet: None,
        }
    }
}

impl Host {
    /// The status now. It is answered from memory, even while the disk is stalled.
    pub fn status(&self) -> Status {
        let (safety, storage) = (self.safety().status(), self.traces().status());
        let mut status = self.setup().bare_status();
        for wired in self.connectors() {
            let connector = &mut status.connectors[wired.index];
            connector.link = self.wiring().masked_state(&wired.link);
            let known = safety.actuators.iter().find(|actuator| *actuator.name == wired.name);
            if let (Some(actuator), Some(known)) = (&mut connector.actuator, known) {
                actuator.state = state_of(known);
                actuator.owner = match actuator.state {
                    ActuatorState::Held => self.admission().incidents.holder(self.safety(), &wired.name),
                    _ => known.owner.as_deref().map(str::to_owned),
                };
            }
        }
        let announced = |wired: &Wired| {
            Some(format!("{}: {}", wired.name, self.wiring().secrets().masked(wired.link.remarks().fault?)))
        };
        let journal =
            self.journal().and_then(safety::Journal::fault).map(|fault| format!("journal: {fault}"));
        Status {
            process: Some(Process {
                pid: std::process::id(),
                role: self.role(),
                version: env!("CARGO_PKG_VERSION").to_owned(),
                uptime_seconds: self.started().elapsed().as_secs(),
                real_time_priority: safety.real_time.priority,
                memory_locked: safety.real_time.memory_locked,
                guarded: safety.guarded,
            }),
            estop: safety.estop,
            paused: self.is_paused(),
            runs: self.runs(),
            faults: storage
                .fault
                .into_iter()
                .chain(storage.notices)
                .chain(journal)
                .chain(self.connectors().iter().filter_map(announced))
                .chain(self.faults().all())
                .chain(self.triggers().faults())
                .collect(),
            not_stored: storage.dropped,
            fleet: self.fleet().map(|fleet| fleet.status()),
            ..status
        }
    }
}

fn state_of(actuator: &safety::ActuatorStatus) -> ActuatorState {
    match actuator.state {
        safety::ActuatorState::Faulted => ActuatorState::Faulted,
        _ if !actuator.linked => ActuatorState::Unknown,
        safety::ActuatorState::Idle => ActuatorState::Stopped,
        safety::ActuatorState::Armed => ActuatorState::Armed,
        safety::ActuatorState::Held => ActuatorState::Held,
        safety::ActuatorState::Stopping => ActuatorState::Stopping,
    }
}
