//! An order that stops reaches every robot that it can, and succeeds only if every robot has stopped (S14).

use super::*;
use crate::support::{Unread, full_pipe};

on_both_brokers!(
    s14_an_estop_just_after_the_brokers_restart_stops_every_robot,
    s14_two_robots_with_one_id_both_stop_and_the_clash_is_named_on_both_sides,
    s14_a_frozen_robot_that_the_broker_does_not_tell_of_is_named_until_it_is_forgotten,
);

/// The home of an operator's computer, from which `skillrt fleet` is run.
fn desk(broker: &Broker) -> Home {
    let (desk, fleet) = (Home::new(), json!({ "url": broker.url(), "protocol": broker.protocol }));
    desk.write("skillscript.config.json", json!({ "fleet": fleet }).to_string());
    desk
}

fn cruise(robot: &Robot) {
    robot.home.run(&["event", "cruise"]).exited(0);
    robot.motor.wait_for(&["DRIVE"]);
}

#[track_caller]
fn assert_estopped(robot: &Robot) {
    robot.motor.assert_received(&["STOP", "DRIVE 1", "STOP"]);
    assert_eq!(robot.status()["estop"], true);
}

fn s14_an_estop_just_after_the_brokers_restart_stops_every_robot(mut broker: Broker) {
    let robots = ["r1", "r2", "r3"].map(|id| Robot::online(id, &broker, json!({})));
    robots.iter().for_each(cruise);
    broker.kill();
    robots.iter().for_each(|robot| drop(robot.until_down()));
    // The desk has never heard of them, and it starts while the broker is away.
    let desk = desk(&broker);
    let mut estop = desk.spawn(&["fleet", "estop", "--timeout", "20s"]);
    broker.restart();
    estop.wait().exited(0).says(&["r1", "r2", "r3"]);
    robots.iter().for_each(assert_estopped);
}

fn s14_two_robots_with_one_id_both_stop_and_the_clash_is_named_on_both_sides(broker: Broker) {
    let mut twins = [(); 2].map(|()| Robot::on("r1", &broker, json!({})));
    twins.iter_mut().for_each(Robot::start);
    for twin in &twins {
        wait_until("the clash", || twin.status()["faults"].to_string().contains("same `robotId`, r1"));
    }
    twins.iter().for_each(cruise);
    operate(&broker, "estop").exited(69).says(&["CLASH", "robots have the `robotId` r1"]);
    twins.iter().for_each(assert_estopped);
}

fn s14_a_frozen_robot_that_the_broker_does_not_tell_of_is_named_until_it_is_forgotten(mut broker: Broker) {
    let [frozen, _healthy] = [("frozen", "aisle"), ("healthy", "yard")]
        .map(|(id, group)| Robot::online(id, &broker, json!({ "groups": [group] })));
    let desk = desk(&broker);
    operate_from(&desk, "list").exited(0);
    frozen.home.await_rest();
    frozen.daemon().signal(Signal::SIGSTOP);
    broker.restart();
    at_once(["estop", "stop --group aisle"], |order| {
        operate_from(&desk, &format!("{order} --timeout 1s")).exited(69).says(&["did not answer: frozen"]);
    });
    operate_from(&desk, "list --timeout 1s").exited(69).says(&["absent", "aisle"]);
    operate_from(&desk, "list --group yard").exited(0);
    operate_from(&desk, "forget healthy").exited(1).says(&["online"]);
    operate_from(&desk, "forget typo --timeout 1s").exited(66);
    operate_from(&desk, "forget frozen --timeout 1s").exited(0);
    operate_from(&desk, "list").exited(0);
}

#[test]
fn a_robot_that_is_forgotten_does_not_return_by_its_retained_status() {
    let broker = Broker::start();
    let ([mut retired, _other], desk) =
        (["retired", "r2"].map(|id| Robot::online(id, &broker, json!({}))), desk(&broker));
    retired.terminate();
    operate_from(&desk, "list").exited(69);
    operate_from(&desk, "forget retired").exited(0);
    assert!(!operate_from(&desk, "list").exited(0).stdout.contains("retired"));
}

