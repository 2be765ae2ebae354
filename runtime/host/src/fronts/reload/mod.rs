//! Changes the settings of a daemon: for `skillrt reload`, and for a release that has connectors.json.
//!
//! Settings are fixed for the life of a process, so the daemon starts its own program again, under the same pid:
//!
//! 1. It checks the new settings, and waits until it has no run and nothing moves.
//! 2. It leaves the old and the new texts in a `Handover`, shuts down as usual, and is replaced by a [`Restart`].
//! 3. It starts on the new texts, and admits no run until their links are up (`trial`). Stops work meanwhile.
//! 4. If they do not come up, it is replaced once more, and starts on the old texts.
//!
//! No settings file is written before the trial has passed. So after a kill, a release has left the old files.

mod handover;
mod restart;
mod trial;

use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use skillrt_safety::{ActuatorState, ActuatorStatus};
use tokio::time::timeout;

pub use self::handover::is_under_way;
use self::handover::{Handover, is_same_entry};
pub use self::restart::{Restart, Resumed};
pub(crate) use self::trial::{begin, conclude};
use crate::fronts::Host;
use crate::fronts::fleet::Fleet;
use crate::home::lock;
use crate::skills::Setup;
use crate::skills::release::Plan;

/// What a daemon knows of its reloads.
#[derive(Default)]
pub(crate) struct Reloader {
    /// Set in a program that acts on a [`Restart`]. It holds what the last process has handed over, if anything.
    resumed: OnceLock<Option<Resumed>>,
    /// Held from the check of a release to its commit, and for the last step before a restart.
    pub turn: tokio::sync::Mutex<()>,
    restart: Mutex<Option<Restart>>,
}

impl Reloader {
    /// What is to follow this process, if it has shut down for a reload.
    pub(crate) fn take_restart(&self) -> Option<Restart> {
        lock(&self.restart).take()
    }

    pub(crate) fn is_restarting(&self) -> bool {
        lock(&self.restart).is_some()
    }

    /// Fails if the program could not be started again.
    pub(crate) fn check_possible(&self) -> Result<(), String> {
        self.resumed.get().ok_or("only `skillrt serve` and `skillrt dashboard` can reload their settings")?;
        restart::program().map(drop)
    }
}

/// Refuses every run until it is dropped.
pub(crate) struct AtRest<'a>(&'a Host);

impl Drop for AtRest<'_> {
    fn drop(&mut self) {
        self.0.runs.set_reloading(false);
    }
}

/// Waits until there is no run, no hold and no late command, whose stops the next process would not repeat. It turns away
/// no work meanwhile. Cancel safe.
pub(crate) async fn until_idle(host: &Host) -> AtRest<'_> {
    /// By then a late command counts as lost. What is left is a stop that fails, which the next process repeats.
    const LATE_COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
    loop {
        let has_waited = timeout(LATE_COMMAND_TIMEOUT, host.safety.until_no_late_command()).await.is_err();
        host.runs.begin_reload_when_idle().await;
        let at_rest = AtRest(host);
        if has_waited || host.safety.until_no_late_command().now_or_never().is_some() {
            return at_rest;
        }
    }
}

/// The first actuator that has not confirmed its stop.
pub(crate) async fn unstopped_actuator(host: &Host) -> Option<String> {
    host.safety.settled().await;
    let mut actuators = host.safety.status().actuators.into_iter();
    actuators
        .find(|it| it.state != ActuatorState::Idle || it.has_unstopped_command || it.has_late_command)
        .map(|it| it.name.to_string())
}

/// `skillrt reload`. It returns as the daemon begins to shut down, and the next status with this `id` has the outcome.
///
/// An actuator that does not confirm its stop is no bar, since a wrong entry may be the cause. But it must stay wired.
/// If it was commanded, its entry must stay as it is, or the stop of another device could pass for its own.
pub(crate) async fn reload(host: &Host, id: String) -> Result<(), String> {
    host.reloader.check_possible()?;
    let read = || host.blocking(read_files);
    read().await?;
    let at_rest = until_idle(host).await;
    let _turn = host.reloader.turn.lock().await;
    host.safety.settled().await;
    // The wait may have been long.
    let next = read().await?;
    let is_wired =
        |name: &str| next.wiring.entries().iter().any(|it| it.name() == name && it.motion().is_some());
    let is_lost = |it: &ActuatorStatus| {
        (it.state == ActuatorState::Faulted && !is_wired(&it.name))
            || (it.has_unstopped_command && !is_same_entry(&host.setup, &next, &it.name))
    };
    if let Some(lost) = host.safety.status().actuators.into_iter().find(is_lost) {
        return Err(format!(
            "{} may be moving, and the new settings change or remove its entry; check the machine, and then restart the daemon",
            lost.name
        ));
    }
    hand_over(at_rest, Handover::new(host, id, &next, None)).await
}

/// Shuts down, to try the settings of `plan`. The caller holds the turn.
pub(crate) async fn try_release(at_rest: AtRest<'_>, plan: Plan) -> Result<(), String> {
    let host = at_rest.0;
    host.reloader.check_possible()?;
    let connectors = plan.files.connectors.clone();
    let next = host.blocking(|host| Setup::load_with(host.settings().clone(), connectors)).await;
    let next = next.map_err(|error| error.to_string())?;
    hand_over(at_rest, Handover::new(host, plan.number.to_string(), &next, Some(plan))).await
}

fn read_files(host: &Host) -> Result<Setup, String> {
    let read = || {
        let next = Setup::load(host.settings().reread()?)?;
        next.check_may_replace(&host.setup)?;
        Fleet::load(&next.settings).map(|_| next)
    };
    read().map_err(|error| error.to_string())
}

async fn hand_over(at_rest: AtRest<'_>, handover: Handover) -> Result<(), String> {
    let host = at_rest.0;
    host.blocking(move |host| handover.store(&host.settings().home)).await?;
    tracing::info!("reloading the settings");
    shut_down_for(host, Restart::to_try());
    Ok(())
}

fn shut_down_for(host: &Host, restart: Restart) {
    *lock(&host.reloader.restart) = Some(restart);
    host.runs.close();
    host.safety.shut_down();
}
