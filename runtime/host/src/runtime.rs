//! Starts the threads, the links and the tasks of a host, and ends them in the right order.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use skillrt_connectors::Context;
use skillrt_safety::guard::GuardOptions;
pub use skillrt_safety::guard::main as guard_main;
use skillrt_safety::{Journal, Recovery, Safety};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::control::{self, Asker, ControlError, Ownership, Request, Server};
use crate::faults::Faults;
use crate::fleet::Fleet;
use crate::host::Parts;
use crate::operator::Latches;
use crate::settings::ConfigError;
use crate::triggers::watcher::Watcher;
use crate::unstopped::Unstopped;
use crate::{Host, Role, Setup, connectors, execution, lock, recovery, supervisor, systemd, triggers};

/// The program that starts a host must call [`guard_main`] when this is its first argument.
pub const GUARD_ARGUMENT: &str = "guard";

pub(crate) const MEMORY_BACKED_FOLDER: &str = "/dev/shm";
/// The start of the fault that [`Status::salvage_fault`](crate::Status::salvage_fault) finds.
pub(crate) const SALVAGED: &str = "the home's files have a mistake";
/// More would only cost memory: runs mostly wait for devices.
const MOST_WORKERS: usize = 4;
/// How long each step of the shutdown may take, once the stops are made.
const STEP_PATIENCE: Duration = Duration::from_secs(5);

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
    unstopped: Unstopped,
    /// Carries out runs.
    runs: Background,
    /// Opens links, reads sensors and serves the control socket, so that no skill delays an e-stop.
    _links: Background,
    /// Holds the home's lock.
    server: Option<Arc<Mutex<Server>>>,
}

/// A tokio runtime that is not waited for at its end, since a thread of it may be stuck on a file for good.
struct Background(Option<Runtime>);

impl Background {
    fn start(name: &str, workers: usize) -> io::Result<Self> {
        Builder::new_multi_thread()
            .worker_threads(workers)
            .thread_name(name)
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
        let inotify = (role == Role::Daemon).then(Watcher::reserve);
        let state_inotify = (role == Role::Daemon).then(Watcher::reserve).and_then(Result::ok);
        let (runs, links) = (Background::start("runs", workers)?, Background::start("links", 1)?);
        let (host, recovery, unstopped) = assemble(setup, role, ports, runs.get(), links.get())?;
        if let Ports::Stopped { .. } = ports {
            host.close_door();
        }
        let mut started = Self { host, unstopped, runs, _links: links, server: None };
        if let Some(ownership) = ownership {
            let server =
                started.server.insert(Arc::new(Server::start(started.host.clone(), ownership)?.into()));
            control::upkeep::start(started.host.clone(), server, state_inotify)?;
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
        let asker = Asker { items, gone: CancellationToken::new(), holds: self.host.holds() };
        let answer = control::answer(&self.host, request, asker);
        let pass_items = async {
            while let Some(item) = queued.recv().await {
                on_item(item);
            }
        };
        self.block_on(async { tokio::join!(answer, pass_items).0.into_answer() })
    }

    /// Starts cron, the supervisor and the fleet link, tells systemd, and returns at a signal to end.
    ///
    /// Call it once the fronts listen.
    pub fn serve(&self) -> io::Result<()> {
        let _inside = self.runs.get().enter();
        let host = &self.host;
        let mut tasks = vec![host.spawn(triggers::cron::task(host.clone())?)];
        if let Some(handler) = host.settings().supervisor_skill.clone() {
            let supervised = host.clone();
            tasks.push(host.spawn(async move { supervisor::supervise(&supervised, &handler).await }));
        }
        host.fleet().inspect(|fleet| fleet.start(host));
        systemd::announce_ready(host);
        self.block_on(host.safety().until_shut_down());
        systemd::announce_stopping();
        tasks.iter().for_each(JoinHandle::abort);
        Ok(())
    }

    /// Waits for the runs that other commands have sent to this process, and then takes no more.
    pub fn finish_guests(&self) {
        if let guests @ 1.. = self.host.runs().len() {
            tracing::warn!("this process has the ports, and stays until {guests} more runs have ended");
        }
        self.block_on(self.host.close_door_when_idle());
    }
}

impl Drop for HostRuntime {
    /// Stops first and records second.
    fn drop(&mut self) {
        let host = &self.host;
        host.safety().shut_down();
        host.close_door();
        self.block_on(async {
            if !host.safety().settled().await {
                report_unstopped(host);
            }
            let _ = timeout(STEP_PATIENCE, host.close_door_when_idle()).await;
            host.admission().incidents.take_notices(host);
            host.close_links(STEP_PATIENCE).await;
            let unstopped = self.unstopped.clone();
            if let Ok(Err(error)) =
                timeout(STEP_PATIENCE, host.blocking(move |host| unstopped.store(host))).await
            {
                tracing::error!("cannot record which actuators have not confirmed their stop: {error}");
            }
            if let Some(fleet) = host.fleet() {
                fleet.close(host).await;
            }
            if timeout(STEP_PATIENCE, host.traces().close()).await.is_err() {
                tracing::error!("the disk did not take the last traces in time");
            }
            if host.journal().is_some() {
                let _ =
                    timeout(STEP_PATIENCE, host.blocking(|host| host.journal().map(Journal::close))).await;
            }
            if let Some(server) = self.server.clone() {
                // This waits for the disk if the state folder is being repaired.
                let close = host.blocking(move |host| {
                    let connections = lock(&server).close();
                    // One whose file was removed a moment ago must still hold at the next start.
                    if host.settings().home.root().is_dir() && !host.are_latches_stored() {
                        host.store_latches();
                    }
                    connections
                });
                let _ = timeout(STEP_PATIENCE, async { close.await.wait().await }).await;
            }
        });
    }
}

fn assemble(
    setup: Setup,
    role: Role,
    ports: Ports,
    runs: &Runtime,
    links: &Runtime,
) -> Result<(Host, Recovery, Unstopped), StartError> {
    let (settings, faults) = (&setup.settings, Faults::default());
    faults.set(SALVAGED, setup.is_salvaged.then_some("only the actuators that can be read are sent a stop"));
    let fleet = if role == Role::Daemon { Fleet::load(settings)? } else { None };
    let moves = ports == Ports::Owned && setup.wiring.has_actuators();
    let safety = start_safety(&setup, moves)?;
    let latches = Latches::restore(&settings.home, &safety);
    let unstopped = Unstopped::restore(&settings.home, &safety);
    let limits = skillrt_connectors::Limits {
        serial_line: settings.limits.serial_line_bytes,
        mqtt_message: settings.limits.fleet_message_bytes,
        http_body: settings.limits.http_body_bytes,
        value: settings.limits.value_bytes,
    };
    let (runs, links) = (runs.handle().clone(), links.handle().clone());
    let environment = settings.environment.iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
    let (home, environment) = (settings.home.root().to_owned(), Arc::new(environment.collect()));
    let real_time = if moves { start_real_time(&safety)? } else { links.clone() };
    let context =
        Context { safety: safety.clone(), links: links.clone(), real_time, home, environment, limits };
    let connectors = match ports {
        Ports::Stopped { .. } => connectors::start_actuators(&setup.wiring, &context),
        _ => connectors::start(&setup.wiring, &context, role, ports == Ports::Owned)?,
    };
    let has_journal = matches!(ports, Ports::Owned | Ports::Stopped { recovers: true });
    let engine = execution::engine(&setup, role, &connectors, &context)?;
    // Without a journal nothing arms, but `stop` and `estop` must still work on a full disk.
    let opened =
        has_journal.then(|| Journal::open(&settings.home.state_dir(), Path::new(MEMORY_BACKED_FOLDER)));
    let opened =
        opened.and_then(|opened| opened.inspect_err(|error| faults.set("journal", Some(error))).ok());
    let (journal, recovery) = opened.unzip();
    let parts = Parts {
        #[cfg(feature = "web")]
        local_model: setup
            .wiring
            .local_model
            .as_ref()
            .and_then(|config| skillrt_connectors::Ollama::new(config, &context).ok()),
        setup,
        role,
        safety,
        connectors,
        engine,
        latches,
        faults,
        journal,
        fleet,
        runs,
        links,
        real_time: context.real_time,
    };
    Ok((Host::new(parts), recovery.unwrap_or_default(), unstopped))
}

/// Starts the thread that reads actuators' links, just below the safety thread's priority. Like that thread, it lasts as
/// long as the process.
fn start_real_time(safety: &Safety) -> io::Result<Handle> {
    let runtime = Builder::new_current_thread().thread_name("links").enable_all().build()?;
    let (handle, priority) = (runtime.handle().clone(), safety.status().real_time.priority);
    std::thread::Builder::new().name("devices".into()).spawn(move || {
        priority.and_then(|priority| skillrt_safety::raise_priority(priority.saturating_sub(1).max(1)));
        runtime.block_on(std::future::pending::<()>());
    })?;
    Ok(handle)
}

fn guard_command() -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(GUARD_ARGUMENT);
    Ok(command)
}

