//! `demo`, `sim` and the starter home, as a newcomer meets them.

use super::*;

#[test]
fn the_demo_needs_nothing_and_shows_the_cut_the_confirmed_stop_and_the_wait() {
    let home = Home::new().env("SKILLSCRIPT_SECURED_MODE", "true");
    home.write("connectors.json", "not JSON, and not the demo's business");
    home.run(&["demo"]).exited(0).says(&[
        "Docked at",
        "kill -9",
        "█",
        "cut after",
        "stop confirmed",
        "deadline ▲",
        "something is in the way",
        "goes on",
    ]);
    assert_eq!(std::fs::read_dir(home.path().join("skills")).unwrap().count(), 0);
}

#[test]
fn the_starter_skills_drive_the_robot_that_sim_runs() {
    let home = Home::new();
    home.run(&["init"]).exited(0);
    let starter = std::fs::read_to_string(home.path().join("connectors.json")).unwrap();
    let mut lenient: Value = serde_json::from_str(&starter).unwrap();
    lenient["base"]["config"]["leaseMs"] = 2000.into();
    lenient["base"]["config"]["stopBudgetMs"] = 300.into();
    home.write("connectors.json", lenient.to_string());
    home.run(&["execute", "hello"]).exited(0).says(&["Hello, world."]);

    let mut sim = home.spawn(&["sim"]);
    wait_until("the robot's path", || sim.stdout().ends_with('\n'));
    let link = home.path().join("sim.port");
    assert_eq!(std::fs::read_link(&link).unwrap().to_str().unwrap(), sim.stdout().trim());
    for (skill, says) in
        [("where", "x 0 m"), ("nudge", "Nudged"), ("dock", "Docked"), ("back-off", "Backed off")]
    {
        home.run(&["lint", skill]).exited(0);
        home.run(&["execute", skill]).exited(0).says(&[says]);
    }

    sim.signal(Signal::SIGINT);
    sim.wait().exited(0).says(&["motors +0.30 +0.30", "motors -0.30 -0.30", "motors off"]);
    assert!(!link.is_symlink());
}

#[test]
fn the_robot_speaks_mqtt_with_the_entry_that_it_prints() {
    let broker = Broker::start();
    let sim = Home::new().spawn(&["sim", "--mqtt", &broker.url()]);
    let mut connectors: Value = wait_for("the entry", || serde_json::from_str(&sim.stdout()).ok());
    connectors["base"]["config"]["stopBudgetMs"] = 1000.into();

    let home = home_with(&connectors, &[], &[DRIVE, r#"$ base.position until="x > 0" every=10ms"#]);
    assert_eq!(stops(&home.execute("move").exited(0).json()), json!([["base", "run-end", true]]));
    wait_until("the motors to stop", || sim.stderr().contains("motors off"));
}

#[test]
fn sim_names_a_broker_that_it_cannot_use() {
    Home::new().run(&["sim", "--mqtt", "localhost"]).exited(64).says(&["mqtt://HOST:PORT"]);
    let nobody = format!("mqtt://127.0.0.1:{}", free_port());
    Home::new().run(&["sim", "--mqtt", &nobody]).exited(1).says(&["cannot reach the broker"]);
}
