//! A door switch, on each kind of link.

use std::sync::{Arc, Mutex, Weak};
use std::thread;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A serial device that answers `DOOR?`.
    Polled,
    /// A serial device that sends its state every 20 ms, and at each change.
    Streamed,
    /// The same, through a broker.
    Published,
}

impl Kind {
    pub(super) const ALL: [Self; 3] = [Self::Polled, Self::Streamed, Self::Published];
    /// For what does not depend on the link.
    pub(super) const POLLED_AND_PUSHED: [Self; 2] = [Self::Polled, Self::Published];
}

/// What the switch gives as `closed`, or `None` while it is silent.
type Switch = Arc<Mutex<Option<&'static str>>>;

pub(super) struct Door {
    kind: Kind,
    closed: Switch,
    link: Arc<Mutex<Link>>,
}

enum Link {
    Port(Device),
    Broker(Broker, Option<Client>),
}

impl Link {
    /// Sends the values in one go.
    fn push(&self, values: &[&str]) {
        match self {
            Self::Port(port) => {
                port.send(values.iter().map(|value| format!("DOOR {value}\n")).collect::<String>())
            }
            Self::Broker(_, None) => {}
            Self::Broker(_, Some(client)) => {
                values.iter().for_each(|value| client.publish("door", format!(r#"{{"closed":{value}}}"#)))
            }
        }
    }
}

impl Door {
    pub(super) fn closed(kind: Kind) -> Self {
        let closed = Arc::new(Mutex::new(Some("true")));
        let answer = Arc::clone(&closed);
        let link = Arc::new(Mutex::new(match kind {
            Kind::Published => {
                let broker = Broker::start();
                let client = broker.watch("nothing");
                Link::Broker(broker, Some(client))
            }
            _ => Link::Port(Device::answering(move |line| {
                answer.lock().unwrap().filter(|_| line == "DOOR?").map(|value| format!("DOOR {value}\n"))
            })),
        }));
        if kind != Kind::Polled {
            let (link, closed) = (Arc::downgrade(&link), Arc::clone(&closed));
            thread::spawn(move || repeat(&link, &closed));
        }
        Self { kind, closed, link }
    }

    /// An entry whose tool `door` gives `closed`.
    pub(super) fn entry(&self) -> Value {
        match &*self.link.lock().unwrap() {
            Link::Broker(broker, _) => json!({ "class": "MqttConnector", "config": {
                "url": broker.url(), "tools": { "door": { "subscribe": "door" } },
            } }),
            Link::Port(port) => {
                let mut door = json!({ "expect": "^DOOR (?<closed>.+)", "readOnly": true });
                if self.kind == Kind::Polled {
                    door["send"] = json!("DOOR?\n");
                }
                json!({ "class": "SerialConnector", "config": { "path": port.path(), "tools": { "door": door } } })
            }
        }
    }

    pub(super) fn open(&self) {
        self.set(Some("false"));
    }

    pub(super) fn close(&self) {
        self.set(Some("true"));
    }

    /// `None` makes it silent.
    pub(super) fn set(&self, value: Option<&'static str>) {
        let mut closed = self.closed.lock().unwrap();
        *closed = value;
        value.filter(|_| self.kind != Kind::Polled).inspect(|value| self.link.lock().unwrap().push(&[value]));
    }

    /// Opens and closes again, with no time in between.
    pub(super) fn flap(&self) {
        self.link.lock().unwrap().push(&["false", "true"]);
    }

    /// Pulls the cable, or kills the broker.
    pub(super) fn disconnect(&self) {
        match &mut *self.link.lock().unwrap() {
            Link::Port(port) => port.unplug(),
            Link::Broker(broker, client) => {
                broker.kill();
                *client = None;
            }
        }
    }

    pub(super) fn reconnect(&self) {
        match &mut *self.link.lock().unwrap() {
            Link::Port(port) => port.plug_in(),
            Link::Broker(broker, client) => {
                broker.restart();
                *client = Some(broker.watch("nothing"));
            }
        }
    }

    /// When a polled one was asked.
    pub(super) fn polls(&self) -> Vec<Instant> {
        let Link::Port(port) = &*self.link.lock().unwrap() else { panic!("it is not polled") };
        port.timed_lines().iter().map(|line| line.at).collect()
    }
}

/// Sends the state again and again, until the door is dropped.
fn repeat(link: &Weak<Mutex<Link>>, closed: &Switch) {
    while let Some(link) = link.upgrade() {
        if let Some(value) = *closed.lock().unwrap() {
            link.lock().unwrap().push(&[value]);
        }
        drop(link);
        simulate_delay(Duration::from_millis(20));
    }
}
