//! The simulated robot's obstacle, battery and dock, set from the command line and read through the runtime.

use super::*;

/// Runs `check` on a home whose `base` is a `skillrt sim` with `flags`: first on the bridge, and then behind a broker.
fn on_both_links(flags: &str, check: impl Fn(&Home)) {
    for broker in [None, Some(Broker::start())] {
        let home = Home::wired(&json!({}));
        let mqtt = broker.as_ref().map(|broker| format!("--mqtt {}", broker.url())).unwrap_or_default();
        let sim = home.spawn(&Vec::from_iter(format!("sim --json {flags} {mqtt}").split_whitespace()));
        let printed: Value = wait_for("the robot to start", || serde_json::from_str(&sim.stdout()).ok());
        let mut base = match broker {
            Some(_) => printed["base"].clone(),
            None => {
                json!({ "class": "BridgeConnector", "config": { "path": printed["path"], "leaseMs": 2000 } })
            }
        };
        base["config"]["stopBudgetMs"] = json!(1000);
        home.write("connectors.json", json!({ "base": base }).to_string());
        check(&home);
    }
}

#[track_caller]
fn run(home: &Home, ops: &[&str]) -> Output {
    home.skill_of("job", &["# Autonomous: true"], ops);
    home.execute("job")
}

#[track_caller]
fn sim(home: &Home, args: &str) -> Value {
    home.run(&Vec::from_iter(format!("sim {args} --json").split(' '))).exited(0).json()
}

#[test]
fn an_obstacle_is_seen_comes_nearer_and_can_be_taken_away() {
    on_both_links("", |home| {
        run(home, &[r#"$ base.obstacle until="range == 5""#]).exited(0);
        assert_eq!(sim(home, "set --obstacle 2")["range"], 2.0);
        let approach = ["$ base.drive speed=0.3", r#"$ base.obstacle until="range < 1.95" every=10ms"#];
        run(home, &[&[r#"$ base.obstacle until="range == 2""#][..], &approach].concat()).exited(0);
        let truth = sim(home, "show");
        let [x, range] = ["x", "range"].map(|field| truth[field].as_f64().unwrap());
        assert!(x > 0.05 && (x + range - 2.0).abs() < 1e-6, "{truth}");
        assert_eq!(sim(home, "set --no-obstacle")["range"], 5.0);
    });
}

#[test]
fn the_dock_fails_as_often_as_it_is_told_and_then_fills_the_battery_which_driving_drains() {
    on_both_links("--battery 50 --charge-rate 100 --drain-rate 20 --dock-failures 1", |home| {
        run(home, &["$ base.dock"]).exited(1);
        assert_eq!(sim(home, "show")["battery"], 50.0);
        run(home, &["$ base.dock"]).exited(0);
        run(home, &[r#"$ base.battery until="percent == 100 and docked == 1""#]).exited(0);
        run(home, &["$ base.drive speed=0.1", r#"$ base.battery until="percent < 99""#]).exited(0);
        let truth = sim(home, "show");
        assert_eq!((&truth["docked"], &truth["dock_attempts"]), (&json!(false), &json!(2)));

        sim(home, "set --battery 0 --dock -3,4");
        run(home, &["$ base.dock"]).exited(1);
        run(home, &["$ base.drive speed=0.1"]).exited(1);
    });
}

#[test]
fn sim_names_a_bad_value_and_a_robot_that_is_not_there_and_replaces_a_killed_one() {
    let home = Home::new();
    home.run(&["sim", "--battery", "101"]).exited(64).says(&["from 0 to 100"]);
    home.run(&["sim", "set", "--obstacle", "NaN"]).exited(64).says(&["from 0 to 100"]);
    home.run(&["sim", "set", "--dock", "3"]).exited(64).says(&["X,Y"]);
    for percent in ["10", "20"] {
        home.run(&["sim", "show"]).exited(1).says(&["no simulated robot answers", "skillrt sim"]);
        let robot = home.spawn(&["sim", "--battery", percent]);
        wait_until("the robot to start", || robot.stdout().ends_with('\n'));
        home.run(&["sim", "show"]).exited(0).says(&[&format!("{percent}.0%")]);
        home.run(&["sim", "show", "--name", "other"]).exited(1).says(&["sim.other.sock"]);
    }
}
