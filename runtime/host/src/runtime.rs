//! Starts the threads, the links and the tasks of a host, and ends them in the right order.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;
use skillrt_connectors::Context;
use skillrt_safety::{
    ActuatorState, ActuatorStatus, Allocator, Journal, Recovery, Safety, raise_priority, request_short_slice,
};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::diagnostics::settings::SettingsFiles;
use crate::diagnostics::status::StatusSource;
use crate::diagnostics::verdict::SALVAGED;
use crate::fronts::control::{self, ControlError, Ownership, Request, Requester, Server};
use crate::fronts::fleet::{Fleet, Reporter};
use crate::fronts::reload::{self, Restart, Resumed};
use crate::fronts::{Host, Parts, systemd};
use crate::home::connectors::Connectors;
use crate::home::faults::Faults;
use crate::home::motion::Motion;
use crate::home::settings::{ConfigError, Settings};
use crate::home::{Role, Tasks, lock, start_thread};
use crate::runs::observers::{Observer, Observers};
use crate::runs::records::{MEMORY_BACKED_FOLDER, Records};
use crate::runs::{
    Interlocks, Links, Operator, Runs, RunsParts, Unstopped, execution, recovery, restore_estop, start_safety,
};
use crate::skills::Setup;
use crate::skills::release::Releases;
use crate::triggers::skill_watcher::SkillWatcher;
use crate::triggers::supervisor::{self, Alerts};
use crate::triggers::{Dispatcher, Triggers, Watches, cron};

/// More would only cost memory: runs mostly wait for devices.
const MOST_WORKERS: usize = 4;
/// How long each step of the shutdown may take, once the stops are made.
const STEP_TIMEOUT: Duration = Duration::from_secs(5);

/// What a host is started for.
pub enum Mode {
    /// To run unattended.
    Daemon(Ownership),
    /// To carry out one command with the home's ports, and those of others who come meanwhile.
    Command(Ownership),
    /// To carry out one command that needs no device. It takes no lock, so any number may run at once.
    Portless,
    /// To stop the actuators, and run nothing. It needs no guard, and goes on past an entry that does not start.
    Stop {
        /// Absent where the home's lock cannot be had.
        ownership: Option<Ownership>,
        /// Whether to record what a crash has left, which needs the lock and the home's true settings.
        recovers: bool,
    },
}

/// What a process does with the home's devices.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ports {
    LeftAlone,
    Owned,
    Stopped { recovers: bool },
}

/// Why a host did not start. Nothing has moved.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The operator must mend a setting.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The system refused a thread, a process or a descriptor.
    #[error("the runtime cannot start: {0}")]
    System(#[from] io::Error),
}

/// Owns a [`Host`]'s threads. It handles the process's signals, so a process has one. Dropping it shuts it down.
pub struct HostRuntime {
    host: Host,
    /// Present in a daemon whose home is in a fleet.
    fleet: Option<Arc<Fleet>>,
    alerts: Arc<Alerts>,
    unstopped: Unstopped,
    /// Carries out runs.
    runs: Background,
    /// Opens links, reads sensors and serves the control socket, so that no skill delays an e-stop.
    _links: Background,
    /// Present in a daemon. See [`Tasks::spawn_run`].
    _compute: Option<Background>,
    /// Holds the home's lock.
    server: Option<Arc<Mutex<Server>>>,
}

/// A tokio runtime that is not waited for at its end, since a thread of it may be stuck on a file for good.
struct Background(Option<Runtime>);

impl Background {
    fn start(name: &str, workers: usize, on_thread_start: fn()) -> io::Result<Self> {
        Builder::new_multi_thread()
            .worker_threads(workers)
            .thread_name(name)
            .on_thread_start(on_thread_start)
            .on_thread_unpark(Allocator::start_caching)
            .on_thread_park(Allocator::stop_caching)
            .on_thread_stop(Allocator::stop_caching)
            .enable_all()
            .build()
            .map(Some)
            .map(Self)
    }

