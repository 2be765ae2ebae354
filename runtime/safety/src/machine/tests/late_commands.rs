//! An actuator that a command may still reach after its stop.

use super::bench::{A, Bench};
use super::spec;
use crate::{ActuatorState, IdleStop};

fn bench_that_skips() -> Bench {
    let mut bench = Bench::new([spec(50)]);
    bench.machine.actuators[A.0].rules.idle = IdleStop::Skip;
    bench.machine.set_late_command(A, true);
    bench
}

#[test]
fn s8_an_estop_sends_it_a_stop_that_must_be_confirmed_whatever_idle_says() {
    let mut bench = bench_that_skips();
    bench.machine.engage_estop();
    bench.run_until(50);
    assert_eq!((bench.stops[0], bench.state(A)), ((0, A), ActuatorState::Faulted));
}

#[test]
fn s5_it_is_faulted_by_the_loss_of_its_link_until_a_new_link_confirms_a_stop() {
    let mut bench = bench_that_skips();
    bench.machine.link_down(A);
    let row = &bench.machine.actuators()[A.0];
    assert_eq!((row.state(), row.has_unstopped_command), (ActuatorState::Faulted, true));
    assert!(bench.machine.has_notice());

    bench.machine.link_up(A);
    assert_eq!(bench.machine.actuators()[A.0].is_in_doubt(), None);
    bench.confirm(A);
    assert_eq!((bench.machine.actuators()[A.0].is_in_doubt(), bench.stops), (Some(false), vec![(0, A)]));
}

#[test]
fn s14_a_shutdown_leaves_it_faulted_but_records_no_failed_stop() {
    let mut bench = bench_that_skips();
    bench.machine.shut_down();
    bench.machine.link_down(A);
    assert_eq!((bench.state(A), bench.machine.has_notice()), (ActuatorState::Faulted, false));
}
