//! Stops and interlock trips, as results and traces hold them.

use std::time::Instant;

use skillrt_contracts::run::{InterlockTrip, SafetyStop, StopReason, StopTimeline, TripCause};
use skillrt_safety::{self as safety, Safety, StopReport, Trip};

use crate::resume::Wait;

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
            safety::StopReason::Interlock => StopReason::Interlock,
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

/// The record of a trip, in a run whose clock `started` then.
pub(crate) fn trip_record(safety: &Safety, trip: &Trip, started: Instant) -> InterlockTrip {
    InterlockTrip {
        interlock: safety.interlock_name(trip.interlock).to_string(),
        cause: match trip.cause {
            safety::TripCause::Violated => TripCause::Violated,
            safety::TripCause::Unreadable => TripCause::Unreadable,
            safety::TripCause::LinkLost => TripCause::LinkLost,
            safety::TripCause::Stale => TripCause::Stale,
            safety::TripCause::Missing => TripCause::Missing,
        },
        reading: (!trip.quote.is_empty()).then(|| trip.quote.to_string()),
        at_ms: ms_between(started, trip.at),
        waited_ms: None,
        resumed: false,
    }
}

/// The same for a trip that the run waited for.
pub(crate) fn wait_record(safety: &Safety, wait: &Wait, started: Instant) -> InterlockTrip {
    let waited_ms = Some(ms_between(wait.trip.at, wait.ended_at));
    InterlockTrip { waited_ms, resumed: wait.resumed, ..trip_record(safety, &wait.trip, started) }
}

fn confirmed_at(report: &StopReport) -> Option<Instant> {
    (report.confirmed == Some(true)).then_some(report.settled_at)
}

fn ms_between(from: Instant, to: Instant) -> f64 {
    to.saturating_duration_since(from).as_micros() as f64 / 1e3
}
