//! `skillrt fleet`.

use super::*;

on_both_brokers!(
    an_event_reaches_just_its_group_and_waits_for_each_outcome,
    cancel_and_estop_stop_the_motor_and_say_so,
    waiting_ends_when_the_robot_is_lost_and_watch_tells_the_story,
);

fn an_event_reaches_just_its_group_and_waits_for_each_outcome(broker: Broker) {
    let [inside, outside] = [("r1", "aisle"), ("r2", "yard")]
        .map(|(id, group)| Robot::online(id, &broker, json!({ "groups": [group] })));
    operate(&broker, "event go").exited(64).says(&["--group all"]);
    let all =
        operate(&broker, "event go --group aisle --input SPEED=0.1 --id a --wait --json").exited(0).json();
    assert_eq!(all["robots"].as_object().unwrap().len(), 1);
    assert_eq!(all["robots"]["r1"]["reply"]["outcome"], "clean");
    operate(&broker, "event go --group aisle --id a").exited(0).says(&["duplicate"]);
    operate(&broker, "event go --robot r2 --input SPEED=9 --wait").exited(1).says(&["errored", "failed: r2"]);
    operate(&broker, "event fly --robot r1 --robot r2").exited(1).says(&["rejected", "2 of 2"]);
    operate(&broker, "event go --group nobody").exited(69).says(&["no robot answered"]);
    assert_eq!((inside.commands(), outside.commands()), (vec!["DRIVE 0.1".to_owned()], vec![]));
}

fn cancel_and_estop_stop_the_motor_and_say_so(broker: Broker) {
    let robot = Robot::online("r1", &broker, json!({}));
    operate(&broker, "event cruise --robot r1 --id a").exited(0).says(&["accepted"]);
    robot.motor.wait_for(&["DRIVE"]);
    operate(&broker, "cancel --id a").exited(0).says(&["cancelled", "base stopped"]);
    robot.motor.wait_for(&["DRIVE", "STOP"]);
    operate(&broker, "event cruise --robot r1").exited(0);
    robot.motor.wait_for(&["DRIVE", "DRIVE"]);
    // With no --url, the broker is the one in the settings.
    let all = operate_from(&robot.home, "estop --json").json();
    assert_eq!(all["robots"]["r1"]["reply"]["actuators"]["base"], "stopped");
    assert_eq!(robot.motor.lines(), ["STOP", "DRIVE 1", "STOP", "DRIVE 1", "STOP"], "a repeat sends no stop");
    operate(&broker, "list").exited(0).says(&["online", "ENGAGED"]);
}

#[test]
fn s5_an_estop_that_a_motor_does_not_confirm_fails_loudly() {
    let broker = Broker::start();
    let robot = Robot::online("r1", &broker, json!({}));
    Dispatcher::on(&broker).catch_up(&robot);
    robot.home.await_rest();
    robot.motor.stall(true);
    operate(&broker, "estop").exited(1).says(&["MAY BE MOVING", "base faulted"]);
    operate(&broker, "list").says(&["faulted", "r1: base has not confirmed its stop"]);
}

#[test]
fn s5_an_estop_to_a_motor_that_answers_no_stop_is_sent_and_never_called_stopped() {
    let broker = Broker::start();
    let mut robot = Robot::on("r1", &broker, json!({}));
    let mut entry = robot.motor.entry();
    entry["config"]["onAbort"] = json!({ "send": "STOP\n" });
    robot.home.write("connectors.json", json!({ "base": entry }).to_string());
    robot.start_online(&broker);
    let answers = broker.watch(&robot.topic("answers"));
    assert!(!operate(&broker, "estop").exited(0).says(&["stop sent"]).stdout.contains("stopped"));
    assert_eq!(answers.wait_for(|_| true).json()["actuators"], json!({ "base": "sent" }));
}

#[test]
fn each_command_names_the_robots_that_did_not_answer() {
    let broker = Broker::start();
    let [mut gone, frozen] =
        ["gone", "frozen"].map(|id| Robot::online(id, &broker, json!({ "pingMs": 60_000 })));
    let file = gone.home.path().join("skills/go.skill.md");
    gone.terminate();
    frozen.daemon().signal(Signal::SIGSTOP);
    let deploy = format!("deploy {} --group all", file.display());
    at_once(["list", "event go --group all", "cancel --all", "estop", "stop", "pause", &deploy], |args| {
        let output = operate(&broker, &format!("{args} --timeout 1s --json")).exited(69);
        assert_eq!(
            output.says(&["2 of 2 did not answer"]).json()["unanswered"],
            json!(["frozen", "gone"]),
            "{args}"
        );
    });
    operate(&broker, "list --timeout 1s").says(&["silent", "offline"]);
    operate(&broker, "estop --robot typo --timeout 200ms").exited(69).says(&["never heard of it"]);
}

fn waiting_ends_when_the_robot_is_lost_and_watch_tells_the_story(broker: Broker) {
    let (mut robot, desk, url) = (Robot::online("r1", &broker, json!({})), Home::new(), broker.url());
    let mut watch = desk.spawn(&["fleet", "watch", "--url", &url, "--protocol", broker.protocol, "--json"]);
    wait_until("the first status", || watch.stdout().contains("online"));
    let mut waiting = desk.spawn(&[
        "fleet",
        "event",
        "cruise",
        "--robot",
        "r1",
        "--wait",
        "--url",
        &url,
        "--protocol",
        broker.protocol,
    ]);
    wait_until("the acceptance", || watch.stdout().contains("accepted"));
    robot.daemon = None;
    waiting.wait().exited(69).says(&["no outcome", "lost"]);
    wait_until("the will", || watch.stdout().contains("lost"));
    watch.signal(Signal::SIGINT);
    let output = watch.wait().exited(69).says(&["did not answer: r1"]);
    assert!(output.stdout.lines().all(|line| serde_json::from_str::<Value>(line).unwrap()["robot"] == "r1"));
}
