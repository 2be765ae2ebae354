use std::io::{self, ErrorKind};

use skillrt_safety::{
    ActuatorSpec, ActuatorState, Cut, Ending, Epoch, Grant, Options, Refusal, Safety, StopReason, Wire,
};
use tokio::time::timeout;

use crate::{RecordingWire, begin, drive, ms, spec, wire_up};

#[tokio::test(start_paused = true)]
async fn s2_the_timer_cuts_a_run_that_is_doing_nothing() {
    let safety = Safety::simulated(4);
    let (motor, wire) = wire_up(&safety, ActuatorSpec { keepalive: Some(ms(200)), ..spec("motor", false) });
    let (run, started) = (begin(&safety, "run", ms(300)), safety.now());
    drive(&run, &motor).await;
    assert_eq!(run.cut(), None);
    assert_eq!(run.until_cut().await, Cut::Deadline);
    assert_eq!(safety.now() - started, ms(250));
    assert_eq!(wire.sent(), ["STOP", "DRIVE", "PING", "STOP"]);

    drop(run);
    assert_eq!(begin(&safety, "next", ms(300)).cut(), None, "the next run in that slot starts afresh");
}

#[tokio::test(start_paused = true)]
async fn s2_dropping_a_run_stops_what_it_armed() {
    let safety = Safety::simulated(4);
    let (motor, wire) = wire_up(&safety, spec("motor", false));
    drive(&begin(&safety, "run", ms(300)), &motor).await;
    assert_eq!(wire.sent(), ["STOP", "DRIVE", "STOP"]);
}

#[tokio::test(start_paused = true)]
async fn s3_a_command_that_waits_for_the_wire_is_dropped_at_the_cut() {
    let safety = Safety::simulated(4);
    let (motor, wire) = wire_up(&safety, spec("motor", false));
    let run = begin(&safety, "run", ms(300));
    *wire.full.lock().unwrap() = true;
    let refusal = run.command(&motor, b"DRIVE", safety.now() + ms(1000)).await;
    assert!(matches!(refusal, Err(Refusal::Cut(Cut::Deadline))));
    *wire.full.lock().unwrap() = false;
    assert!(safety.settled().await);
    assert_eq!(wire.sent(), ["STOP", "STOP"]);
}

#[tokio::test(start_paused = true)]
async fn s3_a_command_that_waits_for_the_wire_does_not_follow_its_own_timeouts_stop() {
    let safety = Safety::simulated(4);
    let (motor, wire) = wire_up(&safety, spec("motor", false));
    let run = begin(&safety, "run", ms(1000));
    *wire.full.lock().unwrap() = true;
    let free = async {
        tokio::time::sleep(ms(30)).await;
        *wire.full.lock().unwrap() = false;
    };
    let (refusal, ()) = tokio::join!(run.command(&motor, b"DRIVE", safety.now() + ms(10)), free);
    assert!(matches!(refusal, Err(Refusal::TimedOut)));
    assert!(safety.settled().await);
    assert_eq!(wire.sent(), ["STOP", "STOP"]);
}

#[tokio::test(start_paused = true)]
async fn s4_a_query_does_not_take_the_room_that_a_stop_waits_for() {
    let safety = Safety::simulated(4);
    let (motor, wire) = wire_up(&safety, spec("motor", false));
    *wire.full.lock().unwrap() = true;
    safety.engage_estop();
    *wire.full.lock().unwrap() = false;
    motor.query(b"POS?").await.unwrap();
    assert_eq!(wire.sent(), ["STOP", "STOP", "POS?"]);
}

#[tokio::test(start_paused = true)]
async fn s3_a_link_that_is_replaced_while_armed_is_stopped_too() {
    let safety = Safety::simulated(4);
    let (motor, old) = wire_up(&safety, spec("motor", false));
    let (run, new) = (begin(&safety, "run", ms(1000)), RecordingWire::default());
    drive(&run, &motor).await;
    motor.link_up(Box::new(new.clone()), None);
    assert_eq!(old.sent(), ["STOP", "DRIVE", "STOP"]);
    assert_eq!(new.sent(), ["STOP"]);
    assert_eq!(run.cut(), Some(Cut::LinkLost(motor.id())));
}

#[tokio::test(start_paused = true)]
async fn every_stop_of_a_run_is_reported_in_order() {
    let safety = Safety::simulated(4);
    let (motor, _) = wire_up(&safety, spec("motor", false));
    let run = begin(&safety, "run", ms(1000));
    drive(&run, &motor).await;
    run.request_stop(&motor).await;
    run.command(&motor, b"DRIVE", safety.now() + ms(10)).await.unwrap();
    tokio::time::sleep(ms(20)).await;
    drive(&run, &motor).await;
    run.disarm(&motor, StopReason::Error).await;
    let scope = run.enter(safety.now() + ms(100));
    drive(&run, &motor).await;
    run.leave(scope, Ending::Clean).await;
    drive(&run, &motor).await;
    assert!(safety.cancel("run") && !safety.cancel("other"));
    run.finish(Ending::Failed).await;

    let reasons: Vec<_> = run.take_stops().iter().map(|stop| stop.reason).collect();
    use StopReason::*;
    assert_eq!(reasons, [Requested, Timeout, Error, RunEnd, Cancelled]);
}

