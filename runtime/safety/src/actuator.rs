//! A connector's handle: the link's comings and goings, and the device's answers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::guard::{CloseAck, GuardCopy};
use crate::machine::FIRST_BYTES_TIME;
use crate::shared::{Link, Shared, State};
use crate::{ActuatorId, ActuatorSpec, ActuatorState, Cut, Epoch, Refusal, StopRules, Wire};

/// How soon a wire that had no room is offered the bytes again.
pub(crate) const WIRE_RETRY: Duration = Duration::from_millis(1);
/// How long the guard process gets to close its copy of a port.
const CLOSE_ACK_TIMEOUT: Duration = Duration::from_secs(1);

/// Something that moves, and goes on moving until it is told to stop.
#[derive(Clone)]
pub struct Actuator {
    shared: Arc<Shared>,
    id: ActuatorId,
    spec: ActuatorSpec,
}

impl Actuator {
    pub(crate) fn new(shared: Arc<Shared>, id: ActuatorId, spec: ActuatorSpec) -> Self {
        Self { shared, id, spec }
    }

    /// How cuts and stop reports name it.
    pub fn id(&self) -> ActuatorId {
        self.id
    }

    /// What it was added with.
    pub fn spec(&self) -> &ActuatorSpec {
        &self.spec
    }

    /// Sets how its stops differ from the plain case. Call it before the link is up.
    pub fn set_stop_rules(&self, rules: StopRules) {
        self.shared.step(|state| state.machine.set_stop_rules(self.id, rules));
    }

    /// Makes this an actuator whose safe state is the one that it is in, such as a gripper. Call it before the link
    /// is up.
    ///
    /// No stop is ever sent to it, by the guard process either, and it has no hold. It is still owned, and takes no
    /// command under the e-stop or a tripped interlock.
    pub fn keep_on_abort(&self) {
        self.shared.step(|state| state.machine.keep_on_abort(self.id));
    }

    /// Whether [`Actuator::keep_on_abort`] has been called.
    pub fn keeps_on_abort(&self) -> bool {
        self.shared.step(|state| state.machine.actuators()[self.id.0].keeps_on_abort)
    }

    /// The link is open. This sends a stop, and commands wait until that has been confirmed.
    ///
    /// `guard_copy` is how the guard stops the device if this process dies. A link without one needs another
    /// way, such as a last will. If a link was up already, it is treated as lost.
    pub fn link_up(&self, wire: Box<dyn Wire>, guard_copy: Option<GuardCopy>) {
        let _replaced = self.shared.step(|state| {
            if state.links[self.id.0].is_some() {
                self.lose_link(state);
            }
            if let Some(copy) = &guard_copy {
                state.tell_guard(|guard| guard.hold(self.id, copy));
            }
            state.machine.link_up(self.id);
            state.links[self.id.0].replace(Link { wire, guard_copy })
        });
    }

    /// The link is lost, or about to be closed. This ends the run that owns the actuator, tries one last stop
    /// if it may be moving, and drops the wire.
    ///
    /// It returns once the guard has closed its copy, which would keep the port locked against a reopen.
    pub async fn link_down(&self) {
        let ack = CloseAck::new();
        let link = self.shared.step(|state| {
            self.lose_link(state);
            let link = state.links[self.id.0].take();
            if link.as_ref().is_some_and(|link| link.guard_copy.is_some()) {
                state.tell_guard(|guard| guard.release(self.id, ack.as_ref().ok()));
            }
            link
        });
        // The last close of a port can block, so it must be ours and not the guard's.
        let was_guarded = link.as_ref().is_some_and(|link| link.guard_copy.is_some());
        if was_guarded && let Ok(ack) = ack {
            _ = tokio::time::timeout(CLOSE_ACK_TIMEOUT, ack.received()).await;
        }
    }

    /// The last stop is tried on the old wire, which also makes it discard a command that it still holds.
    fn lose_link(&self, state: &mut State) {
        state.machine.interrupt(self.id, Cut::LinkLost(self.id));
        state.carry_out(&self.shared.clock);
        state.machine.link_down(self.id);
    }

    /// The stop that has gone out and is not yet confirmed. For a protocol whose answer names no epoch.
    pub fn pending_stop(&self) -> Option<Epoch> {
        self.shared.step(|state| state.machine.actuators()[self.id.0].pending_stop())
    }

    /// The device has answered the stop of `epoch`. Nothing but its answer may lead to this call (S5).
    pub fn confirm_stop(&self, epoch: Epoch) {
        self.shared.step(|state| state.machine.confirm_stop(self.id, epoch));
    }

    /// The link's reader has found no answer to the stop of `epoch`. See [`Wire::stop_overdue`].
    pub fn fail_stop(&self, epoch: Epoch) {
        self.shared.step(|state| state.machine.fail_stop(self.id, epoch));
    }

    /// Sends the stop again now, if it is still unconfirmed.
    pub fn repeat_stop(&self) {
        self.shared.step(|state| state.machine.repeat_stop(self.id));
    }

