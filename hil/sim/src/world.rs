//! What is around the robot, and what it runs on: an obstacle, a dock and a battery.

use std::time::Duration;

use crate::State;

/// What the obstacle sensor reads when it sees nothing, in metres.
pub const MAX_RANGE: f64 = 5.0;
/// How far the robot's centre may be from the dock for the contacts to meet, in metres.
pub const DOCK_REACH: f64 = 0.1;
/// The sensor sees this far to each side of the robot's path, in metres. That is a little more than the robot's width.
const HALF_BEAM: f64 = 0.3;

/// A place on the floor, in the axes of [`State`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    /// Metres ahead of where the robot started.
    pub x: f64,
    /// Metres to the left of where the robot started.
    pub y: f64,
}

/// The truth about the robot's surroundings. By default the way is clear, the battery stays full, and the dock works.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct World {
    /// Where something stands. It does not hold the robot back, so a robot that fails to stop is seen to pass it.
    pub obstacle: Option<Point>,
    /// The robot's battery.
    pub battery: Battery,
    /// The charging dock.
    pub dock: Dock,
}

/// A battery whose charge changes at steady rates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Battery {
    /// From 0 to 100. At 0 the robot refuses the next command to drive.
    pub percent: f64,
    /// Percent a second that it loses while a motor has power.
    pub drain_rate: f64,
    /// Percent a second that it gains while the robot is docked.
    pub charge_rate: f64,
}

impl Default for Battery {
    fn default() -> Self {
        Self { percent: 100.0, drain_rate: 0.0, charge_rate: 1.0 }
    }
}

/// A charging dock, which by default is where the robot starts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Dock {
    /// Where it is.
    pub place: Point,
    /// How many of the next attempts within reach will fail.
    pub failures_left: u32,
    /// How often the robot has been told to dock.
    pub attempts: u32,
    /// Whether the contacts are closed. They stay so through a stop, until a motor gets power.
    pub is_docked: bool,
}

impl World {
    /// Puts the obstacle `distance` metres in front of the robot. It stays there when the robot moves.
    pub fn put_obstacle(&mut self, robot: &State, distance: f64) {
        let (sin, cos) = robot.heading.sin_cos();
        self.obstacle = Some(Point { x: robot.x + distance * cos, y: robot.y + distance * sin });
    }

    /// Metres from the robot to the obstacle if that is in its path, and otherwise [`MAX_RANGE`].
    pub fn range(&self, robot: &State) -> f64 {
        let Some(obstacle) = self.obstacle else { return MAX_RANGE };
        let ((sin, cos), dx, dy) = (robot.heading.sin_cos(), obstacle.x - robot.x, obstacle.y - robot.y);
        let (ahead, aside) = (dx * cos + dy * sin, dy * cos - dx * sin);
        // What the robot stands on top of is at no distance, and not behind it.
        let is_seen = aside.abs() <= HALF_BEAM && ahead >= -HALF_BEAM;
        if is_seen { ahead.clamp(0.0, MAX_RANGE) } else { MAX_RANGE }
    }

    /// Tries to close the dock's contacts. The error is what the robot tells the host.
    pub(crate) fn try_dock(&mut self, robot: &State) -> Result<(), &'static str> {
        let dock = &mut self.dock;
        dock.attempts = dock.attempts.saturating_add(1);
        if (dock.place.x - robot.x).hypot(dock.place.y - robot.y) > DOCK_REACH {
            return Err("the robot is not at its dock");
        }
        if !dock.is_docked && dock.failures_left > 0 {
            dock.failures_left -= 1;
            return Err("the dock's contacts did not close");
        }
        dock.is_docked = true;
        Ok(())
    }

    /// Lets `time` pass, throughout which the motors had power or did not.
    pub(crate) fn advance(&mut self, time: Duration, has_power: bool) {
        let Battery { percent, drain_rate, charge_rate } = &mut self.battery;
        self.dock.is_docked &= !has_power;
        let rate = match (has_power, self.dock.is_docked) {
            (true, _) => -*drain_rate,
            (false, true) => *charge_rate,
            (false, false) => 0.0,
        };
        *percent = (*percent + rate * time.as_secs_f64()).clamp(0.0, 100.0);
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::FRAC_PI_2;
    use std::time::Instant;

    use super::*;

    fn robot_at(x: f64, y: f64, heading: f64) -> State {
        let mut robot = State::at_rest(Instant::now());
        (robot.x, robot.y, robot.heading) = (x, y, heading);
        robot
    }

    #[test]
    fn an_obstacle_stays_where_it_was_put_and_is_seen_only_in_the_robots_path() {
        let mut world = World::default();
        assert_eq!(world.range(&robot_at(1.0, 0.0, FRAC_PI_2)), MAX_RANGE);
        world.put_obstacle(&robot_at(1.0, 0.0, FRAC_PI_2), 0.5);
        for (x, y, heading, range) in [
            (1.0, 0.0, FRAC_PI_2, 0.5),
            (1.2, -1.0, FRAC_PI_2, 1.5),
            (1.0, 0.6, FRAC_PI_2, 0.0),
            (1.0, 1.0, FRAC_PI_2, MAX_RANGE),
            (1.4, 0.0, FRAC_PI_2, MAX_RANGE),
            (1.0, 0.0, 0.0, MAX_RANGE),
            (1.0, -9.0, FRAC_PI_2, MAX_RANGE),
        ] {
            assert!((world.range(&robot_at(x, y, heading)) - range).abs() < 1e-9, "from {x}, {y}");
        }
    }

    #[test]
    fn the_dock_fails_as_often_as_it_was_told_and_always_from_afar() {
        let mut world = World::default();
        world.dock.failures_left = 2;
        let docked = [0.2, 0.05, 0.05, 0.05].map(|x| world.try_dock(&robot_at(x, 0.0, 0.0)).is_ok());
        assert_eq!(docked, [false, false, false, true]);
        assert_eq!(world.dock.attempts, 4);
    }

    #[test]
    fn the_battery_drains_under_power_and_fills_only_until_the_robot_leaves_the_dock() {
        let battery = Battery { percent: 50.0, drain_rate: 2.0, charge_rate: 10.0 };
        let mut world = World { battery, ..World::default() };
        let after = |world: &mut World, seconds, has_power| {
            world.advance(Duration::from_secs(seconds), has_power);
            world.battery.percent
        };
        assert_eq!((after(&mut world, 5, true), after(&mut world, 5, false)), (40.0, 40.0));
        world.try_dock(&robot_at(0.0, 0.0, 0.0)).unwrap();
        assert_eq!((after(&mut world, 1, false), after(&mut world, 60, false)), (50.0, 100.0));
        assert_eq!((after(&mut world, 1, true), after(&mut world, 5, false)), (98.0, 98.0));
        assert_eq!(after(&mut world, 60, true), 0.0);
    }
}