    fn get(&self) -> &Runtime {
        self.0.as_ref().expect("it is taken only when dropped")
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

impl HostRuntime {
    /// Opens the links, each with a stop, records what a crash has left, and serves the control socket.
    pub fn start(setup: Setup, mode: Mode) -> Result<Self, StartError> {
        Self::start_with(setup, mode, &|_| {})
    }

    /// Starts a daemon that can reload its settings. `resumed` is what [`Resumed::find`] gave.
    ///
    /// After [`HostRuntime::serve`], the caller must act on [`HostRuntime::take_restart`].
    pub fn start_reloadable(
        setup: Setup,
        ownership: Ownership,
        resumed: Option<Resumed>,
    ) -> Result<Self, StartError> {
        Self::start_with(setup, Mode::Daemon(ownership), &|host| reload::begin(host, resumed.clone()))
    }

    /// `prepare` is called before any request is served.
    fn start_with(setup: Setup, mode: Mode, prepare: &dyn Fn(&Host)) -> Result<Self, StartError> {
        let (role, ownership, ports) = match mode {
            Mode::Daemon(ownership) => (Role::Daemon, Some(ownership), Ports::Owned),
            Mode::Command(ownership) => (Role::Command, Some(ownership), Ports::Owned),
            Mode::Portless => (Role::Command, None, Ports::LeftAlone),
            Mode::Stop { ownership, recovers } => (Role::Command, ownership, Ports::Stopped { recovers }),
        };
        skillrt_safety::keep_little_free_memory();
        let workers = match role {
            Role::Daemon => {
                std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_WORKERS))
            }
            Role::Command => 1,
        };
        let inotify = (role == Role::Daemon).then(SkillWatcher::reserve);
        let state_inotify = (role == Role::Daemon).then(control::state_folder::reserve).flatten();
        let runs = Background::start("runs", workers, request_short_slice)?;
        let links = Background::start("links", 1, request_short_slice)?;
        let compute =
            (role == Role::Daemon).then(|| Background::start("compute", workers, || ())).transpose()?;
        let tasks = Tasks {
            runs: runs.get().handle().clone(),
            compute: compute.as_ref().unwrap_or(&runs).get().handle().clone(),
            motion: None,
            links: links.get().handle().clone(),
            real_time: links.get().handle().clone(),
        };
        let Assembled { host, fleet, alerts, unstopped, recovery } = assemble(setup, role, ports, tasks)?;
        prepare(&host);
        if let Ports::Stopped { .. } = ports {
            host.runs.close();
        }
        let mut started =
            Self { host, fleet, alerts, unstopped, runs, _links: links, _compute: compute, server: None };
        if let Some(ownership) = ownership {
            started.unstopped.follow(&started.host.connectors, &started.host.tasks);
            let server =
                started.server.insert(Arc::new(Server::start(started.host.clone(), ownership)?.into()));
            control::state_folder::start(started.host.clone(), server, state_inotify)?;
        }
        started.runs.get().block_on(open_for_work(&started.host, recovery, inotify))?;
        started.server.iter().for_each(|server| lock(server).open());
        Ok(started)
    }

