//! Takes a run through a suspension: waits for the interlock, and then sends each actuator's last command again (S16).
//!
//! The safety core has stopped the motion by then, and checks each of these commands like any other. They are kept
//! only in memory, so nothing resumes after a crash.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use skillrt_contracts::connector::{self, Args, Connector, ConnectorError};
use skillrt_safety::{Actuator, ActuatorId, CommandSpec, Run, Trip};

use crate::gate::CommandGate;
use crate::halt::Halt;
use crate::op_clock::OpClock;

/// The last command that an actuator was sent, with all that is needed to send it again.
pub(crate) struct LastCommand {
    pub(crate) actuator: Actuator,
    pub(crate) connector: Arc<dyn Connector>,
    /// `connector.tool`
    pub(crate) label: String,
    pub(crate) tool: String,
    pub(crate) args: Args,
    pub(crate) author: Option<String>,
    pub(crate) timeout: Duration,
    pub(crate) spec: CommandSpec,
}

/// What the op that a suspension has interrupted needs of the resumption.
#[derive(Clone, Copy, Default)]
pub(crate) struct Needs<'n> {
    /// The op is about to call this tool of this actuator, so an earlier call of the same is not sent again.
    pub(crate) replaces: Option<(ActuatorId, &'n str)>,
    /// The op is a wait, which may go only this long without a reading once anything moves again (S15).
    pub(crate) max_blind: Option<Duration>,
}

/// One suspension.
pub(crate) struct Wait {
    pub(crate) trip: Trip,
    pub(crate) ended_at: Instant,
    pub(crate) resumed: bool,
}

/// What a run's suspensions leave for its record.
#[derive(Default)]
pub(crate) struct Record {
    pub(crate) waits: Vec<Wait>,
    /// Why a command could not be sent again.
    pub(crate) failure: Option<String>,
    /// The commands that were sent again, and never answered.
    pub(crate) unanswered: Vec<String>,
}

pub(crate) struct Resumer<'a> {
    pub(crate) run: &'a Run,
    pub(crate) clock: OpClock<'a>,
    /// Oldest first.
    commands: Mutex<Vec<Arc<LastCommand>>>,
    record: Mutex<Record>,
}

impl<'a> Resumer<'a> {
    pub(crate) fn new(run: &'a Run) -> Self {
        Self { run, clock: OpClock::new(run), commands: Mutex::default(), record: Mutex::default() }
    }

    pub(crate) fn remember(&self, command: &Arc<LastCommand>) {
        let mut commands = lock(&self.commands);
        commands.retain(|earlier| earlier.actuator.id() != command.actuator.id());
        commands.push(Arc::clone(command));
    }

    /// Call this before a command. Motion that has been stopped for good must not come back with a later resumption.
    pub(crate) fn forget_if_stopped(&self, actuator: &Actuator) {
        lock(&self.commands).retain(|last| last.actuator.id() != actuator.id() || self.run.owns(actuator));
    }

    /// When the run's last suspension ended.
    pub(crate) fn last_resumed_at(&self) -> Option<Instant> {
        lock(&self.record).waits.last().map(|wait| wait.ended_at)
    }

    /// Returns once the run is not suspended, and its machines move as they did before. It fails only with a cut.
    pub(crate) async fn resume(&self, needs: Needs<'_>) -> Result<(), Halt> {
        if self.run.suspension().is_some() { Box::pin(self.wait_and_repeat(needs)).await } else { Ok(()) }
    }

    async fn wait_and_repeat(&self, needs: Needs<'_>) -> Result<(), Halt> {
        while let Some(trip) = self.run.suspension() {
            self.clock.stop();
            self.run.resume().await.map_err(|_| Halt::Cut)?;
            let ended_at = self.run.safety().now();
            if let Err(failure) = self.repeat_all(needs, ended_at).await
                && self.run.cut_by_now().is_none()
            {
                lock(&self.record).failure = Some(failure);
                self.run.fail_resumption(trip);
            }
            let resumed = self.run.cut().is_none();
            lock(&self.record).waits.push(Wait { trip, ended_at, resumed });
            if !resumed {
                return Err(Halt::Cut);
            }
        }
        self.clock.restart();
        Ok(())
    }

    /// It stops early, with no error, if the run is suspended again.
    async fn repeat_all(&self, needs: Needs<'_>, cleared_at: Instant) -> Result<(), String> {
        let commands = lock(&self.commands).clone();
        for command in commands {
            let is_replaced = needs.replaces == Some((command.actuator.id(), &command.tool));
            if !self.run.has_reserved(&command.actuator) || (is_replaced && command.spec.is_resumable) {
                continue;
            }
            let timeout_at = self.run.safety().now() + command.timeout;
            let answer_by = needs.max_blind.map_or(timeout_at, |limit| timeout_at.min(cleared_at + limit));
            let repeated = self.repeat(&command, answer_by).await;
            if self.run.suspension().is_some() {
                break;
            }
            repeated.map_err(|cause| format!("`{}` could not be sent again: {cause}", command.label))?;
        }
        Ok(())
    }

    async fn repeat(&self, command: &LastCommand, answer_by: Instant) -> Result<(), String> {
        let LastCommand { actuator, connector, label, tool, args, author, spec, .. } = command;
        if !spec.is_resumable {
            return Err("it is not `resumable`".to_owned());
        }
        let gate = CommandGate::new(self.run, actuator, CommandSpec { answer_by, is_repeat: true, ..*spec });
        let call = connector::Call { tool, args: args.clone(), author: author.as_deref(), gate: Some(&gate) };
        let answer = tokio::select! {
            biased;
            () = self.run.until_suspended() => None,
            answer = connector.call(call) => Some(answer),
            _ = self.run.until_cut() => None,
            () = tokio::time::sleep_until(answer_by.into()) => None,
        };
        if gate.was_sent() {
            let unanswered = &mut lock(&self.record).unanswered;
            unanswered.retain(|earlier| earlier != label);
            if !matches!(answer, Some(Ok(_) | Err(ConnectorError::Rejected(_)))) {
                unanswered.push(label.clone());
            }
        }
        match (gate.refusal(), answer) {
            (Some(refusal), _) => Err(refusal.to_string()),
            (None, Some(Err(error))) => Err(error.to_string()),
            (None, Some(Ok(_))) if self.run.answered(actuator) => Ok(()),
            (None, _) => Err("it was not answered in time".to_owned()),
        }
    }

    /// Call this at the run's end. It includes a suspension that was never resumed.
    pub(crate) fn take_record(&self) -> Record {
        let mut record = std::mem::take(&mut *lock(&self.record));
        let ended_at = self.run.safety().now();
        record.waits.extend(self.run.suspension().map(|trip| Wait { trip, ended_at, resumed: false }));
        record
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
