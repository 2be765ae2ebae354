//! A run from its start to its one exit: stop what is armed, then render, then make the record.

use skillrt_contracts::connector::quote_last_heard;
use skillrt_contracts::memory::Account;
use skillrt_contracts::run::{
    InterlockTrip, RunDetails, RunError, RunResult, SafetyStop, SkillName, UncertainEffect, class,
};
use skillrt_safety::{Cut, Ending, Run, StopReport, Trip};

use crate::frame::{Frame, Place};
use crate::halt::{Failure, Halt};
use crate::resume::Resumer;
use crate::session::{Bound, Session};
use crate::stop_record::{stop_record, timeline, trip_record, wait_record};
use crate::{Outcome, RunRequest, Setup};

pub(crate) async fn run_to_end(setup: &Setup, request: &RunRequest, run: &Run, account: Account) -> Outcome {
    let resumer = Resumer::new(run);
    let mut session = Session::new(setup, request, &resumer, account);
    let skill = &request.skill;
    let author = skill.author.as_deref();
    let place = Place {
        depth: 1,
        author,
        authority: skill.authority,
        abandon_at: None,
        outer_bytes: 0,
        outer_overhead: 0,
    };
    let mut frame = Frame::new(&mut session, skill, place);
    let admitted = frame.admit();
    let time_limit = frame.session.bound.map(|bound| bound.length);
    let (mut result, was_cut) = match admitted {
        Ok(()) => frame.run_as_root().await,
        Err(halt) => (failed_whole(request, &halt), false),
    };
    session.memory.keep_result(&mut result);

    if !was_cut && result.errors.is_empty() && session.uncertain.is_empty() {
        run.hold();
    }
    run.finish(Ending::Failed).await;

    let stops: Vec<_> = run.take_stops().iter().map(|report| session.stop_record(report)).collect();
    let interlock_trips = session.record_trips();
    if let Some(cut) = run.cut().or(was_cut.then_some(Cut::Deadline)) {
        result.deadline_exceeded = cut == Cut::Deadline;
        result.errors.extend(session.cut_error(cut));
    }
    for stop in stops.iter().filter(|stop| stop.confirmed == Some(false)) {
        result.errors.push(session.unconfirmed(&stop.connector));
    }
    result.uncertain_effects = session.uncertain;
    result.safety_stops = stops.iter().map(|stop| SafetyStop { timeline: None, ..stop.clone() }).collect();

    let (started_at_ms, duration) = (session.pace.started_at_ms, run.safety().now() - session.pace.started);
    let (ops, ops_omitted) = session.log.into_trace(&skill.program, started_at_ms);
    let (armed, memory) = (session.armed, session.memory.account);
    Outcome {
        result,
        ops,
        ops_omitted,
        stops,
        interlock_trips,
        wait_readings: session.waits.into_trace(&setup.environment),
        armed,
        started_at_ms,
        duration,
        time_limit,
        memory,
    }
}

impl Frame<'_, '_> {
    /// Binds the inputs and starts the clock.
    fn admit(&mut self) -> Result<(), Halt> {
        let Session { setup, request, .. } = *self.session;
        if setup.policy.ceiling.is_none() && setup.connectors.has_actuator() {
            let message = "an actuator is wired and there is no ceiling on runs, so nothing runs: set \
                           SKILLSCRIPT_MAX_DEADLINE_SECONDS, or `maxDeadlineSeconds` in skillscript.config.json";
            return Err(Failure::new("Error", message).refused());
        }
        let ceiling = setup.policy.ceiling.map(|length| Bound { length, origin: "the operator's ceiling" });
        let asked = request.ceiling.map(|length| Bound { length, origin: "the caller's limit" });
        let bounds = [self.begin(&request.inputs)?, asked, ceiling];
        let bound = bounds.into_iter().flatten().min_by_key(|bound| bound.length);
        // The root's scope is never left: `Run::finish` ends it.
        _ = self.session.enter(self.session.pace.started, bound);
        Ok(())
    }

    /// Returns the result so far, and whether the run was cut.
    async fn run_as_root(mut self) -> (RunResult, bool) {
        let walked = self.run_targets().await;
        self.session.run.finish(self.ending(&walked)).await;
        self.session.relax().await;
        let mut was_cut = walked.is_err() || self.session.run.cut().is_some();

        self.session.pace.refresh();
        let mut receipts = RunDetails::default();
        let outputs = match self.render() {
            Ok(outputs) if was_cut => outputs,
            Ok(outputs) => match self.deliver(&outputs, &mut receipts).await {
                Err(halt) if halt.failure().is_some() => return (self.into_failure(&halt), false),
                delivered => {
                    was_cut = delivered.is_err();
                    outputs
                }
            },
            // The template may well name what the cut op never bound.
            Err(halt) if was_cut || halt.failure().is_none() => {
                was_cut = true;
                Vec::new()
            }
            Err(halt) => return (self.into_failure(&halt), false),
        };
        (self.into_result(outputs, receipts), was_cut)
    }

    /// The result of a run that got as far as its output, and failed there. If it moved a machine, what led up
    /// to that is kept; if not, programs expect one error and nothing else.
    fn into_failure(mut self, halt: &Halt) -> RunResult {
        let mut result = failed_whole(self.session.request, halt);
        if self.session.armed {
            self.errors.append(&mut result.errors);
            return self.into_result(Vec::new(), RunDetails::default());
        }
        for error in &mut result.errors {
            error.inner_cause = self.errors.first().map(|cause| cause.message.clone());
        }
        result
    }
}

