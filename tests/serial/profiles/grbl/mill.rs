//! The machine under test: the mock, or the real firmware that `cargo xtask grbl` names in the environment.

use std::env::var_os;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::console::{Console, REPLY_TIMEOUT};
use super::mock::Grbl;
use super::recording::{GRBL, GRBLHAL, Recording};
use super::*;
use crate::support::{observe_for, simulate_delay, wait_for, wait_until};

/// As both firmwares ship.
const STEPS_PER_MM: f64 = 250.0;

/// What the machine really does, whatever the firmware reports.
#[derive(Clone, Copy, Default)]
pub(super) struct Pins {
    /// The carriage's distance from where it started, in mm.
    pub x: f64,
    pub is_spinning: bool,
    pub spindle_starts: u32,
}

impl Pins {
    pub(super) fn drive_spindle(&mut self, is_on: bool) {
        self.spindle_starts += u32::from(is_on && !self.is_spinning);
        self.is_spinning = is_on;
    }
}

pub(super) struct Mill {
    port: PathBuf,
    controller: Controller,
}

enum Controller {
    Mock { grbl: Arc<Mutex<Grbl>>, _device: Arc<Device> },
    Uno(Emulator),
    GrblHal { simulator: Emulator, _device: Arc<Device> },
}

impl Mill {
    /// A machine whose operator has sent it these lines.
    pub(super) fn with(settings: &[&str]) -> Self {
        Self::switch_on().set_up(settings)
    }

    /// As [`Mill::with`], but always a mock.
    pub(super) fn mock_of(recording: &'static Recording, settings: &[&str]) -> Self {
        Self::switch_on_mock(recording).set_up(settings)
    }

    pub(super) fn switch_on() -> Self {
        match (var_os("GRBL_UNO"), var_os("GRBL_IMAGE"), var_os("GRBLHAL_SIMULATOR")) {
            (Some(uno), Some(image), _) => Self::switch_on_uno(&uno, &image),
            (.., Some(simulator)) => Self::switch_on_grblhal(&simulator),
            _ => Self::switch_on_mock(&GRBL),
        }
    }

    pub(super) fn switch_on_mock(recording: &'static Recording) -> Self {
        let (grbl, device) = mock(Grbl::new(recording), |grbl, byte| {
            grbl.hear(byte, Instant::now());
            None
        });
        let device = Arc::new(device);
        let (state, wire) = (Arc::clone(&grbl), Arc::downgrade(&device));
        thread::spawn(move || {
            while let Some(device) = wire.upgrade() {
                let output = state.lock().unwrap().advance(Instant::now());
                device.send(output);
                simulate_delay(Duration::from_millis(2));
            }
        });
        Self { port: device.path(), controller: Controller::Mock { grbl, _device: device } }
    }

    fn switch_on_uno(uno: &OsStr, image: &OsStr) -> Self {
        let mut uno = Emulator::start(Command::new(uno).arg(image).arg("port").stderr(Stdio::inherit()));
        let pins = Arc::clone(&uno.pins);
        follow(uno.child.stdout.take().unwrap(), move |line| match line.split(' ').collect::<Vec<_>>()[..] {
            ["steps", x, ..] => pins.lock().unwrap().x = x.parse::<f64>().unwrap() / STEPS_PER_MM,
            ["spindle", level] => pins.lock().unwrap().drive_spindle(level == "1"),
            _ => {}
        });
        let port = uno.folder.path().join("port");
        wait_until("the Uno's port", || port.exists());
        Self { port, controller: Controller::Uno(uno) }
    }

