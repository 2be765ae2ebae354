use super::bench::{A, B, Bench};
use super::{ms, spec};
use crate::machine::{Action, ActuatorRow, GateAnswer, MAX_ACTUATORS, RunSlot};
use crate::{
    ActuatorSpec, ActuatorState, CommandSpec, Cut, Ending, Epoch, IdleStop, Refusal, RunSpec, StopReason,
    StopReport, StopRules,
};

#[test]
fn s2_a_300_ms_deadline_with_a_50_ms_budget_gives_250_ms_of_motion() {
    let mut bench = Bench::new([spec(50)]);
    let run = bench.begin(0, 300);
    bench.drive(run, A);
    bench.run_until(252);
    assert!(bench.machine.has_pending_stop(run));
    bench.confirm(A);

    assert_eq!(bench.stops, [(250, A)]);
    assert_eq!(bench.machine.cut_of(run), Some(Cut::Deadline));
    let expected = StopReport {
        actuator: A,
        reason: StopReason::Deadline,
        confirmed: Some(true),
        armed_at: Some(bench.at(0)),
        due_at: bench.at(250),
        written_at: Some(bench.at(250)),
        settled_at: bench.at(252),
    };
    assert_eq!(bench.machine.take_report(run), Some(expected));
    assert_eq!(bench.machine.next_wake(), None, "nothing wakes an idle machine");
}

#[test]
fn s2_the_largest_budget_sets_the_cut_and_all_stop_at_once() {
    let mut bench = Bench::new([spec(20), spec(100)]);
    let run = bench.begin(0, 300);
    bench.drive(run, B);
    bench.drive(run, A);
    bench.run_until(210);
    assert_eq!(bench.stops, [(200, A), (200, B)]);
}

#[test]
fn s1_a_timeout_that_is_due_with_the_cut_is_a_deadline() {
    let mut bench = Bench::new([spec(50)]);
    let run = bench.begin(0, 300);
    bench.machine.command(run, A, &CommandSpec::new(bench.at(250))).unwrap();
    bench.run_until(250);
    bench.confirm(A);
    assert_eq!(bench.report(run), (StopReason::Deadline, Some(true)));
}

#[test]
fn s2_an_unanswered_command_is_stopped_and_the_run_goes_on() {
    let mut bench = Bench::new([spec(50)]);
    let run = bench.begin(0, 1000);
    bench.machine.command(run, A, &CommandSpec::new(bench.at(100))).unwrap();
    bench.run_until(100);
    assert!(!bench.machine.answered(run, A));
    bench.confirm(A);
    assert_eq!(bench.report(run), (StopReason::Timeout, Some(true)));
    bench.drive(run, A);
}

#[test]
fn s3_a_command_that_leaves_no_time_to_stop_is_not_sent() {
    let mut bench = Bench::new([spec(50)]);
    let run = bench.begin(0, 300);
    bench.run_until(250);
    assert!(matches!(bench.command(run, A), Err(Refusal::Cut(Cut::Deadline))));
    assert_eq!(bench.state(A), ActuatorState::Idle);
}

#[test]
fn a_run_that_finishes_in_time_is_not_cut_while_its_stop_is_confirmed() {
    let mut bench = Bench::new([spec(50)]);
    let run = bench.begin(0, 300);
    bench.drive(run, A);
    bench.run_until(249);
    bench.machine.finish(run, Ending::Clean);
    bench.run_until(280);
    bench.confirm(A);
    assert_eq!(bench.machine.cut_of(run), None);
    assert_eq!(bench.report(run), (StopReason::RunEnd, Some(true)));
    bench.run_until(300);
    assert_eq!(bench.machine.cut_of(run), Some(Cut::Deadline), "what it does after that is still bounded");
}

