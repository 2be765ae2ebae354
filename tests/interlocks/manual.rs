//! The examples of docs/interlocks.md, as they are printed there.

use std::sync::{Arc, Mutex, Weak};

use super::*;

const PAGE: &str = include_str!("../../docs/interlocks.md");

/// The first block of JSON below `heading`.
fn example(heading: &str) -> &'static str {
    let section = PAGE.split_once(&format!("# {heading}\n")).unwrap().1;
    section.split_once("```json\n").unwrap().1.split_once("```").unwrap().0
}

struct World {
    is_closed: bool,
    is_pressed: bool,
    range: f64,
}

struct Machine {
    base: Device,
    gripper: Device,
    world: Arc<Mutex<World>>,
    home: Home,
    _cell: Device,
    broker: Broker,
}

impl Machine {
    fn with(heading: &str) -> Self {
        let world = Arc::new(Mutex::new(World { is_closed: true, is_pressed: false, range: 3.0 }));
        let seen = Arc::clone(&world);
        let cell = Device::answering(move |line| match (line, &*seen.lock().unwrap()) {
            ("DOOR?", world) => Some(format!("DOOR {}\n", world.is_closed)),
            (_, world) => Some(format!("BUTTON {}\n", world.is_pressed)),
        });
        let actuator =
            || Device::answering(|line| Some(if line == "STOP" { "STOPPED\n" } else { "OK\n" }.into()));
        let (base, gripper, broker) = (actuator(), actuator(), Broker::start());
        let (lidar, scanned) = (broker.watch("nothing"), Arc::downgrade(&world));
        std::thread::spawn(move || scan(&lidar, &scanned));

        let mut connectors: Value = serde_json::from_str(example("Examples")).unwrap();
        for (name, device) in [("base", &base), ("gripper", &gripper), ("cell", &cell)] {
            connectors[name]["config"]["path"] = json!(device.path());
        }
        connectors["sense"]["config"]["url"] = json!(broker.url());
        let home = Home::wired(&connectors);
        home.write("skillscript.config.json", example(heading));
        home.skill_of("drive", &[MOVES], &["$ base.drive speed=0.5", WAIT_LONG]);
        Self { base, gripper, world, home, _cell: cell, broker }
    }

    fn drive(&self, skill: &str) -> Process {
        let run = self.home.spawn(&["execute", skill, "--json"]);
        self.base.wait_for(&["DRIVE 0.5"]);
        run
    }
}

fn scan(lidar: &Client, world: &Weak<Mutex<World>>) {
    while let Some(range) = world.upgrade().map(|world| world.lock().unwrap().range) {
        lidar.publish("robot/lidar", json!({ "min_range": range }).to_string());
        simulate_delay(Duration::from_millis(25));
    }
}

#[test]
fn s16_the_door_ends_a_run_and_forbids_the_next() {
    let machine = Machine::with("A door");
    let _daemon = machine.home.serve();
    let mut run = machine.drive("drive");
    machine.world.lock().unwrap().is_closed = false;
    assert_tripped(run.wait(), "closed = false");
    assert_tripped(machine.home.execute("drive"), "closed = false");
    machine.base.assert_received(&["STOP", "DRIVE 0.5", "STOP"]);
}

#[test]
fn s16_the_bumper_makes_a_run_wait_and_lets_the_base_back_away() {
    let machine = Machine::with("A bumper");
    let _daemon = machine.home.serve();
    let mut run = machine.drive("drive");
    machine.world.lock().unwrap().range = 0.3;
    machine.base.wait_for(&["DRIVE", "STOP"]);
    machine.world.lock().unwrap().range = 3.0;
    machine.base.wait_for(&["DRIVE", "STOP", "DRIVE"]);
    machine.world.lock().unwrap().range = 0.3;
    machine.base.wait_for(&["DRIVE", "STOP", "DRIVE", "STOP"]);
    machine.home.run(&["cancel", "--all"]).exited(0);
    run.wait();
    machine.home.run(&["call", "base.drive", "speed=-0.1"]).exited(0);
    let commands = machine.base.lines().into_iter().filter(|line| line != "STOP");
    assert_eq!(commands.collect::<Vec<_>>(), ["DRIVE 0.5", "DRIVE 0.5", "DRIVE -0.1"]);
}

#[test]
fn s16_the_button_engages_the_estop_until_an_operator_releases_it() {
    let machine = Machine::with("An e-stop button");
    let _daemon = machine.home.serve();
    let mut run = machine.drive("drive");
    machine.world.lock().unwrap().is_pressed = true;
    machine.base.wait_for(&["DRIVE", "STOP"]);
    run.wait().exited(1).says(&["pressed = true"]);
    assert!(!machine.home.run(&["estop", "--release"]).status.success());
    machine.world.lock().unwrap().is_pressed = false;
    wait_until("it to clear", || {
        machine.home.run(&["status", "--json"]).json()["interlocks"][0]["state"] == "clear"
    });
    machine.home.execute("drive").exited(1).says(&["EmergencyStop"]);
    machine.home.run(&["estop", "--release"]).exited(0);
    assert_eq!(machine.base.lines().iter().filter(|line| *line != "STOP").count(), 1);
}

#[test]
fn s16_the_gripper_keeps_its_part_and_takes_no_command_while_the_door_is_open() {
    let machine = Machine::with("A gripper");
    machine.home.skill_of("carry", &[MOVES], &["$ gripper.grip", "$ base.drive speed=0.5", WAIT_LONG]);
    machine.home.skill_of("put", &[MOVES], &["$ gripper.release"]);
    let mut run = machine.drive("carry");
    machine.world.lock().unwrap().is_closed = false;
    assert_tripped(run.wait(), "closed = false");
    assert_tripped(machine.home.execute("put"), "closed = false");
    machine.base.wait_for(&["DRIVE", "STOP"]);
    machine.gripper.assert_received(&["GRIP"]);
}

#[test]
fn the_low_battery_watch_fires_twice_for_the_readings_that_the_page_gives() {
    let machine = Machine::with("Watches");
    let headers = [MOVES, "# Triggers: event: charge", "# Vars: percent", "# Overlap: queue"];
    machine.home.skill_of("charge", &headers, &["$ base.drive speed=${percent}"]);
    let (_daemon, battery) = (machine.home.serve(), machine.broker.watch("nothing"));
    let report = |percent: u8| battery.publish("robot/battery", json!({ "percent": percent }).to_string());
    let watch = || machine.home.run(&["status", "--json"]).json()["watches"][0].clone();
    wait_until("a reading", || {
        report(50);
        watch()["state"] == "ready"
    });
    [21, 19, 20, 18, 31, 19, 17].into_iter().for_each(report);
    wait_until("the last reading", || watch()["reading"] == "percent = 17");
    machine.base.assert_received(&["STOP", "DRIVE 19", "STOP", "DRIVE 19", "STOP"]);
    assert_eq!((&watch()["state"], &watch()["fires"]), (&json!("fired"), &json!(2)));
}