#[test]
fn s14_no_state_of_the_desk_keeps_an_estop_from_its_robot() {
    const CONFIG: &str = "skillscript.config.json";
    const ROSTER: &str = "state/fleet/roster.json";
    let broker = Broker::start();
    let url = broker.url();
    let cases = [
        (
            CONFIG,
            json!({ "maxDeadlin": 3, "fleet": { "url": url, "pingMS": 1 } }).to_string(),
            0,
            "maxDeadlin",
        ),
        (CONFIG, format!(r#"{{"fleet": {{"url": "{url}",}}}}"#), 0, "comma"),
        (".env", "nonsense".to_owned(), 0, "sets nothing"),
        ("state/fleet", "a file, where a folder should be".to_owned(), 0, "roster"),
        (ROSTER, "{\"vers".to_owned(), 69, "damaged"),
        // Nothing ever writes to it.
        (ROSTER, "a pipe".to_owned(), 69, "does not answer"),
    ];
    at_once(cases.into_iter().enumerate(), |(number, (file, text, code, phrase))| {
        let group = format!("g{number}");
        let (robot, desk) =
            (Robot::online(&format!("r{number}"), &broker, json!({ "groups": [group] })), desk(&broker));
        let path = desk.write(file, &text);
        if text == "a pipe" {
            std::fs::remove_file(&path).unwrap();
            nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
        }
        cruise(&robot);
        desk.run(&["fleet", "estop", "--group", &group]).exited(code).says(&[phrase, "base stopped"]);
        assert_estopped(&robot);
    });
}

#[test]
fn s14_with_no_broker_an_estop_names_each_robot_and_makes_no_home() {
    let mut broker = Broker::start();
    let (_robot, desk) = (Robot::online("r1", &broker, json!({})), Home::new());
    std::fs::remove_dir_all(desk.path()).unwrap();
    operate_from(&desk, &format!("list --url {}", broker.url())).exited(0);
    broker.kill();
    let estop = operate_from(&desk, &format!("estop --timeout 1s --url {}", broker.url()));
    estop.exited(69).says(&["nothing listens", "did not answer: r1"]);
    assert!(!desk.path().exists());
}

#[test]
fn s14_an_answer_to_another_order_is_no_evidence_and_the_released_format_is() {
    let broker = Broker::start();
    let stopped = json!({ "to": "estop", "actuators": { "base": "stopped" }, "latched": true, "version": 1 });
    let mut stale = stopped.clone();
    (stale["instance"], stale["order_id"]) = (json!("a"), json!("an earlier one"));
    at_once([("old", stopped, 0), ("stale", stale, 69)], |(id, answer, code)| {
        let answer = (format!("skillrt/robots/{id}/answers"), answer.to_string());
        let _robot = Client::answering(broker.port, &format!("skillrt/robots/{id}/estop"), move |_| {
            Some(answer.clone())
        });
        operate(&broker, &format!("estop --robot {id} --timeout 1s")).exited(code);
    });
}

#[test]
fn s14_a_cancel_fails_if_its_stop_is_not_confirmed_or_it_finds_no_run() {
    let broker = Broker::start();
    let robot = Robot::online("r1", &broker, json!({}));
    operate(&broker, "event cruise --robot r1 --id a").exited(0);
    robot.motor.wait_for(&["DRIVE"]);
    operate(&broker, "cancel --id typo").exited(66).says(&["nothing was cancelled"]);
    robot.motor.stall(true);
    operate(&broker, "cancel --id a").exited(1).says(&["MAY BE MOVING", "base faulted"]);
}

#[test]
fn stop_latches_nothing_and_its_repeats_spare_a_later_run_which_pause_then_refuses() {
    let broker = Broker::start();
    let (robot, desk) = (Robot::online("r1", &broker, json!({})), desk(&broker));
    let answers = broker.watch(&robot.topic("answers"));
    cruise(&robot);
    let mut stop = desk.spawn(&["fleet", "stop"]);
    answers.wait_for(|_| true);
    operate_from(&desk, "event cruise --robot r1").exited(0);
    stop.wait().exited(0).says(&["base stopped"]);
    operate_from(&desk, "pause").exited(0).says(&["paused"]);
    operate_from(&desk, "event go --robot r1").exited(1).says(&["paused"]);
    robot.motor.assert_received(&["STOP", "DRIVE 1", "STOP", "DRIVE 1"]);
}

#[test]
fn s14_an_event_whose_first_run_never_started_is_not_called_done() {
    let broker = Broker::start();
    let (robot, fleet) = (Robot::online("r1", &broker, json!({})), Dispatcher::on(&broker));
    fleet.fire(&robot, "cruise", "first");
    fleet.fire(&robot, "cruise", "waiting");
    fleet.report("waiting", "accepted");
    fleet.send(&robot.topic("cancel"), json!({ "id": "waiting" }));
    fleet.report("waiting", "rejected");
    operate(&broker, "event cruise --robot r1 --id first").exited(0);
    operate(&broker, "event cruise --robot r1 --id waiting").exited(1).says(&["may never have started"]);
}

#[test]
fn s14_watch_takes_no_retained_online_for_a_living_robot() {
    let broker = Broker::start();
    Dispatcher::on(&broker).retain(
        &broker,
        "skillrt/robots/dead/status",
        r#"{"state": "online", "groups": ["all"]}"#,
    );
    operate(&broker, "watch --for 1s").exited(69).says(&["did not answer: dead"]);
}

#[test]
fn an_estop_takes_its_url_from_an_env_file_that_does_not_load() {
    let broker = Broker::start();
    let (robot, desk) = (Robot::online("r1", &broker, json!({})), Home::new());
    desk.write("skillscript.config.json", r#"{"fleet": {"url": "${BROKER}"}}"#);
    desk.write(".env", format!("nonsense\nBROKER={}\n", broker.url()));
    operate_from(&desk, "estop").exited(0).says(&["sets nothing"]);
    assert_eq!(robot.status()["estop"], true);
}

/// A robot that answers an e-stop for `group`, and has no status on the broker.
fn unlisted(broker: &Broker, id: &str, group: &str, base: &str) -> Client {
    let answer = json!({ "to": "estop", "actuators": { "base": base }, "latched": true, "version": 1 });
    let answer = (format!("skillrt/robots/{id}/answers"), answer.to_string());
    Client::answering(broker.port, &format!("skillrt/groups/{group}/estop"), move |_| Some(answer.clone()))
}

#[test]
fn s14_an_answer_counts_even_if_the_roster_has_the_robot_in_another_group() {
    let broker = Broker::start();
    let _robots =
        [("moved", "faulted"), ("r2", "stopped")].map(|(id, base)| unlisted(&broker, id, "b", base));
    let (desk, fleet) = (desk(&broker), format!("{}/skillrt", broker.url().trim_start_matches("mqtt://")));
    let members = json!({ "moved": ["a", "all"], "r2": ["all", "b"] });
    let roster = json!({ "version": 1, "fleets": { &fleet: members }, "complete": [&fleet] });
    desk.write("state/fleet/roster.json", roster.to_string());
    operate_from(&desk, "estop --group b --timeout 1s").exited(1).says(&["MAY BE MOVING", "failed: moved"]);
}

#[test]
fn s4_a_fleet_estop_stops_and_ends_though_nobody_reads_its_output() {
    let broker = Broker::start();
    let (robot, desk) = (Robot::online("r1", &broker, json!({})), desk(&broker));
    cruise(&robot);
    let (_unread, pipe) = full_pipe();
    assert_eq!(Unread::spawn(&desk, &["fleet", "estop"], &pipe).exit_code(), Some(0));
    assert_estopped(&robot);
}

/// A desk that has listed r1 and `away`, and a broker that has forgotten `away` since.
fn desk_that_misses_a_robot(broker: &mut Broker) -> (Home, Robot) {
    let [here, mut away] = ["r1", "away"].map(|id| Robot::online(id, broker, json!({})));
    let desk = desk(broker);
    operate_from(&desk, "list").exited(0);
    away.terminate();
    broker.restart();
    broker.watch(&here.topic("status")).wait_for(|status| status.json()["state"] == "online");
    (desk, here)
}

#[test]
fn s14_a_stop_misses_a_robot_under_another_address_of_the_broker_or_in_a_mistyped_home() {
    let mut broker = Broker::start();
    let (desk, _robot) = desk_that_misses_a_robot(&mut broker);
    let relay = crate::support::Relay::to(broker.port);
    let stop = |url: &str| format!("stop --timeout 1s --url {url}");
    let cases = [
        (format!("mqtt://localhost:{}", broker.port), "did not answer: away"),
        (format!("mqtt://127.0.0.1:{}", relay.port), "nothing was heard of away"),
    ];
    at_once(cases, |(url, phrase)| {
        for _ in 0..2 {
            operate_from(&desk, &stop(&url)).exited(69).says(&[phrase, "base stopped"]);
        }
    });
    let typo = format!("{}-typo", desk.path().display());
    let desk = desk.env("SKILLSCRIPT_HOME", &typo);
    for _ in 0..2 {
        operate_from(&desk, &stop(&broker.url())).exited(69).says(&["nothing was heard of away"]);
    }
}

#[test]
fn another_fleets_roster_does_not_fail_a_first_stop() {
    let [bench, plant] = [(); 2].map(|()| Broker::start());
    let _robots = [("rig", &bench), ("r1", &plant)].map(|(id, broker)| Robot::online(id, broker, json!({})));
    let desk = desk(&bench);
    operate_from(&desk, "list").exited(0);
    operate_from(&desk, &format!("stop --url {}", plant.url())).exited(0);
}

#[test]
fn s14_after_damage_to_the_roster_a_stop_fails_until_the_fleet_has_been_listed() {
    let broker = Broker::start();
    let (_robot, desk) = (Robot::online("r1", &broker, json!({})), desk(&broker));
    desk.write("state/fleet/roster.json", "");
    operate_from(&desk, "stop").exited(69).says(&["damaged"]);
    operate_from(&desk, "event go --group all").exited(0);
    operate_from(&desk, "stop").exited(69).says(&["begun anew", "fleet list"]);
    operate_from(&desk, "list").exited(0);
    operate_from(&desk, "stop").exited(0);
}
