//! S16, case by case.

use std::iter;

use super::bench::{A, B, Bench};
use super::{ms, spec};
use crate::machine::{GateAnswer, RunSlot};
use crate::{
    ActuatorId, ActuatorSpec, ActuatorState, CommandSpec, Cut, Ending, InterlockId, InterlockSet,
    InterlockSpec, InterlockState, Notice, OnTrip, Quote, Refusal, StopReason, Trip, TripCause, Verdict,
};

const OPEN: Verdict<'_> = Verdict::Violated("closed = false");
const WAIT: OnTrip = OnTrip::Wait { clear: std::time::Duration::from_millis(100) };

fn door(blocks: &[ActuatorId], max_age: Option<u64>, on_trip: OnTrip) -> InterlockSpec {
    InterlockSpec { name: "door".into(), blocks: blocks.to_vec(), max_age: max_age.map(ms), on_trip }
}

impl Bench {
    fn unread(&mut self, max_age: Option<u64>, on_trip: OnTrip) -> InterlockId {
        self.machine.add_interlock(&door(&[A], max_age, on_trip)).unwrap()
    }

    /// An interlock over `A` that has just been satisfied.
    fn satisfied(&mut self, max_age: Option<u64>, on_trip: OnTrip) -> InterlockId {
        let id = self.unread(max_age, on_trip);
        self.read(id, Verdict::Satisfied);
        id
    }

    fn read(&mut self, id: InterlockId, verdict: Verdict<'_>) {
        self.machine.report_reading(id, self.machine.now, verdict);
        self.carry_out();
    }

    fn interlock(&self, id: InterlockId) -> InterlockState {
        self.machine.interlocks()[id.0].state()
    }

    fn resumable(&self) -> CommandSpec {
        CommandSpec { is_resumable: true, ..CommandSpec::new(self.at(60_000)) }
    }

    fn allowed(&self, id: InterlockId) -> CommandSpec {
        CommandSpec { allowed_by: InterlockSet::from_iter([id]), ..self.resumable() }
    }

    /// A command that is granted and answered.
    fn send(&mut self, run: RunSlot, id: ActuatorId, command: CommandSpec) {
        assert!(matches!(self.machine.command(run, id, &command), Ok(GateAnswer::Granted(_))));
        assert!(self.machine.answered(run, id));
    }

    fn notices(&mut self) -> Vec<Notice> {
        let notices = iter::from_fn(|| self.machine.take_notice()).take(10).collect();
        assert!(!self.machine.has_notice());
        notices
    }

    /// A run of 10 s whose motion on `A` an interlock has just stopped.
    fn suspended() -> (Self, InterlockId, RunSlot) {
        let mut bench = Self::new([spec(50), spec(50)]);
        let (bumper, run) = (bench.satisfied(None, WAIT), bench.begin(0, 10_000));
        bench.send(run, A, bench.resumable());
        bench.read(bumper, OPEN);
        bench.confirm(A);
        (bench, bumper, run)
    }

    fn clear(&mut self, id: InterlockId) {
        self.read(id, Verdict::Satisfied);
        self.run_until(self.millis(self.machine.now) + 100);
    }
}

#[test]
fn s16_a_bad_reading_ends_the_run_that_has_a_blocked_actuator_and_no_other() {
    let unusable = (Verdict::Unreadable("closed = false"), TripCause::Unreadable);
    let lost = (Verdict::LinkLost("closed = false"), TripCause::LinkLost);
    for (verdict, cause) in [(OPEN, TripCause::Violated), unusable, lost] {
        let mut bench = Bench::new([spec(50), spec(50)]);
        let (door, blocked, free) =
            (bench.satisfied(None, OnTrip::End), bench.begin(0, 1000), bench.begin(0, 1000));
        bench.drive(blocked, A);
        bench.drive(free, B);
        bench.run_until(20);
        bench.read(door, verdict);
        bench.confirm(A);
        assert_eq!((&bench.stops, bench.machine.cut_of(free)), (&vec![(20, A)], None));
        assert_eq!(bench.machine.cut_of(blocked), Some(Cut::Interlock(door)));
        let trip = Trip { interlock: door, cause, quote: Quote::new("closed = false"), at: bench.at(20) };
        assert_eq!(bench.machine.cut_by(blocked), Some(trip));
        assert_eq!(bench.report(blocked), (StopReason::Interlock, Some(true)));
        assert_eq!(bench.notices(), [Notice::InterlockTripped { trip, engaged_estop: false }]);

        bench.run_until(30);
        bench.drive(free, B);
        assert!(matches!(bench.command(free, A), Err(Refusal::Cut(Cut::Interlock(_)))));
        assert_eq!(bench.machine.cut_by(free), Some(Trip { at: bench.at(30), ..trip }));
    }
}

