//! `"onAbort": "keep"`: an actuator that is never sent a stop.

use super::*;

fn keep(config: &mut Value) {
    config["onAbort"] = json!("keep");
}

#[test]
fn s16_it_is_sent_no_stop_and_takes_no_command_under_a_trip_or_the_estop() {
    for kind in Kind::POLLED_AND_PUSHED {
        let cell = Cell::with_motor(kind, json!({}), keep);
        let mut run = cell.drive();
        cell.door.open();
        assert_eq!(stops_of(&assert_tripped(run.wait(), "closed = false")), json!([]));
        assert_tripped(cell.home.execute("nudge"), "closed = false");
        cell.door.close();
        cell.home.run(&["stop"]).exited(0);
        cell.home.run(&["estop"]).exited(0);
        cell.home.execute("nudge").exited(1).says(&["EmergencyStop"]);
        cell.home.run(&["estop", "--release"]).exited(0);
        cell.home.execute("nudge").exited(0);
        cell.motor.assert_received(&["DRIVE 0.5", "DRIVE 0.1"]);
    }
}

#[test]
fn s6_a_crash_sends_it_nothing_on_a_port_or_through_a_broker() {
    let (port, broker) = (Device::motor(), Broker::start());
    let (clamp, mut entry) = (broker.watch("clamp"), port.entry());
    keep(&mut entry["config"]);
    let config = json!({ "url": broker.url(), "onAbort": "keep", "tools": { "grip": { "topic": "clamp", "payload": "grip" } } });
    let home =
        Home::wired(&json!({ "motor": entry, "clamp": { "class": "MqttConnector", "config": config } }));
    home.skill_of("hold", &[MOVES], &["$ clamp.grip", DRIVE, "$ clock.sleep ms=15000"]);
    let mut run = home.spawn(&["execute", "hold"]);
    port.wait_for(&["DRIVE"]);
    run.signal(Signal::SIGKILL);
    run.wait();
    home.run(&["stop"]).exited(0);
    observe_for(QUIET);
    port.assert_received(&["DRIVE 0.5"]);
    assert_eq!(clamp.messages().into_iter().map(|message| message.payload).collect::<Vec<_>>(), ["grip"]);
}

#[test]
fn s16_it_keeps_its_part_while_the_run_waits_and_is_not_commanded_again() {
    let (motor, gripper, door) = (Device::motor(), Device::motor(), Door::closed(Kind::Polled));
    let [mut moves, mut grips] = [motor.entry(), gripper.entry()];
    moves["config"]["tools"]["drive"]["resumable"] = json!(true);
    keep(&mut grips["config"]);
    let interlock = json!({ "blocks": ["motor", "gripper"], "onTrip": "wait", "clearMs": 50, "everyMs": 20 });
    let home = home_with(
        &json!({ "motor": moves, "gripper": grips, "cell": door.entry() }),
        &door_interlock(interlock),
    );
    home.skill_of("carry", &[MOVES], &["$ gripper.label text=grip", DRIVE, WAIT_LONG]);
    let _run = home.spawn(&["execute", "carry"]);
    motor.wait_for(&["DRIVE"]);
    door.open();
    motor.wait_for(&["DRIVE", "STOP"]);
    door.close();
    motor.assert_received(&["STOP", "DRIVE 0.5", "STOP", "DRIVE 0.5"]);
    gripper.assert_received(&["SAY grip"]);
}

#[test]
fn s16_a_request_to_a_service_that_has_no_answer_at_a_trip_is_withdrawn_and_ends_the_run() {
    let (server, door) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), Door::closed(Kind::Polled));
    let config = json!({
        "baseUrl": format!("http://{}", server.local_addr().unwrap()), "onAbort": "keep",
        "endpoints": { "release": { "method": "POST", "path": "/release" } },
    });
    let home = home_with(
        &json!({ "gripper": { "class": "RestConnector", "config": config }, "cell": door.entry() }),
        &door_interlock(json!({ "blocks": ["gripper"], "onTrip": "wait", "everyMs": 20 })),
    );
    home.skill_of("put", &[MOVES], &["$ gripper.release"]);
    let mut run = home.spawn(&["execute", "put", "--json"]);
    let _unanswered =
        server.incoming().flatten().find(|stream| stream.peek(&mut [0]).is_ok_and(|read| read > 0));
    door.open();
    let result = assert_tripped(run.wait(), "closed = false");
    assert_eq!(result["uncertain_effects"][0]["op"], "gripper.release");
}
