//! A bad setting or entry is named, and nothing moves (S10).

use super::*;

#[track_caller]
fn assert_nothing_starts(home: &Home, device: &Device, phrases: &[&str]) {
    home.run(&["execute", "drive"]).exited(1).says(phrases);
    home.run(&["serve", "--port", "0"]).exited(1).says(phrases);
    assert!(!device.lines().iter().any(|line| line.starts_with("DRIVE")));
}

#[test]
fn s10_with_an_actuator_and_no_ceiling_nothing_runs() {
    let device = Device::motor();
    let home = Home::new();
    home.write("connectors.json", json!({ "motor": device.entry() }).to_string());
    home.skill_of("drive", &[MOVES, "# Deadline: 1"], &["$ motor.drive speed=1"]);
    home.skill("hello", "\nhello\n");
    assert_nothing_starts(&home, &device, &["no ceiling", "SKILLSCRIPT_MAX_DEADLINE_SECONDS=30"]);
    home.execute("hello").exited(1).says(&["no ceiling"]);
}

#[test]
fn s10_a_bad_actuator_entry_is_named_with_its_line_and_cure() {
    let device = Device::motor();
    let home = home_with(&device);
    let good = std::fs::read_to_string(home.path().join("connectors.json")).unwrap();
    let line = good.lines().position(|line| line.contains("stopBudgetMs")).unwrap() + 1;
    let place = format!("connectors.json:{line}");
    for (written, phrase) in [
        ("\"stopBudgetMS\": 1000", "did you mean `stopBudgetMs`?"),
        ("\"stopBudgetMs\": 50, \"stopBudgetMs\": 1000", "set twice"),
        ("\"stopBudgetMs\": \"1s\"", "milliseconds"),
    ] {
        home.write("connectors.json", good.replace("\"stopBudgetMs\": 1000", written));
        assert_nothing_starts(&home, &device, &[&place, phrase]);
    }
    home.write("connectors.json", good.replace(device.path().to_str().unwrap(), "${PORT}"));
    assert_nothing_starts(&home, &device, &["motor", "${PORT} is not set"]);
    assert!(device.bytes().is_empty());
}

#[test]
fn a_bad_service_entry_is_skipped_and_files_as_people_save_them_work() {
    let device = Device::motor();
    let mut entry = device.entry();
    entry["config"]["path"] = json!("${PORT}");
    let connectors = json!({ "_note": "für die Halle", "wiki": { "class": "NoSuchThing" }, "motor": entry });
    let home = Home::new();
    let as_on_windows = |text: String| format!("\u{feff}{}", text.replace('\n', " \r\n"));
    home.write("connectors.json", as_on_windows(format!("{connectors:#}")));
    home.write(
        ".env",
        as_on_windows(format!("PORT={}\nSKILLSCRIPT_MAX_DEADLINE_SECONDS=20", device.path().display())),
    );
    home.skill_of("nudge", &[MOVES], &["$ motor.drive speed=1"]);
    home.execute("nudge").exited(0).says(&["wiki", "skipped"]);
    device.assert_received(&["STOP", "DRIVE 1", "STOP"]);
}

#[test]
fn s13_file_ops_do_not_reach_the_home_whatever_the_allowlist_says() {
    let device = Device::motor();
    let home = home_with(&device);
    let root = home.path().to_str().unwrap().to_owned();
    let home = home.env("SKILLSCRIPT_FS_ALLOWLIST", &format!("{root},/dev/shm"));
    home.skill_of("jot", &[MOVES, "# Vars: TO"], &["file_write(path=\"${TO}\", content=\"x\")"]);
    let jot = |file: &str| home.run(&["execute", "jot", "--input", &format!("TO={root}/{file}")]);
    jot("notes.txt").exited(0);
    for file in [
        ".env",
        "skillscript.config.json",
        "triggers.json",
        "skills/new.skill.md",
        "state/paused",
        "data.db-wal",
    ] {
        jot(file).exited(1);
        assert!(!home.path().join(file).exists(), "{file}");
    }
    let daemon = serve(&home);
    jot("state/journal.live").exited(1).says(&["belongs to the runtime"]);
    end(daemon, Signal::SIGTERM).exited(0);
}

#[test]
fn init_gives_a_home_with_its_own_connectors_no_ceiling_and_no_skill_that_moves() {
    let device = Device::motor();
    let home = Home::new();
    home.write("connectors.json", json!({ "base": device.entry() }).to_string());
    let created = json!([
        ".env.example",
        "skills/hello.skill.md",
        "skills/hello.test.json",
        "skills/on-failure.skill.md",
        "skills/on-failure.test.json"
    ]);
    assert_eq!(ask(&home, &["init"])["created"], created);
    assert_eq!(ask(&home, &["init"])["kept"], created);
}