#[test]
fn s16_a_reading_grants_motion_until_its_age_limit_and_keepalives_end_with_it() {
    let mut bench = Bench::new([ActuatorSpec { keepalive: Some(ms(200)), ..spec(50) }]);
    let (door, run) = (bench.satisfied(Some(300), OnTrip::End), bench.begin(0, 10_000));
    bench.drive(run, A);
    bench.run_until(250);
    bench.machine.take_changed();
    bench.machine.report_reading(door, bench.at(210), Verdict::Satisfied);
    assert!(!bench.machine.take_changed(), "a healthy sensor wakes no task");
    bench.run_until(512);
    bench.confirm(A);
    bench.read(door, Verdict::Satisfied);
    bench.run_until(800);
    assert_eq!((&bench.stops, bench.renewals.len()), (&vec![(510, A)], 2));
    assert_eq!(
        bench.machine.cut_by(run).map(|trip| (trip.cause, trip.at)),
        Some((TripCause::Stale, bench.at(510)))
    );
}

#[test]
fn s16_an_old_good_reading_lifts_nothing_and_one_from_the_future_counts_from_now() {
    let mut bench = Bench::new([spec(50)]);
    let door = bench.unread(Some(300), OnTrip::End);
    bench.run_until(1000);
    bench.machine.report_reading(door, bench.at(700), Verdict::Satisfied);
    assert_eq!(bench.interlock(door), InterlockState::Unread);
    bench.machine.report_reading(door, bench.at(900), OPEN);
    bench.machine.report_reading(door, bench.at(800), OPEN);
    bench.machine.report_reading(door, bench.at(899), Verdict::Satisfied);
    assert_eq!(bench.interlock(door), InterlockState::Tripped);
    bench.machine.report_reading(door, bench.at(900), Verdict::Satisfied);
    assert_eq!(bench.interlock(door), InterlockState::Clear);
    bench.machine.report_reading(door, bench.at(5000), Verdict::Satisfied);
    assert_eq!(bench.machine.next_wake(), Some(bench.at(1300)));
}

#[test]
fn s16_a_first_command_waits_for_a_first_reading_for_one_age_limit() {
    for (max_age, limit) in [(Some(300), 300), (None, 1000)] {
        let mut bench = Bench::new([spec(50), spec(50)]);
        let (door, run) = (bench.unread(max_age, OnTrip::End), bench.begin(0, 60_000));
        bench.run_until(5000);
        assert!(!bench.machine.awaits_first_reading(A));
        for at in [5000, 5000 + limit - 1] {
            bench.run_until(at);
            assert!(matches!(bench.command(run, A), Err(Refusal::Unread)));
        }
        assert!(bench.machine.awaits_first_reading(A) && !bench.machine.awaits_first_reading(B));
        bench.run_until(5000 + limit);
        assert!(!bench.machine.awaits_first_reading(A));
        assert!(matches!(bench.command(run, A), Err(Refusal::Cut(cut)) if cut == Cut::Interlock(door)));
        assert_eq!(bench.machine.cut_by(run).unwrap().cause, TripCause::Missing);
    }
}

#[test]
fn s16_a_good_first_reading_lets_the_command_through_at_once() {
    let mut bench = Bench::new([spec(50)]);
    let (door, run) = (bench.unread(Some(300), WAIT), bench.begin(0, 1000));
    assert!(matches!(bench.command(run, A), Err(Refusal::Unread)));
    bench.machine.take_changed();
    bench.read(door, Verdict::Satisfied);
    assert!(bench.machine.take_changed() && !bench.machine.awaits_first_reading(A));
    bench.drive(run, A);
    assert_eq!(bench.notices(), []);
}

#[test]
fn s16_an_interlock_that_is_added_during_motion_stops_it() {
    let mut bench = Bench::new([spec(50)]);
    let run = bench.begin(0, 1000);
    bench.drive(run, A);
    let door = bench.unread(None, OnTrip::End);
    assert_eq!(bench.machine.cut_of(run), Some(Cut::Interlock(door)));
}

