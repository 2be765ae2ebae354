//! What the real firmwares sent, and when. tests/fixtures/grbl/README.md gives the format.

use std::fmt::Write;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::console::{Console, REPLY_TIMEOUT};
use super::mill::Mill;

pub(super) static GRBL: LazyLock<Recording> = LazyLock::new(|| Recording::load("grbl-1.1h.txt"));
pub(super) static GRBLHAL: LazyLock<Recording> = LazyLock::new(|| Recording::load("grblhal.txt"));

/// The time between two inputs of one step.
const INPUT_GAP: Duration = Duration::from_millis(100);
/// The silence that ends a step while it is recorded. Grbl says nothing for 500 ms after an alarm.
const SILENCE: Duration = Duration::from_millis(700);

pub(super) struct Recording {
    path: String,
    /// Each starts with a controller that has just been switched on.
    scenes: Vec<Vec<Step>>,
}

struct Step {
    name: String,
    inputs: String,
    replies: Vec<Reply>,
}

pub(super) struct Reply {
    /// From the step's last input.
    pub delay: Duration,
    pub line: String,
}

impl Recording {
    fn load(name: &str) -> Self {
        let path = format!("{}/../../tests/fixtures/grbl/{name}", env!("CARGO_MANIFEST_DIR"));
        let scenes = std::fs::read_to_string(&path).unwrap().split("\n\n").map(parse_scene).collect();
        Self { path, scenes }
    }

    /// The replies of the first step with this name, if there is one.
    pub(super) fn replies(&self, name: &str) -> Option<&[Reply]> {
        self.scenes.iter().flatten().find(|step| step.name == name).map(|step| &step.replies[..])
    }

    /// Plays the inputs to the firmware under test, and saves what it answers.
    fn renew(&self) {
        let mut text = String::new();
        for scene in &self.scenes {
            let mill = Mill::switch_on();
            let mut console = mill.console();
            for step in scene {
                writeln!(text, "{}: {}", step.name, step.inputs).unwrap();
                for Reply { delay, line } in step.play(&mill, &mut console, SILENCE) {
                    writeln!(text, "{:>8} {line}", delay.as_millis()).unwrap();
                }
            }
            text.push('\n');
        }
        std::fs::write(&self.path, format!("{}\n", text.trim_end())).unwrap();
    }
}

/// Checks that `mill` gives the recorded lines, and none of the slow ones much sooner.
fn check(mill: &Mill, scene: &[Step]) {
    let mut console = mill.console();
    for step in scene {
        let replies = step.play(mill, &mut console, Duration::ZERO);
        assert_eq!(essentials(&replies), essentials(&step.replies), "{}", step.name);
        for (reply, recorded) in replies.iter().zip(&step.replies) {
            let is_early = reply.delay + 2 * INPUT_GAP < recorded.delay / 2;
            assert!(!is_early, "{}: {} came after {:?}", step.name, reply.line, reply.delay);
        }
    }
}

fn parse_scene(text: &str) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for line in text.lines() {
        if line.starts_with(' ') {
            let (delay, line) = line.trim_start().split_once(' ').unwrap();
            let reply = Reply { delay: Duration::from_millis(delay.parse().unwrap()), line: line.to_owned() };
            steps.last_mut().unwrap().replies.push(reply);
        } else {
            let (name, inputs) = line.split_once(": ").unwrap();
            steps.push(Step { name: name.to_owned(), inputs: inputs.to_owned(), replies: Vec::new() });
        }
    }
    steps
}

impl Step {
    /// Gives the inputs. Takes as many lines as were recorded, and any more that come before `silence` has passed.
    fn play(&self, mill: &Mill, console: &mut Console, silence: Duration) -> Vec<Reply> {
        for (index, input) in self.inputs.split(" | ").enumerate() {
            // A move has been answered a moment before it starts.
            if index > 0 || input == "reset" {
                crate::support::simulate_delay(INPUT_GAP);
            }
            match input {
                "press" | "release" => mill.press_switch(input == "press"),
                "reset" => console.send("\x18"),
                "?" => console.send("?"),
                line => console.send(&format!("{line}\n")),
            }
        }
        let (mut replies, sent_at) = (Vec::new(), Instant::now());
        while let Some(line) =
            console.line(if replies.len() < self.replies.len() { REPLY_TIMEOUT } else { silence })
        {
            replies.push(Reply { delay: sent_at.elapsed(), line });
        }
        replies
    }
}

/// The lines, without the fields of a status report that neither the profile nor the mock knows.
fn essentials(replies: &[Reply]) -> Vec<String> {
    let is_essential =
        |field: &&str| ["<", "MPos:", "WPos:", "WCO:"].iter().any(|start| field.starts_with(start));
    let of_line = |line: &str| match line.strip_suffix('>') {
        Some(report) => report.split('|').filter(is_essential).collect::<Vec<_>>().join("|"),
        None => line.to_owned(),
    };
    replies.iter().map(|reply| of_line(&reply.line)).collect()
}

#[test]
fn the_controller_answers_as_was_recorded() {
    match Mill::real_firmware() {
        Some(recording) if std::env::var_os("GRBL_RECORD").is_some() => recording.renew(),
        Some(recording) => recording.scenes.iter().for_each(|scene| check(&Mill::switch_on(), scene)),
        None => std::thread::scope(|scope| {
            for recording in [&*GRBL, &*GRBLHAL] {
                for scene in &recording.scenes {
                    scope.spawn(move || check(&Mill::switch_on_mock(recording), scene));
                }
            }
        }),
    }
}
