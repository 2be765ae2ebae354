//! The search's model of the interlocks, which knows only what their readers have reported (S16).

use std::time::{Duration, Instant};

use super::events::{GRIPPER, SENSORS};
use super::ms;
use crate::{ActuatorId, CommandSpec, InterlockId, InterlockSpec, OnTrip};

#[derive(Clone)]
pub(super) struct Sensor {
    pub(super) id: InterlockId,
    pub(super) spec: InterlockSpec,
    pub(super) newest: Option<Instant>,
    /// When the unbroken series of good readings that ends with the newest began.
    pub(super) good_since: Option<Instant>,
    pub(super) has_tripped: bool,
}

impl Sensor {
    pub(super) fn new(id: InterlockId, spec: InterlockSpec) -> Self {
        Self { id, spec, newest: None, good_since: None, has_tripped: false }
    }

    pub(super) fn all() -> [Self; SENSORS] {
        let wait = |clear| OnTrip::Wait { clear: ms(clear) };
        let specs: [(&[usize], _, _); SENSORS] = [
            (&[0, 1], Some(ms(150)), OnTrip::End),
            (&[1, GRIPPER], None, OnTrip::Estop),
            (&[0, 2, GRIPPER], Some(ms(120)), wait(15)),
            (&[1, 2], None, wait(0)),
        ];
        std::array::from_fn(|index| {
            let (blocks, max_age, on_trip) = specs[index];
            let blocks = blocks.iter().copied().map(ActuatorId).collect();
            Self::new(InterlockId(index), InterlockSpec { name: "door".into(), blocks, max_age, on_trip })
        })
    }

    pub(super) fn report(&mut self, now: Instant, at: Instant, is_good: bool) {
        if self.good_since.is_some() && !self.is_satisfied(now) {
            (self.good_since, self.has_tripped) = (None, true);
        }
        if !is_good {
            (self.newest, self.good_since, self.has_tripped) = (self.newest.max(Some(at)), None, true);
        } else if self.newest <= Some(at) && self.spec.max_age.is_none_or(|age| now < at + age) {
            (self.newest, self.good_since) = (Some(at), self.good_since.or(Some(now)));
        }
    }

    /// Whether it has a fresh reading that satisfies it.
    pub(super) fn is_satisfied(&self, now: Instant) -> bool {
        let is_fresh = |at| self.spec.max_age.is_none_or(|age| now < at + age);
        self.good_since.is_some() && self.newest.is_some_and(is_fresh)
    }

    pub(super) fn is_clear(&self, now: Instant) -> bool {
        let needed = match self.spec.on_trip {
            OnTrip::Wait { clear } if self.has_tripped => clear,
            _ => Duration::ZERO,
        };
        self.is_satisfied(now) && self.good_since.is_some_and(|since| since + needed <= now)
    }

    pub(super) fn permits(&self, now: Instant, device: usize, command: &CommandSpec) -> bool {
        !self.spec.blocks.contains(&ActuatorId(device))
            || command.allowed_by.contains(self.id)
            || self.is_clear(now)
    }
}
