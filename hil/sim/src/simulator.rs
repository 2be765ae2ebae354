//! The robot as a whole: its device code on a thread, and the view from outside.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use firmware_bridge::{COUNTER_START, Device};

use crate::Body;
use crate::pty::{self, Inbox, Pty, Worker};
use crate::robot::Robot;

/// A running robot. Dropping it is like unplugging it.
#[derive(Debug)]
pub struct Simulator {
    path: PathBuf,
    body: Arc<Body>,
    device: Worker<Order>,
}

#[derive(Debug)]
enum Order {
    Poll,
    Reset { counter: u32 },
}

impl Simulator {
    /// Starts a robot, at rest, on a new pseudo-terminal.
    pub fn start() -> io::Result<Self> {
        let (pty, body) = (Pty::open()?, Body::new());
        let (path, shared) = (pty.path.clone(), body.clone());
        let device = Worker::spawn("sim", move |inbox| run_device(&pty, &shared, &inbox))?;
        Ok(Self { path, body, device })
    }

    /// The port for a `BridgeConnector`'s `path`.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The truth about its motion and its surroundings.
    pub fn body(&self) -> &Arc<Body> {
        &self.body
    }

    /// Presses or releases the robot's own e-stop button.
    pub fn set_emergency_stop(&self, pressed: bool) {
        self.body.lock().emergency_stop = pressed;
        self.device.order(Order::Poll);
    }

    /// Resets the microcontroller, whose microsecond counter then wraps after `until_wrap`.
    pub fn reset(&self, until_wrap: Duration) {
        self.device.order(Order::Reset { counter: (until_wrap.as_micros() as u32).wrapping_neg() });
    }
}

/// The microcontroller, from one reset to the next.
struct Chip {
    device: Device<Robot>,
    started: Instant,
    first_count: u32,
}

impl Chip {
    fn boot(body: &Arc<Body>, first_count: u32) -> Self {
        let device = Device::new(Robot::new(body), fastrand::u32(..), first_count);
        Self { device, started: Instant::now(), first_count }
    }

    fn counter(&self) -> u32 {
        self.first_count.wrapping_add(self.started.elapsed().as_micros() as u32)
    }
}

fn run_device(pty: &Pty, body: &Arc<Body>, inbox: &Inbox<Order>) -> io::Result<()> {
    /// The device must see its counter at least once in each turn, which takes 71 minutes.
    const IDLE: Duration = Duration::from_secs(600);

    let mut chip = Chip::boot(body, COUNTER_START);
    while let Some(orders) =
        inbox.wait(&[pty.device.as_fd()], Some(chip.device.lease_left().unwrap_or(IDLE)))?
    {
        for order in orders {
            if let Order::Reset { counter } = order {
                chip = Chip::boot(body, counter);
            }
        }
        let bytes = pty.read()?;
        chip.device.receive(&bytes, chip.counter(), &mut |frame| pty::send(&pty.device, frame));
    }
    Ok(())
}
