//! Counters since the start, and the text that Prometheus scrapes.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{Display, Write};
use std::sync::Mutex;

use skillrt_contracts::run::StopReason;
use skillrt_contracts::trace::{Outcome, TraceRecord};

use super::status::{ActuatorState, InterlockState, LinkState, Status};
use crate::home::lock;
use crate::runs::observers::Observer;
use crate::runs::{Rejection, RunState};

/// The upper bounds of the stop latency's buckets, in seconds.
const BUCKETS: [f64; 10] = [0.000_25, 0.001, 0.002_5, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, f64::INFINITY];

/// No label comes from a skill or an event, so the number of series is bounded.
#[derive(Default)]
pub(crate) struct Counters(Mutex<Counts>);

#[derive(Clone, Default)]
struct Counts {
    runs: BTreeMap<Outcome, u64>,
    rejections: BTreeMap<&'static str, u64>,
    duplicates: u64,
    stops: HashMap<(StopReason, Option<bool>), u64>,
    stops_within: [u64; BUCKETS.len()],
    stop_seconds: f64,
}

impl Observer for Counters {
    fn run_ended(&self, trace: &TraceRecord) {
        let mut counts = lock(&self.0);
        *counts.runs.entry(trace.outcome()).or_default() += 1;
        for stop in &trace.safety_stops {
            *counts.stops.entry((stop.reason, stop.confirmed)).or_default() += 1;
            if let Some(seconds) = stop.latency_ms.map(|latency| latency / 1e3) {
                counts.stop_seconds += seconds;
                let holding =
                    counts.stops_within.iter_mut().zip(BUCKETS).filter(|(_, bound)| seconds <= *bound);
                holding.for_each(|(count, _)| *count += 1);
            }
        }
    }

    fn run_refused(&self, rejection: &Rejection) {
        *lock(&self.0).rejections.entry(rejection.code()).or_default() += 1;
    }

    fn event_repeated(&self) {
        lock(&self.0).duplicates += 1;
    }
}

impl Counters {
    /// The body of `GET /metrics`, in Prometheus's text format.
    pub(crate) fn page(&self, status: &Status) -> String {
        let counts = lock(&self.0).clone();
        let mut page = Page::default();
        page.counts(&counts);
        page.status(status);
        page.interlocks(status);
        page.text
    }
}

#[derive(Default)]
struct Page {
    text: String,
    /// The metric whose samples are being written.
    name: &'static str,
}

impl Page {
    fn counts(&mut self, counts: &Counts) {
        self.metric("runs_total", "counter", "Runs that have ended.");
        for outcome in
            [Outcome::Clean, Outcome::Errored, Outcome::DeadlineExceeded, Outcome::UncertainEffects]
        {
            self.sample("", &[("outcome", &outcome)], counts.runs.get(&outcome).unwrap_or(&0));
        }
        self.metric("rejections_total", "counter", "Triggers and requests that started no run.");
        counts.rejections.iter().for_each(|(reason, count)| self.sample("", &[("reason", reason)], count));
        self.metric("duplicate_events_total", "counter", "Events whose id had been seen.");
        self.sample("", &[], counts.duplicates);
        self.metric("stops_total", "counter", "Stops made for runs.");
        for ((reason, confirmed), count) in &counts.stops {
            let confirmed =
                confirmed.map_or("unconfirmable", |confirmed| if confirmed { "true" } else { "false" });
            self.sample("", &[("reason", reason), ("confirmed", &confirmed)], count);
        }
        self.metric(
            "stop_latency_seconds",
            "histogram",
            "From when a stop was due until it was confirmed or sent.",
        );
        for (bound, count) in BUCKETS.iter().zip(counts.stops_within) {
            self.sample("_bucket", &[("le", if bound.is_finite() { bound } else { &"+Inf" })], count);
        }
        self.sample("_sum", &[], counts.stop_seconds);
        self.sample("_count", &[], counts.stops_within[BUCKETS.len() - 1]);
    }

    fn status(&mut self, status: &Status) {
        self.metric("runs", "gauge", "Runs under way.");
        for (label, state) in [("waiting", RunState::Waiting), ("running", RunState::Running)] {
            self.sample(
                "",
                &[("state", &label)],
                status.runs.iter().filter(|run| run.state == state).count(),
            );
        }
        self.metric("estop", "gauge", "1 while the e-stop is engaged.");
        self.sample("", &[], u8::from(status.estop));
        self.metric("paused", "gauge", "1 while triggers are held.");
        self.sample("", &[], u8::from(status.paused));
        self.metric("faults", "gauge", "Faults that `skillrt status` lists.");
        self.sample("", &[], status.faults.len());
        self.metric("records_not_stored_total", "counter", "Records that the trace database lost.");
        self.sample("", &[], status.not_stored);
        self.metric("link_up", "gauge", "1 while a link that is kept open is up.");
        for each in status.connectors.iter().filter(|each| each.link != LinkState::Idle) {
            self.sample("", &[("connector", &each.name)], u8::from(each.link == LinkState::Up));
        }
        self.metric("actuator_faulted", "gauge", "1 while an actuator has not confirmed its stop.");
        for (name, actuator) in
            status.connectors.iter().filter_map(|each| Some((&each.name, each.actuator.as_ref()?)))
        {
            self.sample("", &[("connector", name)], u8::from(actuator.state == ActuatorState::Faulted));
        }
    }

    fn interlocks(&mut self, status: &Status) {
        use InterlockState::{Clear, Clearing, Tripped, Unread};
        self.metric("interlock_state", "gauge", "1 for the state that an interlock is in.");
        for each in &status.interlocks {
            for state in [Clear, Tripped, Clearing, Unread] {
                self.sample(
                    "",
                    &[("interlock", &each.rule.name), ("state", &state)],
                    u8::from(each.state == state),
                );
            }
        }
        self.metric("interlock_trips_total", "counter", "Trips of an interlock.");
        status
            .interlocks
            .iter()
            .for_each(|each| self.sample("", &[("interlock", &each.rule.name)], each.trips));
        self.metric("runs_suspended", "gauge", "Running runs that wait for an interlock to clear.");
        self.sample("", &[], status.runs.iter().filter(|run| run.suspended_by.is_some()).count());
    }

    fn metric(&mut self, name: &'static str, kind: &str, help: &str) {
        self.name = name;
        let _ = writeln!(self.text, "# HELP skillrt_{name} {help}\n# TYPE skillrt_{name} {kind}");
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &dyn Display)], value: impl Display) {
        let escaped = |text: String| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let labels: Vec<_> =
            labels.iter().map(|(key, text)| format!("{key}=\"{}\"", escaped(text.to_string()))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        let _ = writeln!(self.text, "skillrt_{}{suffix}{labels} {value}", self.name);
    }
}
