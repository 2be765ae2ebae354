//! A Grbl with one axis and a relay spindle. It works out what happens; a recording gives its words and delays.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use regex_lite::Regex;

use super::mill::Pins;
use super::recording::Recording;

const RESET: u8 = 0x18;
/// The longest line that Grbl takes, without its spaces.
const MAX_LINE_LENGTH: usize = 79;
/// Where the emulated Uno has its switch, which homing makes the machine's zero.
const SWITCH_AT_MM: f64 = 5.0;
const PULL_OFF_MM: f64 = 1.0;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ready,
    Homing {
        until: Instant,
    },
    Locked,
    /// A limit was hit, and only a reset is heard.
    Halted,
}

struct Move {
    to: f64,
    mm_per_second: f64,
}

pub(super) struct Grbl {
    recording: &'static Recording,
    pub pins: Pins,
    state: State,
    settings: HashMap<u32, f64>,
    /// The machine's zero, measured from where the carriage started.
    zero: f64,
    work_offset: f64,
    input: String,
    moves: VecDeque<Move>,
    /// A line has been taken, and is not answered yet. The next ones wait in `input`.
    is_busy: bool,
    /// All input is lost until then, a reset too.
    deaf_until: Instant,
    reports_since_reset: usize,
    output: VecDeque<(Instant, String)>,
    now: Instant,
}

impl Grbl {
    pub(super) fn new(recording: &'static Recording) -> Self {
        let now = Instant::now();
        let mut grbl = Self {
            recording,
            pins: Pins::default(),
            state: State::Ready,
            settings: HashMap::from([(10, 1.0)]),
            zero: 0.0,
            work_offset: 0.0,
            input: String::new(),
            moves: VecDeque::new(),
            is_busy: false,
            deaf_until: now,
            reports_since_reset: 0,
            output: VecDeque::new(),
            now,
        };
        grbl.say("reset at rest");
        grbl
    }

    pub(super) fn hear(&mut self, byte: u8, now: Instant) {
        self.run_until(now);
        match byte {
            _ if now < self.deaf_until => {}
            RESET => self.reset(),
            _ if self.state == State::Halted => {}
            b'?' => self.report(),
            b' ' => {}
            _ => self.input.push(byte.into()),
        }
        self.run_until(now);
    }

    /// Grbl takes any change of a switch for a hard limit, even its release.
    pub(super) fn switch_changes(&mut self, now: Instant) {
        self.run_until(now);
        if self.is_set(21) && self.state == State::Ready {
            self.halt("hard limit");
        }
    }

    /// Lets time pass, and returns what is sent meanwhile.
    pub(super) fn advance(&mut self, now: Instant) -> String {
        self.run_until(now);
        let due = self.output.iter().take_while(|(at, _)| *at <= now).count();
        self.output.drain(..due).map(|(_, line)| line + "\r\n").collect()
    }

    fn run_until(&mut self, now: Instant) {
        let seconds = now.saturating_duration_since(self.now).as_secs_f64();
        self.now = self.now.max(now);
        if let Some(&Move { to, mm_per_second }) = self.moves.front() {
            let reach = mm_per_second * seconds;
            self.pins.x = to.clamp(self.pins.x - reach, self.pins.x + reach);
            self.moves.pop_front_if(|_| self.pins.x == to);
        }
        match self.state {
            State::Homing { until } if now >= until => {
                (self.zero, self.pins.x) = (SWITCH_AT_MM, SWITCH_AT_MM - PULL_OFF_MM);
                (self.state, self.is_busy) = (State::Ready, false);
                self.say("command");
            }
            State::Ready if self.is_busy && self.moves.is_empty() => {
                self.is_busy = false;
                self.say("command");
            }
            _ => {}
        }
        while let Some(end) = self.input.find('\n').filter(|_| !self.is_busy) {
            let line: String = self.input.drain(..=end).collect();
            self.execute(line.trim_end());
        }
    }

