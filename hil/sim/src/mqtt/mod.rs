//! The same robot as a client of an MQTT broker, built as an MQTT device should be.
//!
//! It takes its stop on the command topic, because MQTT keeps order only within a topic. It ignores retained commands.
//! When commands and keepalives cease, its watchdog stops it, and it refuses to move until it has heard a stop: any
//! command before that may have been held up.

mod controller;

use std::cell::RefCell;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use firmware_bridge::Machine;
use rumqttc::{AsyncClient, ConnectionError, Event, MqttOptions, Packet, QoS};
use serde_json::{Map, Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::time::{sleep, sleep_until};
use url::Url;

use self::controller::{Controller, state_after};
use crate::Body;
use crate::robot::Robot;

/// How long the robot moves after the last command or keepalive.
pub const MQTT_WATCHDOG: Duration = Duration::from_millis(300);

const RECONNECT: Duration = Duration::from_millis(100);

/// A running robot, on the topics `NAME/cmd`, `NAME/state` and `NAME/SENSOR`. Dropping it switches it off.
#[derive(Debug)]
pub struct MqttRobot {
    url: Url,
    name: String,
    body: Arc<Body>,
    checks: UnboundedSender<Check>,
    _power: oneshot::Sender<()>,
}

/// Where the outcome of one exchange with the broker goes.
type Check = std::sync::mpsc::Sender<Result<(), String>>;

impl MqttRobot {
    /// Starts a robot, at rest, which connects to the broker at `url` and reconnects whenever it must.
    pub fn start(url: &str, name: &str) -> io::Result<Self> {
        let invalid = |advice: &str| io::Error::new(io::ErrorKind::InvalidInput, advice);
        let is_plain = |url: &Url| url.scheme() == "mqtt" && url.has_host();
        let url = Url::parse(url)
            .ok()
            .filter(is_plain)
            .ok_or_else(|| invalid("write the broker as mqtt://HOST:PORT"))?;
        if name.is_empty() || name.contains(['+', '#', '{', '}']) {
            return Err(invalid(
                "the robot's name starts its topics, so it may not be empty or hold + # { }",
            ));
        }
        let body = Body::new();
        let ((power, switched_off), (checks, asked)) = (oneshot::channel(), unbounded_channel());
        let controller = Controller::new(Robot::new(&body), name, asked);
        let options = options(&url);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("sim-mqtt".into()).spawn(move || {
            let controller = RefCell::new(controller);
            runtime.block_on(async {
                tokio::select! {
                    () = stay_connected(&controller, options) => {}
                    () = keep_time(&controller) => {}
                    _ = switched_off => {}
                }
            });
        })?;
        Ok(Self { url, name: name.to_owned(), body, checks, _power: power })
    }

    /// The truth about its motion and its surroundings.
    pub fn body(&self) -> &Arc<Body> {
        &self.body
    }

    /// Waits until the robot is subscribed and the broker answers it. The error is the last failure.
    pub fn wait_for_broker(&self, limit: Duration) -> Result<(), String> {
        let (give_up, mut failure) = (Instant::now() + limit, "the broker does not answer".to_owned());
        loop {
            let (check, outcome) = std::sync::mpsc::channel();
            let _ = self.checks.send(check);
            match outcome.recv_timeout(give_up.saturating_duration_since(Instant::now())) {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(error)) => failure = error,
                Err(_) => return Err(failure),
            }
        }
    }

    /// The entry of connectors.json that drives this robot. Credentials are left for the operator to add.
    pub fn connector_entry(&self) -> Value {
        let (command, state) = (format!("{}/cmd", self.name), format!("{}/state", self.name));
        let mut tools = Map::new();
        for (number, tool) in Robot::DESCRIPTION.tools.iter().enumerate() {
            let (mut payload, mut args) = (json!({ "tool": tool.name }), json!({}));
            for param in tool.params {
                payload[param.name] = format!("{{{}}}", param.name).into();
                args[param.name] =
                    json!({ "type": "number", "minimum": param.minimum, "maximum": param.maximum });
                if let Some(default) = param.default {
                    args[param.name]["default"] = default.into();
                }
            }
            let expect = json!({ "topic": state, "match": state_after(number), "error": "refused" });
            let mut entry = json!({ "topic": command, "payload": payload, "expect": expect, "args": args });
            // These set a speed, which is safe to set again after an interlock's wait.
            if ["drive", "wheels"].contains(&tool.name) {
                entry["resumable"] = true.into();
            }
            tools.insert(tool.name.into(), entry);
        }
        for sensor in Robot::DESCRIPTION.sensors {
            let topic = format!("{}/{}", self.name, sensor.name);
            tools.insert(
                sensor.name.into(),
                json!({ "subscribe": topic, "maxAgeMs": 1000, "readOnly": true }),
            );
        }
        let (host, port) = address(&self.url);
        json!({ "class": "MqttConnector", "config": {
            "url": format!("mqtt://{host}:{port}"),
            "onAbort": { "topic": command, "payload": { "tool": "stop" }, "expect": { "topic": state, "match": "stopped" } },
            "keepalive": { "topic": command, "payload": { "tool": "keepalive" }, "everyMs": 75 },
            "tools": tools,
        } })
    }
}

fn address(url: &Url) -> (&str, u16) {
    (url.host_str().unwrap_or_default(), url.port().unwrap_or(1883))
}

fn options(url: &Url) -> MqttOptions {
    let (host, port) = address(url);
    let mut options = MqttOptions::new(format!("skillrt-sim-{:08x}", fastrand::u32(..)), host, port);
    if let Some(password) = url.password() {
        options.set_credentials(url.username(), password);
    }
    options
}

async fn stay_connected(controller: &RefCell<Controller>, options: MqttOptions) {
    loop {
        let Err(error) = serve(controller, options.clone()).await;
        controller.borrow_mut().disconnect(&error);
        sleep(RECONNECT).await;
    }
}

/// Serves one connection. Each has a new client, so that nothing queued for the last is sent late.
async fn serve(
    controller: &RefCell<Controller>,
    options: MqttOptions,
) -> Result<Infallible, ConnectionError> {
    let (client, mut events) = AsyncClient::new(options, 32);
    events.network_options.set_tcp_nodelay(true);
    let _ = client.try_subscribe(format!("{}/cmd", controller.borrow().name), QoS::AtLeastOnce);
    loop {
        let Event::Incoming(packet) = events.poll().await? else { continue };
        let mut controller = controller.borrow_mut();
        match packet {
            Packet::SubAck(_) => controller.client = Some(client.clone()),
            Packet::PubAck(_) => controller.answer_checks(&Ok(())),
            Packet::Publish(message) if !message.retain => {
                if let Some(state) = controller.handle_message(&message.payload, Instant::now()) {
                    controller.publish("state", state.to_owned());
                }
            }
            _ => {}
        }
    }
}

/// Runs the watchdog and reports the sensors, whatever becomes of the connection.
async fn keep_time(controller: &RefCell<Controller>) {
    loop {
        let next = controller.borrow_mut().tick(Instant::now());
        sleep_until(next.into()).await;
    }
}
