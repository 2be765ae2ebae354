//! A door switch on a pseudo-terminal of its own, for an interlock to read. It works beside any of the rig's devices.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use skillrt_sim::Pty;

/// How often a switch that streams sends its state. It also sends each change at once.
const STREAM_INTERVAL: Duration = Duration::from_millis(20);
/// How often a switch that is polled looks for a request, which adds to the time of its answer.
const REQUEST_CHECK: Duration = Duration::from_millis(1);

/// How the runtime gets the readings.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Delivery {
    Streamed,
    Polled,
}

#[derive(Clone, Copy)]
pub(crate) enum DoorState {
    Closed,
    Open,
    /// The switch sends nothing, and its link stays up.
    Silent,
}

/// A running switch, whose door is closed at first. Dropping it unplugs it.
pub(crate) struct Door {
    /// Its entry in connectors.json. The tool `door` gives the field `state`.
    pub entry: Value,
    changes: mpsc::Sender<DoorState>,
}

impl Door {
    pub(crate) fn plug_in(delivery: Delivery) -> Result<Self> {
        let (pty, (changes, changed)) = (Pty::open()?, mpsc::channel());
        let mut tool = json!({ "expect": "^DOOR (?<state>\\w+)", "readOnly": true });
        if delivery == Delivery::Polled {
            tool["send"] = json!("DOOR?\n");
        }
        let entry =
            json!({ "class": "SerialConnector", "config": { "path": pty.path, "tools": { "door": tool } } });
        thread::Builder::new().name("door".into()).spawn(move || serve(&pty, delivery, &changed))?;
        Ok(Self { entry, changes })
    }

    pub(crate) fn set(&self, state: DoorState) -> Result<()> {
        Ok(self.changes.send(state)?)
    }
}

fn serve(pty: &Pty, delivery: Delivery, changes: &mpsc::Receiver<DoorState>) -> Result<()> {
    let pause = if delivery == Delivery::Streamed { STREAM_INTERVAL } else { REQUEST_CHECK };
    let mut state = DoorState::Closed;
    loop {
        match changes.recv_timeout(pause) {
            Ok(new) => state = new,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        let line = match state {
            DoorState::Closed => "DOOR closed\n",
            DoorState::Open => "DOOR open\n",
            DoorState::Silent => "",
        };
        let requests = pty.read()?.iter().filter(|&&byte| byte == b'\n').count();
        pty.write(line.repeat(if delivery == Delivery::Streamed { 1 } else { requests }).as_bytes());
    }
}