#[test]
fn s16_a_trip_ends_a_hold_for_good() {
    let mut bench = Bench::new([ActuatorSpec { hold: ms(5000), ..spec(50) }]);
    let (bumper, run) = (bench.satisfied(None, WAIT), bench.begin(0, 1000));
    bench.send(run, A, bench.resumable());
    bench.machine.finish(run, Ending::Clean);
    let hold = bench.machine.hold(run).next().unwrap();
    bench.read(bumper, OPEN);
    bench.confirm(A);
    bench.clear(bumper);
    assert_eq!((&bench.stops, bench.machine.actuators()[0].assigned_to()), (&vec![(0, A)], None));
    assert_eq!(bench.notices()[1..], [Notice::InterlockCleared(bumper), Notice::HoldClosed(hold)]);
}

#[test]
fn s16_an_estop_interlock_engages_the_estop_which_is_released_only_after_it_clears() {
    let mut bench = Bench::new([spec(50), spec(50)]);
    let (other, button) = (bench.satisfied(None, OnTrip::End), bench.satisfied(None, OnTrip::Estop));
    let [blocked, bystander, late] = [0; 3].map(|priority| bench.begin(priority, 1000));
    bench.drive(blocked, A);
    bench.drive(bystander, B);
    bench.read(button, OPEN);
    assert!(bench.command(late, A).is_err());
    let cuts = [blocked, bystander, late].map(|run| bench.machine.cut_of(run).unwrap());
    assert_eq!(cuts, [Cut::Interlock(button), Cut::Estop, Cut::Interlock(button)]);
    assert!(matches!(bench.notices()[..], [Notice::InterlockTripped { engaged_estop: true, .. }]));
    assert!(!bench.machine.release_estop() && bench.machine.is_estopped());

    bench.read(other, OPEN);
    bench.read(button, Verdict::Satisfied);
    assert!(bench.machine.is_estopped());
    assert!(bench.machine.release_estop() && !bench.machine.is_estopped());
}

#[test]
fn a_sensor_that_a_shutdown_closes_latches_nothing() {
    let mut bench = Bench::new([spec(50)]);
    bench.satisfied(Some(100), OnTrip::Estop);
    bench.machine.shut_down();
    bench.run_until(1000);
    assert!(!bench.machine.is_estopped() && !bench.machine.has_notice());
}

#[test]
fn s16_allowed_motion_goes_on_until_a_command_that_is_not_allowed() {
    for on_trip in [OnTrip::End, WAIT] {
        let mut bench = Bench::new([spec(50)]);
        let (bumper, run) = (bench.satisfied(None, on_trip), bench.begin(0, 1000));
        bench.send(run, A, bench.resumable());
        bench.send(run, A, bench.allowed(bumper));
        bench.read(bumper, OPEN);
        bench.send(run, A, bench.allowed(bumper));
        bench.run_until(40);
        assert!(bench.command(run, A).is_err());
        bench.confirm(A);
        assert_eq!((bench.report(run), &bench.stops), ((StopReason::Interlock, Some(true)), &vec![(40, A)]));
        assert_eq!(bench.machine.cut_of(run).is_some(), on_trip == OnTrip::End);
    }
}

#[test]
fn s16_an_allowed_command_hides_no_motion_that_may_still_go_on() {
    for (tool, is_answered, is_resumable) in [(1, true, true), (0, false, true), (0, true, false)] {
        let mut bench = Bench::new([spec(50)]);
        let (bumper, run) = (bench.satisfied(None, OnTrip::End), bench.begin(0, 1000));
        bench.drive(run, A);
        bench.machine.command(run, A, &CommandSpec { tool, is_resumable, ..bench.allowed(bumper) }).unwrap();
        assert!(!is_answered || bench.machine.answered(run, A));
        bench.read(bumper, OPEN);
        assert_eq!(bench.stops, [(0, A)]);
    }
}

#[test]
fn s16_a_stop_makes_earlier_commands_count_no_more() {
    let mut bench = Bench::new([spec(50)]);
    let (bumper, run) = (bench.satisfied(None, OnTrip::End), bench.begin(0, 1000));
    bench.drive(run, A);
    bench.machine.disarm(run, A, StopReason::Requested);
    bench.confirm(A);
    bench.send(run, A, CommandSpec { tool: 1, ..bench.allowed(bumper) });
    bench.read(bumper, OPEN);
    assert_eq!(bench.state(A), ActuatorState::Armed);
}