#[tokio::test(start_paused = true)]
async fn s5_a_deaf_device_is_given_a_second_and_then_refused() {
    let safety = Safety::simulated(4);
    let (motor, _) = wire_up(&safety, spec("motor", true));
    let started = safety.now();
    assert!(matches!(motor.ready().await, Err(Refusal::Faulted)));
    assert_eq!(safety.now() - started, ms(1000));
    assert!(!safety.settled().await);
    timeout(ms(10), motor.query(b"POS?")).await.expect("it can still be read").unwrap();

    motor.confirm_stop(motor.pending_stop().unwrap());
    assert!(motor.ready().await.is_ok() && safety.settled().await);
}

#[tokio::test(start_paused = true)]
async fn s2_a_link_that_goes_down_gets_one_last_stop() {
    let safety = Safety::simulated(4);
    let (motor, wire) = wire_up(&safety, spec("motor", true));
    motor.confirm_stop(motor.pending_stop().unwrap());
    let run = begin(&safety, "run", ms(1000));
    drive(&run, &motor).await;
    motor.query(b"POS?").await.unwrap();
    let status = safety.status().actuators.remove(0);
    assert_eq!(
        (status.state, status.linked, status.owner.as_deref()),
        (ActuatorState::Armed, true, Some("run"))
    );

    motor.link_down().await;
    assert_eq!(wire.sent(), ["STOP", "DRIVE", "POS?", "STOP"]);
    assert_eq!((run.cut(), motor.state()), (Some(Cut::LinkLost(motor.id())), ActuatorState::Faulted));
    assert!(matches!(motor.query(b"POS?").await, Err(Refusal::Offline)));
}

#[tokio::test]
async fn s1_the_real_timer_cuts_a_loop_that_never_yields_and_never_early() {
    let safety = Safety::start(Options { max_runs: 1, priority: None, guard: None }).unwrap();
    for _ in 0..50 {
        let started = safety.now();
        let run = begin(&safety, "run", ms(2));
        while run.cut().is_none() {
            std::hint::spin_loop();
        }
        assert!(safety.now() - started >= ms(2));
    }
    assert_eq!(begin(&safety, "run", ms(20)).until_cut().await, Cut::Deadline);
}

#[tokio::test(start_paused = true)]
async fn s2_a_device_that_stops_itself_ends_its_run_and_a_late_answer_counts_for_nothing() {
    let safety = Safety::simulated(4);
    let (motor, wire) = wire_up(&safety, spec("motor", false));
    let run = begin(&safety, "run", ms(1000));
    run.command(&motor, b"DRIVE", safety.now() + ms(100)).await.unwrap();
    motor.stopped_itself();
    assert!(!run.answered(&motor));
    assert_eq!((run.id(), run.cut()), ("run", Some(Cut::DeviceStopped(motor.id()))));
    assert_eq!(wire.sent(), ["STOP", "DRIVE", "STOP"]);
}

#[tokio::test(start_paused = true)]
async fn s5_an_answer_after_the_budget_still_ends_the_wait_for_it() {
    let safety = Safety::simulated(4);
    let (motor, _) = wire_up(&safety, spec("motor", true));
    assert!(timeout(ms(5000), motor.until_stop_confirmed()).await.is_err());
    motor.confirm_stop(motor.pending_stop().unwrap());
    assert!(timeout(ms(1), motor.until_stop_confirmed()).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_held_actuator_outlasts_its_clean_run_by_the_hold_time() {
    let safety = Safety::simulated(4);
    let (motor, wire) = wire_up(&safety, ActuatorSpec { hold: ms(200), ..spec("motor", false) });
    let run = begin(&safety, "run", ms(100));
    drive(&run, &motor).await;
    run.finish(Ending::Clean).await;
    run.hold();
    drop(run);
    tokio::time::sleep(ms(199)).await;
    assert_eq!(wire.sent(), ["STOP", "DRIVE"]);
    tokio::time::sleep(ms(2)).await;
    assert_eq!(wire.sent(), ["STOP", "DRIVE", "STOP"]);
}

#[tokio::test(start_paused = true)]
async fn a_query_waits_for_room_and_a_wire_that_takes_none_says_so() {
    let safety = Safety::simulated(4);
    let (motor, wire) = wire_up(&safety, spec("motor", false));
    *wire.full.lock().unwrap() = true;
    let free = async {
        tokio::time::sleep(ms(30)).await;
        *wire.full.lock().unwrap() = false;
    };
    tokio::join!(motor.query(b"POS?"), free).0.unwrap();
    assert_eq!(wire.sent(), ["STOP", "POS?"]);

    motor.link_up(Box::new(Broken), None);
    let is = |kind, sent| matches!(sent, Ok(Err(Refusal::Wire(error))) if error.kind() == kind);
    assert!(is(ErrorKind::Unsupported, timeout(ms(100), motor.query(b"POS?")).await));
    let run = begin(&safety, "run", ms(1000));
    assert!(is(
        ErrorKind::BrokenPipe,
        timeout(ms(100), run.command(&motor, b"DRIVE", safety.now() + ms(50))).await
    ));
}

/// A wire that takes only stops.
struct Broken;

impl Wire for Broken {
    fn command(&mut self, _: &[u8], _: Grant) -> io::Result<()> {
        Err(ErrorKind::BrokenPipe.into())
    }

    fn stop(&mut self, _: Epoch) -> io::Result<()> {
        Ok(())
    }
}
