//! The robot's speed over time, in block characters.

use std::time::{Duration, Instant};

use skillrt_sim::State;

use crate::output::{Span, Tone};

const COLUMNS: usize = 64;
const COLUMNS_TO_A_TICK: usize = 20;
const ROWS: usize = 4;
/// The speed at the top of the chart, in metres a second.
const TOP: f64 = 0.8;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// The width of the speed axis, with its labels.
const MARGIN: usize = 12;

/// A labelled instant, shown on a line of its own under the chart.
pub(super) struct Mark {
    pub at: Instant,
    pub tone: Tone,
    pub label: String,
}

/// Draws from the first of `motion`, which holds the robot at each change of its motors' power, for the time `span`.
pub(super) fn draw(motion: &[State], span: Duration, marks: &[Mark]) -> Vec<Vec<Span>> {
    let Some(start) = motion.first() else { return Vec::new() };
    let step = span / COLUMNS as u32;
    let sample = |column: usize| {
        let at = start.at + step * column as u32 + step / 2;
        motion.iter().rfind(|state| state.at <= at).unwrap_or(start).advanced_to(at)
    };
    let samples: Vec<State> = (0..COLUMNS).map(sample).collect();
    let rows = (0..ROWS).rev().map(|row| draw_row(row, &samples));
    rows.chain([vec![Tone::Faint.on(time_axis(step))]])
        .chain(marks.iter().map(|mark| draw_mark(mark, start.at, step)))
        .collect()
}

/// While the robot only coasts, its speed is drawn faintly.
fn draw_row(row: usize, samples: &[State]) -> Vec<Span> {
    let block = |state: &State| {
        let eighths = (state.speed() / TOP * (ROWS * 8) as f64).round() as usize;
        EIGHTHS[eighths.saturating_sub(row * 8).min(8)]
    };
    let axis = if row == ROWS - 1 { format!("{TOP} m/s ┤") } else { "│".to_owned() };
    let drawn = samples.iter().rposition(|state| block(state) != ' ').map_or(0, |last| last + 1);
    let stretches = samples[..drawn].chunk_by(|a, b| a.power.is_on() == b.power.is_on()).map(|stretch| {
        let tone = if stretch[0].power.is_on() { Tone::Warning } else { Tone::Faint };
        tone.on(stretch.iter().map(block).collect::<String>())
    });
    [Tone::Faint.on(format!("{axis:>MARGIN$}"))].into_iter().chain(stretches).collect()
}

fn time_axis(step: Duration) -> String {
    let ticks = (COLUMNS_TO_A_TICK..COLUMNS).step_by(COLUMNS_TO_A_TICK).map(|column| {
        format!("{:─>COLUMNS_TO_A_TICK$}", format!(" {:.1} s ┘", (step * column as u32).as_secs_f64()))
    });
    format!(
        "{:>MARGIN$}{}",
        "0 └",
        ticks.collect::<String>().replacen('┘', "┴", COLUMNS / COLUMNS_TO_A_TICK - 1)
    )
}

/// The label stands before the arrow if there is room, and otherwise after it.
fn draw_mark(Mark { at, tone, label }: &Mark, start: Instant, step: Duration) -> Vec<Span> {
    let column = (at.saturating_duration_since(start).div_duration_f64(step).round() as usize).min(COLUMNS);
    let arrow = MARGIN + column.saturating_sub(1);
    vec![tone.on(match label.chars().count() + 4 <= arrow {
        true => format!("{:>arrow$}▲", format!("{label} ")),
        false => format!("{:arrow$}▲ {label}", ""),
    })]
}
