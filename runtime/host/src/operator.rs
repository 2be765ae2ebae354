//! The operator's orders: e-stop, stop and pause. Each acts on the machine first, and on the disk second (S4).

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use skillrt_safety::{Latch, Safety};

use crate::home::Home;
use crate::{Host, Role, lock};

/// How long a stop waits for a link that is still opening, as to a board that resets when its port is opened.
const LINK_PATIENCE: Duration = Duration::from_secs(5);

const ESTOP_NOT_STORED: &str = "the e-stop's file cannot be written";
const PAUSE_NOT_STORED: &str = "the pause's file cannot be written";

#[derive(Clone, Copy)]
enum LatchKind {
    Estop,
    Pause,
}

/// The e-stop and the pause, as they outlast the process.
pub(crate) struct Latches {
    /// Held while a latch is written, so that the files end as the last order left them.
    writing: Mutex<()>,
    /// Never held across the disk.
    holds: Mutex<Holds>,
    paused: AtomicBool,
}

/// How many e-stops and pauses there have been. An order to lift one carries the count at its arrival, so that
/// however long it waits, it never undoes one that came after it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Holds {
    estops: u64,
    pauses: u64,
}

impl Latches {
    /// Engages the e-stop if it was left engaged (S8).
    pub(crate) fn restore(home: &Home, safety: &Safety) -> Self {
        if home.estop_latch().is_engaged() {
            safety.engage_estop();
        }
        Self {
            writing: Mutex::default(),
            holds: Mutex::default(),
            paused: home.pause_latch().is_engaged().into(),
        }
    }
}

impl Host {
    /// Ends every run that has armed an actuator, stops every actuator, and latches (S8).
    ///
    /// The stops are written, and the latch is under way, at the first poll. It then waits for both. An error means
    /// that the e-stop is engaged and will not outlast this process.
    pub async fn estop(&self) -> io::Result<()> {
        self.engage_estop();
        let latched = self.latch_estop();
        self.until_stopped().await;
        latched.await
    }

    /// Writes the stops, and waits for nothing. [`Host::latch_estop`] must follow.
    pub(crate) fn engage_estop(&self) {
        let mut holds = lock(&self.latches().holds);
        holds.estops += 1;
        self.safety().engage_estop();
    }

    pub(crate) fn holds(&self) -> Holds {
        *lock(&self.latches().holds)
    }

    /// Starts to write the e-stop to the disk, unless it has been released by then.
    pub(crate) fn latch_estop(&self) -> impl Future<Output = io::Result<()>> + use<> {
        // A plain command's e-stop may end with it, so it reports the outcome itself.
        if self.role() == Role::Daemon {
            tracing::warn!("the e-stop is engaged");
        }
        let latched = self.write_latch(Home::estop_latch, |host, _| host.store_if_held(LatchKind::Estop));
        async { latched.await.map_err(explain("the e-stop is engaged, but a restart would release it")) }
    }

    /// Writes the latch's file if the latch holds. The caller holds `writing`.
    fn store_if_held(&self, kind: LatchKind) -> io::Result<()> {
        let home = &self.settings().home;
        let (holds, latch, fault) = match kind {
            LatchKind::Estop => (self.safety().status().estop, home.estop_latch(), ESTOP_NOT_STORED),
            LatchKind::Pause => (self.is_paused(), home.pause_latch(), PAUSE_NOT_STORED),
        };
        let stored = if holds { store_latch(home, &latch) } else { Ok(()) };
        self.faults().set(fault, stored.as_ref().err());
        stored
    }

    /// Engages the e-stop, or pauses, if someone else has made its file. This waits for no write.
    pub(crate) fn obey_latches(&self) {
        let home = &self.settings().home;
        // A release removes the file first, so in this order its file is never taken for a new one.
        if !self.safety().status().estop && home.estop_latch().is_engaged() {
            self.engage_estop();
            drop(self.latch_estop());
        }
        if !self.is_paused() && home.pause_latch().is_engaged() {
            drop(self.start_pause());
        }
    }

    /// Whether each latch that holds has its file.
    pub(crate) fn are_latches_stored(&self) -> bool {
        let home = &self.settings().home;
        (!self.safety().status().estop || home.estop_latch().is_engaged())
            && (!self.is_paused() || home.pause_latch().is_engaged())
    }

