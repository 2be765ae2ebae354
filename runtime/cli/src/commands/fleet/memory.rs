//! Reads and writes the roster on threads of its own, so that no disk delays an order.

use std::time::Duration;

use skillrt_host::fronts::fleet::{FleetSettings, Known, Roster, RosterError};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

use super::roll::Roll;
use crate::output;

const DISK_TIMEOUT: Duration = Duration::from_secs(3);
const STALLED: &str = "the roster's disk does not answer";

pub(super) struct Memory {
    fleet: FleetSettings,
    loading: Option<JoinHandle<Result<Known, RosterError>>>,
}

impl Memory {
    /// Starts to read the roster.
    pub(super) fn open(fleet: &FleetSettings) -> Self {
        let of = fleet.clone();
        Self { fleet: fleet.clone(), loading: Some(spawn_blocking(move || Roster::of(&of).load())) }
    }

    pub(super) fn is_loaded(&self) -> bool {
        self.loading.is_none()
    }

    /// Waits for the roster, and puts it in `roll`. Cancel safe.
    pub(super) async fn load(&mut self, roll: &mut Roll) {
        let Some(loading) = &mut self.loading else { return };
        match loading.await.expect("a panic ends the process") {
            Ok(known) => roll.remember(known),
            Err(error) => doubt(roll, &error.to_string()),
        }
        self.loading = None;
    }

    pub(super) async fn finish_loading(&mut self, roll: &mut Roll) {
        if timeout(DISK_TIMEOUT, self.load(roll)).await.is_err() {
            self.loading = None;
            doubt(roll, STALLED);
        }
    }

    /// Adds what a roll has `learnt` to the roster. A failure spoils nothing that this command did.
    pub(super) async fn save(&self, learnt: Known) {
        if (learnt.is_complete || !learnt.members.is_empty())
            && let Err(cause) = self.update(|known| known.add(learnt)).await
        {
            output::warning(format!("{cause}, so a later command may not miss a robot that is away"));
        }
    }

    pub(super) async fn update(
        &self,
        change: impl FnOnce(&mut Known) + Send + 'static,
    ) -> Result<(), String> {
        let fleet = self.fleet.clone();
        let updated = timeout(DISK_TIMEOUT, spawn_blocking(move || Roster::of(&fleet).update(change))).await;
        updated.map_err(|_| STALLED)?.expect("a panic ends the process").map_err(|error| error.to_string())
    }
}

/// Robots that were named need no roster.
fn doubt(roll: &mut Roll, cause: &str) {
    match roll.is_for_a_group() {
        true => drop(roll.doubts.insert(format!("{cause}, so a robot that is away may be missing here"))),
        false => output::warning(cause),
    }
}
