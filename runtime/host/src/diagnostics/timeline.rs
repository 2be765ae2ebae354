//! One run against its deadline, as `skillrt trace` and the dashboard both draw it.

use serde::Serialize;
use skillrt_contracts::run::{InterlockTrip, SafetyStop, StopReason, TraceOp, TripCause};
use skillrt_contracts::trace::TraceRecord;

/// A deadline further off than this many times the run's length is left off the axis, which it would crush.
const DEADLINE_REACH: f64 = 4.0;

/// Every time is in milliseconds after the run's clock started.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Timeline {
    /// How long the run waited, for its turn and its links, before that.
    pub waited_ms: f64,
    /// When it ended.
    pub end_ms: f64,
    /// When it had to have ended.
    pub deadline_ms: Option<f64>,
    /// The length of an axis that shows all that happened, and the deadline if that is near. Never zero.
    pub axis_ms: f64,
    /// The ops that the trace kept, in its order.
    pub ops: Vec<OpSpan>,
    /// How many it left out.
    pub ops_omitted: u64,
    /// Each stop, with the motion that it ended.
    pub stops: Vec<StopSpan>,
    /// Each trip of an interlock that suspended or ended the run.
    pub trips: Vec<TripSpan>,
}

/// One trip of an interlock, and the run's wait for it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TripSpan {
    /// The interlock.
    pub interlock: String,
    /// What tripped it, in words that quote the reading. It may hold any character.
    pub cause: String,
    /// When it stopped the run.
    pub at_ms: f64,
    /// How long the run was suspended, if it was.
    pub waited_ms: Option<f64>,
    /// Whether the run went on afterwards.
    pub resumed: bool,
}

/// One op. Traces keep its times to the millisecond.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct OpSpan {
    /// The op, much as it was written, such as `$ base.drive speed=${V}`. It may hold any character.
    pub label: String,
    /// The target that holds it.
    pub target: String,
    /// When it began.
    pub start_ms: f64,
    /// When it ended.
    pub end_ms: f64,
    /// Whether it ended in an error.
    pub errored: bool,
}

/// One actuator, from its arming to the answer to its stop.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct StopSpan {
    /// The actuator.
    pub connector: String,
    /// Why it was stopped.
    pub reason: StopReason,
    /// Whether the device confirmed in time; `None` where it cannot confirm.
    pub confirmed: Option<bool>,
    /// When the run armed it, if it did and that is known.
    pub armed_ms: Option<f64>,
    /// When the stop became due. For a stop made after a crash, the run's end.
    pub cut_ms: f64,
    /// When the stop was written, if it was.
    pub written_ms: Option<f64>,
    /// When the device confirmed it, if it did.
    pub confirmed_ms: Option<f64>,
}

impl Timeline {
    /// Lays out a trace.
    pub fn of(trace: &TraceRecord) -> Self {
        let origin = trace.started_at_ms.unwrap_or(trace.fired_at_ms);
        let waited_ms = origin.saturating_sub(trace.fired_at_ms) as f64;
        let run_ms = (trace.duration_ms as f64 - waited_ms).max(0.0);
        let ops: Vec<_> = trace.ops.iter().map(|op| OpSpan::of(op, origin)).collect();
        let stops: Vec<_> = trace.safety_stops.iter().map(|stop| StopSpan::of(stop, run_ms)).collect();
        let trips: Vec<_> = trace.interlock_trips.iter().map(TripSpan::of).collect();
        let ends = ops.iter().map(|op| op.end_ms).chain(stops.iter().map(StopSpan::end_ms));
        let end_ms = ends.chain(trips.iter().map(TripSpan::end_ms)).fold(run_ms, f64::max);
        let near_deadline = trace.deadline_ms.filter(|deadline| *deadline <= end_ms * DEADLINE_REACH);
        let axis_ms = end_ms.max(near_deadline.unwrap_or(0.0)).max(1.0);
        let (deadline_ms, ops_omitted) = (trace.deadline_ms, trace.ops_omitted);
        Self { waited_ms, end_ms, deadline_ms, axis_ms, ops, ops_omitted, stops, trips }
    }
}