    fn execute(&mut self, line: &str) {
        let word = |letter: char| {
            let (_, rest) = line.split_once(letter)?;
            rest.split(|c: char| c.is_ascii_alphabetic()).next()?.parse::<f64>().ok()
        };
        let setting = line.strip_prefix('$').and_then(|line| line.split_once('='));
        match line {
            _ if line.len() > MAX_LINE_LENGTH => return self.say("line too long"),
            "$X" if self.state == State::Locked => {
                self.state = State::Ready;
                return self.say("unlock");
            }
            "$X" => {}
            "$H" => {
                let until = self.now + self.recording.replies("homing").unwrap()[0].delay;
                return (self.state, self.is_busy) = (State::Homing { until }, true);
            }
            _ if let Some((number, value)) = setting => {
                self.settings.insert(number.parse().unwrap(), value.parse().unwrap());
            }
            _ if self.state == State::Locked => return self.say("command in alarm"),
            "G4P0" => return self.is_busy = true,
            "M5" => self.pins.drive_spindle(false),
            _ if line.starts_with("M3") => self.pins.drive_spindle(true),
            _ if line.starts_with("G10L2P1") => self.work_offset = word('X').unwrap(),
            _ if let (Some(x), Some(feed)) = (word('X'), word('F')) => {
                let to = x + self.origin_of(line);
                if self.is_set(20) && to > self.zero {
                    self.is_busy = true;
                    return self.halt("soft limit");
                }
                self.moves.push_back(Move { to, mm_per_second: feed / 60.0 });
            }
            _ => return self.say("unknown command"),
        }
        self.say("command");
    }

    /// What the X of a move counts from.
    fn origin_of(&self, line: &str) -> f64 {
        if line.contains("G91") {
            self.moves.back().map_or(self.pins.x, |last| last.to)
        } else if line.contains("G53") {
            self.zero
        } else {
            self.zero + self.work_offset
        }
    }

    fn halt(&mut self, cause: &str) {
        self.state = State::Halted;
        self.stop_and_say(cause);
    }

    fn reset(&mut self) {
        // This bit of the homing setting makes grblHAL lock itself until it is homed.
        let must_home = self.setting(22) & 0b100 != 0;
        let case = match self.state {
            State::Homing { .. } => "reset while homing",
            State::Halted if self.is_busy => "reset after a limit, with a line unanswered",
            State::Halted | State::Locked => "reset in alarm",
            State::Ready if must_home => "reset before homing",
            State::Ready if self.moves.is_empty() => "reset at rest",
            State::Ready if self.is_busy => "reset during a wait",
            State::Ready => "reset while moving",
        };
        self.state = if case == "reset at rest" { State::Ready } else { State::Locked };
        (self.is_busy, self.reports_since_reset) = (false, 0);
        self.stop_and_say(case);
    }

    /// Stops everything, and hears nothing until the banner, or else the last of the replies.
    fn stop_and_say(&mut self, case: &str) {
        self.moves.clear();
        self.input.clear();
        self.pins.drive_spindle(false);
        self.say(case);
        let replies = self.recording.replies(case).unwrap();
        let banner = replies.iter().find(|reply| reply.line.starts_with("Grbl"));
        self.deaf_until = self.now + banner.or(replies.last()).unwrap().delay;
    }

    /// Sends the next of the recorded reports, with the present state and position. Only some have the work offset.
    fn report(&mut self) {
        let recorded = self.recording.replies("ten reports").unwrap();
        let recorded = &recorded[self.reports_since_reset % recorded.len()].line;
        self.reports_since_reset += 1;

        let state = match self.state {
            State::Ready if self.moves.is_empty() => "Idle",
            State::Ready => "Run",
            State::Homing { .. } => "Home",
            State::Locked | State::Halted => "Alarm",
        };
        let axes = |mm: f64| match self.is_set(13) {
            true => format!("{:.4},0.0000,0.0000", mm / 25.4),
            false => format!("{mm:.3},0.000,0.000"),
        };
        let x = self.pins.x - self.zero;
        let (frame, x) = if self.is_set(10) { ("MPos", x) } else { ("WPos", x - self.work_offset) };
        let rest = recorded.splitn(3, '|').last().unwrap();
        let rest = Regex::new("WCO:[^|>]*").unwrap().replace(rest, format!("WCO:{}", axes(self.work_offset)));
        let at = self.now + self.recording.replies("report").unwrap()[0].delay;
        self.output.push_back((at, format!("<{state}|{frame}:{}|{rest}", axes(x))));
    }

    fn say(&mut self, case: &str) {
        let Some(replies) = self.recording.replies(case) else { panic!("`{case}` was not recorded") };
        self.output.extend(replies.iter().map(|reply| (self.now + reply.delay, reply.line.clone())));
    }

    fn setting(&self, number: u32) -> u32 {
        self.settings.get(&number).map_or(0, |value| *value as u32)
    }

    /// Whether a setting's lowest bit is set.
    fn is_set(&self, number: u32) -> bool {
        self.setting(number) & 1 != 0
    }
}
