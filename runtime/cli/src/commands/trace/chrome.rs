//! A run in Chrome's Trace Event format, which Perfetto opens.

use serde_json::{Value, json};
use skillrt_host::contracts::trace::TraceRecord;
use skillrt_host::diagnostics::timeline::Timeline;

pub(super) fn events(trace: &TraceRecord, timeline: &Timeline) -> Value {
    let process = format!("{} {}", trace.skill_name, trace.trace_id);
    let mut tracks = Tracks::default();
    tracks.events.push(json!({ "ph": "M", "pid": 1, "name": "process_name", "args": { "name": process } }));
    let about =
        json!({ "outcome": trace.outcome(), "errors": trace.errors, "ops_omitted": timeline.ops_omitted });
    tracks.span("run", &trace.skill_name, (0.0, timeline.end_ms), about);
    timeline.deadline_ms.into_iter().for_each(|ms| tracks.instant("deadline", ms));

    let mut ops: Vec<_> = timeline.ops.iter().collect();
    ops.sort_by(|a, b| a.start_ms.total_cmp(&b.start_ms));
    for op in ops {
        let about = json!({ "target": op.target, "errored": op.errored });
        tracks.span("ops", &op.label, (op.start_ms, op.end_ms), about);
    }
    for stop in &timeline.stops {
        if let Some(armed_ms) = stop.armed_ms {
            tracks.span(&stop.connector, "armed", (armed_ms, stop.cut_ms), json!({}));
        }
        tracks.instant(&format!("cut: {} ({})", stop.connector, stop.reason), stop.cut_ms);
        let name = match stop.confirmed {
            Some(true) => "stop, confirmed",
            Some(false) => "stop, NOT CONFIRMED",
            None => "stop, sent",
        };
        tracks.span(&stop.connector, name, (stop.cut_ms, stop.end_ms()), json!(stop));
    }
    for trip in &timeline.trips {
        tracks.instant(&format!("trip: {} ({})", trip.interlock, trip.cause), trip.at_ms);
        if trip.waited_ms.is_some() {
            let track = format!("interlock {}", trip.interlock);
            tracks.span(&track, "waiting", (trip.at_ms, trip.end_ms()), json!(trip));
        }
    }
    json!({ "traceEvents": tracks.events, "displayTimeUnit": "ms", "otherData": { "version": 1 } })
}

/// Slices on one track must nest, which times that are rounded to the millisecond may not. So none is put on a track
/// until the one before has ended.
#[derive(Default)]
struct Tracks {
    /// Each track's name, and when its last slice ends.
    busy_until: Vec<(String, u64)>,
    events: Vec<Value>,
}

impl Tracks {
    fn span(&mut self, track: &str, name: &str, (from_ms, to_ms): (f64, f64), args: Value) {
        let (from, to) = (micros(from_ms), micros(to_ms.max(from_ms)));
        let free = self.busy_until.iter().position(|(name, until)| name == track && *until <= from);
        let index = free.unwrap_or(self.busy_until.len());
        if free.is_none() {
            self.busy_until.push((track.to_owned(), 0));
            let named = json!({ "name": track });
            self.events
                .push(json!({ "ph": "M", "pid": 1, "tid": index + 1, "name": "thread_name", "args": named }));
        }
        self.busy_until[index].1 = to;
        self.events.push(json!({
            "ph": "X", "pid": 1, "tid": index + 1, "cat": track, "name": name, "ts": from, "dur": to - from, "args": args,
        }));
    }

    fn instant(&mut self, name: &str, at_ms: f64) {
        self.events
            .push(json!({ "ph": "i", "s": "p", "pid": 1, "tid": 1, "name": name, "ts": micros(at_ms) }));
    }
}

fn micros(ms: f64) -> u64 {
    (ms * 1e3).round() as u64
}