/// In a container's process 1, call this first. It runs the program again as a child, so that the guard can outlive
/// the runtime (S6). It returns only if it fails.
pub fn become_init() -> io::Error {
    guard_command().map_or_else(|error| error, skillrt_safety::guard::become_init)
}

pub(crate) fn start_safety(setup: &Setup, moves: bool) -> io::Result<Safety> {
    let settings = &setup.settings;
    let guard = || {
        let mut command = guard_command()?;
        command.env_clear();
        io::Result::Ok(GuardOptions { command, timeout: settings.guard_timeout })
    };
    let safety = Safety::start(skillrt_safety::Options {
        max_runs: settings.limits.concurrent_runs,
        priority: moves.then_some(settings.real_time_priority),
        guard: moves.then(guard).transpose()?,
    })?;
    safety.stop_on_signals()?;
    if moves && safety.status().real_time.priority.is_none() {
        tracing::warn!(
            "no real-time rights (RLIMIT_RTPRIO or CAP_SYS_NICE): every stop is still made, but a busy CPU can delay it"
        );
    }
    Ok(safety)
}

/// All that must be done before the first run is admitted. Only a daemon has `inotify`.
async fn open_for_work(
    host: &Host,
    recovery: Recovery,
    inotify: Option<io::Result<OwnedFd>>,
) -> Result<(), StartError> {
    let signalled = host.clone();
    host.spawn(async move {
        signalled.safety().until_shut_down().await;
        signalled.close_door();
    });
    let followed = host.clone();
    host.spawn(async move { followed.admission().incidents.follow(&followed).await });
    recovery::recover(host, recovery).await;
    let Some(inotify) = inotify else { return Ok(()) };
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
    let watcher = inotify.and_then(|inotify| Watcher::new(inotify, host.wiring().skill_folder().to_owned()));
    let watched = host.clone();
    host.triggers().refresh();
    host.spawn(async move {
        let ended = async { watcher?.follow(&watched).await }.await;
        watched.faults().set("watching the skills for changed triggers", ended.err());
    });
    Ok(())
}

fn report_unstopped(host: &Host) {
    for actuator in host.safety().status().actuators {
        if actuator.state != skillrt_safety::ActuatorState::Idle {
            tracing::error!("{} has not confirmed its stop, and may be moving", actuator.name);
        }
    }
}
