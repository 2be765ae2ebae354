//! The ODrive profile, against a mock of the ASCII protocol that was written from the source of firmware 0.5.6.

use std::time::{Duration, Instant};

use super::*;

const IDLE: u8 = 1;
const CLOSED_LOOP: u8 = 8;
const INVALID_STATE: u32 = 0x1;
const MOTOR_FAILED: u32 = 0x40;
/// An axis has its own thread, which looks for a requested state once a millisecond.
const STATE_CHANGE: Duration = Duration::from_millis(2);

#[derive(Default)]
struct Axis {
    speed: f64,
    is_uncalibrated: bool,
    /// The error comes back as soon as it is cleared.
    is_broken: bool,
    error: u32,
    requested_at: Option<Instant>,
    is_in_closed_loop: bool,
    feeds: u32,
}

impl Axis {
    fn update(&mut self) {
        if self.requested_at.take_if(|at| at.elapsed() >= STATE_CHANGE).is_some() {
            self.is_in_closed_loop = true;
            self.error |= if self.is_uncalibrated { INVALID_STATE } else { 0 };
        }
        self.error |= if self.is_broken { MOTOR_FAILED } else { 0 };
        self.is_in_closed_loop &= self.error == 0;
    }

    fn read(&self, property: &str) -> String {
        match property {
            "controller.input_vel" => format!("{:.6}", self.speed),
            "current_state" => if self.is_in_closed_loop { CLOSED_LOOP } else { IDLE }.to_string(),
            "error" => self.error.to_string(),
            _ => "invalid property".to_owned(),
        }
    }
}

#[derive(Default)]
struct ODrive {
    line: String,
    axes: [Axis; 2],
}

impl ODrive {
    fn hear(&mut self, byte: u8) -> Option<String> {
        if !b"\r\n!".contains(&byte) {
            self.line.push(byte.into());
            return None;
        }
        self.axes.iter_mut().for_each(Axis::update);
        let line = std::mem::take(&mut self.line);
        self.execute(&line).map(|reply| reply + "\r\n")
    }

    fn execute(&mut self, line: &str) -> Option<String> {
        let index = |name: &str| usize::from(name.starts_with("axis1") || name == "1");
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["v", axis, speed, _] => self.axes[index(axis)].speed = speed.parse().unwrap(),
            ["u", axis] => self.axes[index(axis)].feeds += 1,
            ["sc"] => self.axes.iter_mut().for_each(|axis| axis.error = 0),
            ["w", name, "8"] if name.ends_with(".requested_state") => {
                self.axes[index(name)].requested_at = Some(Instant::now());
            }
            ["r", name] => return Some(self.axes[index(name)].read(name.split_once('.')?.1)),
            ["f", axis] => {
                let axis = &self.axes[index(axis)];
                return Some(format!(
                    "0.000000 {:.6}",
                    if axis.is_in_closed_loop { axis.speed } else { 0.0 }
                ));
            }
            _ => return Some("unknown command".to_owned()),
        }
        None
    }
}

fn odrive_with(first: Axis) -> (Arc<Mutex<ODrive>>, Device, Home) {
    let (odrive, device) = mock(ODrive { axes: [first, Axis::default()], ..ODrive::default() }, ODrive::hear);
    let home = home_for("odrive", &device.path());
    (odrive, device, home)
}

#[test]
fn s2_it_is_fed_while_it_moves_and_holds_both_axes_at_a_cut() {
    let (odrive, _device, home) = odrive_with(Axis::default());
    let first = ["$ it.enable", "$ it.velocity speed=1"];
    let second = ["$ it.enable axis=1", "$ it.velocity axis=1 speed=-2.5 -> V", "$ it.feedback axis=1 -> F"];
    let report = ["emit(text=\"${V.position} ${F.velocity}\")", LONG_SLEEP];

    let result = run_until_cut(&home, &[&first[..], &second, &report].concat());
    assert_eq!(result["transcript"], json!(["0.000000 -2.500000"]));
    assert_eq!(stops_of(&result), json!([["it", "deadline", true]]));
    let axes = &odrive.lock().unwrap().axes;
    assert!(axes.iter().all(|axis| axis.speed == 0.0 && axis.is_in_closed_loop && axis.feeds > 0));
}

#[test]
fn s14_an_axis_that_is_not_calibrated_or_stays_faulted_fails_enable() {
    let uncalibrated = Axis { is_uncalibrated: true, ..Axis::default() };
    let broken = Axis { is_broken: true, ..Axis::default() };
    for (axis, error) in [(uncalibrated, INVALID_STATE), (broken, MOTOR_FAILED)] {
        let (_, device, home) = odrive_with(axis);
        run(&home, &["$ it.enable", "$ it.velocity speed=1"]).exited(1).says(&["not in closed-loop control"]);
        assert!(!device.lines().contains(&"v 0 1 0".to_owned()));

        let result = run(&home, &["$ it.errors -> E", "emit(text=\"${E.error}\")"]).exited(0).json();
        assert_eq!(result["transcript"], json!([error.to_string()]));
        run(&home, &["$ it.enable axis=1", "$ it.velocity axis=1 speed=1"]).exited(0);
    }
}

#[test]
fn s14_an_axis_that_has_tripped_fails_velocity_until_it_is_enabled_again() {
    let (odrive, _device, home) = odrive_with(Axis { error: MOTOR_FAILED, ..Axis::default() });

    let result = run(&home, &["$ it.velocity speed=1"]).exited(1).json();
    assert_eq!(stops_of(&result)[0][2], true);
    assert_eq!(odrive.lock().unwrap().axes[0].speed, 0.0);
    run(&home, &["$ it.enable", "$ it.velocity speed=1"]).exited(0);
}

#[test]
fn s15_a_check_that_is_never_answered_fails_the_call() {
    let (odrive, device) = mock(ODrive::default(), |odrive, byte| {
        let is_check = odrive.line.ends_with("current_state");
        odrive.hear(byte).filter(|_| !is_check)
    });
    run(&home_for("odrive", &device.path()), &["$ it.velocity speed=1"]).exited(1).says(&["did not answer"]);
    assert_eq!(odrive.lock().unwrap().axes[0].speed, 0.0);
}
