//! Readiness and the watchdog. Outside systemd, all of this does nothing.

use sd_notify::NotifyState;

use crate::fronts::Host;

/// Tells systemd that the daemon is ready, and from then on that it is alive.
pub(crate) fn announce_ready(host: &Host) {
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    let Some(timeout) = sd_notify::watchdog_enabled() else { return };
    let watched = host.clone();
    host.tasks.spawn(async move {
        loop {
            // Each feed has passed through both runtimes, the admission lock and the safety lock.
            let host = watched.clone();
            if watched
                .tasks
                .links
                .spawn(async move { (host.runs.list(), host.safety.status()) })
                .await
                .is_ok()
            {
                let _ = sd_notify::notify(&[NotifyState::Watchdog]);
            }
            tokio::time::sleep(timeout / 3).await;
        }
    });
}

pub(crate) fn announce_stopping() {
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
}
