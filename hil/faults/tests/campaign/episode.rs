//! All that follows from one seed: twenty seconds of faults, and then a run that must be clean.
//!
//! Everything is on one thread. In each millisecond the world acts first, because the runtime polls its main future
//! before its tasks.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use skillrt_connectors::{Context, Entry, Limits};
use skillrt_engine::{Engine, Setup};
use skillrt_safety::{Interlock, InterlockSpec, OnTrip, Safety, Verdict};
use tokio::runtime::{Builder, Handle};
use tokio::time::{Instant, sleep_until};

use crate::Millis;
use crate::board::Board;
use crate::judge::{Judge, Written};
use crate::link::{LONGEST_DELAY, Line, Port};
use crate::runs::{Plan, Runner};
use crate::tally::{Count, Tally};

/// The default of `stopBudgetMs`.
pub(crate) const STOP_BUDGET: Millis = 50;
const FAULTS_END: Millis = 20_000;
/// By then the last frames have arrived, the last runs have ended, and an unconfirmed stop has been repeated.
const RECOVERED: Millis = FAULTS_END + LONGEST_DELAY + 3000;
const GIVE_UP: Millis = RECOVERED + 5000;
const READING_INTERVAL: Millis = 20;
const MAX_AGE: Millis = 70;

pub(crate) const fn ms(count: Millis) -> Duration {
    Duration::from_millis(count)
}

/// What stays the same through an episode.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Setting {
    pub(crate) lease: Millis,
    pub(crate) hold: Millis,
    pub(crate) on_trip: OnTrip,
    pub(crate) latency: Millis,
    pub(crate) braking_time: Millis,
    /// The speed of the board's clock.
    pub(crate) micros_per_milli: u64,
    pub(crate) faults_per_hundred: u32,
    /// Whether to print what happens.
    pub(crate) is_shown: bool,
}

impl Setting {
    pub(crate) fn from_seed(seed: u64) -> Self {
        let mut rng = Rng::with_seed(!seed);
        Self {
            lease: rng.choice([60, 100, 100, 240]).unwrap(),
            hold: rng.choice([0, 150]).unwrap(),
            on_trip: rng.choice([OnTrip::End, OnTrip::Estop, OnTrip::Wait { clear: ms(40) }]).unwrap(),
            latency: rng.u64(0..=4),
            braking_time: rng.u64(0..=30),
            micros_per_milli: rng.u64(991..=1020),
            faults_per_hundred: rng.choice([3, 10, 20, 35]).unwrap(),
            is_shown: false,
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Ending {
    pub(crate) broken: Option<String>,
    pub(crate) tally: Tally,
    /// A hash of all that the judge saw.
    history: u64,
}

pub(crate) fn play(seed: u64, setting: Setting) -> Ending {
    // The device layer draws its nonces and its pauses from this.
    fastrand::seed(seed);
    let runtime = Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let (start, mut rng, port) = (Instant::now(), Rng::with_seed(seed), Port::open());
        let (runner, door) = start_runtime(setting, port);
        let judge = Arc::clone(&runner.judge);
        judge.lock().unwrap().note("setting", format!("{:?}", Setting { is_shown: false, ..setting }));
        let mut world = World::new(setting, runner.safety.clone(), door, rng.fork());
        let runs = tokio::spawn(async move {
            let until = start + ms(FAULTS_END);
            // One task polls both, in a fixed order. Two tasks would be woken in a random one.
            tokio::join!(
                biased;
                runner.keep_running(rng.fork(), 60, until),
                runner.keep_running(rng.fork(), 1500, until - ms(1500)),
            );
            sleep_until(start + ms(RECOVERED)).await;
            let is_clean = runner.run(&Plan::plain()).await;
            runner.judge.lock().unwrap().require(is_clean, "S14: once the faults are over, a run is clean");
            tokio::time::sleep(ms(setting.hold + STOP_BUDGET)).await;
        });
        for now in 0..GIVE_UP {
            if now > 0 {
                sleep_until(start + ms(now)).await;
            }
            let judge = &mut *judge.lock().unwrap();
            world.tick(now, judge);
            if runs.is_finished() || judge.broken.is_some() {
                break;
            }
        }
        let has_ended = runs.is_finished();
        if has_ended {
            runs.await.unwrap();
        }
        let judge = &mut *judge.lock().unwrap();
        judge.require(has_ended, "S1: every run ends");
        Ending { broken: judge.broken.clone(), tally: judge.tally.clone(), history: judge.history() }
    })
}

/// An engine with the bridge device `base`, and an interlock that blocks it.
fn start_runtime(setting: Setting, port: Port) -> (Runner, Interlock) {
    let safety = Safety::simulated(2);
    let context = Context {
        safety: safety.clone(),
        links: Handle::current(),
        real_time: Handle::current(),
        home: "/".into(),
        environment: Arc::default(),
        limits: Limits::default(),
    };
    let config = json!({
        "path": port.path(),
        "leaseMs": setting.lease,
        "holdMs": setting.hold,
        "tools": { "go": { "resumable": true } },
    });
    let entry = Entry::parse("base", &json!({ "class": "BridgeConnector", "config": config })).unwrap();
    let started = entry.start(&context).unwrap();
    let actuator = started.actuator.unwrap();
    assert_eq!(actuator.spec().stop_budget, ms(STOP_BUDGET));
    let (blocks, max_age) = (vec![actuator.id()], Some(ms(MAX_AGE)));
    let door = InterlockSpec { name: "door".into(), blocks, max_age, on_trip: setting.on_trip };
    let door = safety.add_interlock(door).unwrap();

    let mut setup = Setup::default();
    setup.policy.ceiling = Some(Duration::from_secs(60));
    setup.connectors.add_actuator("base", Arc::clone(&started.connector), actuator.clone());
    let judge = Arc::new(Mutex::new(Judge::new(setting, safety.clone(), actuator, port)));
    (Runner { engine: Engine::new(setup), safety, connector: started.connector, judge }, door)
}

/// All that is outside the runtime: the cable, the board, the interlock's sensor and the operator.
struct World {
    setting: Setting,
    rng: Rng,
    to_board: Line<Written>,
    to_host: Line<()>,
    board: Board,
    safety: Safety,
    door: Interlock,
    door_open_until: Millis,
    door_silent_until: Millis,
}

impl World {
    fn new(setting: Setting, safety: Safety, door: Interlock, rng: Rng) -> Self {
        Self {
            setting,
            rng,
            to_board: Line::new(setting.latency),
            to_host: Line::new(setting.latency),
            board: Board::new(setting.braking_time, setting.micros_per_milli),
            safety,
            door,
            door_open_until: 0,
            door_silent_until: 0,
        }
    }

