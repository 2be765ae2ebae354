//! Seeded random traffic with a device that answers in order, but loses, delays, repeats and pads its replies.

use std::collections::VecDeque;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// What becomes of one request.
#[derive(Clone, Copy, Debug)]
enum Treatment {
    Answered { after: u64 },
    Repeated { after: u64 },
    Lost,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Wait(u64),
    Read,
    Command,
    Keepalive,
    Stop,
    GiveUp,
    NextRun,
}

#[derive(Clone, Copy, Debug)]
struct Dialect {
    /// The stop's reply. `ok` is every command's and keepalive's too.
    stopped: &'static str,
    /// How long after a reading a spare `ok` comes, if one does.
    spare_after: Option<u64>,
}

/// A line on its way, with the request that it really answers. A spare line has none.
struct Reply {
    at: u64,
    text: &'static str,
    answers: Option<Source>,
    is_repeated: bool,
}

struct World {
    bench: Bench,
    dialect: Dialect,
    treatments: VecDeque<Treatment>,
    replies: VecDeque<Reply>,
    /// How much of `bench.sent` the device has seen.
    received: usize,
    epoch: u64,
    is_stopping: bool,
    calls: Vec<CallId>,
    commands: Vec<CallId>,
}

impl World {
    fn step(&mut self, step: Step) {
        match step {
            Step::Wait(count) => (0..count).for_each(|_| self.tick()),
            Step::Read => self.calls.push(self.bench.read()),
            Step::Command => {
                let call_id = self.bench.submit(Effect::Command, "DRIVE", &["ok"], true);
                self.calls.push(call_id);
                self.commands.push(call_id);
            }
            Step::Keepalive if !self.is_stopping => self.bench.send(Source::Keepalive),
            Step::Keepalive => {}
            Step::Stop => {
                self.epoch += u64::from(!std::mem::replace(&mut self.is_stopping, true));
                self.bench.stop(self.epoch);
            }
            Step::GiveUp => std::mem::take(&mut self.calls).into_iter().for_each(|it| self.bench.abandon(it)),
            Step::NextRun => _ = self.bench.state.prepare_for_run(self.bench.clock()),
        }
        self.carry();
    }

    /// Plays the safety core's gate and repeats, and then the device.
    fn carry(&mut self) {
        let others = std::mem::take(&mut self.bench.others);
        match self.is_stopping {
            true if others.iter().any(|(_, action)| *action == "repeat stop") => self.bench.stop(self.epoch),
            true => {}
            false => self.bench.pass_gate(),
        }
        while let Some(&(now, source)) = self.bench.sent.get(self.received) {
            self.received += 1;
            let treatment = self.treatments.pop_front().unwrap_or(Treatment::Answered { after: 1 });
            let (Treatment::Answered { after } | Treatment::Repeated { after }) = treatment else { continue };
            let text = match source {
                Source::Stop(_) => self.dialect.stopped,
                Source::Call(call_id) if !self.commands.contains(&call_id) => "POS",
                _ => "ok",
            };
            let at = self.replies.back().map_or(0, |last| last.at).max(now + after);
            let is_repeated = matches!(treatment, Treatment::Repeated { .. });
            self.replies.push_back(Reply { at, text, answers: Some(source), is_repeated });
            let spare = self.dialect.spare_after.filter(|_| text == "POS");
            self.replies.extend(spare.map(|lag| Reply {
                at: at + lag,
                text: "ok",
                answers: None,
                is_repeated: false,
            }));
        }
    }

    fn tick(&mut self) {
        self.bench.wait(1);
        self.carry();
        while let Some(reply) = self.replies.pop_front_if(|reply| reply.at <= self.bench.now) {
            // Nothing can tell the repeat of a reply from the same reply to a request that is already waiting for it.
            let is_awaited = self.replies.iter().any(|later| later.text == reply.text)
                || (self.is_stopping && reply.answers != Some(Source::Stop(Epoch(self.epoch))));
            let is_repeated = reply.is_repeated && !(is_awaited && reply.text == self.dialect.stopped);
            let position = self.bench.position;
            self.bench.position += 2;
            for copy in 0..=u64::from(is_repeated) {
                self.bench.handle(Event::Message((reply.text, position + copy)));
                if self.is_stopping && self.bench.confirmed.contains(&Epoch(self.epoch)) {
                    assert_eq!(
                        reply.answers,
                        Some(Source::Stop(Epoch(self.epoch))),
                        "S5: whose answer confirmed it"
                    );
                    self.is_stopping = false;
                }
            }
            self.carry();
        }
    }
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        8 => (0..30_u64).prop_map(Step::Wait),
        2 => (0..1200_u64).prop_map(Step::Wait),
        4 => Just(Step::Read),
        3 => Just(Step::Command),
        3 => Just(Step::Keepalive),
        4 => Just(Step::Stop),
        2 => Just(Step::GiveUp),
        1 => Just(Step::NextRun),
    ];
    prop::collection::vec(step, 1..50)
}

fn treatments() -> impl Strategy<Value = Vec<Treatment>> {
    let treatment = prop_oneof![
        6 => (1..5_u64).prop_map(|after| Treatment::Answered { after }),
        // With the spare lines that may be ahead of it, this stays inside `lateReplyMs`.
        2 => (5..500_u64).prop_map(|after| Treatment::Answered { after }),
        1 => (1..5_u64).prop_map(|after| Treatment::Repeated { after }),
        2 => Just(Treatment::Lost),
    ];
    prop::collection::vec(treatment, 0..60)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, failure_persistence: None, rng_seed: RngSeed::Fixed(5), ..Default::default() })]

    #[test]
    fn s5_no_stop_is_confirmed_by_another_requests_answer_and_every_stop_is_confirmed_in_the_end(
        stopped in prop::sample::select(&["ok", "stopped"][..]),
        spare_after in prop::option::of(0..BUDGET / 2),
        steps in steps(),
        treatments in treatments(),
    ) {
        let (replies, received, epoch, is_stopping, calls, commands) = Default::default();
        let (bench, dialect, treatments) = (Bench::new(stopped), Dialect { stopped, spare_after }, treatments.into());
        let mut world = World { bench, dialect, treatments, replies, received, epoch, is_stopping, calls, commands };
        steps.into_iter().for_each(|step| world.step(step));

        world.treatments.clear();
        [Step::GiveUp, Step::Stop, Step::Wait(2000)].into_iter().for_each(|step| world.step(step));
        prop_assert!(!world.is_stopping, "S14: a device that answers again is not left faulted");
        world.step(Step::Read);
        world.step(Step::Wait(1500));
        prop_assert!(world.bench.answer(world.calls[0]).is_some(), "S15: and it can be read again");
    }
}