    /// The handle for fronts.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// Waits for `future` on this thread.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runs.get().block_on(future)
    }

    /// Answers a request as the control socket would.
    pub fn ask(&self, request: Request, mut on_item: impl FnMut(Value)) -> Result<Value, ControlError> {
        let (items, mut queued) = mpsc::channel(1);
        let requester =
            Requester { items, gone: CancellationToken::new(), latch_counts: self.host.operator.counts() };
        let answer = control::answer(&self.host, request, requester);
        let pass_items = async {
            while let Some(item) = queued.recv().await {
                on_item(item);
            }
        };
        self.block_on(async { tokio::join!(answer, pass_items).0.into_answer() })
    }

    /// Starts cron, the watches, the supervisor and the fleet link, tells systemd, and returns at a signal to end,
    /// or for a reload.
    ///
    /// Call it once the fronts listen.
    pub fn serve(&self) -> io::Result<()> {
        let _inside = self.runs.get().enter();
        let host = &self.host;
        // The fleet's e-stop must reach a daemon that is still trying new settings.
        self.fleet.iter().for_each(|fleet| fleet.start(host));
        systemd::announce_ready(host);
        if !self.block_on(reload::conclude(host, self.fleet.as_ref())) {
            return Ok(());
        }
        let (triggers, dispatcher) = (Arc::clone(&host.triggers), Arc::clone(&host.dispatcher));
        let cron =
            cron::task(host.settings(), triggers, dispatcher, host.faults.clone(), host.tasks.clone())?;
        let (supervised, alerts) = (host.clone(), Arc::clone(&self.alerts));
        let supervisor = async move {
            let Parts { setup, runs, triggers, faults, .. } = &*supervised;
            supervisor::supervise(&alerts, setup, runs, triggers, faults).await;
        };
        let tasks = [host.tasks.spawn(cron), host.tasks.spawn(supervisor)];
        host.watches.start(&host.connectors, &host.dispatcher, &host.runs, &host.tasks);
        self.block_on(host.safety.until_shut_down());
        if !host.reloader.is_restarting() {
            systemd::announce_stopping();
        }
        tasks.iter().for_each(JoinHandle::abort);
        Ok(())
    }

    /// What is to follow, if [`HostRuntime::serve`] has returned for a reload. Drop the runtime before acting on it.
    pub fn take_restart(&self) -> Option<Restart> {
        self.host.reloader.take_restart()
    }

    /// Waits for the runs that other commands have sent to this process, and then takes no more.
    pub fn finish_other_runs(&self) {
        if let others @ 1.. = self.host.runs.list().len() {
            tracing::warn!("this process has the ports, and stays until {others} more runs have ended");
        }
        self.block_on(self.host.runs.close_when_idle());
    }
}

impl Drop for HostRuntime {
    /// Stops first and records second.
    fn drop(&mut self) {
        let host = &self.host;
        host.safety.shut_down();
        host.runs.close();
        self.block_on(async {
            host.safety.settled().await;
            let reported = report_unstopped(host, |actuator| actuator.state != ActuatorState::Idle);
            let _ = timeout(STEP_TIMEOUT, host.runs.close_when_idle()).await;
            host.runs.incidents.take_notices();
            if timeout(STEP_TIMEOUT, host.connectors.close()).await.is_err() {
                tracing::error!("a link did not close in time; check that the machine is at rest");
            }
            // A command that was answered late may have needed another stop meanwhile.
            report_unstopped(host, |actuator| {
                (actuator.state != ActuatorState::Idle || actuator.has_late_command)
                    && !reported.contains(&actuator.name)
            });
            host.runs.incidents.take_notices();
            let (unstopped, is_owner) = (self.unstopped.clone(), self.server.is_some());
            let _ =
                timeout(STEP_TIMEOUT, host.blocking(move |host| unstopped.close(&host.connectors, is_owner)))
                    .await;
            if let Some(fleet) = &self.fleet {
                fleet.close(host).await;
            }
            if timeout(STEP_TIMEOUT, host.traces().close()).await.is_err() {
                tracing::error!("the disk did not take the last traces in time");
            }
            if let Some(journal) = host.runs.records.journal.clone() {
                let _ = timeout(STEP_TIMEOUT, host.tasks.blocking(move || journal.close())).await;
            }
            if let Some(server) = self.server.clone() {
                // This waits for the disk if the state folder is being repaired.
                let close = host.blocking(move |host| {
                    let connections = lock(&server).close();
                    // One whose file was removed a moment ago must still hold at the next start.
                    if host.settings().home.root().is_dir() && !host.operator.are_latches_stored() {
                        host.operator.store_latches();
                    }
                    connections
                });
                let _ = timeout(STEP_TIMEOUT, async { close.await.wait().await }).await;
            }
        });
    }
}

/// What [`assemble`] makes.
struct Assembled {
    host: Host,
    fleet: Option<Arc<Fleet>>,
    alerts: Arc<Alerts>,
    unstopped: Unstopped,
    /// What the journal says of the last process.
    recovery: Recovery,
}

