//! Notices that another robot has this one's `robotId`.
//!
//! Two such robots throw each other off the broker, and few brokers say why. So after a short connection, a robot
//! reads its own retained status, to see whether another process has written it meanwhile.

/// A broker that restarts from an old file can show the last daemon's status, but only once.
const SIGHTINGS: u8 = 2;

#[derive(Default)]
pub(super) struct Clash {
    /// On how many connections the status was another's, since the last steady one.
    sightings: u8,
    stage: Stage,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    NotLooking,
    Looking,
    Sighted,
}

impl Clash {
    pub(super) fn is_certain(&self) -> bool {
        self.sightings >= SIGHTINGS
    }

    /// Whether the next connection should subscribe to the robot's own status.
    pub(super) fn should_look(&self) -> bool {
        self.stage == Stage::Looking
    }

    /// The status was written by another process.
    pub(super) fn sighted(&mut self) {
        if self.stage == Stage::Looking {
            *self = Self { sightings: self.sightings.saturating_add(1), stage: Stage::Sighted };
        }
    }

    /// The connection has lasted longer than another robot would stay away.
    pub(super) fn steady(&mut self) {
        *self = Self::default();
    }

    /// A look that saw nothing is not repeated at once, since a broker may have hung up over the subscription itself.
    pub(super) fn connection_lost(&mut self) {
        self.stage = if self.should_look() { Stage::NotLooking } else { Stage::Looking };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn s14_one_old_status_is_no_clash_and_a_steady_connection_ends_one() {
        let mut clash = Clash::default();
        let mut reconnect = |statuses: usize| {
            clash.connection_lost();
            (0..statuses).for_each(|_| clash.sighted());
            clash.is_certain()
        };
        assert_eq!([3, 1].map(&mut reconnect), [false, true]);
        clash.steady();
        assert!(!clash.is_certain());
    }
}