    /// The device has stopped by itself. This ends the run that owns it, and sends a stop.
    pub fn stopped_itself(&self) {
        self.shared.step(|state| state.machine.interrupt(self.id, Cut::DeviceStopped(self.id)));
    }

    /// Ends the run that owns it with `cut`, such as [`Cut::DeviceFault`], and sends a stop. `cause` is for the run's
    /// error. A fault also ends a run that is still waiting for the stop of its motion.
    pub fn interrupt(&self, cut: fn(ActuatorId) -> Cut, cause: &str) {
        // The old cause is freed here, outside the lock.
        let mut cause = Some(cause.into());
        self.shared.step(|state| {
            // The first cause is the one that the run is told.
            if state.machine.can_interrupt(self.id, cut(self.id)) {
                std::mem::swap(&mut state.causes[self.id.0], &mut cause);
                state.machine.interrupt(self.id, cut(self.id));
            }
        });
    }

    /// Sends a stop, whatever [`StopRules::idle`] says, unless the actuator is in use or offline. Returns whether it did.
    pub fn stop_if_idle(&self) -> bool {
        self.shared.step(|state| state.machine.stop_if_idle(self.id))
    }

    /// As [`Actuator::stop_if_idle`], for a device that may have carried out a command after its stop. It must confirm this one.
    pub fn stop_after_late_command(&self) {
        self.shared.step(|state| state.machine.stop_after_late_command(self.id));
    }

    /// Says whether a command may still take effect after its stop. While it may, the actuator is not at rest: every stop
    /// is sent and must be confirmed, and a link that goes down leaves it faulted. A new run may still command it.
    /// A new link begins with none.
    pub fn set_late_command(&self, has_late_command: bool) {
        self.shared.step(|state| state.machine.set_late_command(self.id, has_late_command));
    }

    /// Waits until [`Actuator::is_in_doubt`] gives this answer.
    pub async fn until_in_doubt_is(&self, is_in_doubt: bool) {
        self.shared
            .wait_until(|machine| machine.actuators()[self.id.0].is_in_doubt() == Some(is_in_doubt))
            .await;
    }

    /// Whether it may be moving although no run has it moving. `None` while a stop is deciding that.
    pub fn is_in_doubt(&self) -> Option<bool> {
        self.shared.step(|state| state.machine.actuators()[self.id.0].is_in_doubt())
    }

    /// Waits, without limit, until it owes no answer to a stop. One that comes after the budget counts too.
    pub async fn until_stop_confirmed(&self) {
        let is_owing = |state| matches!(state, ActuatorState::Stopping | ActuatorState::Faulted);
        self.shared.wait_until(|machine| !is_owing(machine.actuators()[self.id.0].state())).await;
    }

    /// What it is doing now.
    pub fn state(&self) -> ActuatorState {
        self.shared.step(|state| state.machine.actuators()[self.id.0].state())
    }

    /// Sends a request that moves nothing. It needs no run and no ownership, and never goes ahead of a stop.
    pub async fn query(&self, bytes: &[u8]) -> Result<(), Refusal> {
        loop {
            match self.try_query(bytes) {
                Err(Refusal::Wire(error)) if error.kind() == io::ErrorKind::WouldBlock => {
                    tokio::time::sleep(WIRE_RETRY).await
                }
                written => return written,
            }
        }
    }

    /// [`Actuator::query`], which fails with [`io::ErrorKind::WouldBlock`] where that would wait.
    pub fn try_query(&self, bytes: &[u8]) -> Result<(), Refusal> {
        let written = self.shared.step(|state| {
            state.carry_out(&self.shared.clock);
            if state.machine.actuators()[self.id.0].owes_stop() {
                return Some(Err(io::ErrorKind::WouldBlock.into()));
            }
            state.wire(self.id).map(|wire| wire.query(bytes))
        });
        written.ok_or(Refusal::Offline)?.map_err(Refusal::Wire)
    }

    /// Waits, without limit, for the link, and then for the device to confirm its stop. A device gets a second
    /// from the link's opening to do so, because many lose the first bytes that they are sent.
    pub async fn ready(&self) -> Result<(), Refusal> {
        let look = || {
            self.shared.step(|state| {
                let row = &state.machine.actuators()[self.id.0];
                row.linked_at.map(|linked_at| (linked_at, row.state()))
            })
        };
        let usable = |state| !matches!(state, ActuatorState::Stopping | ActuatorState::Faulted);
        let (linked_at, _) = self.shared.wait_for(look).await;
        let confirmed = self.shared.wait_for(|| look().filter(|(_, state)| usable(*state)));
        _ = tokio::time::timeout_at((linked_at + FIRST_BYTES_TIME).into(), confirmed).await;
        match self.shared.wait_for(|| look().filter(|(_, state)| *state != ActuatorState::Stopping)).await {
            (_, ActuatorState::Faulted) => Err(Refusal::Faulted),
            _ => Ok(()),
        }
    }
}
