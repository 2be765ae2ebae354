//! The e-stop and cancels, from the broker.

use super::*;

on_both_brokers!(
    s8_a_retained_estop_engages_a_robot_that_connects_later_and_only_a_local_release_ends_it,
    a_cancel_finds_its_run_by_either_id_even_straight_after_the_event,
);

fn s8_a_retained_estop_engages_a_robot_that_connects_later_and_only_a_local_release_ends_it(broker: Broker) {
    let fleet = Dispatcher::on(&broker);
    operate(&broker, "estop --retain").exited(69);
    let mut robot = Robot::online("r1", &broker, json!({}));
    fleet.fire(&robot, "go", "refused");
    assert_eq!(fleet.report("refused", "finished")["errors"][0]["class"], "EmergencyStop");

    operate(&broker, "estop --clear-retained").exited(0);
    robot.terminate();
    robot.start_online(&broker);
    let statuses = broker.watch(&robot.topic("status"));
    assert_eq!(statuses.wait_for(|_| true).json()["estop"], true);
    robot.home.run(&["estop", "--release"]).exited(0);
    statuses.wait_for(|status| status.json()["estop"] == false);
    fleet.0.publish(&robot.topic("estop"), "");
    fleet.catch_up(&robot);
    assert_eq!(robot.commands(), ["SAY last"]);
}

#[test]
fn s4_the_estop_passes_a_flood_of_events_and_a_disk_that_does_not_answer() {
    let broker = Broker::start();
    let (robot, fleet) = (Robot::online("r1", &broker, json!({})), Dispatcher::on(&broker));
    fleet.fire(&robot, "cruise", "moving");
    robot.motor.wait_for(&["DRIVE"]);
    let database = rusqlite::Connection::open(robot.home.path().join("traces/traces.db")).unwrap();
    database.busy_timeout(crate::support::WAIT_TIMEOUT).unwrap();
    database.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let answers = broker.watch(&robot.topic("answers"));
    for number in 0..5000 {
        fleet.fire(&robot, "cruise", &format!("flood-{number}"));
    }
    fleet.0.publish("skillrt/groups/all/estop", "now");
    assert_eq!(answers.wait_for(|_| true).json()["actuators"], json!({ "base": "stopped" }));
    drop(database);
    assert_eq!(fleet.report("moving", "finished")["safety_stops"][0]["reason"], "estop");
    assert_eq!(robot.commands(), ["DRIVE 1"]);
}

fn a_cancel_finds_its_run_by_either_id_even_straight_after_the_event(broker: Broker) {
    let (robot, fleet) = (Robot::online("r1", &broker, json!({})), Dispatcher::on(&broker));
    fleet.fire(&robot, "cruise", "a");
    robot.motor.wait_for(&["DRIVE"]);
    fleet.send(&robot.topic("cancel"), json!({ "run_id": fleet.report("a", "accepted")["run_id"] }));
    assert_eq!(fleet.report("a", "finished")["safety_stops"][0]["reason"], "cancelled");
    for id in (0..20).map(|number| format!("b{number}")) {
        fleet.fire(&robot, "cruise", &id);
        fleet.send(&robot.topic("cancel"), json!({ "id": id }));
        let end = fleet.report_where(|report| report["id"] == id && report["state"] != "accepted");
        assert!(end["code"] == "cancelled" || end["errors"][0]["class"] == "RunCancelled", "{end}");
    }
    // NATS may let an event, at QoS 0, pass the cancel before it.
    let answers = broker.watch(&robot.topic("answers"));
    fleet.send(&robot.topic("cancel"), json!({ "id": "later" }));
    answers.wait_for(|answer| answer.json()["id"] == "later");
    fleet.fire(&robot, "go", "later");
    assert_eq!(fleet.report("later", "finished")["outcome"], "clean");
}