#[test]
fn s5_an_unconfirmed_stop_ends_the_run_and_is_repeated_until_it_is_confirmed() {
    let mut bench = Bench::new([spec(50), spec(50)]);
    let run = bench.begin(0, 10_000);
    bench.drive(run, A);
    bench.drive(run, B);
    bench.machine.request_stop(run, A);
    bench.run_until(50);
    bench.confirm(B);
    bench.run_until(250);
    assert_eq!(bench.stops, [(0, A), (50, A), (50, B), (150, A), (250, A)]);
    assert_eq!(bench.machine.cut_of(run), Some(Cut::StopUnconfirmed(A)));
    assert_eq!(bench.report(run), (StopReason::Requested, Some(false)));
    assert_eq!(bench.report(run), (StopReason::Error, Some(true)));

    let next = bench.begin(0, 10_000);
    assert!(matches!(bench.command(next, A), Err(Refusal::Faulted)));
    bench.machine.confirm_stop(A, Epoch(1));
    assert_eq!(bench.state(A), ActuatorState::Faulted, "that was the answer to the opening stop");
    bench.confirm(A);
    bench.drive(next, A);
}

#[test]
fn s5_a_stop_that_the_wire_does_not_take_is_retried_and_then_faults() {
    let mut bench = Bench::new([ActuatorSpec { confirms: false, ..spec(50) }]);
    let run = bench.begin(0, 1000);
    bench.drive(run, A);
    bench.machine.finish(run, Ending::Clean);
    let mut attempts = Vec::new();
    while bench.machine.now < bench.at(200) {
        while let Some(action) = bench.machine.poll_action() {
            attempts.extend(matches!(action, Action::Stop(..)).then(|| bench.millis(bench.machine.now)));
        }
        assert_eq!(bench.machine.actuators()[0].pending_stop(), None, "no answer can be to a stop not sent");
        bench.machine.advance(bench.machine.next_wake().unwrap());
    }
    assert_eq!(attempts, (0..200).collect::<Vec<_>>());
    assert_eq!(bench.report(run), (StopReason::RunEnd, Some(false)));
}

#[test]
fn s5_a_device_that_cannot_confirm_is_reported_as_sent() {
    let mut bench = Bench::new([ActuatorSpec { confirms: false, ..spec(50) }]);
    let run = bench.begin(0, 1000);
    bench.drive(run, A);
    bench.machine.finish(run, Ending::Failed);
    bench.run_until(500);
    assert_eq!(bench.stops, [(0, A)]);
    assert_eq!(bench.report(run), (StopReason::Error, None));
    assert_eq!(bench.machine.cut_of(run), None);
}

#[test]
fn s2_a_lost_link_ends_the_run_and_the_new_link_is_stopped_first() {
    let mut bench = Bench::new([spec(50)]);
    let (run, next) = (bench.begin(0, 1000), bench.begin(0, 1000));
    bench.drive(run, A);
    bench.machine.link_down(A);
    assert_eq!(bench.machine.cut_of(run), Some(Cut::LinkLost(A)));
    assert_eq!(bench.report(run), (StopReason::LinkLost, Some(false)));
    assert!(matches!(bench.command(next, A), Err(Refusal::Faulted)));

    bench.machine.link_up(A);
    assert_eq!(bench.command(next, A).unwrap(), GateAnswer::Wait);
    bench.confirm(A);
    bench.drive(next, A);
}

#[test]
fn an_idle_actuator_that_loses_its_link_is_offline_and_cannot_confirm_a_stop() {
    let mut bench = Bench::new([spec(50)]);
    let run = bench.begin(0, 1000);
    bench.machine.link_down(A);
    assert!(matches!(bench.command(run, A), Err(Refusal::Offline)));
    bench.machine.request_stop(run, A);
    let report = bench.machine.take_report(run).unwrap();
    assert_eq!((report.confirmed, report.written_at), (Some(false), None));
    assert_eq!(bench.state(A), ActuatorState::Idle);
}

#[test]
fn s6_keepalives_flow_while_armed_and_never_grant_past_the_deadline() {
    let mut bench = Bench::new([ActuatorSpec { keepalive: Some(ms(100)), ..spec(50) }]);
    let run = bench.begin(0, 300);
    bench.drive(run, A);
    bench.run_until(60);
    bench.drive(run, A);
    bench.run_until(1000);
    assert_eq!(bench.renewals, [(100, 300), (200, 300)]);
}

