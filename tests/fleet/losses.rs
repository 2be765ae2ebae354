//! Outages, stalls, restarts and crashes.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use nix::sys::stat::Mode;

use super::*;
use crate::support::{Relay, let_time_pass, observe_for};

on_both_brokers!(
    s12_after_a_restart_of_the_broker_online_means_subscribed,
    on_broker_loss_cancel_ends_the_fleets_runs_and_no_others,
    s9_a_killed_robot_is_lost_and_then_reports_the_run_that_was_interrupted,
    a_robot_that_shuts_down_reports_its_last_run_and_is_offline,
);

#[test]
fn every_report_arrives_after_an_outage_with_a_restart_of_the_robot_inside_it() {
    /// Long enough for the pause between the restarted robot's attempts to grow to its longest, which is 2 s.
    const REST_OF_OUTAGE: Duration = Duration::from_secs(2);
    let mut broker = Broker::start();
    let relay = Relay::to(broker.port);
    let mut robot = Robot::new("r1", &format!("mqtt://127.0.0.1:{}", relay.port), json!({}));
    robot.start_online(&broker);
    let event = json!({ "event_name": "cruise", "id": "under-way", "params": { "MS": 3000 } });
    Dispatcher::on(&broker).send(&robot.topic("event"), event);
    robot.motor.wait_for(&["DRIVE"]);
    broker.kill();
    robot.until_down();
    robot.motor.wait_for(&["DRIVE", "STOP"]);
    let run_locally = |robot: &Robot, id| robot.home.run(&["event", "go", "--id", id, "--wait"]).exited(0);
    run_locally(&robot, "before");
    robot.terminate();
    robot.start();
    run_locally(&robot, "after");
    let_time_pass(REST_OF_OUTAGE);

    // The robot is held back until somebody listens.
    relay.stall();
    broker.restart();
    let fleet = Dispatcher::on(&broker);
    relay.resume();
    fleet.report("after", "finished");
    let ends: Vec<_> =
        fleet.reports().iter().map(|report| json!([report["id"], report["outcome"]])).collect();
    assert_eq!(json!(ends), json!([["under-way", "clean"], ["before", "clean"], ["after", "clean"]]));

    robot.terminate();
    let fleet = Dispatcher::on(&broker);
    robot.start_online(&broker);
    fleet.catch_up(&robot);
    assert_eq!(fleet.reports().len(), 2, "what the broker has taken is not sent again");
}

fn s12_after_a_restart_of_the_broker_online_means_subscribed(mut broker: Broker) {
    let robot = Robot::online("r1", &broker, json!({}));
    for round in 0..3 {
        broker.restart();
        let event = (robot.topic("event"), json!({ "event_name": "go" }).to_string());
        let _eager = Client::answering(broker.port, &robot.topic("status"), move |_| Some(event.clone()));
        wait_until("the event to run", || robot.commands().len() > round);
    }
}

#[test]
fn s12_an_event_that_a_stalled_link_holds_up_never_runs() {
    let broker = Broker::start();
    let relay = Relay::to(broker.port);
    let mut robot = Robot::new("r1", &format!("mqtt://127.0.0.1:{}", relay.port), json!({ "pingMs": 2000 }));
    let fleet = Dispatcher::on(&broker);
    robot.start_online(&broker);
    relay.stall();
    let expiry = now_ms() + 200;
    fleet.send(&robot.topic("event"), json!({ "event_name": "go", "id": "brief", "expires_at_ms": expiry }));
    wait_until("the expiry", || now_ms() > expiry);
    relay.resume();
    assert_eq!(fleet.report("brief", "rejected")["code"], "expired");

    let statuses = broker.watch(&robot.topic("status"));
    relay.stall();
    fleet.fire(&robot, "go", "held-up");
    robot.until_down();
    relay.resume();
    statuses.wait_for(|status| !status.retained && status.json()["state"] == "online");
    fleet.catch_up(&robot);
    assert_eq!(robot.commands(), ["SAY last"]);
}

const START_DELAY: Duration = Duration::from_secs(2);

fn robot_with_short_start_delay(broker: &Broker) -> Robot {
    let mut robot = Robot::on("r1", broker, json!({ "pingMs": 60_000 }));
    robot.home = robot.home.env("SKILLSCRIPT_MAX_START_DELAY_MS", &START_DELAY.as_millis().to_string());
    robot.start_online(broker);
    robot
}

#[test]
fn s12_an_event_that_waits_out_a_suspension_never_runs() {
    let broker = Broker::start();
    let (robot, fleet) = (robot_with_short_start_delay(&broker), Dispatcher::on(&broker));
    robot.home.await_rest();
    robot.daemon().signal(Signal::SIGSTOP);
    fleet.fire(&robot, "go", "stale");
    let_time_pass(START_DELAY);
    robot.daemon().signal(Signal::SIGCONT);
    assert_eq!(fleet.report_where(|report| report["id"] == "stale")["code"], "late");
    assert_eq!(robot.commands(), [""; 0]);
}

