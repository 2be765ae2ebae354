//! What a trip does under `end` and `estop`.

use super::*;

#[test]
fn s16_a_trip_stops_the_motor_and_no_handler_catches_it_and_no_run_moves_until_it_clears() {
    for (kind, with_daemon) in Kind::ALL.into_iter().flat_map(|kind| [(kind, true), (kind, false)]) {
        let cell = Cell::new(kind, json!({}));
        let ops = format!("    {DRIVE}\n    {WAIT_LONG}\nelse:\n    $ motor.drive speed=1\n");
        cell.home.skill("drive", &format!("{MOVES}\n\nrun:\n{ops}\ndefault: run\n"));
        let daemon = with_daemon.then(|| cell.home.serve());
        let mut run = cell.drive();

        cell.door.open();
        let result = assert_tripped(run.wait(), "closed = false");
        assert_eq!(stops_of(&result), json!([["motor", "interlock", true]]));
        assert_tripped(cell.home.execute("nudge"), "closed = false");
        cell.motor.assert_received(&["STOP", "DRIVE 0.5", "STOP"]);

        cell.door.close();
        daemon.iter().for_each(|daemon| await_log(daemon, "is clear", 1));
        cell.home.execute("nudge").exited(0);
        cell.motor.assert_received(&["STOP", "DRIVE 0.5", "STOP", "DRIVE 0.1", "STOP"]);
    }
}

#[test]
fn s16_call_obeys_it_with_no_daemon_and_reads_and_stops_go_through() {
    for kind in Kind::POLLED_AND_PUSHED {
        let cell = Cell::new(kind, json!({}));
        let mut jog = cell.home.spawn(&["call", "motor.drive", "speed=0.5", "--for", "60s"]);
        cell.motor.wait_for(&["DRIVE"]);
        cell.door.open();
        jog.wait().exited(1).says(&["InterlockTripped", "`door`"]);
        cell.home.run(&["call", "motor.drive", "speed=1"]).exited(1).says(&["InterlockTripped"]);
        cell.home.run(&["call", "motor.position"]).exited(0);
        cell.home.run(&["call", "motor.stop"]).exited(0);
        cell.motor.assert_received(&["STOP", "DRIVE 0.5", "STOP", "POS?", "STOP"]);
    }
}

#[test]
fn s16_an_estop_interlock_latches_and_cannot_be_released_until_it_clears() {
    for kind in Kind::POLLED_AND_PUSHED {
        let cell = Cell::new(kind, json!({ "onTrip": "estop" }));
        let daemon = cell.home.serve();
        let mut run = cell.drive();
        cell.door.open();
        assert_tripped(run.wait(), "closed = false");
        cell.home.run(&["estop", "--release"]).exited(1).says(&["stays engaged", "`door`"]);

        cell.door.close();
        await_log(&daemon, "is clear", 1);
        cell.home.execute("nudge").exited(1).says(&["EmergencyStop"]);
        let latch = skillrt_host::home::Home::new(cell.home.path()).estop_latch();
        wait_until("the latch to be stored", || latch.is_engaged());
        cell.motor.assert_received(&["STOP", "DRIVE 0.5", "STOP"]);

        cell.home.run(&["estop", "--release"]).exited(0);
        cell.home.execute("nudge").exited(0);
    }
}

#[test]
fn s16_an_estop_from_a_plain_execute_outlasts_it() {
    let cell = Cell::new(Kind::Polled, json!({ "onTrip": "estop" }));
    cell.home.execute("nudge").exited(0);
    let mut run = cell.drive();
    cell.door.open();
    assert_tripped(run.wait(), "closed = false");
    cell.door.close();
    cell.home.execute("nudge").exited(1).says(&["EmergencyStop"]);
    cell.motor.assert_received(&["STOP", "DRIVE 0.1", "STOP", "DRIVE 0.5", "STOP"]);
}

#[test]
fn s16_allow_lets_the_motor_back_away_and_nothing_else() {
    for kind in Kind::POLLED_AND_PUSHED {
        let cell = Cell::new(kind, json!({ "allow": { "motor.drive": "speed <= 0" } }));
        let ops = [
            "$ motor.drive speed=-0.5",
            "$ cell.door until=\"closed == false\"",
            "$ motor.drive speed=-1",
            DRIVE,
        ];
        cell.home.skill_of("back", &[MOVES], &ops);
        let mut run = cell.home.spawn(&["execute", "back", "--json"]);
        cell.motor.wait_for(&["DRIVE -0.5"]);
        cell.door.open();
        assert_tripped(run.wait(), "closed = false");
        cell.motor.assert_received(&["STOP", "DRIVE -0.5", "DRIVE -1", "STOP"]);
    }
}

#[test]
fn s16_a_trip_ends_a_hold_for_good() {
    for (kind, on_trip) in [(Kind::Polled, "end"), (Kind::Published, "wait")] {
        let cell =
            Cell::with_motor(kind, json!({ "onTrip": on_trip }), |motor| motor["holdMs"] = json!(60_000));
        let daemon = cell.home.serve();
        cell.home.execute("nudge").exited(0);
        cell.motor.assert_received(&["STOP", "DRIVE 0.1"]);
        cell.door.open();
        cell.motor.wait_for(&["DRIVE", "STOP"]);
        cell.door.close();
        await_log(&daemon, "is clear", 1);
        cell.motor.assert_received(&["STOP", "DRIVE 0.1", "STOP"]);
    }
}

#[test]
fn s16_a_first_command_waits_for_a_first_reading_and_no_longer_than_its_age_limit() {
    for kind in Kind::ALL {
        let cell = Cell::new(kind, json!({}));
        cell.door.set(None);
        let began = Instant::now();
        assert_tripped(cell.home.execute("nudge"), "has given no reading");
        assert!(began.elapsed() >= MAX_AGE);
        cell.motor.assert_received(&["STOP"]);

        let cell = Cell::new(kind, json!({ "maxAgeMs": 20_000 }));
        cell.door.set(None);
        let mut run = cell.home.spawn(&["execute", "nudge"]);
        cell.motor.wait_for(&["STOP"]);
        observe_for(QUIET);
        cell.motor.assert_received(&["STOP"]);
        cell.door.close();
        run.wait().exited(0);
        cell.motor.assert_received(&["STOP", "DRIVE 0.1", "STOP"]);
    }
}

#[test]
fn s16_no_actuator_moves_before_the_first_reading_of_an_estop_interlock() {
    for reading in [Some("false"), None] {
        let (motor, arm, door) = (Device::motor(), Device::motor(), Door::closed(Kind::Polled));
        let connectors = json!({ "motor": motor.entry(), "arm": arm.entry(), "cell": door.entry() });
        let home = home_with(&connectors, &door_interlock(json!({ "onTrip": "estop" })));
        door.set(reading);
        for _ in 0..2 {
            home.run(&["call", "arm.drive", "speed=1"]).exited(1);
            assert_eq!(home.run(&["status", "--json"]).json()["estop"], true);
            home.run(&["estop", "--release"]).exited(0);
        }
        assert!(arm.lines().iter().all(|line| line == "STOP"), "{:?}", arm.lines());
    }
}