#[test]
fn s6_nothing_arms_without_a_guard_or_a_deadline() {
    let mut bench = Bench::new([spec(50)]);
    let (run, next) = (bench.begin(0, 1000), bench.begin(0, 1000));
    let endless = RunSpec { id: "run".into(), priority: 0, deadline: None, admission: bench.machine.admit() };
    let endless = bench.machine.begin(&endless).unwrap();
    assert!(matches!(bench.command(endless, A), Err(Refusal::Unbounded)));
    bench.drive(run, A);
    bench.machine.guard_down();
    assert_eq!(bench.machine.cut_of(run), Some(Cut::GuardLost));
    assert!(matches!(bench.command(next, A), Err(Refusal::Unguarded)));
}

#[test]
fn s7_a_higher_priority_takes_over_after_the_stop_and_nobody_slips_in_between() {
    let mut bench = Bench::new([spec(50)]);
    let (low, peer, high) = (bench.begin(0, 1000), bench.begin(0, 1000), bench.begin(1, 1000));
    bench.drive(low, A);
    assert!(matches!(bench.command(peer, A), Err(Refusal::Busy)));
    assert_eq!(bench.command(high, A).unwrap(), GateAnswer::Wait);
    assert_eq!(bench.machine.cut_of(low), Some(Cut::Preempted(A)));
    bench.confirm(A);
    assert!(matches!(bench.command(peer, A), Err(Refusal::Busy)));
    bench.drive(high, A);
    assert_eq!(bench.report(low), (StopReason::Preempted, Some(true)));
}

#[test]
fn s7_a_late_answer_to_the_last_owner_does_not_answer_the_next_ones_command() {
    let mut bench = Bench::new([spec(50)]);
    let (low, high) = (bench.begin(0, 1000), bench.begin(1, 1000));
    bench.command(low, A).unwrap();
    bench.command(high, A).unwrap();
    bench.confirm(A);
    bench.machine.command(high, A, &CommandSpec::new(bench.at(100))).unwrap();
    assert!(!bench.machine.answered(low, A));
    bench.run_until(100);
    assert_eq!(bench.stops, [(0, A), (100, A)]);
}

#[test]
fn s7_a_claim_lapses_with_its_run_and_with_no_other() {
    let mut bench = Bench::new([spec(50)]);
    let (low, peer, high) = (bench.begin(0, 1000), bench.begin(0, 1000), bench.begin(1, 1000));
    bench.drive(low, A);
    bench.command(high, A).unwrap();
    bench.confirm(A);
    bench.machine.end(low);
    assert!(matches!(bench.command(peer, A), Err(Refusal::Busy)));
    bench.machine.cut(high, Cut::Cancelled);
    bench.drive(peer, A);
}

#[test]
fn s7_a_claim_lapses_with_the_link() {
    let mut bench = Bench::new([spec(50)]);
    let (low, peer, high) = (bench.begin(0, 1000), bench.begin(0, 1000), bench.begin(1, 1000));
    bench.drive(low, A);
    bench.command(high, A).unwrap();
    bench.machine.link_up(A);
    bench.confirm(A);
    bench.drive(peer, A);
}

#[test]
fn s6_nothing_begins_while_the_process_is_being_suspended() {
    let mut bench = Bench::new([spec(50)]);
    bench.machine.fall_asleep();
    bench.confirm(A);
    let during = bench.begin(0, 1000);
    bench.machine.wake_up();
    assert!(matches!(bench.command(during, A), Err(Refusal::Cut(Cut::Cancelled))));
    let after = bench.begin(0, 1000);
    bench.drive(after, A);
}

#[test]
fn s7_a_stop_from_another_run_cancels_the_owner() {
    let mut bench = Bench::new([spec(50)]);
    let (owner, other) = (bench.begin(9, 1000), bench.begin(0, 1000));
    bench.drive(owner, A);
    bench.machine.request_stop(other, A);
    bench.confirm(A);
    assert_eq!(bench.stops, [(0, A)]);
    assert_eq!((bench.machine.cut_of(owner), bench.machine.cut_of(other)), (Some(Cut::Cancelled), None));
    assert_eq!(bench.report(owner), (StopReason::Cancelled, Some(true)));
    assert_eq!(bench.report(other), (StopReason::Requested, Some(true)));
}

