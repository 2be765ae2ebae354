//! How a run's end and the actuators' states are shown to people.

use skillrt_host::contracts::run::{RunError, RunResult, SafetyStop, Trigger, class};
use skillrt_host::contracts::trace::{Outcome, TraceRecord};
use skillrt_host::diagnostics::status::{ActuatorState, ActuatorStatus, InterlockState, LinkState, Status};
use skillrt_host::runs::{Executed, Repetition};

use crate::context::Context;
use crate::exit::Exit;
use crate::output::{self, Span, Table, Tone};

/// Prints what a run put out, and on standard error what went wrong. A run that is not clean exits with 1.
pub(crate) fn run(executed: &Executed, context: &Context) -> Exit {
    let result = &executed.result;
    context.print(result, |result| {
        match result.outputs.get("text").and_then(|text| text.as_str()).filter(|_| executed.has_template) {
            Some(text) => output::line(text),
            None => output::text(&result.transcript.iter().flat_map(|line| [line, "\n"]).collect::<String>()),
        }
        troubles(result);
        if let Some(run_id) = executed.run_id.as_ref().filter(|_| executed.traced && !result.is_clean()) {
            output::aside([Tone::Faint.on(format!("more: skillrt trace {run_id}"))]);
        }
    });
    if let Some((repetition, run_id)) = executed.repetition.zip(executed.run_id.as_ref()) {
        output::aside([Tone::Warning.on(match repetition {
            Repetition::Continues => {
                format!("The daemon repeats this skill. To end that: skillrt cancel {run_id}")
            }
            Repetition::Ended => {
                "The skill does not repeat, because of a cancel, a pause or the e-stop.".into()
            }
            Repetition::Once => {
                "The skill ran once. Only the daemon repeats a skill, and only a stored, approved one.".into()
            }
        })]);
    }
    Exit::success_if(result.is_clean())
}

fn troubles(result: &RunResult) {
    result.errors.iter().for_each(error);
    if !result.is_clean() {
        result.safety_stops.iter().for_each(stop);
    }
    for effect in &result.uncertain_effects {
        output::aside([Tone::Bad.on("uncertain: "), format!("{} ({})", effect.op, effect.reason).into()]);
    }
}

fn error(error: &RunError) {
    match error.class.as_str() {
        // These are diagnostics, each with a heading of its own.
        "LintFailureError" => output::aside([error.message.as_str().into()]),
        _ => output::error(describe(error)),
    }
    if let Some(remediation) = &error.remediation {
        output::aside([format!("  help: {remediation}").into()]);
    }
}

/// An error with its class, and with its place if it has one.
pub(crate) fn describe(error: &RunError) -> String {
    /// These concern the whole run, and no target.
    const ENDS_THE_RUN: [&str; 6] = [
        class::DEADLINE_EXCEEDED,
        class::EMERGENCY_STOP,
        class::INTERLOCK_TRIPPED,
        class::RUN_CANCELLED,
        class::DEVICE_FAULT,
        class::STOP_UNCONFIRMED,
    ];
    let RunError { target, op_kind, message, class, .. } = error;
    if target == "(root)" || ENDS_THE_RUN.contains(&class.as_str()) {
        let cause = error.inner_cause.as_ref().filter(|_| target != "(root)");
        format!("{message} ({class}){}", cause.map_or(String::new(), |cause| format!("\n  cause: {cause}")))
    } else {
        format!("in {target}, `{op_kind}`: {message} ({class})")
    }
}

pub(crate) fn cause(trigger: &Trigger) -> String {
    format!("{} {}", trigger.source, trigger.name).trim_end().to_owned()
}

pub(crate) fn outcome(run: &TraceRecord) -> Span {
    match run.outcome() {
        Outcome::Clean => Tone::Good.on(Outcome::Clean),
        Outcome::UncertainEffects if run.reconciled.is_some() => Tone::Warning.on("reconciled"),
        Outcome::UncertainEffects => Tone::Bad.on(Outcome::UncertainEffects),
        other => Tone::Warning.on(other),
    }
}

pub(crate) fn stop(stop: &SafetyStop) {
    let outcome = match (stop.confirmed, stop.latency_ms) {
        (Some(true), Some(latency)) => Tone::Good.on(format!("confirmed in {latency:.1} ms")),
        (Some(false), _) => Tone::Bad.on("NOT CONFIRMED"),
        _ => "sent".into(),
    };
    output::aside([format!("stop of {} ({}): ", stop.connector, stop.reason).into(), outcome]);
}

/// Prints how each actuator has answered an operator's stop.
pub(crate) fn stops(status: &Status) {
    let mut table = Table::default();
    for connector in &status.connectors {
        let Some(actuator) = &connector.actuator else { continue };
        let remark = match connector.link {
            _ if actuator.keeps_on_abort => Some("it is sent no stop (onAbort is \"keep\")".into()),
            LinkState::Up if actuator.confirms || actuator.state != ActuatorState::Stopped => None,
            LinkState::Up if actuator.skips_idle_stop => {
                Some(Tone::Warning.on("not confirmed: no stop is sent to it at rest (onAbort.idle)"))
            }
            LinkState::Up => Some(Tone::Warning.on("not confirmed: the device does not answer a stop")),
            _ => Some(link(&connector.link)),
        };
        table.row([format!("  {}", connector.name).into(), state(actuator)].into_iter().chain(remark));
    }
    table.print();
    if status.connectors.iter().all(|connector| connector.actuator.is_none()) {
        output::line("  No actuator is wired.");
    }
}

pub(crate) fn state(actuator: &ActuatorStatus) -> Span {
    match actuator.state {
        ActuatorState::Stopped if actuator.confirms => Tone::Good.on("stopped"),
        ActuatorState::Stopped if actuator.skips_idle_stop => "taken to be at rest".into(),
        ActuatorState::Stopped => "stop sent".into(),
        ActuatorState::Kept => "left as it is".into(),
        ActuatorState::Armed => Tone::Warning.on("armed"),
        ActuatorState::Held => Tone::Warning.on("held"),
        ActuatorState::Stopping => Tone::Warning.on("stopping"),
        ActuatorState::Faulted => Tone::Bad.on("FAULTED, may be moving"),
        _ => Tone::Warning.on("unknown"),
    }
}

pub(crate) fn interlock(state: InterlockState) -> Span {
    match state {
        InterlockState::Clear => Tone::Good.on(state),
        InterlockState::Tripped => Tone::Bad.on("TRIPPED"),
        _ => Tone::Warning.on(state),
    }
}

pub(crate) fn link(state: &LinkState) -> Span {
    match state {
        LinkState::Up => Tone::Good.on("up"),
        LinkState::Opening => Tone::Warning.on("opening"),
        LinkState::Down(reason) => Tone::Bad.on(format!("down: {reason}")),
        _ => Tone::Faint.on("not open"),
    }
}
