//! A stop, as results and traces hold it.

use std::time::Instant;

use skillrt_contracts::run::{SafetyStop, StopReason, StopTimeline};
use skillrt_safety::{self as safety, Safety, StopReport};

/// The record of a stop, with no timeline.
pub fn stop_record(safety: &Safety, report: &StopReport) -> SafetyStop {
    SafetyStop {
        connector: safety.actuator_name(report.actuator).to_string(),
        reason: match report.reason {
            safety::StopReason::RunEnd => StopReason::RunEnd,
            safety::StopReason::Requested => StopReason::Requested,
            safety::StopReason::Deadline => StopReason::Deadline,
            safety::StopReason::Timeout => StopReason::Timeout,
            safety::StopReason::Error => StopReason::Error,
            safety::StopReason::Cancelled => StopReason::Cancelled,
            safety::StopReason::Preempted => StopReason::Preempted,
            safety::StopReason::Estop => StopReason::Estop,
            safety::StopReason::Shutdown => StopReason::Shutdown,
            safety::StopReason::LinkLost => StopReason::LinkLost,
        },
        confirmed: report.confirmed,
        latency_ms: confirmed_at(report).or(report.written_at).map(|at| ms_between(report.due_at, at)),
        timeline: None,
    }
}

/// The moments of a stop, in a run whose clock `started` then.
pub(crate) fn timeline(report: &StopReport, started: Instant) -> StopTimeline {
    let offset = |at| ms_between(started, at);
    StopTimeline {
        armed_ms: report.armed_at.map(offset),
        cut_ms: offset(report.due_at),
        written_ms: report.written_at.map(offset),
        confirmed_ms: confirmed_at(report).map(offset),
    }
}

fn confirmed_at(report: &StopReport) -> Option<Instant> {
    (report.confirmed == Some(true)).then_some(report.settled_at)
}

fn ms_between(from: Instant, to: Instant) -> f64 {
    to.saturating_duration_since(from).as_micros() as f64 / 1e3
}
