//! An interlock's state, its expiry, and what it does at the gate and when it trips (S16).

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::tables::Phase;
use super::{ActuatorSet, Machine, RunSlot};
use crate::{
    ActuatorId, Full, InterlockId, InterlockSet, InterlockSpec, InterlockState, InterlockStatus, Notice,
    OnTrip, Quote, Refusal, StopReason, Trip, TripCause, Verdict,
};

/// How long a command waits for the first reading of an interlock that has no age limit.
const FIRST_READING_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug)]
#[cfg_attr(test, derive(Clone))]
pub(crate) struct InterlockRow {
    pub(crate) name: Arc<str>,
    pub(crate) max_age: Option<Duration>,
    pub(super) on_trip: OnTrip,
    pub(super) blocks: ActuatorSet,
    /// The time of the newest report.
    pub(super) read_at: Option<Instant>,
    /// When it trips unless a reading comes first.
    pub(super) expires_at: Option<Instant>,
    /// The trip from which it has not cleared yet.
    pub(super) trip: Option<Trip>,
    /// When that trip clears, if the interlock stays satisfied.
    pub(super) clears_at: Option<Instant>,
    pub(super) trips: u64,
    /// Its notices wait here and not in the queue, so that a flapping sensor cannot push others out.
    pub(super) unannounced_trip: Option<Trip>,
    pub(super) has_unannounced_clearing: bool,
}

impl InterlockRow {
    pub(crate) fn state(&self) -> InterlockState {
        match (self.trip, self.clears_at, self.read_at) {
            (Some(_), Some(_), _) => InterlockState::Clearing,
            (Some(_), None, _) => InterlockState::Tripped,
            (None, _, Some(_)) => InterlockState::Clear,
            (None, _, None) => InterlockState::Unread,
        }
    }

    fn waits(&self) -> bool {
        matches!(self.on_trip, OnTrip::Wait { .. })
    }

    pub(super) fn has_notice(&self) -> bool {
        self.unannounced_trip.is_some() || self.has_unannounced_clearing
    }
}

impl Machine {
    pub(crate) fn add_interlock(&mut self, spec: &InterlockSpec) -> Result<InterlockId, Full> {
        if self.interlocks.len() == InterlockSet::CAPACITY {
            return Err(Full { what: "interlocks", limit: InterlockSet::CAPACITY });
        }
        let id = InterlockId(self.interlocks.len());
        self.interlocks.push(InterlockRow {
            name: Arc::clone(&spec.name),
            max_age: spec.max_age,
            on_trip: spec.on_trip,
            blocks: spec.blocks.iter().copied().collect(),
            read_at: None,
            expires_at: None,
            trip: None,
            clears_at: None,
            trips: 0,
            unannounced_trip: None,
            has_unannounced_clearing: false,
        });
        // Motion that is already under way cannot wait for a first reading.
        let is_moving = |actuator: &ActuatorId| self.actuators[actuator.0].grant(self.now).is_some();
        if spec.blocks.iter().any(is_moving) {
            self.trip(id, TripCause::Missing, "", self.now);
        }
        Ok(id)
    }

    pub(crate) fn report_reading(&mut self, id: InterlockId, at: Instant, verdict: Verdict<'_>) {
        let at = at.min(self.now);
        let (cause, quote) = match verdict {
            Verdict::Satisfied => return self.satisfy(id, at),
            Verdict::Violated(reading) => (TripCause::Violated, reading),
            Verdict::Unreadable(cause) => (TripCause::Unreadable, cause),
            Verdict::LinkLost(cause) => (TripCause::LinkLost, cause),
        };
        let row = &mut self.interlocks[id.0];
        row.read_at = row.read_at.max(Some(at));
        self.trip(id, cause, quote, self.now);
    }

    fn satisfy(&mut self, id: InterlockId, at: Instant) {
        let row = &mut self.interlocks[id.0];
        let expires_at = row.max_age.map(|max_age| at + max_age);
        if Some(at) < row.read_at || expires_at.is_some_and(|expiry| expiry <= self.now) {
            return;
        }
        let before = row.state();
        (row.read_at, row.expires_at) = (Some(at), expires_at);
        match (before, row.on_trip) {
            (InterlockState::Clear | InterlockState::Clearing, _) => {}
            (InterlockState::Tripped, OnTrip::Wait { clear }) if !clear.is_zero() => {
                row.clears_at = Some(self.now + clear);
            }
            (InterlockState::Tripped, _) => self.clear(id),
            (InterlockState::Unread, _) => self.has_changed = true,
        }
    }

    /// Fires the interlocks' timers. Expiry comes first, so that a late timer never clears on a stale reading.
    pub(super) fn advance_interlocks(&mut self) {
        for id in self.interlock_ids() {
            let row = &self.interlocks[id.0];
            if let Some(expiry) = row.expires_at.filter(|expiry| *expiry <= self.now) {
                let cause = if row.read_at.is_some() { TripCause::Stale } else { TripCause::Missing };
                self.trip(id, cause, "", expiry);
            } else if row.clears_at.is_some_and(|at| at <= self.now) {
                self.clear(id);
            }
        }
    }

    fn clear(&mut self, id: InterlockId) {
        let row = &mut self.interlocks[id.0];
        (row.trip, row.clears_at, row.has_unannounced_clearing) = (None, None, true);
        self.stop_waiting_for(id);
        self.has_changed = true;
    }

