//! An actuator that takes no stop.

use super::bench::{A, B, Bench};
use super::{ms, spec};
use crate::machine::{ActuatorRow, Machine};
use crate::{ActuatorSpec, ActuatorState, CommandSpec, Cut, Ending, Refusal, StopReason};

impl Bench {
    /// A motor `A` and a gripper `B`, which asks for a hold and a keepalive.
    pub(super) fn with_gripper() -> Self {
        let mut bench = Self::new([spec(50)]);
        let gripper = ActuatorSpec { hold: ms(500), keepalive: Some(ms(100)), ..spec(50) };
        bench.machine.add_actuator(ActuatorRow::new(gripper, 3)).unwrap();
        // As after a crash.
        bench.machine.assume_moving(B);
        bench.machine.keep_on_abort(B);
        bench.machine.link_up(B);
        bench
    }
}

#[test]
fn a_clean_run_lets_go_of_it_with_no_stop_no_hold_and_no_word_to_the_guard_process() {
    let mut bench = Bench::with_gripper();
    let run = bench.begin(0, 1000);
    bench.drive(run, B);
    bench.run_until(150);
    assert!(bench.guarded.is_empty());
    bench.machine.finish(run, Ending::Clean);
    assert_eq!(bench.machine.hold(run).count(), 0);
    assert_eq!((bench.state(B), bench.report(run)), (ActuatorState::Idle, (StopReason::RunEnd, None)));
    assert_eq!(bench.machine.next_wake(), Some(bench.at(1000)));
    bench.run_until(900);
    assert_eq!((bench.stops, bench.discards, bench.renewals), (vec![], vec![], vec![(100, 1000)]));
}

#[test]
fn s7_it_has_one_owner() {
    let mut bench = Bench::with_gripper();
    let [owner, equal, higher] = [0, 0, 1].map(|priority| bench.begin(priority, 1000));
    bench.drive(owner, B);
    assert!(matches!(bench.command(equal, B), Err(Refusal::Busy)));
    bench.drive(higher, B);
    assert_eq!(bench.machine.cut_of(owner), Some(Cut::Preempted(B)));
}

#[test]
fn s8_the_estop_drops_its_unsent_command_and_lets_it_take_no_other() {
    let mut bench = Bench::with_gripper();
    let (owner, other) = (bench.begin(0, 1000), bench.begin(0, 1000));
    bench.drive(owner, A);
    bench.command(owner, B).unwrap();
    bench.machine.engage_estop();
    bench.carry_out();
    assert_eq!((&bench.stops, &bench.discards), (&vec![(0, A)], &vec![B]));
    assert!(matches!(bench.command(other, B), Err(Refusal::Cut(Cut::Estop))));
}

#[test]
fn it_is_never_taken_to_be_moving() {
    let mut bench = Bench::with_gripper();
    let run = bench.begin(0, 60_000);
    bench.machine.assume_moving(B);
    assert!(!bench.machine.stop_if_idle(B));
    bench.machine.command(run, B, &CommandSpec::new(bench.at(10))).unwrap();
    bench.run_until(20);
    assert!(bench.machine.answered(run, B), "its timeout is the engine's, since there is nothing to stop");
    bench.machine.link_down(B);
    bench.run_until(10_000);
    assert_eq!((bench.state(B), bench.machine.cut_of(run)), (ActuatorState::Idle, Some(Cut::LinkLost(B))));
    assert_eq!((bench.machine.has_notice(), bench.stops), (false, vec![]));
}

#[test]
fn doubt_brings_a_stop_only_to_an_idle_actuator_that_takes_one() {
    for doubt in
        [Machine::assume_moving, |machine: &mut Machine, id| assert_eq!(machine.stop_if_idle(id), id == A)]
    {
        let mut bench = Bench::with_gripper();
        [A, B].into_iter().for_each(|id| doubt(&mut bench.machine, id));
        bench.carry_out();
        assert_eq!((bench.state(B), bench.stops), (ActuatorState::Idle, vec![(0, A)]));
    }
    let mut bench = Bench::with_gripper();
    let run = bench.begin(0, 1000);
    bench.drive(run, A);
    bench.machine.assume_moving(A);
    assert!(!bench.machine.stop_if_idle(A));
    assert_eq!(bench.state(A), ActuatorState::Armed);
}