fn failed_whole(request: &RunRequest, halt: &Halt) -> RunResult {
    RunResult {
        skill_name: request.skill.stored_as.clone().map_or(SkillName::Unknown, SkillName::Named),
        errors: halt
            .failure()
            .map(|failure| failure.record("(root)", Some("execute_skill")))
            .into_iter()
            .collect(),
        mechanical: request.mechanical,
        ..RunResult::default()
    }
}

impl Session<'_> {
    /// `None` for an unconfirmed stop, which has an error whatever cut the run.
    fn cut_error(&mut self, cut: Cut) -> Option<RunError> {
        let name = |actuator| self.run.safety().actuator_name(actuator);
        let cause = |actuator| {
            self.run
                .safety()
                .last_cause(actuator)
                .map_or(String::new(), |it| self.setup.environment.masked(format!(": {it}")))
        };
        let (class, message) = match cut {
            Cut::StopUnconfirmed(_) => return None,
            Cut::Interlock(_) => return self.run.trip().map(|trip| self.interlock_error(&trip)),
            Cut::Deadline => (class::DEADLINE_EXCEEDED, self.deadline_message()),
            Cut::Estop => {
                let message = "the e-stop is engaged, or was after this run was accepted; `skillrt estop --release` \
                               releases it";
                (class::EMERGENCY_STOP, message.into())
            }
            Cut::Cancelled => (class::RUN_CANCELLED, RunError::CANCELLED_ON_REQUEST.into()),
            Cut::Shutdown => (class::RUN_CANCELLED, "the runtime was told to exit".into()),
            Cut::GuardLost => {
                (class::RUN_CANCELLED, "the guard process died while an actuator was armed".into())
            }
            Cut::Preempted(id) => {
                (class::RUN_CANCELLED, format!("a run of higher priority took `{}`", name(id)))
            }
            Cut::LinkLost(id) => (
                class::RUN_CANCELLED,
                format!("the link to `{}` was lost while armed{}", name(id), cause(id)),
            ),
            Cut::DeviceStopped(id) => {
                (class::RUN_CANCELLED, format!("`{}` stopped by itself{}", name(id), cause(id)))
            }
            Cut::DeviceFault(id) => {
                (class::DEVICE_FAULT, format!("`{}` reported a fault{}", name(id), cause(id)))
            }
        };
        Some(self.run_error(class, message))
    }

    fn interlock_error(&mut self, trip: &Trip) -> RunError {
        let message = self.setup.environment.masked(self.run.safety().describe_trip(trip));
        let cure = "Clear the cause, and run the skill again. `skillrt status` shows each interlock.";
        RunError { remediation: Some(cure.into()), ..self.run_error(class::INTERLOCK_TRIPPED, message) }
    }

    /// Lists the run's trips. What went wrong in a resumption goes to the run's error and its uncertain effects.
    fn record_trips(&mut self) -> Vec<InterlockTrip> {
        let (record, safety, started) = (self.resumer.take_record(), self.run.safety(), self.pace.started);
        let masked = |text| self.setup.environment.masked(text);
        let mut trips: Vec<_> = record.waits.iter().map(|wait| wait_record(safety, wait, started)).collect();
        match record.failure {
            Some(failure) => self.overtaken = Some(masked(failure)),
            None => trips.extend(self.run.trip().map(|trip| trip_record(safety, &trip, started))),
        }
        for trip in &mut trips {
            trip.reading = trip.reading.take().map(masked);
        }
        self.uncertain.extend(record.unanswered.into_iter().map(|op| UncertainEffect::issued("$", op)));
        trips
    }

    fn deadline_message(&self) -> String {
        let waiting = self.run.suspension().map_or(String::new(), |trip| {
            format!(
                ", while it waited: {}",
                self.setup.environment.masked(self.run.safety().describe_trip(&trip))
            )
        });
        let missing = self.missing_fields.as_ref().map_or(String::new(), |fields| format!("; {fields}"));
        match self.bound {
            Some(Bound { length, origin }) => {
                format!("the run was cut at its deadline of {length:?} ({origin}){waiting}{missing}")
            }
            None => format!("the run was cut at its deadline{waiting}{missing}"),
        }
    }

    fn unconfirmed(&mut self, actuator: &str) -> RunError {
        let reason = "stop not confirmed, outcome uncertain".to_owned();
        self.uncertain
            .push(UncertainEffect { reason, ..UncertainEffect::issued("$", format!("{actuator}.stop")) });
        let heard =
            self.setup.connectors.get(actuator).map(|entry| quote_last_heard(entry.connector.as_ref()));
        let heard = self.setup.environment.masked(heard.unwrap_or_default());
        let message = format!("`{actuator}` did not confirm its stop, and may still be moving{heard}");
        let cure = "Make the machine safe by hand, then check its link. It takes no command until it confirms a stop.";
        RunError { remediation: Some(cure.into()), ..self.run_error(class::STOP_UNCONFIRMED, message) }
    }

    fn run_error(&mut self, class: &str, message: String) -> RunError {
        let inner_cause = self.overtaken.take();
        RunError { inner_cause, ..RunError::new("run", self.cut_op.unwrap_or("?"), class, message) }
    }

    fn stop_record(&self, report: &StopReport) -> SafetyStop {
        SafetyStop {
            timeline: Some(timeline(report, self.pace.started)),
            ..stop_record(self.run.safety(), report)
        }
    }
}
