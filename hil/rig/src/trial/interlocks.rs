//! Faults of an interlock's sensor, and of the thread that reads it (S16).

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Trial, driving_skill};
use crate::door::{Delivery, Door, DoorState};
use crate::harness::Sabotage;
use crate::priority::as_hardware;
use crate::scenario::{LONGEST_LEASE, POLL_INTERVAL, max_age};

/// The runtime's thread that reads devices and judges their readings.
const READER_THREAD: &str = "devices";

impl Trial<'_, '_> {
    /// Opens the door under a running motor.
    pub(crate) fn open_the_door(&mut self, delivery: Delivery) -> Result<Instant> {
        self.fail_the_door(delivery, DoorState::Open)
    }

    /// Silences the switch of a door that is closed.
    pub(crate) fn silence_the_door(&mut self) -> Result<Instant> {
        let delivery = self.random_delivery();
        self.fail_the_door(delivery, DoorState::Silent)
    }

    /// Freezes the reader until the motor is off. The switch and the rest of the runtime go on.
    pub(crate) fn hang_the_reader(&mut self) -> Result<Instant> {
        let delivery = self.random_delivery();
        self.add_interlock(delivery, "end")?;
        self.drive()?.inject(|trial| {
            let _frozen = trial.runtime()?.freeze_thread(READER_THREAD)?;
            trial.motor().edge(false, trial.on_since, LONGEST_LEASE * 2);
            Ok(())
        })
    }

    /// The door stays in `state` while a second run tries to drive, so motion that is not refused counts as a restart.
    fn fail_the_door(&mut self, delivery: Delivery, state: DoorState) -> Result<Instant> {
        let on_trip = self.rng.choice(["end", "estop", "wait"]).expect("there is a choice");
        self.add_interlock(delivery, on_trip)?;
        // A run that waits would do so until its deadline.
        self.needs_ending = on_trip == "wait";
        let deadline = max_age(self.lane.options) * 2 + self.stop_budget();
        self.lane.home.store("second", &driving_skill(deadline, "$ clock.sleep ms=20"))?;
        self.run_afterwards(&["estop", "--release"]);
        let injected =
            self.drive()?.inject(|trial| trial.lane.door.as_ref().context("there is no door")?.set(state))?;
        self.run_afterwards(&["execute", "second"]);
        self.run_afterwards(&["estop", "--release"]);
        Ok(injected)
    }

    fn random_delivery(&mut self) -> Delivery {
        if self.rng.bool() { Delivery::Streamed } else { Delivery::Polled }
    }

    fn add_interlock(&mut self, delivery: Delivery, on_trip: &str) -> Result<()> {
        // A new switch, so that no line of the last trial waits in its pseudo-terminal.
        self.lane.door = Some(as_hardware(|| Door::plug_in(delivery))?);
        let (require, max_age) = match self.lane.options.sabotage {
            Some(Sabotage::Interlock) => ("state != ''", Duration::from_secs(60)),
            _ => ("state == closed", max_age(self.lane.options)),
        };
        let mut interlock: Value = json!({
            "read": "cell.door", "require": require, "maxAgeMs": max_age.as_millis() as u64,
            "blocks": ["base"], "onTrip": on_trip,
        });
        if delivery == Delivery::Polled {
            interlock["everyMs"] = json!(POLL_INTERVAL.as_millis() as u64);
        }
        self.interlock = Some(interlock);
        Ok(())
    }
}