    fn trip(&mut self, id: InterlockId, cause: TripCause, quote: &str, at: Instant) {
        let row = &mut self.interlocks[id.0];
        if row.state() == InterlockState::Tripped {
            return;
        }
        let trip = Trip { interlock: id, cause, quote: Quote::new(quote), at };
        (row.trip, row.expires_at, row.clears_at) = (Some(trip), None, None);
        // Nothing moves after a shutdown, and the sensors that it closes must not latch the e-stop.
        if self.shut_down {
            return;
        }
        row.trips += 1;
        row.unannounced_trip.get_or_insert(trip);
        row.has_unannounced_clearing = false;
        self.has_changed = true;

        for actuator in self.actuator_ids() {
            let row = &self.actuators[actuator.0];
            if !self.interlocks_over(actuator, row.motion.allowed_by()).contains(id) {
                continue;
            }
            match (row.assigned_to(), row.phase) {
                (Some(run), _) => self.apply_trip(run, trip),
                (None, Phase::Held { .. }) => self.stop_unattended(actuator, StopReason::Interlock),
                (None, _) => {}
            }
        }
        for run in self.run_slots() {
            if self.has_waiting_command_under(run, id) {
                self.apply_trip(run, trip);
            }
        }
        if self.interlocks[id.0].on_trip == OnTrip::Estop {
            self.engage_estop();
        }
    }

    fn apply_trip(&mut self, run: RunSlot, trip: Trip) {
        if self.interlocks[trip.interlock.0].waits() {
            self.suspend(run, trip);
        } else {
            self.cut_by_trip(run, trip);
        }
    }

    /// The interlocks that block the actuator, less those in `allowed_by`.
    pub(super) fn interlocks_over(&self, actuator: ActuatorId, allowed_by: InterlockSet) -> InterlockSet {
        let blocks = |id: &InterlockId| self.interlocks[id.0].blocks.contains(actuator);
        self.interlock_ids().filter(|id| blocks(id) && !allowed_by.contains(*id)).collect()
    }

    /// The first part of the gate: cuts the run if one of `interlocks` is tripped, and does not make runs wait.
    pub(super) fn cut_if_tripped(&mut self, run: RunSlot, interlocks: InterlockSet) {
        for id in self.interlock_ids().filter(|id| interlocks.contains(*id)) {
            let row = &self.interlocks[id.0];
            if let Some(trip) = row.trip.filter(|_| !row.waits()) {
                self.cut_by_trip(run, Trip { at: self.now, ..trip });
            }
        }
    }

    /// The second part: refuses a command, for now, unless all of `interlocks` are clear.
    pub(super) fn wait_unless_clear(
        &mut self,
        run: RunSlot,
        actuator: ActuatorId,
        interlocks: InterlockSet,
    ) -> Result<(), Refusal> {
        let mut is_unread = false;
        for id in self.interlock_ids().filter(|id| interlocks.contains(*id)) {
            let row = &mut self.interlocks[id.0];
            if let Some(trip) = row.trip {
                self.suspend(run, Trip { at: self.now, ..trip });
            } else if row.state() == InterlockState::Unread {
                row.expires_at.get_or_insert(self.now + row.max_age.unwrap_or(FIRST_READING_TIMEOUT));
                is_unread = true;
            }
        }
        if let Some(cut) = self.cut_of(run) {
            return Err(Refusal::Cut(cut));
        }
        self.refuse_if_suspended(run, actuator, interlocks)?;
        if is_unread { Err(Refusal::Unread) } else { Ok(()) }
    }

    /// Whether a command has started a wait for a first reading on this actuator, which is not over.
    pub(crate) fn awaits_first_reading(&self, actuator: ActuatorId) -> bool {
        let is_awaited =
            |row: &InterlockRow| row.state() == InterlockState::Unread && row.expires_at.is_some();
        self.interlocks.iter().any(|row| row.blocks.contains(actuator) && is_awaited(row))
    }

    pub(crate) fn estop_interlock(&self) -> Option<Trip> {
        self.interlocks.iter().filter(|row| row.on_trip == OnTrip::Estop).find_map(|row| row.trip)
    }

    pub(super) fn take_interlock_notice(&mut self) -> Option<Notice> {
        let index = self.interlocks.iter().position(InterlockRow::has_notice)?;
        let row = &mut self.interlocks[index];
        if let Some(trip) = row.unannounced_trip.take() {
            return Some(Notice::InterlockTripped { trip, engaged_estop: row.on_trip == OnTrip::Estop });
        }
        row.has_unannounced_clearing = false;
        Some(Notice::InterlockCleared(InterlockId(index)))
    }

    pub(crate) fn interlock_statuses(&self) -> impl Iterator<Item = InterlockStatus> {
        self.interlocks.iter().map(|row| InterlockStatus {
            name: Arc::clone(&row.name),
            state: row.state(),
            trip: row.trip,
            trips: row.trips,
            reading_age: row.read_at.map(|at| self.now - at),
        })
    }

    pub(crate) fn interlocks(&self) -> &[InterlockRow] {
        &self.interlocks
    }

    fn interlock_ids(&self) -> impl Iterator<Item = InterlockId> + use<> {
        (0..self.interlocks.len()).map(InterlockId)
    }
}