/// Makes each part from those that it needs, in the order of the folders.
fn assemble(setup: Setup, role: Role, ports: Ports, mut tasks: Tasks) -> Result<Assembled, StartError> {
    let (settings, faults) = (&setup.settings, Faults::default());
    faults.set(SALVAGED, setup.is_salvaged.then_some("only the actuators that can be read are sent a stop"));
    let releases = Arc::new(Releases::open(&setup, faults.clone()));
    if role == Role::Daemon {
        releases.recover();
    }
    let fleet = if role == Role::Daemon { Fleet::load(settings)? } else { None };
    let moves = ports == Ports::Owned && setup.wiring.has_actuators();
    let safety = start_safety(settings, moves)?;
    restore_estop(&settings.home, &safety);
    let unstopped = Unstopped::restore(&settings.home, &safety);
    if moves {
        tasks.real_time = start_real_time(&safety)?;
        // It needs a priority of its own, below those of the safety thread and of `real_time`.
        let has_room = safety.status().real_time.priority.is_some_and(|priority| priority > 2);
        tasks.motion = has_room.then(|| Motion::start(tasks.runs.clone())).transpose()?;
    }
    let context = connector_context(settings, &safety, &tasks);
    let connectors = match ports {
        Ports::Stopped { .. } => Connectors::start_actuators(&setup.wiring, &context),
        _ => Connectors::start(&setup.wiring, &context, role, ports == Ports::Owned)?,
    };
    let interlocks =
        if moves { Interlocks::declare(&setup, &connectors, &safety)? } else { Interlocks::default() };
    let engine = execution::engine(&setup, role, &connectors, &interlocks, &context)?;

    let alerts = Arc::new(Alerts::new(settings.supervisor_skill.clone(), settings.supervise_all_runs));
    #[cfg(feature = "web")]
    let counters = Arc::<crate::diagnostics::metrics::Counters>::default();
    let observers = Observers::new(vec![
        Arc::new(Reporter::new(fleet.clone(), &setup, &tasks)) as Arc<dyn Observer>,
        alerts.clone(),
        #[cfg(feature = "web")]
        counters.clone(),
    ]);

    // Without a journal nothing arms, but `stop` and `estop` must still work on a full disk.
    let (journal, recovery) = matches!(ports, Ports::Owned | Ports::Stopped { recovers: true })
        .then(|| Journal::open(&settings.home.state_dir(), Path::new(MEMORY_BACKED_FOLDER)))
        .and_then(|opened| opened.inspect_err(|error| faults.set("journal", Some(error))).ok())
        .unzip();
    let runs = Runs::new(RunsParts {
        setup: setup.clone(),
        role,
        safety: safety.clone(),
        engine,
        links: Links { setup: setup.clone(), connectors: connectors.clone(), safety: safety.clone() },
        records: Records {
            traces: setup.traces.clone(),
            journal: journal.map(Arc::new),
            observers: observers.clone(),
            tasks: tasks.clone(),
        },
        observers,
        faults: faults.clone(),
        tasks: tasks.clone(),
    });
    let triggers = Arc::new(Triggers::new(&setup, faults.clone()));
    let watches = Watches::new(&setup);
    let linked_fleet = fleet.clone();
    let host = Host(Arc::new(Parts {
        operator: Operator::new(settings.home.clone(), role, Arc::clone(&runs), faults.clone()),
        dispatcher: Dispatcher::new(setup.clone(), Arc::clone(&triggers), Arc::clone(&runs), tasks.clone()),
        status_source: StatusSource {
            setup: setup.clone(),
            role,
            started: Instant::now(),
            safety: safety.clone(),
            connectors: connectors.clone(),
            interlocks: interlocks.clone(),
            runs: Arc::clone(&runs),
            triggers: Arc::clone(&triggers),
            watches: watches.clone(),
            faults: faults.clone(),
            releases: Arc::clone(&releases),
            files: Arc::new(SettingsFiles::new(&setup)),
            reload: Default::default(),
            fleet: Box::new(move || linked_fleet.as_ref().map(|fleet| fleet.status())),
        },
        #[cfg(feature = "web")]
        counters,
        releases,
        reloader: Default::default(),
        setup,
        role,
        tasks,
        connectors,
        interlocks,
        runs,
        triggers,
        watches,
        safety,
        faults,
    }));
    Ok(Assembled { host, fleet, alerts, unstopped, recovery: recovery.unwrap_or_default() })
}

