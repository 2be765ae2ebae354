//! What the MQTT robot does with a message, and with the passing of time.

use std::time::{Duration, Instant};

use firmware_bridge::Machine;
use rumqttc::{AsyncClient, ConnectionError, QoS};
use serde_json::Value;
use tokio::sync::mpsc::UnboundedReceiver;

use super::{Check, MQTT_WATCHDOG};
use crate::robot::{DOCK, OBSTACLE, Robot};

const REPORT_MOVING: Duration = Duration::from_millis(20);
const REPORT_AT_REST: Duration = Duration::from_millis(200);
/// An interlock needs fresh readings before the robot moves too, so this sensor is reported more often than the rest.
const OBSTACLE_REPORT_AT_REST: Duration = Duration::from_millis(50);

/// What the robot publishes as its state when it has carried out this tool.
pub(super) fn state_after(tool: usize) -> &'static str {
    if tool == DOCK { "docked" } else { "moving" }
}

pub(super) struct Controller {
    robot: Robot,
    pub name: String,
    /// Present once the robot is subscribed.
    pub client: Option<AsyncClient>,
    checks: UnboundedReceiver<Check>,
    moves_until: Option<Instant>,
    latched: bool,
    /// When every sensor was last reported.
    reported_at: Option<Instant>,
}

impl Controller {
    pub(super) fn new(robot: Robot, name: &str, checks: UnboundedReceiver<Check>) -> Self {
        Self {
            robot,
            name: name.to_owned(),
            client: None,
            checks,
            moves_until: None,
            latched: false,
            reported_at: None,
        }
    }

    /// Acts on one message, and returns the state to publish in answer.
    pub(super) fn handle_message(&mut self, payload: &[u8], now: Instant) -> Option<&'static str> {
        self.check_watchdog(now);
        let message: Value = serde_json::from_slice(payload).unwrap_or_default();
        match message["tool"].as_str() {
            Some("stop") => {
                self.stop();
                self.latched = false;
                Some("stopped")
            }
            Some("keepalive") => {
                self.moves_until = self.moves_until.map(|_| now + MQTT_WATCHDOG);
                None
            }
            Some(tool) if !self.latched => {
                let Some(tool) = self.command(tool, &message) else { return Some("refused") };
                self.moves_until = (tool != DOCK).then_some(now + MQTT_WATCHDOG);
                Some(state_after(tool))
            }
            _ => Some("refused"),
        }
    }

    /// Returns the tool's index, if the command was carried out.
    fn command(&mut self, name: &str, message: &Value) -> Option<usize> {
        let (number, tool) = (0u8..).zip(Robot::DESCRIPTION.tools).find(|(_, tool)| tool.name == name)?;
        let args = tool.params.iter().map(|param| match message.get(param.name) {
            Some(value) => value.as_f64().map(|value| value as f32),
            None => param.default,
        });
        let args: Vec<f32> = args.collect::<Option<_>>()?;
        Robot::DESCRIPTION.check(number, &args).ok()?;
        // As on the bridge, a command that the machine fails is followed by a stop.
        self.robot.command(number.into(), &args).inspect_err(|_| self.stop()).ok()?;
        Some(number.into())
    }

    /// Returns when to call it again.
    pub(super) fn tick(&mut self, now: Instant) -> Instant {
        self.check_watchdog(now);
        let reports_all =
            self.moves_until.is_some() || self.reported_at.is_none_or(|at| now >= at + REPORT_AT_REST);
        if reports_all {
            self.reported_at = Some(now);
        }
        let sensors = Robot::DESCRIPTION.sensors.iter().enumerate();
        for (number, sensor) in sensors.filter(|(number, _)| reports_all || *number == OBSTACLE) {
            let values = self.robot.read(number);
            let fields =
                sensor.fields.iter().zip(values).map(|(field, value)| format!("\"{field}\":{value}"));
            self.publish(sensor.name, format!("{{{}}}", fields.collect::<Vec<_>>().join(",")));
        }
        self.moves_until.map_or(now + OBSTACLE_REPORT_AT_REST, |until| until.min(now + REPORT_MOVING))
    }

    fn check_watchdog(&mut self, now: Instant) {
        if self.moves_until.is_some_and(|until| now >= until) {
            self.stop();
            self.latched = true;
            self.publish("state", "watchdog".to_owned());
        }
    }

    fn stop(&mut self) {
        self.robot.stop();
        self.moves_until = None;
    }

    pub(super) fn publish(&self, topic: &str, payload: String) {
        if let Some(client) = &self.client {
            let _ = client.try_publish(format!("{}/{topic}", self.name), QoS::AtLeastOnce, false, payload);
        }
    }

    pub(super) fn disconnect(&mut self, error: &ConnectionError) {
        self.client = None;
        self.answer_checks(&Err(error.to_string()));
    }

    pub(super) fn answer_checks(&mut self, outcome: &Result<(), String>) {
        while let Ok(check) = self.checks.try_recv() {
            let _ = check.send(outcome.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::sync::mpsc::unbounded_channel;

    use super::*;
    use crate::Body;

    const DRIVE: &[u8] = br#"{"tool": "drive", "speed": 0.5}"#;
    const KEEPALIVE: &[u8] = br#"{"tool": "keepalive"}"#;

    fn controller() -> (Controller, Arc<Body>) {
        let body = Body::new();
        (Controller::new(Robot::new(&body), "base", unbounded_channel().1), body)
    }

    #[test]
    fn s6_the_watchdog_stops_the_robot_and_latches_until_a_stop_is_heard() {
        let ((mut controller, body), start) = (controller(), Instant::now());
        assert_eq!(controller.handle_message(DRIVE, start), Some("moving"));
        controller.handle_message(KEEPALIVE, start + MQTT_WATCHDOG / 2);
        controller.tick(start + MQTT_WATCHDOG);
        assert!(body.state().power.is_on());

        let late = start + MQTT_WATCHDOG * 2;
        controller.handle_message(KEEPALIVE, late);
        assert_eq!(controller.handle_message(DRIVE, late), Some("refused"));
        assert!(!body.state().power.is_on());

        assert_eq!(controller.handle_message(br#"{"tool": "stop"}"#, late), Some("stopped"));
        assert_eq!(controller.handle_message(DRIVE, late), Some("moving"));
    }

    #[test]
    fn a_malformed_or_excessive_command_moves_nothing() {
        let (mut controller, body) = controller();
        for payload in
            ["", "[]", r#"{"tool": "fly"}"#, r#"{"tool": "drive"}"#, r#"{"tool": "drive", "speed": 2}"#]
        {
            assert_eq!(controller.handle_message(payload.as_bytes(), Instant::now()), Some("refused"));
        }
        assert!(body.history().is_empty());
    }
}