#[test]
fn s12_an_event_that_waits_for_its_skills_file_never_runs() {
    let broker = Broker::start();
    let (robot, fleet) = (robot_with_short_start_delay(&broker), Dispatcher::on(&broker));
    // A changed skill is read again with its history, and that read waits until this pipe is closed.
    let history = robot.home.path().join("skills/go.versions.jsonl");
    let pipe = robot.home.path().join("pipe");
    nix::unistd::mkfifo(&pipe, Mode::S_IRWXU).unwrap();
    let stall = std::fs::File::options().read(true).write(true).open(&pipe).unwrap();
    std::fs::rename(pipe, &history).unwrap();
    std::fs::set_permissions(robot.home.path().join("skills/go.skill.md"), Permissions::from_mode(0o700))
        .unwrap();

    let answers = broker.watch(&robot.topic("answers"));
    fleet.fire(&robot, "go", "stale");
    fleet.0.publish(&robot.topic("ping"), "has the event come?");
    answers.wait_for(|_| true);
    let_time_pass(START_DELAY);
    std::fs::remove_file(history).unwrap();
    drop(stall);
    assert_eq!(fleet.report_where(|report| report["id"] == "stale")["code"], "late");
    assert_eq!(robot.commands(), [""; 0]);
}

#[test]
fn a_backlog_of_reports_arrives_once_even_if_the_disk_cannot_delete_them() {
    const BACKLOG: usize = 40;
    let broker = Broker::start();
    let mut robot = Robot::online("r1", &broker, json!({}));
    robot.terminate();
    let database = rusqlite::Connection::open(robot.home.path().join("traces/traces.db")).unwrap();
    for number in 0..BACKLOG {
        database.execute("INSERT INTO outbox (payload) VALUES (?)", [number.to_string()]).unwrap();
    }
    let refuse =
        "CREATE TRIGGER full BEFORE DELETE ON outbox BEGIN SELECT RAISE(FAIL, 'the disk is full'); END";
    database.execute_batch(refuse).unwrap();
    let fleet = Dispatcher::on(&broker);
    robot.start_online(&broker);
    wait_until("the reports", || fleet.reports().len() >= BACKLOG);
    observe_for(Duration::from_millis(200));
    assert_eq!(fleet.reports(), (0..BACKLOG).map(Value::from).collect::<Vec<_>>());
}

fn on_broker_loss_cancel_ends_the_fleets_runs_and_no_others(mut broker: Broker) {
    let robot = Robot::online("r1", &broker, json!({ "onBrokerLoss": "cancel" }));
    robot.home.skill_of("idle", &[], &["$ clock.sleep ms=15000"]);
    let _local = robot.home.spawn(&["execute", "idle"]);
    let running =
        || robot.status()["runs"].as_array().unwrap().iter().map(|run| run["skill_name"].clone()).collect();
    wait_until("the local run", || Value::Array(running()) == json!(["idle"]));
    let fleet = Dispatcher::on(&broker);
    fleet.fire(&robot, "cruise", "a");
    robot.motor.wait_for(&["DRIVE"]);
    broker.kill();
    wait_until("only the local run to be left", || Value::Array(running()) == json!(["idle"]));
    robot.motor.assert_received(&["STOP", "DRIVE 1", "STOP"]);
}

fn s9_a_killed_robot_is_lost_and_then_reports_the_run_that_was_interrupted(broker: Broker) {
    let (mut robot, fleet) = (Robot::online("r1", &broker, json!({})), Dispatcher::on(&broker));
    let statuses = broker.watch(&robot.topic("status"));
    fleet.fire(&robot, "cruise", "a");
    robot.motor.wait_for(&["DRIVE"]);
    robot.daemon = None;
    statuses.wait_for(|status| status.json()["state"] == "lost");
    robot.start_online(&broker);
    let report = fleet.report("a", "finished");
    assert_eq!(report["outcome"], "uncertain-effects");
    assert_eq!(report["errors"][0]["class"], "RunInterrupted");
    fleet.fire(&robot, "cruise", "a");
    assert_eq!(fleet.report("a", "rejected")["code"], "duplicate");
}

fn a_robot_that_shuts_down_reports_its_last_run_and_is_offline(broker: Broker) {
    let (mut robot, fleet) = (Robot::online("r1", &broker, json!({})), Dispatcher::on(&broker));
    fleet.fire(&robot, "cruise", "a");
    robot.motor.wait_for(&["DRIVE"]);
    robot.terminate();
    assert_eq!(fleet.report("a", "finished")["safety_stops"][0]["reason"], "shutdown");
    assert_eq!(broker.watch(&robot.topic("status")).wait_for(|_| true).json()["state"], "offline");
}

#[test]
fn a_report_that_is_too_large_for_the_broker_goes_cut_short_and_blocks_no_other() {
    for protocol in ["5", "3.1.1"] {
        let broker = Broker::guarded(|_| "max_packet_size 4096".to_owned());
        let (mut robot, fleet) =
            (Robot::on("r1", &broker, json!({ "protocol": protocol })), Dispatcher::on(&broker));
        robot.home.skill_of(
            "talk",
            &["# Triggers: event: talk"],
            &[&format!("emit(text=\"{}\")", "x".repeat(9000))],
        );
        robot.start_online(&broker);
        fleet.fire(&robot, "talk", "a");
        let report = fleet.report("a", "finished");
        assert_eq!((&report["outcome"], &report["truncated"]), (&json!("clean"), &json!(true)));
        fleet.catch_up(&robot);
    }
}
