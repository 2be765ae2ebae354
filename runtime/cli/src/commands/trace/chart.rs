//! A run in block characters: a row for each op, each stop and each trip, on one axis with the deadline.

use skillrt_host::diagnostics::timeline::{OpSpan, StopSpan, Timeline, TripSpan};

use super::{abridge, time};
use crate::output::{self, Line, Span, Tone};

const OPS_AT_EACH_END: usize = 12;
const STOPS_AT_EACH_END: usize = 4;
/// Room for the longest of the notes that follow the bars.
const NOTE_WIDTH: usize = "  123.456 s failed".len();
const LEAST_BAR_WIDTH: usize = 20;

pub(super) fn draw(timeline: &Timeline, width: usize, all: bool) -> Vec<Line> {
    if timeline.ops.is_empty() && timeline.stops.is_empty() && timeline.trips.is_empty() {
        return Vec::new();
    }
    let labels = timeline.ops.iter().map(|op| output::columns(&op.label));
    let labels = labels.chain(timeline.stops.iter().map(|stop| output::columns(&armed_label(stop))));
    let labels = labels.chain(timeline.trips.iter().map(|trip| output::columns(&trip_label(trip))));
    let label_width = labels.max().unwrap_or(0).min(width * 2 / 5);
    let bar_width = width.saturating_sub(label_width + 2 + NOTE_WIDTH).max(LEAST_BAR_WIDTH);
    let chart = Chart { timeline, label_width, bar_width };

    // A trace lists a block after the ops inside it.
    let mut ops: Vec<_> = timeline.ops.iter().collect();
    ops.sort_by(|a, b| a.start_ms.total_cmp(&b.start_ms));
    let mut lines = vec![chart.axis()];
    lines.extend(rows(&ops, OPS_AT_EACH_END, all, "ops", |op| chart.op(op)));
    lines.extend((timeline.ops_omitted > 0).then(|| {
        vec![
            Tone::Faint
                .on(format!("({} ops from the middle of the run were not kept)", timeline.ops_omitted)),
        ]
    }));
    lines.extend(rows(&timeline.stops, STOPS_AT_EACH_END, all, "stops", |stop| chart.stop(stop)));
    lines.extend(rows(&timeline.trips, STOPS_AT_EACH_END, all, "trips", |trip| chart.trip(trip)));
    lines.extend(chart.legend());
    lines
}

fn rows<T>(items: &[T], each_end: usize, all: bool, what: &str, row: impl Fn(&T) -> Line) -> Vec<Line> {
    let (first, hidden, last) = abridge(items, each_end, all);
    let gap = (hidden > 0).then(|| vec![Tone::Faint.on(format!("({hidden} more {what}; --all shows them)"))]);
    first.iter().map(&row).chain(gap).chain(last.iter().map(&row)).collect()
}

fn armed_label(stop: &StopSpan) -> String {
    format!("{} {}", stop.connector, if stop.armed_ms.is_some() { "armed" } else { "stop" })
}

fn trip_label(trip: &TripSpan) -> String {
    format!("{} tripped", trip.interlock)
}

struct Chart<'a> {
    timeline: &'a Timeline,
    label_width: usize,
    bar_width: usize,
}

type Cell = (Tone, char);

