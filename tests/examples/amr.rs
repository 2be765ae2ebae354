//! The mobile robot, judged by the simulator's true position.

use super::*;

fn robot() -> Machine {
    Machine::start(Home::new(), "amr")
}

#[track_caller]
fn at_rest(robot: &Machine) -> Value {
    robot.wait_for("the robot to rest", |truth| truth["at_rest"] == true)
}

#[track_caller]
fn assert_near(truth: &Value, x: f64, y: f64) {
    assert!((number(&truth["x"]) - x).hypot(number(&truth["y"]) - y) < 0.05, "{truth}");
}

#[test]
fn a_square_of_one_metre_closes_within_five_centimetres() {
    let robot = robot();
    let mut square = robot.home.spawn(&["execute", "square"]);
    robot.wait_for("the far corner", |truth| number(&truth["x"]) > 0.9 && number(&truth["y"]) > 0.9);
    square.wait().exited(0);
    let truth = at_rest(&robot);
    assert_near(&truth, 0.0, 0.0);
    assert!((number(&truth["distance"]) - 4.0).abs() < 0.1, "{truth}");
}

#[test]
fn it_turns_the_short_way_and_goes_half_a_metre_from_wherever_it_is() {
    let robot = robot();
    robot.ask("execute forward");
    robot.ask("execute turn-to --input HEADING=270");
    // The true heading does not wrap, so the long way would end at 270.
    assert!((number(&at_rest(&robot)["heading"]) + 90.0).abs() < 2.0);
    robot.ask("execute forward");
    assert_near(&at_rest(&robot), 0.5, -0.5);
}

#[test]
fn it_waits_for_an_obstacle_and_goes_on() {
    let robot = robot();
    robot.ask("sim set --obstacle 1");
    let mut drive = robot.home.spawn(&["execute", "forward", "--input", "METRES=1.3"]);
    let stopped = robot.wait_for("the robot to halt", |it| it["at_rest"] == true && number(&it["x"]) > 0.0);
    assert!((0.1..=0.5).contains(&number(&stopped["range"])), "{stopped}");
    observe_for(Duration::from_millis(1200));
    assert!(!drive.has_exited() && robot.ask("sim show")["x"] == stopped["x"]);

    robot.ask("sim set --no-obstacle");
    drive.wait().exited(0);
    assert_near(&at_rest(&robot), 1.3, 0.0);
}

#[test]
fn it_patrols_until_it_is_stopped_and_counts_its_trips() {
    let robot = robot();
    robot.ask("state set trips 41");
    robot.ask("event patrol --input X=0.2 --wait");
    robot.wait_for("the second lap", |truth| truth["motors_on"] == true);
    robot.ask("stop");
    let stopped = at_rest(&robot);
    observe_for(Duration::from_millis(1500));
    assert_eq!((robot.ask("sim show"), robot.runs()), (stopped, vec![]));
    assert_eq!(robot.ask("state")["trips"], 42);
}

#[test]
fn a_low_battery_ends_the_patrol_and_the_robot_docks_at_its_third_attempt() {
    let robot = robot();
    robot.ask("event patrol --input X=20");
    robot.wait_for("the robot to leave", |truth| number(&truth["x"]) > 0.2);
    robot.ask("sim set --battery 19 --dock-failures 2");
    let docked = robot.wait_for("the robot to charge", |truth| number(&truth["battery"]) > 19.0);
    assert_eq!((&docked["docked"], &docked["dock_attempts"]), (&json!(true), &json!(3)));
    wait_until("the runs to end", || robot.runs().is_empty());
}