#[test]
fn s8_the_estop_spares_runs_that_move_nothing_but_they_never_arm() {
    let mut bench = Bench::new([spec(50), spec(50)]);
    let (mover, reader) = (bench.begin(0, 1000), bench.begin(0, 1000));
    bench.drive(mover, A);
    bench.machine.engage_estop();
    bench.confirm(A);
    bench.confirm(B);
    assert_eq!(bench.stops, [(0, A), (0, B)]);
    assert_eq!((bench.machine.cut_of(mover), bench.machine.cut_of(reader)), (Some(Cut::Estop), None));

    bench.machine.release_estop();
    assert!(matches!(bench.command(reader, A), Err(Refusal::Cut(Cut::Estop))));
    let later = bench.begin(0, 1000);
    bench.machine.release_estop();
    bench.drive(later, A);
}

#[test]
fn s2_a_child_with_a_deadline_stops_what_it_commanded_and_no_more() {
    let mut bench = Bench::new([spec(20), spec(50)]);
    let run = bench.begin(0, 1000);
    bench.drive(run, A);
    let scope = bench.machine.enter(run, bench.at(300));
    bench.drive(run, B);
    bench.run_until(100);
    bench.machine.leave(run, scope, Ending::Clean);
    bench.confirm(B);
    assert_eq!(bench.report(run), (StopReason::RunEnd, Some(true)));
    bench.run_until(960);
    assert_eq!(bench.stops, [(100, B), (950, A)]);
}

#[test]
fn s1_a_childs_expiry_ends_the_whole_tree() {
    let mut bench = Bench::new([spec(50)]);
    let run = bench.begin(0, 1000);
    bench.drive(run, A);
    let scope = bench.machine.enter(run, bench.at(100));
    bench.run_until(100);
    bench.confirm(A);
    bench.machine.leave(run, scope, Ending::Failed);
    assert_eq!(bench.machine.cut_of(run), Some(Cut::Deadline));
    assert_eq!(bench.stops, [(100, A)]);
    assert_eq!(bench.machine.next_wake(), None);
}

#[test]
fn a_hold_carries_motion_from_one_clean_run_to_the_next_and_then_ends() {
    let mut bench = Bench::new([ActuatorSpec { hold: ms(200), keepalive: Some(ms(500)), ..spec(50) }]);
    for start in [0, 150] {
        bench.run_until(start);
        let run = bench.begin(0, start + 100);
        bench.drive(run, A);
        bench.machine.finish(run, Ending::Clean);
        _ = bench.machine.hold(run);
        bench.machine.end(run);
    }
    bench.run_until(360);
    assert_eq!(bench.stops, [(350, A)]);
    assert_eq!(bench.renewals, [(0, 250), (150, 400)]);
}

#[test]
fn a_full_table_is_refused_by_name() {
    let mut bench = Bench::new([]);
    let spec_of_run =
        RunSpec { id: "run".into(), priority: 0, deadline: None, admission: bench.machine.admit() };
    let full = (0..4).find_map(|_| bench.machine.begin(&spec_of_run).err()).unwrap();
    assert_eq!(full.to_string(), "the limit of 3 runs at once has been reached");
    let full =
        (0..=MAX_ACTUATORS).find_map(|_| bench.machine.add_actuator(ActuatorRow::new(spec(1), 3)).err());
    assert_eq!(full.unwrap().to_string(), "the limit of 64 actuators has been reached");
}

/// An armed actuator with `rules`, whose run has just asked for its stop.
fn stopping_under(budget_ms: u64, rules: StopRules) -> (Bench, RunSlot) {
    let mut bench = Bench::new([spec(budget_ms)]);
    bench.machine.set_stop_rules(A, rules);
    let run = bench.begin(0, 60_000);
    bench.drive(run, A);
    bench.machine.request_stop(run, A);
    (bench, run)
}