    /// Writes the files of the latches that hold, since only an order releases one. Returns whether it could.
    pub(crate) fn store_latches(&self) -> bool {
        let _writing = lock(&self.latches().writing);
        let (estop, pause) = (self.store_if_held(LatchKind::Estop), self.store_if_held(LatchKind::Pause));
        estop.and(pause).is_ok()
    }

    /// Lets runs that are admitted from now on arm. Nothing resumes.
    pub async fn release_estop(&self) -> io::Result<()> {
        self.release_estop_as_of(self.holds()).await
    }

    pub(crate) async fn release_estop_as_of(&self, arrival: Holds) -> io::Result<()> {
        let released = self.write_latch(Home::estop_latch, move |host, latch| {
            if host.holds().estops == arrival.estops {
                latch.release()?;
            }
            let holds = lock(&host.latches().holds);
            if holds.estops != arrival.estops {
                return Err(io::Error::other("it was engaged again meanwhile"));
            }
            host.safety().release_estop();
            drop(holds);
            tracing::info!("the e-stop is released");
            // A file that was made during the release has been passed over.
            host.obey_latches();
            host.store_if_held(LatchKind::Estop)
        });
        released.await.map_err(explain("the e-stop stays engaged"))
    }

    /// Cancels every run, stops every actuator, armed or not, and waits for the stops. Nothing latches.
    pub async fn stop(&self) {
        self.cancel_all();
        self.safety().stop_all();
        self.until_stopped().await;
    }

    /// Holds all triggers, also across a restart. Runs that have started go on; those that wait are dropped.
    pub async fn pause(&self) -> io::Result<()> {
        self.start_pause().await.map_err(explain("triggers are paused, but a restart would resume them"))
    }

    fn start_pause(&self) -> impl Future<Output = io::Result<()>> + use<> {
        lock(&self.latches().holds).pauses += 1;
        self.set_paused(true);
        self.write_latch(Home::pause_latch, |host, _| {
            host.set_paused(true);
            host.store_if_held(LatchKind::Pause)
        })
    }

    /// Lets triggers fire again. What came during the pause never runs.
    pub async fn resume(&self) -> io::Result<()> {
        self.resume_as_of(self.holds()).await
    }

    pub(crate) async fn resume_as_of(&self, arrival: Holds) -> io::Result<()> {
        let released = self.write_latch(Home::pause_latch, move |host, latch| {
            if host.holds().pauses != arrival.pauses {
                return Err(io::Error::other("they were paused again meanwhile"));
            }
            latch.release()?;
            host.set_paused(false);
            host.obey_latches();
            host.store_if_held(LatchKind::Pause)
        });
        released.await.map_err(explain("triggers stay paused"))
    }

    /// Whether triggers are held.
    pub fn is_paused(&self) -> bool {
        self.latches().paused.load(Ordering::SeqCst)
    }

    fn set_paused(&self, paused: bool) {
        if self.latches().paused.swap(paused, Ordering::SeqCst) != paused {
            tracing::info!("triggers are {}", if paused { "paused" } else { "resumed" });
        }
        if paused {
            self.drop_waiting_for_pause();
        }
    }

    /// Starts at once, and finishes even if the future is dropped.
    fn write_latch<W>(
        &self,
        latch: fn(&Home) -> Latch,
        write: W,
    ) -> impl Future<Output = io::Result<()>> + use<W>
    where
        W: FnOnce(&Host, Latch) -> io::Result<()> + Send + 'static,
    {
        self.latch_changed();
        self.blocking(move |host| {
            let _writing = lock(&host.latches().writing);
            let written = write(host, latch(&host.settings().home));
            host.latch_changed();
            written
        })
    }

    fn latch_changed(&self) {
        self.changed();
        self.fleet().inspect(|fleet| fleet.status_changed());
    }

    /// Waits until each actuator that can be reached has confirmed its stop, or has had its time to.
    pub(crate) async fn until_stopped(&self) {
        let actuators = self.connectors().iter().filter(|wired| wired.actuator.is_some());
        let _ = tokio::time::timeout(LINK_PATIENCE, join_all(actuators.map(|wired| wired.connector.open())))
            .await;
        self.safety().settled().await;
        self.changed();
    }
}

/// Writes the file of one of the home's latches, and its folder if that is missing.
pub fn store_latch(home: &Home, latch: &Latch) -> io::Result<()> {
    home.make_state_dir().and_then(|()| latch.engage())
}

fn explain(consequence: &'static str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{consequence}: {error}"))
}