impl Chart<'_> {
    /// The last two columns are kept for the answer to a stop that is made at the very end.
    fn column(&self, ms: f64) -> usize {
        let last = (self.bar_width - 3) as f64;
        (ms / self.timeline.axis_ms * last).round().clamp(0.0, last) as usize
    }

    fn deadline_column(&self) -> Option<usize> {
        self.timeline.deadline_ms.filter(|ms| *ms <= self.timeline.axis_ms).map(|ms| self.column(ms))
    }

    fn axis(&self) -> Line {
        let (end, axis_ms) = (self.column(self.timeline.axis_ms), self.timeline.axis_ms);
        let is_deadline = self.timeline.deadline_ms == Some(axis_ms);
        let label = format!(" {}{} ┐", if is_deadline { "deadline " } else { "" }, time(axis_ms));
        vec![Tone::Faint.on(format!(
            "{:margin$}0 {label:─>rest$}",
            "",
            margin = self.label_width + 2,
            rest = end - 1
        ))]
    }

    fn op(&self, op: &OpSpan) -> Line {
        let (from, tone) = (self.column(op.start_ms), if op.errored { Tone::Bad } else { Tone::Plain });
        let mut cells = self.blank();
        match self.column(op.end_ms) {
            to if to > from => cells[from..to].fill((tone, '█')),
            _ => cells[from] = (tone, '▏'),
        }
        let took = time(op.end_ms - op.start_ms);
        let note = if op.errored { Tone::Bad.on(took + " failed") } else { Tone::Faint.on(took) };
        self.row(Tone::Plain, &op.label, &cells, note)
    }

    fn stop(&self, stop: &StopSpan) -> Line {
        let (mut cells, cut) = (self.blank(), self.column(stop.cut_ms));
        let answered = self.column(stop.end_ms()).max(cut + 1);
        cells[stop.armed_ms.map_or(cut, |ms| self.column(ms)).min(cut)..cut].fill((Tone::Warning, '━'));
        cells[cut..answered].fill((Tone::Faint, '·'));
        cells[cut] = (Tone::Strong, '┫');
        cells[answered] = match stop.confirmed {
            Some(true) => (Tone::Good, '✓'),
            Some(false) => (Tone::Bad, '✗'),
            None => (Tone::Plain, '?'),
        };
        let moved = stop.armed_ms.map(|armed| time(stop.cut_ms - armed)).unwrap_or_default();
        self.row(Tone::Strong, &armed_label(stop), &cells, Tone::Faint.on(moved))
    }

    fn trip(&self, trip: &TripSpan) -> Line {
        let (mut cells, at) = (self.blank(), self.column(trip.at_ms));
        cells[at..self.column(trip.end_ms())].fill((Tone::Warning, '░'));
        cells[at] = (Tone::Bad, '!');
        let waited = trip.waited_ms.map(time).unwrap_or_default();
        self.row(Tone::Strong, &trip_label(trip), &cells, Tone::Faint.on(waited))
    }

    fn legend(&self) -> Option<Line> {
        let has = |confirmed| self.timeline.stops.iter().any(|stop| stop.confirmed == confirmed);
        let entries = [
            (!self.timeline.stops.is_empty(), "┫ cut"),
            (has(Some(true)), "✓ stop confirmed"),
            (has(Some(false)), "✗ not confirmed"),
            (has(None), "? stop sent"),
            (!self.timeline.trips.is_empty(), "! trip"),
            (self.timeline.trips.iter().any(|trip| trip.waited_ms.is_some()), "░ waiting"),
            (self.deadline_column().is_some(), "│ deadline"),
        ];
        let shown: Vec<_> =
            entries.into_iter().filter_map(|(is_drawn, entry)| is_drawn.then_some(entry)).collect();
        let margin = self.label_width + 2;
        (!shown.is_empty()).then(|| vec![Tone::Faint.on(format!("{:margin$}{}", "", shown.join("  ")))])
    }

    fn blank(&self) -> Vec<Cell> {
        let mut cells = vec![(Tone::Plain, ' '); self.bar_width];
        self.deadline_column().into_iter().for_each(|column| cells[column] = (Tone::Faint, '│'));
        cells
    }

    fn row(&self, tone: Tone, label: &str, cells: &[Cell], note: Span) -> Line {
        let stretches = cells.chunk_by(|a, b| a.0 == b.0);
        let bar = stretches.map(|cells| cells[0].0.on(cells.iter().map(|cell| cell.1).collect::<String>()));
        [tone.on(output::fit(label, self.label_width) + "  ")].into_iter().chain(bar).chain([note]).collect()
    }
}