fn stop_times(bench: &Bench) -> Vec<u64> {
    bench.stops.iter().map(|(at, _)| *at).collect()
}

#[test]
fn s5_repeats_back_off_after_a_second_and_never_cease() {
    let (mut bench, _) = stopping_under(100, StopRules::default());
    bench.run_until(10_000);
    let first_second = (0..=1200).step_by(100);
    let expected: Vec<_> = first_second.chain([1400, 1800, 2600, 4200, 6200, 8200]).collect();
    assert_eq!(stop_times(&bench), expected);
}

#[test]
fn a_stop_can_be_repeated_inside_its_budget() {
    let (mut bench, run) = stopping_under(700, StopRules { repeat: Some(ms(300)), ..StopRules::default() });
    bench.run_until(650);
    bench.machine.repeat_stop(A);
    bench.confirm(A);
    bench.machine.repeat_stop(A);
    bench.run_until(2000);
    assert_eq!(stop_times(&bench), [0, 300, 600, 650]);
    assert_eq!(bench.report(run), (StopReason::Requested, Some(true)));
}

#[test]
fn s14_an_answer_that_a_slow_reader_finds_confirms_the_stop() {
    let (mut bench, run) = stopping_under(50, StopRules { reader_decides: true, ..StopRules::default() });
    bench.run_until(400);
    assert_eq!((&bench.questions[..], bench.state(A)), (&[50][..], ActuatorState::Stopping));
    bench.confirm(A);
    assert_eq!(bench.report(run), (StopReason::Requested, Some(true)));
}

#[test]
fn s5_a_reader_that_finds_no_answer_or_hangs_fails_the_stop() {
    let rules = StopRules { reader_decides: true, ..StopRules::default() };
    let (mut bench, run) = stopping_under(50, rules);
    bench.run_until(50);
    bench.machine.fail_stop(A, Epoch(1));
    assert_eq!(bench.state(A), ActuatorState::Stopping, "that was about the opening stop");
    bench.machine.fail_stop(A, Epoch(2));
    assert_eq!(bench.report(run), (StopReason::Requested, Some(false)));

    let (mut bench, _) = stopping_under(50, rules);
    bench.run_until(1049);
    assert_eq!(bench.state(A), ActuatorState::Stopping);
    bench.run_until(1050);
    assert_eq!(bench.state(A), ActuatorState::Faulted);
}

#[test]
fn an_idle_device_may_be_sent_no_stop_or_owe_no_answer_but_a_moving_one_must_confirm() {
    for (idle, idle_stops) in [(IdleStop::Send, 2), (IdleStop::Skip, 0)] {
        let (mut bench, run) = stopping_under(50, StopRules { idle, ..StopRules::default() });
        bench.run_until(50);
        assert_eq!(bench.report(run), (StopReason::Requested, Some(false)));
        bench.machine.link_up(A);
        bench.run_until(60);
        assert_eq!(bench.state(A), ActuatorState::Stopping, "it was moving when its link was lost");
        bench.confirm(A);

        bench.stops.clear();
        let next = bench.begin(0, 60_000);
        bench.machine.link_up(A);
        bench.run_until(500);
        bench.machine.request_stop(next, A);
        bench.run_until(1000);
        assert_eq!(bench.report(next), (StopReason::Requested, None));
        assert_eq!((bench.stops.len(), bench.state(A)), (idle_stops, ActuatorState::Idle));
    }
}

#[test]
fn s14_a_fault_that_is_read_behind_the_stop_still_ends_the_run_that_moved() {
    let (mut bench, run) = stopping_under(50, StopRules::default());
    let bystander = bench.begin(0, 60_000);
    bench.machine.request_stop(bystander, A);
    assert!(!bench.machine.can_interrupt(A, Cut::DeviceStopped(A)));
    bench.machine.interrupt(A, Cut::DeviceFault(A));
    assert!(!bench.machine.can_interrupt(A, Cut::DeviceFault(A)), "its first cause stands");
    assert_eq!([run, bystander].map(|run| bench.machine.cut_of(run)), [Some(Cut::DeviceFault(A)), None]);
}