#[test]
fn s16_a_suspended_run_has_all_its_motion_stopped_and_resumes_after_an_unbroken_clear_time() {
    let mut bench = Bench::new([spec(50), spec(50)]);
    let (bumper, run, other) = (bench.satisfied(None, WAIT), bench.begin(0, 10_000), bench.begin(0, 10_000));
    [A, B].into_iter().for_each(|id| bench.send(run, id, bench.resumable()));
    bench.read(bumper, OPEN);
    [A, B].into_iter().for_each(|id| bench.confirm(id));
    assert_eq!(bench.stops, [(0, A), (0, B)]);
    assert!(matches!(bench.command(run, B), Err(Refusal::Suspended)));
    assert!(matches!(bench.command(other, B), Err(Refusal::Busy)));

    for (at, verdict) in
        [(10, Verdict::Satisfied), (109, OPEN), (120, Verdict::Satisfied), (219, Verdict::Satisfied)]
    {
        bench.run_until(at);
        bench.read(bumper, verdict);
        assert!(!bench.machine.resume(run));
    }
    assert_eq!(bench.interlock(bumper), InterlockState::Clearing);
    assert_eq!(bench.machine.suspended_by(run).map(|trip| trip.at), Some(bench.at(0)));
    bench.run_until(220);
    assert_eq!((bench.state(A), bench.machine.resume(run)), (ActuatorState::Idle, true));
    assert_eq!(bench.machine.suspended_by(run), None);
    bench.send(run, A, CommandSpec { is_repeat: true, ..bench.resumable() });
    assert_eq!(bench.machine.actuators()[B.0].reserved_for(), Some(run));
}

#[test]
fn s16_a_late_timer_does_not_clear_an_interlock_whose_reading_has_expired() {
    let mut bench = Bench::new([spec(50)]);
    let bumper = bench.satisfied(Some(150), WAIT);
    bench.read(bumper, OPEN);
    bench.read(bumper, Verdict::Satisfied);
    bench.machine.advance(bench.at(150));
    assert_eq!(bench.interlock(bumper), InterlockState::Tripped);
}

#[test]
fn s16_without_a_clear_time_a_good_reading_clears_at_once() {
    let mut bench = Bench::new([spec(50)]);
    let bumper = bench.satisfied(None, OnTrip::Wait { clear: ms(0) });
    bench.read(bumper, OPEN);
    bench.read(bumper, Verdict::Satisfied);
    assert_eq!(bench.interlock(bumper), InterlockState::Clear);
}

#[test]
fn s16_motion_that_is_not_resumable_ends_the_run_at_the_trip() {
    let mut bench = Bench::new([spec(50), spec(50)]);
    let (bumper, run) = (bench.satisfied(None, WAIT), bench.begin(0, 1000));
    bench.drive(run, B);
    bench.read(bumper, OPEN);
    assert!(matches!(bench.command(run, A), Err(Refusal::Cut(Cut::Interlock(_)))));
    assert_eq!(bench.machine.suspended_by(run), None);
}

#[test]
fn s16_a_suspension_leaves_a_gripper_and_another_runs_motion_alone() {
    let mut bench = Bench::with_gripper();
    let (bumper, run, other) = (bench.satisfied(None, WAIT), bench.begin(1, 1000), bench.begin(0, 1000));
    bench.drive(run, B);
    bench.send(other, A, CommandSpec { is_resumable: false, ..bench.allowed(bumper) });
    bench.read(bumper, OPEN);
    assert!(matches!(bench.command(run, A), Err(Refusal::Suspended)));
    assert_eq!([A, B].map(|id| bench.machine.actuators()[id.0].owner()), [Some(other), Some(run)]);
}

