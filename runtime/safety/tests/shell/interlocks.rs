use skillrt_safety::{
    Actuator, CommandSpec, Cut, Ending, Interlock, InterlockSpec, OnTrip, Refusal, Safety, Verdict,
};
use tokio::time::{sleep, timeout};

use crate::{RecordingWire, begin, drive, ms, spec, wire_up};

fn door(safety: &Safety, blocked: &Actuator, on_trip: OnTrip) -> Interlock {
    let spec =
        InterlockSpec { name: "door".into(), blocks: vec![blocked.id()], max_age: Some(ms(300)), on_trip };
    safety.add_interlock(spec).unwrap()
}

#[tokio::test(start_paused = true)]
async fn s16_a_report_has_written_the_stop_when_it_returns_and_the_trip_says_why() {
    let safety = Safety::simulated(4);
    let (motor, wire) = wire_up(&safety, spec("base", false));
    let (door, run) = (door(&safety, &motor, OnTrip::Estop), begin(&safety, "run", ms(5000)));
    door.report(safety.now(), Verdict::Satisfied);
    drive(&run, &motor).await;
    assert_eq!((run.trip(), safety.estop_interlock()), (None, None));
    door.report(safety.now(), Verdict::Violated("closed = false"));
    assert_eq!(wire.sent()[..3], ["STOP", "DRIVE", "STOP"]);

    let trip = run.trip().unwrap();
    assert_eq!(safety.describe_trip(&trip), "the interlock `door` tripped on the reading closed = false");
    assert_eq!(format!("{:?}", trip.quote), r#""closed = false""#);
    assert_eq!((safety.estop_interlock(), safety.release_estop()), (Some(trip), false));
    door.report(safety.now(), Verdict::Satisfied);
    assert!(safety.release_estop());
}

#[tokio::test(start_paused = true)]
async fn s16_a_command_waits_for_the_first_reading() {
    let safety = Safety::simulated(4);
    let (motor, _) = wire_up(&safety, spec("base", false));
    let (door, run) = (door(&safety, &motor, OnTrip::End), begin(&safety, "run", ms(5000)));
    assert!(matches!(run.command(&motor, b"DRIVE", safety.now() + ms(1000)).await, Err(Refusal::Unread)));
    assert!(timeout(ms(200), run.until_read(&motor)).await.is_err());
    door.report(safety.now(), Verdict::Satisfied);
    run.until_read(&motor).await;
    drive(&run, &motor).await;
}

#[tokio::test(start_paused = true)]
async fn s16_a_silent_sensor_suspends_the_run_which_keeps_its_actuator_until_it_resumes_or_gives_up() {
    let safety = Safety::simulated(4);
    let (motor, wire) = wire_up(&safety, spec("base", false));
    let (door, run) =
        (door(&safety, &motor, OnTrip::Wait { clear: ms(100) }), begin(&safety, "run", ms(5000)));
    let started = safety.now();
    door.report(started, Verdict::Satisfied);
    assert!(!run.owns(&motor) && !run.is_moving());
    let command = CommandSpec { is_resumable: true, ..CommandSpec::new(started + ms(1000)) };
    run.command_with(&motor, b"DRIVE", &command).await.unwrap();
    assert!(run.answered(&motor) && !run.has_reserved(&motor));

    run.until_suspended().await;
    let (trip, status) = (run.suspension().unwrap(), safety.status());
    assert_eq!((trip.at, safety.now()), (started + ms(300), started + ms(300)));
    assert_eq!((&*status.suspended[0].run_id, status.actuators[0].owner.as_deref()), ("run", Some("run")));
    assert!(run.owns(&motor) && run.has_reserved(&motor) && run.is_moving());

    door.report(safety.now(), Verdict::Satisfied);
    assert_eq!((run.resume().await, safety.now(), run.suspension()), (Ok(()), started + ms(400), None));
    run.fail_resumption(trip);
    assert_eq!(run.trip().map(|cut_by| cut_by.at), Some(started + ms(400)));
    assert_eq!(run.resume().await, Err(Cut::Interlock(door.id())));
    assert_eq!(wire.sent(), ["STOP", "DRIVE", "STOP"]);
}

#[tokio::test(start_paused = true)]
async fn an_actuator_that_keeps_its_state_gets_no_stop_and_reports_none() {
    let safety = Safety::simulated(4);
    let (gripper, wire) = (safety.add_actuator(spec("gripper", true)).unwrap(), RecordingWire::default());
    assert!(!gripper.keeps_on_abort());
    gripper.keep_on_abort();
    gripper.link_up(Box::new(wire.clone()), None);
    let run = begin(&safety, "run", ms(5000));
    drive(&run, &gripper).await;
    assert!(gripper.keeps_on_abort() && run.owns(&gripper) && !run.is_moving());
    safety.engage_estop();
    run.finish(Ending::Failed).await;
    sleep(ms(1000)).await;
    assert_eq!((wire.sent(), run.take_stops()), (vec!["DRIVE".to_owned()], vec![]));
}