impl OpSpan {
    fn of(op: &TraceOp, origin: u64) -> Self {
        let start_ms = op.started_at_ms.saturating_sub(origin) as f64;
        Self {
            label: label(op),
            target: op.target.to_string(),
            start_ms,
            end_ms: start_ms + op.duration_ms as f64,
            errored: op.errored,
        }
    }
}

/// A trace keeps an op's kind and connector apart from its text.
fn label(TraceOp { op_kind, body, connector, .. }: &TraceOp) -> String {
    match connector.as_deref() {
        Some(connector) if connector != "primary" => format!("{op_kind} {connector}.{body}"),
        _ if body.starts_with(&**op_kind) => body.to_string(),
        _ => format!("{op_kind} {body}"),
    }
}

impl StopSpan {
    fn of(stop: &SafetyStop, run_ms: f64) -> Self {
        let moments = stop.timeline.as_ref();
        Self {
            connector: stop.connector.clone(),
            reason: stop.reason,
            confirmed: stop.confirmed,
            armed_ms: moments.and_then(|moments| moments.armed_ms),
            cut_ms: moments.map_or(run_ms, |moments| moments.cut_ms),
            written_ms: moments.and_then(|moments| moments.written_ms),
            confirmed_ms: moments.and_then(|moments| moments.confirmed_ms),
        }
    }

    /// The last moment that is known of the stop.
    pub fn end_ms(&self) -> f64 {
        self.confirmed_ms.or(self.written_ms).unwrap_or(self.cut_ms)
    }
}

impl TripSpan {
    fn of(trip: &InterlockTrip) -> Self {
        let reading = trip.reading.as_deref().unwrap_or_default();
        let cause = match trip.cause {
            TripCause::Unreadable => format!("its reading cannot be used: {reading}"),
            TripCause::LinkLost => format!("the link to its sensor was lost: {reading}"),
            TripCause::Stale => "its last reading was too old".to_owned(),
            TripCause::Missing => "its sensor had given no reading".to_owned(),
            _ => format!("the reading was {reading}"),
        };
        let InterlockTrip { at_ms, waited_ms, resumed, .. } = *trip;
        Self { interlock: trip.interlock.clone(), cause, at_ms, waited_ms, resumed }
    }

    /// When the wait ended, or the trip itself if there was none.
    pub fn end_ms(&self) -> f64 {
        self.at_ms + self.waited_ms.unwrap_or(0.0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn cut_run(deadline_ms: f64) -> TraceRecord {
        let op = json!({
            "op_kind": "$", "target": "go", "body": "sleep ms=900", "connector": "clock",
            "started_at_ms": 1042, "duration_ms": 248, "errored": true,
        });
        let moments = json!({ "armed_ms": 0.5, "cut_ms": 250.0, "written_ms": 250.1, "confirmed_ms": 252.5 });
        let stop =
            json!({ "connector": "base", "reason": "deadline", "confirmed": true, "timeline": moments });
        serde_json::from_value(json!({
            "version": 1, "trace_id": "t", "skill_name": "s", "skill_version": "v",
            "trigger": { "source": "cli", "name": "", "fired_at_ms": 1000 },
            "ops": [op], "emissions": [], "outputs": {}, "errors": [], "safety_stops": [stop],
            "fired_at_ms": 1000, "started_at_ms": 1040, "deadline_ms": deadline_ms,
            "completed_at_ms": 1292, "duration_ms": 292,
        }))
        .unwrap()
    }

    #[test]
    fn times_count_from_the_start_of_the_runs_clock() {
        let timeline = Timeline::of(&cut_run(300.0));
        assert_eq!((timeline.waited_ms, timeline.end_ms, timeline.axis_ms), (40.0, 252.5, 300.0));
        assert_eq!(timeline.ops[0].label, "$ clock.sleep ms=900");
        assert_eq!((timeline.ops[0].start_ms, timeline.ops[0].end_ms), (2.0, 250.0));
        assert_eq!((timeline.stops[0].armed_ms, timeline.stops[0].cut_ms), (Some(0.5), 250.0));
    }

    #[test]
    fn a_distant_deadline_does_not_crush_the_axis() {
        let timeline = Timeline::of(&cut_run(60_000.0));
        assert_eq!((timeline.deadline_ms, timeline.axis_ms), (Some(60_000.0), 252.5));
    }
}