fn connector_context(settings: &Settings, safety: &Safety, tasks: &Tasks) -> Context {
    let environment = settings.environment.iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
    Context {
        safety: safety.clone(),
        links: tasks.links.clone(),
        real_time: tasks.real_time.clone(),
        home: settings.home.root().to_owned(),
        environment: Arc::new(environment.collect()),
        limits: skillrt_connectors::Limits {
            serial_line: settings.limits.serial_line_bytes,
            mqtt_message: settings.limits.fleet_message_bytes,
            http_body: settings.limits.http_body_bytes,
            value: settings.limits.value_bytes,
        },
    }
}

/// Starts the thread that reads actuators and the sensors of interlocks, just below the safety thread's priority.
fn start_real_time(safety: &Safety) -> io::Result<Handle> {
    let priority = safety.status().real_time.priority;
    start_thread("devices", "links", move || {
        if priority.and_then(|priority| raise_priority(priority.saturating_sub(1).max(1))).is_none() {
            request_short_slice();
        }
    })
}

/// All that must be done before the first run is admitted. Only a daemon has `inotify`.
async fn open_for_work(
    host: &Host,
    recovery: Recovery,
    inotify: Option<io::Result<OwnedFd>>,
) -> Result<(), StartError> {
    let signalled = host.clone();
    host.tasks.spawn(async move {
        signalled.safety.until_shut_down().await;
        signalled.runs.close();
    });
    let followed = host.clone();
    host.tasks.spawn(async move { followed.runs.incidents.follow().await });
    host.tasks.spawn(Arc::clone(&host.operator).latch_interlock_estops());
    host.tasks.spawn(Arc::clone(&host.runs).end_interrupted_series());
    if host.runs.records.journal.is_some() {
        recovery::take_charge(&host.setup, host.role, &host.faults, &host.tasks).await;
    }
    recovery::recover(recovery, &host.runs.links, &host.runs.records, &host.faults).await;
    host.interlocks.start_reading(&host.setup, &host.connectors).await?;
    let Some(inotify) = inotify else { return Ok(()) };
    Watches::check_sensors(&host.setup, &host.connectors).await?;
    if let (Err(error), Some(_)) = (host.traces().open().await, &host.settings().supervisor_skill) {
        let cause = format!("it would hear of nothing, because traces cannot be stored: {error}");
        return Err(ConfigError::new(
            "supervisorSkill",
            cause,
            "mend the trace folder, or unset the supervisor",
        )
        .into());
    }
    host.traces().event_ids().await;
    let watcher =
        inotify.and_then(|inotify| SkillWatcher::new(inotify, host.wiring().skill_folder().to_owned()));
    let (runs, mut skills) = (Arc::clone(&host.runs), host.triggers.changes());
    host.tasks.spawn(async move {
        while skills.changed().await.is_ok() {
            runs.end_series_of_withdrawn_skills().await;
        }
    });
    let watched = host.clone();
    host.triggers.refresh();
    host.tasks.spawn(async move {
        let ended = async {
            watcher?.follow(watched.catalog().saves(), &watched.triggers, &watched.runs.records).await
        }
        .await;
        watched.faults.set("watching the skills for changed triggers", ended.err());
    });
    Ok(())
}

/// Tells of each actuator that `may_move`, and returns their names.
fn report_unstopped(host: &Host, may_move: impl Fn(&ActuatorStatus) -> bool) -> Vec<Arc<str>> {
    let mut names = Vec::new();
    for ActuatorStatus { name, has_late_command, .. } in
        host.safety.status().actuators.into_iter().filter(may_move)
    {
        if has_late_command {
            tracing::error!(
                "{name} may be moving: a late command can have reached it after its last confirmed stop"
            );
        } else {
            tracing::error!("{name} has not confirmed its stop, and may be moving");
        }
        names.push(name);
    }
    names
}