    /// The simulator speaks on its standard streams, and logs `TIME X, Y, Z, _` in steps on standard error.
    fn switch_on_grblhal(simulator: &OsStr) -> Self {
        let mut command = Command::new("stdbuf");
        command.arg("-oL").arg(simulator).args(["-n", "-r", "0.002", "-b", "/dev/null"]);
        let mut simulator = Emulator::start(command.stderr(Stdio::piped()));
        let mut input = simulator.child.stdin.take().unwrap();
        let device = Arc::new(Device::bytewise(move |byte| input.write_all(&[byte]).ok().and(None)));
        let (wire, pins) = (Arc::clone(&device), Arc::clone(&simulator.pins));
        follow(simulator.child.stdout.take().unwrap(), move |line| wire.send(format!("{line}\r\n")));
        follow(simulator.child.stderr.take().unwrap(), move |line| {
            if let Some(x) = line.split_whitespace().nth(1).and_then(|x| x.strip_suffix(',')) {
                pins.lock().unwrap().x = x.parse::<f64>().unwrap() / STEPS_PER_MM;
            }
        });
        Self { port: device.path(), controller: Controller::GrblHal { simulator, _device: device } }
    }

    fn set_up(self, settings: &[&str]) -> Self {
        let mut console = self.console();
        for setting in settings {
            console.send(&format!("{setting}\n"));
            assert_eq!(console.line(REPLY_TIMEOUT).as_deref(), Some("ok"), "{setting}");
        }
        self
    }

    /// The recording of the real firmware that is under test, if one is.
    pub(super) fn real_firmware() -> Option<&'static Recording> {
        var_os("GRBL_IMAGE").map(|_| &*GRBL).or(var_os("GRBLHAL_SIMULATOR").map(|_| &*GRBLHAL))
    }

    pub(super) fn console(&self) -> Console {
        Console::open(&self.port)
    }

    pub(super) fn home(&self) -> Home {
        home_for("grbl", &self.port)
    }

    /// Presses or releases the limit switch of X.
    pub(super) fn press_switch(&self, is_pressed: bool) {
        match &self.controller {
            Controller::Mock { grbl, .. } => grbl.lock().unwrap().switch_changes(Instant::now()),
            Controller::Uno(uno) => {
                uno.child.stdin.as_ref().unwrap().write_all(if is_pressed { b"p" } else { b"r" }).unwrap();
            }
            Controller::GrblHal { .. } => panic!("grblHAL's simulator has no switches on its standard input"),
        }
    }

    fn pins(&self) -> Pins {
        match &self.controller {
            Controller::Mock { grbl, .. } => grbl.lock().unwrap().pins,
            Controller::Uno(emulator) | Controller::GrblHal { simulator: emulator, .. } => {
                *emulator.pins.lock().unwrap()
            }
        }
    }

    pub(super) fn x(&self) -> f64 {
        self.pins().x
    }

    pub(super) fn is_spinning(&self) -> bool {
        self.pins().is_spinning
    }

    pub(super) fn spindle_starts(&self) -> u32 {
        self.pins().spindle_starts
    }

    /// Waits until the carriage has been still for a while, and returns where it is.
    pub(super) fn await_rest(&self) -> f64 {
        wait_for("the machine to stop", || {
            let before = self.x();
            observe_for(Duration::from_millis(200));
            (self.x() == before).then_some(before)
        })
    }

    /// Asserts that the carriage is at `x` now, and stays there.
    #[track_caller]
    pub(super) fn assert_rests_at(&self, x: f64) {
        // The simulator's log ends when a move leaves the planner, which is some steps before the move does.
        let tolerance = if matches!(self.controller, Controller::GrblHal { .. }) { 0.1 } else { 0.02 };
        for actual in [self.x(), self.await_rest()] {
            assert!((actual - x).abs() <= tolerance, "the machine is at {actual}, not at {x}");
        }
    }
}

/// A program that runs the real firmware in a folder of its own, until this is dropped.
struct Emulator {
    child: Child,
    folder: TempDir,
    pins: Arc<Mutex<Pins>>,
}

impl Emulator {
    fn start(command: &mut Command) -> Self {
        let folder = TempDir::new().unwrap();
        let child =
            command.current_dir(&folder).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { child, folder, pins: Arc::default() }
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Gives each line of `stream` to `take`, on a thread of its own.
fn follow(stream: impl Read + Send + 'static, mut take: impl FnMut(&str) + Send + 'static) {
    thread::spawn(move || BufReader::new(stream).lines().map_while(Result::ok).for_each(|line| take(&line)));
}
