//! A first look: four runs of the starter skills, each drawn from the simulated robot's own motion.
//!
//! The demo does what a user would. It makes a home with `init`, and starts this same binary to `execute` each skill.

mod chart;
mod scratch_home;

use std::ops::Range;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::Value;
use skillrt_sim::State;

use self::chart::Mark;
use self::scratch_home::{Disturbance, Recording, ScratchHome};
use crate::context::Context;
use crate::exit::{Exit, Outcome};
use crate::output::{self, Span, Tone};

/// Drive a simulated robot with real skills, and watch it be stopped
///
/// It needs no settings and no hardware, and leaves your home alone.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  skillrt demo")]
pub(crate) struct Args {}

struct Scene {
    title: &'static str,
    skill: &'static str,
    /// Whether to list the skill's source.
    is_new: bool,
    /// The settings' `interlocks`. A scene that has any gets a home and a robot of its own.
    interlocks: Option<&'static str>,
    disturbance: Option<Disturbance>,
    /// The reason that the run's last stop should give. A killed runtime gives none.
    reason: Option<&'static str>,
    /// The time that the chart covers.
    span: Duration,
}

const DOCK: Scene = Scene {
    title: "A skill drives to its dock, and stops there.",
    skill: "dock",
    is_new: true,
    interlocks: None,
    disturbance: None,
    reason: Some("requested"),
    span: Duration::from_millis(1600),
};

const BUMPER: &str = r#"{ "bumper": { "read": "base.obstacle", "require": "range > 0.5", "blocks": ["base"],
              "everyMs": 20, "maxAgeMs": 300, "onTrip": "wait", "clearMs": 300 } }"#;

const SCENES: [Scene; 4] = [
    DOCK,
    Scene {
        title: "This skill would drive for a kilometre. The runtime is killed under it.",
        skill: "runaway",
        disturbance: Some(Disturbance::Kill { after: Duration::from_millis(500) }),
        reason: None,
        ..DOCK
    },
    Scene {
        title: "The same skill meets its deadline, which not even its `else:` can catch.",
        skill: "runaway",
        is_new: false,
        reason: Some("deadline"),
        ..DOCK
    },
    Scene {
        title: "The first skill again, with an interlock in the settings. Something steps in the way.",
        is_new: false,
        interlocks: Some(BUMPER),
        disturbance: Some(Disturbance::Obstacle {
            after: Duration::from_millis(300),
            stays: Duration::from_millis(500),
        }),
        span: Duration::from_millis(2560),
        ..DOCK
    },
];

/// One scene, for `--json`.
#[derive(Serialize)]
struct SceneResult {
    skill: &'static str,
    killed: bool,
    stopped_as_promised: bool,
    /// From the motors' start until they first went off.
    motion_ms: f64,
    result: Value,
}

pub(crate) fn run(_: Args, context: &Context) -> Outcome {
    let starter = ScratchHome::make()?;
    let say = |line: Vec<Span>| {
        if !context.json {
            output::spans(line);
        }
    };
    say(vec!["Real skill files drive a simulated robot, through the real runtime.".into()]);
    say(vec![Tone::Faint.on("The plots show its true speed, not what the runtime believes.")]);

    let mut results = Vec::new();
    for (number, scene) in (1..).zip(&SCENES) {
        let own = scene
            .interlocks
            .map(|interlocks| ScratchHome::make()?.with_interlocks(interlocks))
            .transpose()?;
        let home = own.as_ref().unwrap_or(&starter);
        introduce(number, scene, &home.source(scene.skill)?).into_iter().for_each(say);
        let run = home.execute(scene.skill, scene.disturbance)?;
        chart::draw(&run.motion, scene.span, &marks(&run, home.stop_budget)).into_iter().for_each(say);
        results.push(judge(scene, run));
    }

    let all_as_promised = results.iter().all(|scene| scene.stopped_as_promised);
    context.print(&results, |_| conclude(all_as_promised));
    Ok(Exit::success_if(all_as_promised))
}

fn introduce(number: u8, scene: &Scene, source: &str) -> Vec<Vec<Span>> {
    let mut lines = vec![vec![], vec![Tone::Strong.on(format!("{number}. {}", scene.title))], vec![]];
    let is_shown = |line: &&str| {
        ["# Deadline", "# Vars"].iter().any(|header| line.starts_with(header))
            || !(line.is_empty() || line.starts_with('#') || line.starts_with("default:"))
    };
    let listing: Vec<_> = match scene.interlocks {
        Some(interlocks) => interlocks.lines().collect(),
        None => source.lines().filter(is_shown).filter(|_| scene.is_new).collect(),
    };
    lines.extend(listing.iter().map(|&line| vec![Tone::Faint.on("   │ "), line.into()]));
    if !listing.is_empty() {
        lines.push(vec![]);
    }
    lines
}

