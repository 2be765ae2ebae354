use skillrt_safety::{ActuatorSpec, ActuatorState, Cut, Options, Refusal, Safety};
use tokio::time::timeout;

use crate::{begin, drive, ms, spec, wire_up};

#[tokio::test(start_paused = true)]
async fn stopping_everything_cancels_each_run_reaches_idle_actuators_and_latches_nothing() {
    let safety = Safety::simulated(4);
    let [(motor, armed), (_, idle)] = ["motor", "spare"].map(|name| wire_up(&safety, spec(name, false)));
    let (mover, reader) = (begin(&safety, "mover", ms(1000)), begin(&safety, "reader", ms(1000)));
    drive(&mover, &motor).await;
    safety.stop_all();
    assert_eq!([mover.cut(), reader.cut()], [Some(Cut::Cancelled); 2]);
    assert_eq!(armed.sent(), ["STOP", "DRIVE", "STOP"]);
    assert_eq!(idle.sent(), ["STOP", "STOP"]);
    drive(&begin(&safety, "next", ms(1000)), &motor).await;
}

#[tokio::test(start_paused = true)]
async fn s8_the_estop_shows_in_the_status_and_refuses_every_command_until_its_release() {
    let safety = Safety::simulated(4);
    let (motor, _) = wire_up(&safety, spec("motor", false));
    safety.engage_estop();
    assert!(safety.status().estop);
    let refusal = begin(&safety, "run", ms(1000)).command(&motor, b"DRIVE", safety.now() + ms(10)).await;
    assert!(matches!(refusal, Err(Refusal::Cut(Cut::Estop))));
    safety.release_estop();
    assert!(!safety.status().estop);
    drive(&begin(&safety, "next", ms(1000)), &motor).await;
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_stops_the_machine_and_wakes_whoever_waits_for_it() {
    let safety = Safety::simulated(4);
    let (motor, wire) = wire_up(&safety, spec("motor", false));
    let run = begin(&safety, "run", ms(1000));
    drive(&run, &motor).await;
    assert!(timeout(ms(10), safety.until_shut_down()).await.is_err());
    safety.shut_down();
    assert_eq!(wire.sent(), ["STOP", "DRIVE", "STOP"]);
    assert!(timeout(ms(10), safety.until_shut_down()).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn s5_settling_waits_for_the_longest_open_budget_and_a_second() {
    let safety = Safety::simulated(4);
    wire_up(&safety, ActuatorSpec { stop_budget: ms(900), ..spec("stopped", false) });
    wire_up(&safety, spec("deaf", true));
    let started = safety.now();
    assert!(!safety.settled().await);
    assert_eq!(safety.now() - started, ms(1050));
}

#[tokio::test(start_paused = true)]
async fn a_stop_for_timing_disturbs_no_run_and_needs_a_link() {
    let safety = Safety::simulated(4);
    let (motor, wire) = wire_up(&safety, spec("motor", false));
    assert!(motor.stop_if_idle());
    let run = begin(&safety, "run", ms(1000));
    drive(&run, &motor).await;
    assert!(!motor.stop_if_idle());
    assert_eq!(motor.state(), ActuatorState::Armed);
    assert_eq!(wire.sent(), ["STOP", "STOP", "DRIVE"]);
    assert!(!safety.add_actuator(spec("unlinked", false)).unwrap().stop_if_idle());
}

#[test]
fn s6_the_status_says_when_there_is_no_guard() {
    let safety = Safety::start(Options { max_runs: 1, priority: None, guard: None }).unwrap();
    assert!(!safety.status().guarded);
}