#[test]
fn s16_whatever_ends_a_run_ends_its_wait_and_frees_its_actuators() {
    type End = fn(&mut Bench);
    let ends: [(End, Cut); 8] = [
        (|bench| bench.machine.engage_estop(), Cut::Estop),
        (|bench| bench.machine.stop_all(), Cut::Cancelled),
        (|bench| bench.run_until(9950), Cut::Deadline),
        (|bench| bench.machine.link_down(A), Cut::LinkLost(A)),
        (|bench| bench.machine.guard_down(), Cut::GuardLost),
        (|bench| _ = bench.unread(None, OnTrip::End), Cut::Interlock(InterlockId(1))),
        (
            |bench| {
                let other = bench.begin(0, 1000);
                bench.machine.request_stop(other, A);
            },
            Cut::Cancelled,
        ),
        (
            |bench| {
                let higher = bench.begin(1, 1000);
                bench.send(higher, A, bench.allowed(InterlockId(0)));
            },
            Cut::Preempted(A),
        ),
    ];
    for (end, cut) in ends {
        let (mut bench, bumper, run) = Bench::suspended();
        assert!(bench.machine.can_interrupt(A, Cut::LinkLost(A)));
        end(&mut bench);
        if let Cut::Interlock(door) = cut {
            bench.read(door, OPEN);
        }
        bench.clear(bumper);
        assert_eq!((bench.machine.cut_of(run), bench.machine.resume(run)), (Some(cut), false));
        assert_eq!(bench.machine.actuators()[0].reserved_for(), None);
    }
}

#[test]
fn s16_a_first_command_that_waits_is_ended_by_the_estop_and_by_its_other_interlocks() {
    for by_estop in [true, false] {
        let mut bench = Bench::new([spec(50), spec(50)]);
        let (bumper, near) = (bench.satisfied(None, WAIT), bench.satisfied(None, OnTrip::End));
        let far = bench.machine.add_interlock(&door(&[B], None, OnTrip::End)).unwrap();
        let (run, idle) = (bench.begin(0, 1000), bench.begin(0, 1000));
        bench.read(bumper, OPEN);
        assert!(matches!(bench.command(run, A), Err(Refusal::Suspended)));
        bench.read(far, OPEN);
        if by_estop {
            bench.machine.engage_estop()
        } else {
            bench.read(near, OPEN)
        }
        let cut = if by_estop { Cut::Estop } else { Cut::Interlock(near) };
        assert_eq!([run, idle].map(|run| bench.machine.cut_of(run)), [Some(cut), None]);
    }
}

#[test]
fn s7_s16_a_run_that_waits_is_ended_by_a_stop_of_its_actuator_and_by_a_higher_run_that_must_wait_too() {
    for has_moved in [true, false] {
        for (priority, id, is_stop, cut) in [
            (2, A, false, Some(Cut::Preempted(A))),
            (1, A, false, None),
            (0, A, false, None),
            (2, B, false, None),
            (0, A, true, Some(Cut::Cancelled)),
            (0, B, true, None),
        ] {
            let mut bench = Bench::new([spec(50), spec(50)]);
            let (bumper, run, other) =
                (bench.satisfied(None, WAIT), bench.begin(1, 1000), bench.begin(priority, 1000));
            if has_moved {
                bench.send(run, A, bench.resumable());
            }
            bench.read(bumper, OPEN);
            assert!(has_moved || matches!(bench.command(run, A), Err(Refusal::Suspended)));
            if is_stop {
                bench.machine.request_stop(other, id);
            } else {
                assert_eq!(bench.command(other, id).is_ok(), id == B);
            }
            assert_eq!([run, other].map(|run| bench.machine.cut_of(run)), [cut, None]);
        }
    }
}

#[test]
fn s16_a_run_waits_for_every_interlock_that_trips_meanwhile() {
    let (mut bench, bumper, run) = Bench::suspended();
    let curtain = bench.satisfied(None, WAIT);
    bench.read(curtain, OPEN);
    bench.clear(bumper);
    assert!(!bench.machine.resume(run));
    bench.clear(curtain);
    assert!(bench.machine.resume(run));
}

#[test]
fn s16_the_first_cut_is_the_one_that_counts() {
    let mut bench = Bench::new([spec(50)]);
    let (door, run) = (bench.satisfied(None, OnTrip::End), bench.begin(0, 1000));
    bench.machine.cut(run, Cut::Cancelled);
    bench.read(door, OPEN);
    assert!(matches!(bench.command(run, A), Err(Refusal::Cut(Cut::Cancelled))));
    assert_eq!(bench.machine.cut_by(run), None);
}

