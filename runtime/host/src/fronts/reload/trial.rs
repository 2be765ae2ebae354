//! A daemon's first moments after a reload. It keeps the new settings only if their links come up.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use skillrt_connectors::LinkState;
use tokio::time::{sleep, timeout};

use super::handover::{self, Handover};
use super::{Restart, Resumed, shut_down_for};
use crate::diagnostics::status::ReloadOutcome;
use crate::fronts::Host;
use crate::fronts::fleet::{Fleet, deploy};
use crate::home::faults;

const RETRY: Duration = Duration::from_millis(100);

/// Lets the daemon reload, and takes over from its last image. Call it before any request is served.
pub(crate) fn begin(host: &Host, resumed: Option<Resumed>) {
    if let Some(Resumed { restart, handover }) = &resumed {
        handover.unstopped.iter().for_each(|name| host.safety.inherit_command(name));
        host.runs.set_reloading(true);
        host.operator.restore_latches(restart.estop, restart.paused);
    }
    let _ = host.reloader.resumed.set(resumed);
}

/// Ends the reload or the release that was under way, if any. Returns false if the daemon has shut down instead.
pub(crate) async fn conclude(host: &Host, fleet: Option<&Arc<Fleet>>) -> bool {
    let Some(Resumed { restart, handover }) = host.reloader.resumed.get().and_then(Option::as_ref) else {
        host.blocking(|host| handover::remove(&host.settings().home)).await;
        deploy::give_up(host, fleet, deploy::INTERRUPTED).await;
        return true;
    };
    if restart.failure.is_none() {
        let tried = tokio::select! {
            biased;
            () = host.safety.until_shut_down() => {
                handover::remove(&host.settings().home);
                return false;
            }
            tried = try_settings(host, handover) => tried,
        };
        if let Err(cause) = tried {
            tracing::error!("returning to the earlier settings, because {cause}");
            shut_down_for(host, Restart::to_return(cause));
            return false;
        }
    }
    let returned = |cause| format!("the robot has returned to its earlier settings, because {cause}");
    let failure = restart.failure.as_ref().map(returned);
    host.blocking(|host| {
        handover::remove(&host.settings().home);
        host.status_source.files.compare();
    })
    .await;
    host.runs.set_reloading(false);
    match (&handover.plan, &failure) {
        (Some(plan), None) => deploy::report_taken(host, fleet, plan.id.clone()).await,
        (Some(_), Some(failure)) => deploy::give_up(host, fleet, failure).await,
        (None, _) => {
            host.faults.set(faults::RELOAD, failure.as_ref());
            deploy::give_up(host, fleet, deploy::INTERRUPTED).await;
        }
    }
    let _ = host.status_source.reload.set(ReloadOutcome { id: handover.id.clone(), failure });
    true
}

async fn try_settings(host: &Host, handover: &Handover) -> Result<(), String> {
    let names = host.wiring().entries().iter().map(|entry| entry.name());
    let needed = names.filter(|name| !handover.excused.iter().any(|excused| excused == name));
    try_join_all(needed.map(|name| until_up(host, name))).await?;
    if handover.needs_fleet {
        until_fleet_is_up(host).await?;
    }
    let Some(plan) = handover.plan.clone() else { return Ok(()) };
    deploy::take(host, plan, handover.old.connectors.clone()).await.map_err(|declined| declined.reason)
}

/// Gives the link as long as a run would. An actuator must also confirm its stop.
async fn until_up(host: &Host, name: &str) -> Result<(), String> {
    let wired =
        host.connectors.named(name).ok_or_else(|| format!("{name} did not start; the log says why"))?;
    let mut cause = "it did not answer within maxStartDelayMs".to_owned();
    let open = async {
        loop {
            cause = match (wired.connector.open().await, &wired.actuator) {
                (Err(error), _) => error.to_string(),
                (_, Some(actuator)) if actuator.ready().await.is_err() => {
                    "it does not confirm its stop".to_owned()
                }
                _ => return,
            };
            sleep(RETRY).await;
        }
    };
    let opened = timeout(host.settings().limits.start_delay, open).await;
    opened.map_err(|_| format!("{name} did not come up: {}", host.wiring().secrets().masked(cause)))
}

/// A robot that has left its fleet on purpose has no link to wait for.
async fn until_fleet_is_up(host: &Host) -> Result<(), String> {
    let link = || host.status().fleet.map_or(LinkState::Up, |fleet| fleet.link);
    let up = async {
        while link() != LinkState::Up {
            sleep(RETRY / 10).await;
        }
    };
    timeout(host.settings().limits.start_delay, up).await.map_err(|_| match link() {
        LinkState::Down(cause) => format!("the fleet link did not come up: {cause}"),
        _ => "the fleet link did not come up within maxStartDelayMs".to_owned(),
    })
}
