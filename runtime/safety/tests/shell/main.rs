//! The parts around the state machine, through the public API.
#![allow(clippy::unwrap_used)]

mod guard;
mod interlocks;
mod journal;
mod latch;
mod mailbox;
mod operator;
mod process_group;
mod real_time;
mod runs;
mod signals;
mod test_runtime;

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skillrt_safety::{Actuator, ActuatorSpec, Epoch, Grant, Run, RunSpec, Safety, Wire};

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A wire that keeps what it is sent, and can be made to take nothing.
#[derive(Clone, Default)]
struct RecordingWire {
    sent: Arc<Mutex<Vec<String>>>,
    full: Arc<Mutex<bool>>,
}

impl RecordingWire {
    fn sent(&self) -> Vec<String> {
        self.sent.lock().unwrap().clone()
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        if *self.full.lock().unwrap() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        self.sent.lock().unwrap().push(String::from_utf8_lossy(bytes).into());
        Ok(())
    }
}

impl Wire for RecordingWire {
    fn command(&mut self, bytes: &[u8], _: Grant) -> io::Result<()> {
        self.write(bytes)
    }

    fn query(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write(bytes)
    }

    fn stop(&mut self, _: Epoch) -> io::Result<()> {
        self.write(b"STOP")
    }

    fn renew(&mut self, _: Grant) {
        _ = self.write(b"PING");
    }
}

fn spec(name: &str, confirms: bool) -> ActuatorSpec {
    ActuatorSpec { name: name.into(), stop_budget: ms(50), hold: Duration::ZERO, keepalive: None, confirms }
}

fn wire_up(safety: &Safety, spec: ActuatorSpec) -> (Actuator, RecordingWire) {
    let (actuator, wire) = (safety.add_actuator(spec).unwrap(), RecordingWire::default());
    actuator.link_up(Box::new(wire.clone()), None);
    (actuator, wire)
}

fn begin(safety: &Safety, id: &str, limit: Duration) -> Run {
    let spec = RunSpec {
        id: id.into(),
        priority: 0,
        deadline: Some(safety.now() + limit),
        admission: safety.admit(),
    };
    safety.begin(spec).unwrap()
}

async fn drive(run: &Run, actuator: &Actuator) {
    run.command(actuator, b"DRIVE", run.safety().now() + ms(1000)).await.unwrap();
    assert!(run.answered(actuator));
}