    fn tick(&mut self, now: Millis, judge: &mut Judge) {
        let (faults, was_on) = (judge.tally.faults(), self.board.motor().is_on);
        let rate = if now < FAULTS_END { self.setting.faults_per_hundred } else { 0 };
        (self.to_board.faults_per_hundred, self.to_host.faults_per_hundred) = (rate, rate);
        self.carry_frames(now, judge);
        if now < FAULTS_END && self.rng.u32(..if was_on { 400 } else { 1500 }) == 0 {
            self.disturb(now, judge);
        }
        if now.is_multiple_of(READING_INTERVAL) && now >= self.door_silent_until {
            let is_open = now < self.door_open_until;
            judge.reading(if is_open { 0 } else { MAX_AGE });
            self.door.report(
                self.safety.now(),
                if is_open { Verdict::Violated("open") } else { Verdict::Satisfied },
            );
        }
        // The operator looks in now and then.
        if now.is_multiple_of(150) && self.safety.status().estop && self.safety.release_estop() {
            judge.note("the e-stop is released", ());
            judge.estop(false);
        }
        if was_on {
            (faults..judge.tally.faults()).for_each(|_| judge.tally.add(Count::FaultsInMotion));
        }
    }

    fn carry_frames(&mut self, now: Millis, judge: &mut Judge) {
        let Self { rng, to_board, to_host, board, .. } = self;
        for (written, frame) in judge.take_frames() {
            to_board.send(&frame, written, now, rng, &mut judge.tally);
        }
        judge.advance(now);
        board.receive(&[], now, |report| to_host.send(report, (), now, rng, &mut judge.tally));
        while let Some((frame, written)) = to_board.arrival(now) {
            board.receive(&frame, now, |report| to_host.send(report, (), now, rng, &mut judge.tally));
            judge.frame_arrived(written, std::mem::take(&mut board.motor().has_obeyed), board.motor().is_on);
        }
        judge.watch_motor(board.motor().is_on);
        let reports: Vec<u8> =
            std::iter::from_fn(|| to_host.arrival(now)).flat_map(|(frame, _)| frame).collect();
        if !reports.is_empty() {
            judge.port.write(&reports);
        }
    }

    /// One fault that is not a single frame's.
    fn disturb(&mut self, now: Millis, judge: &mut Judge) {
        let until = now + self.rng.u64(READING_INTERVAL..300);
        let fault = match self.rng.u8(..10) {
            direction @ ..3 => {
                if direction != 0 {
                    self.to_board.cut_until = until;
                }
                if direction != 1 {
                    self.to_host.cut_until = until;
                }
                Count::Outages
            }
            3 => {
                self.board.reset(now);
                Count::BoardResets
            }
            4 => {
                self.board.motor().button_until = until;
                Count::ButtonPresses
            }
            5 => {
                judge.estop(true);
                self.safety.engage_estop();
                Count::Estops
            }
            6 => {
                judge.stop_all();
                self.safety.stop_all();
                Count::StopOrders
            }
            7 => {
                let Some(run) = (0..judge.runs()).rev().find(|run| self.safety.cancel(&run.to_string()))
                else {
                    return;
                };
                judge.cancel(run);
                Count::Cancels
            }
            8 => {
                self.door_open_until = until;
                Count::BadReadings
            }
            _ => {
                self.door_silent_until = until;
                Count::SensorSilences
            }
        };
        judge.note("fault", (format!("{fault:?}"), until));
        judge.tally.add(fault);
    }
}