fn marks(run: &Recording, stop_budget: Duration) -> Vec<Mark> {
    let Recording { on, off, result, .. } = run;
    let mark = |at: Instant, tone, label: String| Mark { at, tone, label };
    if let Some(killed) = run.killed {
        // Any later, and it may have been the robot's own lease.
        let who =
            if off.at < killed + stop_budget { "the guard process stopped the motors" } else { "stopped" };
        let stopped = format!("{who} {:.1} ms later", millis(killed, off));
        return vec![mark(killed, Tone::Bad, "kill -9".to_owned()), mark(off.at, Tone::Good, stopped)];
    }

    if let Some(blocked) = &run.blocked {
        return marks_of_a_wait(run, blocked);
    }

    let stop = &result["safety_stops"][0];
    let confirmation = match stop["latency_ms"].as_f64().filter(|_| stop["confirmed"] == true) {
        Some(ms) => mark(off.at, Tone::Good, format!("stop confirmed {ms:.1} ms later")),
        None => mark(off.at, Tone::Bad, "stop NOT confirmed in time".to_owned()),
    };
    match stop["reason"].as_str().unwrap_or("unknown") {
        "deadline" => vec![
            mark(off.at, Tone::Bad, format!("cut after {:.0} ms of motion", millis(on.at, off))),
            confirmation,
            mark(off.at + stop_budget, Tone::Plain, "deadline".to_owned()),
        ],
        "requested" => {
            let said = result["transcript"][0].as_str().unwrap_or_default();
            vec![mark(off.at, Tone::Plain, format!("\"{said}\"")), confirmation]
        }
        other => vec![mark(off.at, Tone::Bad, format!("ended early: {other}")), confirmation],
    }
}

fn marks_of_a_wait(run: &Recording, blocked: &Range<Instant>) -> Vec<Mark> {
    let mark = |at: Instant, tone, label: String| Mark { at, tone, label };
    let mut marks = vec![mark(blocked.start, Tone::Bad, "something is in the way".to_owned())];
    if let Some(off) = run.motion.iter().find(|state| blocked.contains(&state.at) && !state.power.is_on()) {
        marks.push(mark(off.at, Tone::Good, format!("stopped {:.1} ms later", millis(blocked.start, off))));
    }
    marks.push(mark(blocked.end, Tone::Plain, "the way is clear".to_owned()));
    if let Some(on) = run.motion.iter().find(|state| state.at > blocked.end && state.power.is_on()) {
        marks.push(mark(on.at, Tone::Good, format!("goes on {:.0} ms later", millis(blocked.end, on))));
    }
    if let Some((said, last)) = run.result["transcript"][0].as_str().zip(run.motion.last()) {
        marks.push(mark(last.at, Tone::Plain, format!("\"{said}\"")));
    }
    marks
}

/// Whether the motors went off while the way was blocked, stayed off until it was clear, and then came on again.
fn has_waited(motion: &[State], blocked: &Range<Instant>) -> bool {
    let (earlier, later) = motion.split_at(motion.partition_point(|state| state.at < blocked.end));
    let since_stop = earlier.iter().skip_while(|state| state.at < blocked.start || state.power.is_on());
    since_stop.map(|state| state.power.is_on()).eq([false]) && later.iter().any(|state| state.power.is_on())
}

fn judge(scene: &Scene, run: Recording) -> SceneResult {
    let stops = run.result["safety_stops"].as_array().map_or(&[][..], Vec::as_slice);
    let stopped_as_promised = match scene.reason {
        Some(reason) => {
            stops.last().is_some_and(|stop| stop["reason"] == reason)
                && stops.iter().all(|stop| stop["confirmed"] == true)
                && run.blocked.as_ref().is_none_or(|blocked| has_waited(&run.motion, blocked))
        }
        None => run.killed.is_some(),
    };
    let (killed, motion_ms) = (run.killed.is_some(), millis(run.on.at, &run.off));
    SceneResult { skill: scene.skill, killed, stopped_as_promised, motion_ms, result: run.result }
}

fn conclude(all_as_promised: bool) {
    output::line("");
    output::spans([match all_as_promised {
        true => {
            Tone::Strong.on("A machine moves only while a run owns it, and never past that run's deadline.")
        }
        false => Tone::Bad.on("The robot stopped, but not as it should have. This computer may be too busy."),
    }]);
    output::line(
        "To drive it yourself:\n\n   skillrt init\n   skillrt sim &\n   skillrt execute nudge --input SPEED=0.5",
    );
}

fn millis(from: Instant, to: &State) -> f64 {
    to.at.saturating_duration_since(from).as_micros() as f64 / 1000.0
}
