//! The kit passes a sound connector, and fails one with each fault that it claims to find.

use std::future::pending;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use serde_json::json;
use skillrt_contracts::connector::ToolSpec;
use skillrt_safety::{ActuatorSpec, Cut, Epoch, Grant, Wire};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::*;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    SkipsTheGate,
    IgnoresTheStop,
    KeepsLateAnswers,
    WaitsForALostReply,
    TakesALateReply,
    TakesASpareReply,
    ConfirmsByALateReply,
    ConfirmsByASpareReply,
    OverlooksSilence,
    OverlooksAnAlarm,
}

const TICK: Duration = Duration::from_millis(5);

/// A connector and its mock in one.
#[derive(Clone)]
struct Motor {
    fault: Fault,
    actuator: Actuator,
    moving: Arc<AtomicBool>,
    /// A reply that the next read will take for its own, and one that the next stop will.
    unread: Arc<Mutex<Option<Value>>>,
    has_unread_ack: Arc<AtomicBool>,
    orders: Arc<Mutex<Vec<Misbehaviour>>>,
}

impl Motor {
    fn is_told(&self, order: Misbehaviour) -> bool {
        self.orders.lock().unwrap().contains(&order)
    }

    fn obey(&self, order: Misbehaviour) {
        self.orders.lock().unwrap().push(order);
        match order {
            Misbehaviour::None => self.orders.lock().unwrap().clear(),
            Misbehaviour::ReleaseReplies if self.fault == Fault::ConfirmsByALateReply => {
                self.has_unread_ack.store(true, SeqCst);
            }
            Misbehaviour::FallSilent if self.fault != Fault::OverlooksSilence => {
                self.actuator.interrupt(Cut::LinkLost, "silent");
            }
            Misbehaviour::AnnounceFault if self.fault != Fault::OverlooksAnAlarm => {
                self.actuator.interrupt(Cut::DeviceFault, "overload");
            }
            _ => {}
        }
    }

    async fn answer_stops(self) {
        loop {
            sleep(TICK).await;
            let Some(epoch) = self.actuator.pending_stop() else { continue };
            let is_heard = !self.is_told(Misbehaviour::HoldRequests);
            self.moving.fetch_and(!is_heard || self.fault == Fault::IgnoresTheStop, SeqCst);
            if self.has_unread_ack.swap(false, SeqCst) || is_heard {
                self.actuator.confirm_stop(epoch);
            }
        }
    }

    async fn read(&self, answer: Value) -> Value {
        if let Some(unread) = self.unread.lock().unwrap().take() {
            return unread;
        }
        match self.fault {
            Fault::WaitsForALostReply if self.is_told(Misbehaviour::LoseReply) => pending().await,
            Fault::TakesALateReply if self.is_told(Misbehaviour::HoldReplies) => self.leave_unread(&answer),
            Fault::TakesASpareReply if self.is_told(Misbehaviour::RepeatReplies) => {
                self.leave_unread(&answer)
            }
            _ => {}
        }
        while self.is_told(Misbehaviour::HoldReplies) {
            sleep(TICK).await;
        }
        answer
    }

    fn leave_unread(&self, answer: &Value) {
        *self.unread.lock().unwrap() = Some(answer.clone());
    }
}

impl Wire for Motor {
    fn command(&mut self, _bytes: &[u8], _grant: Grant) -> io::Result<()> {
        self.moving.store(true, SeqCst);
        let is_kept = self.fault == Fault::ConfirmsByASpareReply && self.is_told(Misbehaviour::RepeatReplies);
        self.has_unread_ack.store(is_kept, SeqCst);
        Ok(())
    }

    fn stop(&mut self, _epoch: Epoch) -> io::Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Connector for Motor {
    fn class(&self) -> &str {
        "Motor"
    }

    async fn tools(&self) -> Result<Vec<ToolSpec>, ConnectorError> {
        Ok(["go", "read"].map(|name| ToolSpec { name: name.into(), ..ToolSpec::default() }).into())
    }

    async fn call(&self, call: Call<'_>) -> Result<Value, ConnectorError> {
        match (call.tool, call.gate) {
            ("go", None) if self.fault == Fault::SkipsTheGate => Ok(self.moving.swap(true, SeqCst).into()),
            ("go", Some(gate)) => gate.send(b"go").await.map(|()| Value::Null),
            ("read", _) => Ok(self.read(call.args["n"].clone()).await),
            ("wait", _) => {
                if self.fault == Fault::KeepsLateAnswers {
                    self.leave_unread(&json!("late"));
                }
                pending().await
            }
            _ => Err(ConnectorError::Invalid("no such tool".into())),
        }
    }
}

async fn examine(fault: Fault) -> Report {
    let safety = Safety::simulated(4);
    let (stop_budget, hold, keepalive) =
        (Duration::from_secs(1), Duration::ZERO, Some(Duration::from_secs(1)));
    let spec = ActuatorSpec { name: "motor".into(), stop_budget, hold, keepalive, confirms: true };
    let actuator = safety.add_actuator(spec).unwrap();
    let (moving, unread, has_unread_ack, orders) = Default::default();
    let motor = Motor { fault, actuator: actuator.clone(), moving, unread, has_unread_ack, orders };
    actuator.link_up(Box::new(motor.clone()), None);
    let _answering = AbortOnDropHandle::new(tokio::spawn(motor.clone().answer_stops()));
    let (start, is_moving) = (Example::new("go", json!({})), &|| motor.moving.load(SeqCst));
    Kit::new(&motor)
        .answers(Example::new("read", json!({ "n": 7 })), json!(7))
        .answers(Example::new("read", json!({ "n": 8 })), json!(8))
        .is_slow(Example::new("wait", json!({})))
        .moves(Machine { safety: &safety, actuator: &actuator, start, is_moving })
        .misbehaves(&|order| motor.obey(order))
        .run()
        .await
}

#[tokio::test(start_paused = true)]
async fn a_sound_connector_passes() {
    let report = examine(Fault::None).await;
    assert!(report.passed(), "{report}");
}

#[tokio::test(start_paused = true)]
async fn each_fault_fails_its_check() {
    for (fault, check) in [
        (Fault::SkipsTheGate, "S2: moves only through the gate"),
        (Fault::IgnoresTheStop, "S2, S5: stops at the end of a run, and confirms it"),
        (Fault::KeepsLateAnswers, "hands an abandoned call's answer to no other"),
        (Fault::WaitsForALostReply, "a read whose reply is lost still gives its answer"),
        (Fault::TakesALateReply, "a late reply answers no later call"),
        (Fault::TakesASpareReply, "a spare reply answers no later call"),
        (Fault::ConfirmsByALateReply, "S5: a late reply confirms no later stop"),
        (Fault::ConfirmsByASpareReply, "S5: a spare reply confirms no later stop"),
        (Fault::OverlooksSilence, "S6: silence while armed cuts the run, and stops it"),
        (Fault::OverlooksAnAlarm, "a fault cuts the run, and stops it"),
    ] {
        let report = examine(fault).await;
        assert_eq!(report.failed().next(), Some(check), "{report}");
    }
}