#[test]
fn s16_a_parents_motion_that_resumes_inside_a_child_is_still_the_parents() {
    let (mut bench, bumper, run) = Bench::suspended();
    let child = bench.machine.enter(run, bench.at(120));
    bench.clear(bumper);
    assert!(bench.machine.resume(run));
    // The second time is as after a wire that had no room.
    for _ in 0..2 {
        let answer = bench.machine.command(run, A, &CommandSpec { is_repeat: true, ..bench.resumable() });
        assert!(matches!(answer, Ok(GateAnswer::Granted(grant)) if grant.until == bench.at(10_000)));
    }
    bench.machine.leave(run, child, Ending::Clean);
    assert_eq!(bench.state(A), ActuatorState::Armed);
}

#[test]
fn s16_motion_that_the_run_has_stopped_or_finished_with_is_not_kept() {
    let (mut bench, _, run) = Bench::suspended();
    bench.machine.request_stop(run, A);
    assert_eq!((bench.machine.actuators()[0].reserved_for(), bench.machine.cut_of(run)), (None, None));

    let mut bench = Bench::new([ActuatorSpec { hold: ms(500), ..spec(50) }]);
    let (bumper, run, other) = (bench.satisfied(None, WAIT), bench.begin(0, 1000), bench.begin(0, 1000));
    bench.send(run, A, bench.resumable());
    bench.read(bumper, OPEN);
    bench.machine.finish(other, Ending::Clean);
    assert_eq!(bench.machine.actuators()[0].reserved_for(), Some(run));
    bench.machine.finish(run, Ending::Clean);
    assert_eq!((bench.machine.actuators()[0].reserved_for(), bench.machine.resume(run)), (None, true));
}

#[test]
fn a_flapping_sensor_makes_two_notices_and_its_trips_are_counted() {
    let mut bench = Bench::new([spec(50)]);
    let (_, door) = (bench.satisfied(None, OnTrip::End), bench.satisfied(None, OnTrip::End));
    for at in 0..300 {
        bench.run_until(at);
        [OPEN, OPEN, Verdict::Satisfied].into_iter().for_each(|verdict| bench.read(door, verdict));
    }
    assert!(bench.machine.has_notice());
    let trip = Trip {
        interlock: door,
        cause: TripCause::Violated,
        quote: Quote::new("closed = false"),
        at: bench.at(0),
    };
    assert_eq!(
        bench.notices(),
        [Notice::InterlockTripped { trip, engaged_estop: false }, Notice::InterlockCleared(door)]
    );
    [OPEN, Verdict::Satisfied, OPEN].into_iter().for_each(|verdict| bench.read(door, verdict));
    assert_eq!(bench.notices().len(), 1, "the last notice says that it is tripped");

    bench.run_until(306);
    let status = bench.machine.interlock_statuses().last().unwrap();
    assert_eq!((status.state, status.trips, status.reading_age), (InterlockState::Tripped, 302, Some(ms(7))));
}

#[test]
fn the_sixty_fifth_interlock_is_refused() {
    let mut bench = Bench::new([spec(50)]);
    (0..64).for_each(|_| _ = bench.unread(None, OnTrip::End));
    let full = bench.machine.add_interlock(&door(&[A], None, OnTrip::End)).unwrap_err();
    assert_eq!(full.to_string(), "the limit of 64 interlocks has been reached");
}

#[test]
fn a_long_quote_is_cut_between_characters() {
    let fits = "é".repeat(60);
    assert_eq!(*Quote::new(&fits), fits);
    assert_eq!(*Quote::new(&(fits + "x")), "é".repeat(58) + "…");
}

#[test]
fn s16_a_command_that_meets_an_old_trip_waits_from_when_it_was_tried() {
    let mut bench = Bench::new([spec(50)]);
    let (bumper, run) = (bench.satisfied(None, WAIT), bench.begin(0, 1000));
    bench.read(bumper, OPEN);
    bench.run_until(300);
    assert!(matches!(bench.command(run, A), Err(Refusal::Suspended)));
    assert_eq!(bench.machine.suspended_by(run).map(|trip| trip.at), Some(bench.at(300)));
}

#[test]
fn s16_a_resumable_command_that_is_answered_replaces_the_last_of_its_tool() {
    let mut bench = Bench::new([spec(50)]);
    let (bumper, run) = (bench.satisfied(None, OnTrip::End), bench.begin(0, 1000));
    bench.send(run, A, CommandSpec { tool: 1, ..bench.resumable() });
    bench.send(run, A, CommandSpec { tool: 1, ..bench.allowed(bumper) });
    bench.read(bumper, OPEN);
    assert_eq!((bench.machine.cut_of(run), bench.stops), (None, vec![]));
}
