//! The simulated world on the command line: what can be changed, and what is shown.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use skillrt_sim::{Body, Point};

use crate::output;

/// What to change. Whatever is not named stays as it is.
#[derive(clap::Args, Clone, Copy, Default, Deserialize, PartialEq, Serialize)]
pub(super) struct Changes {
    /// Put something this far in front of the robot
    #[arg(long, value_name = "METRES", value_parser = number_in(0.0..=100.0))]
    obstacle: Option<f64>,
    /// Take the obstacle away
    #[arg(long, conflicts_with = "obstacle")]
    no_obstacle: bool,
    /// The battery's charge [at the start: 100]
    #[arg(long, value_name = "PERCENT", value_parser = number_in(0.0..=100.0))]
    battery: Option<f64>,
    /// The percent that the battery loses in each second of driving [at the start: 0]
    #[arg(long, value_name = "PERCENT", value_parser = number_in(0.0..=100.0))]
    drain_rate: Option<f64>,
    /// The percent that the battery gains in each second at the dock [at the start: 1]
    #[arg(long, value_name = "PERCENT", value_parser = number_in(0.0..=100.0))]
    charge_rate: Option<f64>,
    /// Where the dock is, in metres [at the start: 0,0]
    #[arg(long, value_name = "X,Y", value_parser = parse_place, allow_hyphen_values = true)]
    dock: Option<(f64, f64)>,
    /// Make this many of the next attempts to dock fail
    #[arg(long, value_name = "COUNT")]
    dock_failures: Option<u32>,
}

fn number_in(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.trim().parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("write a number from {} to {}", range.start(), range.end()))
    }
}

fn parse_place(text: &str) -> Result<(f64, f64), String> {
    let (x, y) = text.split_once(',').ok_or("write it as X,Y")?;
    let metres = number_in(-1000.0..=1000.0);
    Ok((metres(x)?, metres(y)?))
}

impl Changes {
    pub(super) fn apply_to(self, body: &Body) {
        body.change_world(|world, robot| {
            if let Some(distance) = self.obstacle {
                world.put_obstacle(robot, distance);
            }
            if self.no_obstacle {
                world.obstacle = None;
            }
            let (battery, dock) = (&mut world.battery, &mut world.dock);
            battery.percent = self.battery.unwrap_or(battery.percent);
            battery.drain_rate = self.drain_rate.unwrap_or(battery.drain_rate);
            battery.charge_rate = self.charge_rate.unwrap_or(battery.charge_rate);
            dock.failures_left = self.dock_failures.unwrap_or(dock.failures_left);
            if let Some((x, y)) = self.dock {
                (dock.place, dock.is_docked) = (Point { x, y }, false);
            }
        });
    }
}

/// The robot as the simulator knows it, read through no sensor and no link. Units are metres, degrees and percent.
#[derive(Deserialize, Serialize)]
pub(super) struct Snapshot {
    x: f64,
    y: f64,
    heading: f64,
    distance: f64,
    motors_on: bool,
    at_rest: bool,
    range: f64,
    battery: f64,
    docked: bool,
    dock_attempts: u32,
}

impl Snapshot {
    pub(super) fn of(body: &Body) -> Self {
        body.change_world(|world, robot| Self {
            x: robot.x,
            y: robot.y,
            heading: robot.heading.to_degrees(),
            distance: robot.distance,
            motors_on: robot.power.is_on(),
            at_rest: robot.is_at_rest(),
            range: world.range(robot),
            battery: world.battery.percent,
            docked: world.dock.is_docked,
            dock_attempts: world.dock.attempts,
        })
    }

    pub(super) fn print(&self) {
        let Self { x, y, heading, distance, range, battery, dock_attempts, .. } = self;
        output::line(format!(
            "position  x {x:.3} m, y {y:.3} m, heading {heading:.1}°, after {distance:.3} m"
        ));
        output::line(format!("motors    {}", if self.motors_on { "on" } else { "off" }));
        output::line(format!("range     {range:.3} m"));
        output::line(format!("battery   {battery:.1}%"));
        let dock = if self.docked { "docked" } else { "not docked" };
        output::line(format!("dock      {dock}, attempts: {dock_attempts}"));
    }
}
