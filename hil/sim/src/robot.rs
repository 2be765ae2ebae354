//! The robot as its firmware sees it: pins that drive the body, and sensors that read the body and its world.

use std::convert::Infallible;
use std::sync::Arc;

use embedded_hal::digital::{self, InputPin, OutputPin};
use embedded_hal::pwm::{self, SetDutyCycle};
use firmware_bridge::drive::{DifferentialDrive, Motor};
use firmware_bridge::message::Values;
use firmware_bridge::{Description, Machine, Sensor, Tool};

use crate::body::{Body, FULL_DUTY, Hardware};

struct Pwm(Arc<Body>, usize);
struct Output(Arc<Body>, fn(&mut Hardware) -> &mut bool);
struct Button(Arc<Body>);

impl pwm::ErrorType for Pwm {
    type Error = Infallible;
}

impl SetDutyCycle for Pwm {
    fn max_duty_cycle(&self) -> u16 {
        FULL_DUTY
    }

    fn set_duty_cycle(&mut self, duty: u16) -> Result<(), Infallible> {
        self.0.write(|hardware| hardware.duty[self.1] = duty);
        Ok(())
    }
}

impl digital::ErrorType for Output {
    type Error = Infallible;
}

impl OutputPin for Output {
    fn set_low(&mut self) -> Result<(), Infallible> {
        self.0.write(|hardware| *self.1(hardware) = false);
        Ok(())
    }

    fn set_high(&mut self) -> Result<(), Infallible> {
        self.0.write(|hardware| *self.1(hardware) = true);
        Ok(())
    }
}

impl digital::ErrorType for Button {
    type Error = Infallible;
}

impl InputPin for Button {
    fn is_high(&mut self) -> Result<bool, Infallible> {
        Ok(self.0.lock().emergency_stop)
    }

    fn is_low(&mut self) -> Result<bool, Infallible> {
        self.is_high().map(|high| !high)
    }
}

type Drive = DifferentialDrive<Pwm, Pwm, Output, Button>;

/// The index of the tool `dock`.
pub(crate) const DOCK: usize = 2;
/// The index of the sensor `obstacle`.
pub(crate) const OBSTACLE: usize = 3;

/// The reference firmware's drive, with odometry, an obstacle sensor, a battery and a dock added.
pub(crate) struct Robot {
    drive: Drive,
    body: Arc<Body>,
}

impl Robot {
    pub(crate) fn new(body: &Arc<Body>) -> Self {
        let drive = DifferentialDrive {
            left: Motor::new(Pwm(body.clone(), 0), Output(body.clone(), |pins| &mut pins.reverse[0])),
            right: Motor::new(Pwm(body.clone(), 1), Output(body.clone(), |pins| &mut pins.reverse[1])),
            enable: Output(body.clone(), |pins| &mut pins.enable),
            emergency_stop: Button(body.clone()),
        };
        Self { drive, body: body.clone() }
    }
}

impl Machine for Robot {
    const DESCRIPTION: Description = Description {
        identity: "skillrt-sim",
        tools: &[
            Drive::DESCRIPTION.tools[0],
            Drive::DESCRIPTION.tools[1],
            Tool {
                name: "dock",
                about: "Cuts the motors and closes the charging contacts. It fails away from the dock.",
                params: &[],
            },
        ],
        sensors: &[
            Drive::DESCRIPTION.sensors[0],
            Sensor {
                name: "position",
                about: "Odometry since the start, in metres and degrees to the left.",
                fields: &["x", "y", "heading", "distance"],
            },
            Sensor {
                name: "velocity",
                about: "Metres a second forward, and degrees a second to the left.",
                fields: &["speed", "turn"],
            },
            Sensor {
                name: "obstacle",
                about: "Metres to the nearest thing in the robot's path, or 5 if there is none.",
                fields: &["range"],
            },
            Sensor {
                name: "battery",
                about: "The charge in percent. `docked` is 1 while the robot is on its dock, and otherwise 0.",
                fields: &["percent", "docked"],
            },
        ],
        ..Drive::DESCRIPTION
    };

    fn command(&mut self, tool: usize, args: &[f32]) -> Result<(), &'static str> {
        if tool == DOCK {
            self.drive.stop();
            return self.body.change_world(|world, robot| world.try_dock(robot));
        }
        if self.body.world().battery.percent == 0.0 {
            return Err("the battery is empty");
        }
        self.drive.command(tool, args)
    }

    fn read(&mut self, sensor: usize) -> Values {
        // Encoders count in steps: here, thousandths. Adding zero turns -0 into 0.
        let measure = |value: f64| ((value * 1000.0).round() / 1000.0 + 0.0) as f32;
        let (world, state) = self.body.change_world(|world, state| (*world, *state));
        match sensor {
            0 => self.drive.read(sensor),
            1 => [state.x, state.y, state.heading.to_degrees(), state.distance].map(measure).into(),
            2 => [state.speed(), state.turn_rate().to_degrees()].map(measure).into(),
            OBSTACLE => [world.range(&state)].map(measure).into(),
            _ => [world.battery.percent, f64::from(u8::from(world.dock.is_docked))].map(measure).into(),
        }
    }

    fn stop(&mut self) {
        self.drive.stop();
    }

    fn is_safe(&mut self) -> bool {
        self.drive.is_safe()
    }

    fn emergency_stop(&mut self) -> bool {
        self.drive.emergency_stop()
    }
}
