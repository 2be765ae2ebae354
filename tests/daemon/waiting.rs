//! Records that wait for the trace database, a damaged one, and who owns a home's files.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rusqlite::Connection;

use super::*;

/// `jam` drives and fails, and `ping` moves nothing. The supervisor says each outcome to the device.
fn supervised(device: &Device) -> Home {
    let home = home_with(device).env("SKILLSCRIPT_SUPERVISOR_SKILL", "handler");
    home.skill_of(
        "jam",
        &[MOVES, "# Triggers: event: jam", "# Deadline: 1.2"],
        &["$ motor.drive speed=1", WAIT_LONG],
    );
    home.skill_of("nudge", &[MOVES, "# Triggers: event: nudge"], &["$ motor.drive speed=0.1"]);
    home.skill_of("ping", &["# Triggers: event: ping"], &["emit(text=\"pong\")"]);
    home.skill_of("handler", &[MOVES, "# Vars: FAILED_SKILL"], &["$ motor.label text=${FAILED_SKILL}"]);
    home
}

fn lock_traces(home: &Home) -> Connection {
    let database = Connection::open(home.path().join("traces/traces.db")).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    database
}

fn run_event(home: &Home, name: &str) {
    assert_eq!(send(home, tagged(name, name)).unwrap()["duplicate"], false);
    wait_for_runs(home, 0);
}

fn wait_for_fault(home: &Home, text: &str) {
    wait_until(&format!("status to say {text:?}"), || status(home)["faults"].to_string().contains(text));
}

fn trace_of(home: &Home, skill: &str) -> Value {
    wait_for_fire(home, |fire| fire["skill_name"] == skill)
}

#[test]
fn s9_under_a_lock_the_trace_and_the_alert_wait_and_status_says_so() {
    let device = Device::motor();
    let home = supervised(&device);
    let _daemon = serve(&home);
    let lock = lock_traces(&home);
    run_event(&home, "jam");
    wait_for_fault(&home, "database is locked. Records waiting to be stored: ");
    wait_until("fires to admit the gap", || {
        home.run(&["fires", "jam"]).stderr.contains("waiting to be stored: 1")
    });

    drop(lock);
    device.wait_for(&["SAY jam"]);
    assert_eq!(trace_of(&home, "jam")["ops"].as_array().unwrap().len(), 2);
    wait_until("the fault to clear", || status(&home)["faults"] == json!([]));
    assert_eq!(status(&home)["not_stored"], 0);
}

#[test]
fn s9_what_waits_at_a_shutdown_or_a_kill_is_stored_as_it_ended_by_the_next_start() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let device = Device::motor();
        let home = supervised(&device);
        let daemon = serve(&home);
        let lock = lock_traces(&home);
        ["nudge", "ping", "jam"].into_iter().for_each(|name| run_event(&home, name));
        end(daemon, signal);
        drop(lock);

        let _daemon = serve(&home);
        device.wait_for(&["SAY jam"]);
        let (clean, failed) = (trace_of(&home, "nudge"), trace_of(&home, "jam"));
        assert_eq!((&clean["errors"], &clean["safety_stops"][0]["confirmed"]), (&json!([]), &json!(true)));
        assert_eq!(failed["deadline_exceeded"], true);
        assert!(failed["duration_ms"] != 0 && !failed.to_string().contains("died"), "{failed}");
        assert_eq!(send(&home, tagged("ping", "ping")).unwrap()["duplicate"], true);
        assert_eq!(said(&device), ["jam"]);
    }
}

#[test]
fn s14_reconcile_never_says_that_nothing_is_open_after_a_crash_that_is_not_recorded_yet() {
    let device = Device::motor();
    let home = home_with(&device);
    let daemon = serve(&home);
    ask(&home, &["event", "drive"]);
    device.wait_for(&["DRIVE 0.5"]);
    end(daemon, Signal::SIGKILL);
    let listed = home.run(&["reconcile"]).exited(1).says(&["`skillrt stop` records them"]);
    assert!(!listed.stdout.contains("No uncertain effect is open."));
}

#[test]
fn s9_a_reader_shows_what_it_can_of_a_damaged_database_and_only_the_owner_replaces_it() {
    let device = Device::motor();
    let home = supervised(&device);
    let daemon = serve(&home);
    run_event(&home, "ping");
    end(daemon, Signal::SIGTERM);
    let path = home.path().join("traces/traces.db");
    let sql = "SELECT rootpage FROM sqlite_schema WHERE name = 'runs_by_skill'";
    let page: u32 = Connection::open(&path).unwrap().query_row(sql, [], |row| row.get(0)).unwrap();
    let mut file = fs::read(&path).unwrap();
    file[(page as usize - 1) * 2048..][..2048].fill(0);
    fs::write(&path, &file).unwrap();

    assert_eq!(home.run(&["fires", "ping"]).exited(1).says(&["damaged"]).json()[0]["skill_name"], "ping");
    assert_eq!(fs::read(&path).unwrap(), file);
    wait_for_fault(&home, "it is damaged");

    let _daemon = serve(&home);
    wait_for_fault(&home, "Every record was recovered");
    assert_eq!(ask(&home, &["fires", "ping"])[0]["skill_name"], "ping");
    assert_eq!(send(&home, tagged("ping", "ping")).unwrap()["duplicate"], true);
}

#[test]
fn whatever_a_command_or_the_daemon_makes_takes_the_homes_owner_and_access() {
    fn check(path: &Path, owner: (u32, u32)) {
        let found = fs::metadata(path).unwrap();
        let mode = if found.is_dir() { 0o770 } else { 0o660 };
        assert_eq!((found.uid(), found.gid(), found.mode() & 0o777), (owner.0, owner.1, mode), "{path:?}");
        let inside = fs::read_dir(path).into_iter().flatten().map(|entry| entry.unwrap().path());
        inside.filter(|path| path.extension() != Some("new".as_ref())).for_each(|path| check(&path, owner));
    }
    let home = Home::new();
    fs::remove_dir(home.path().join("skills")).unwrap();
    fs::set_permissions(home.path(), fs::Permissions::from_mode(0o770)).unwrap();
    let stranger = nix::unistd::geteuid().is_root().then_some(61_234);
    std::os::unix::fs::chown(home.path(), stranger, stranger).unwrap();
    home.run(&["init"]).exited(0);
    let _daemon = serve(&home);
    ask(&home, &["pause"]);

    let owner = fs::metadata(home.path()).unwrap();
    assert!(
        ["traces/traces.db-wal", "state/journal.live", "state/paused"]
            .iter()
            .all(|it| home.path().join(it).exists())
    );
    check(home.path(), (owner.uid(), owner.gid()));
}

#[test]
fn s9_no_run_is_hidden_or_lost_when_the_files_beside_the_database_are_deleted() {
    for deleted in [&["wal", "shm"][..], &["wal"], &["shm"]] {
        let device = Device::motor();
        let home = home_with(&device);
        home.skill_of("nudge", &[MOVES, "# Triggers: event: nudge"], &["$ motor.drive speed=0.1"]);
        let daemon = serve(&home);
        let nudge = |count| {
            ask(&home, &["event", "nudge", "--wait"]);
            wait_until("the run to be listed", || fires(&home).len() == count);
        };
        let delete = || {
            let file = |end| home.path().join(format!("traces/traces.db-{end}"));
            deleted.iter().for_each(|end| fs::remove_file(file(end)).unwrap());
        };
        nudge(1);
        delete();
        assert_eq!(fires(&home).len(), 1, "{deleted:?}");
        delete();
        nudge(2);
        wait_for_fault(&home, "was deleted while it was open");
        end(daemon, Signal::SIGKILL);
        assert_eq!(fires(&home).len(), 2, "{deleted:?}");
    }
}

#[test]
fn s14_a_stop_that_worked_under_a_locked_database_reports_no_error_and_its_record_is_kept() {
    let device = Device::motor();
    let home = home_with(&device);
    let daemon = serve(&home);
    fires(&home);
    ask(&home, &["event", "drive"]);
    device.wait_for(&["DRIVE 0.5"]);
    end(daemon, Signal::SIGKILL);
    let lock = lock_traces(&home);
    for order in ["stop", "estop"] {
        let said = home.run(&[order]).exited(0).says(&["not stored yet: 1; the journal keeps"]).stderr;
        assert!(!said.contains("error") && !said.contains("lost"), "{said}");
    }
    drop(lock);
    home.run(&["stop"]).exited(0);
    assert_eq!(ask(&home, &["reconcile"])[0]["skill_name"], "drive");
}

#[test]
fn s14_a_home_that_does_not_exist_gets_no_all_clear_and_an_empty_one_does() {
    let home = Home::new();
    fs::remove_dir_all(home.path()).unwrap();
    let queries = [&["reconcile"][..], &["fires", "--all", "--failed", "--human"], &["health", "--human"]];
    for query in queries {
        assert_eq!(home.run(query).exited(1).says(&["there is no home at"]).stdout, "");
    }
    fs::create_dir(home.path()).unwrap();
    queries.into_iter().for_each(|query| drop(home.run(query).exited(0)));
}

#[test]
fn s9_a_crash_leaves_only_the_unanswered_commands_of_a_device_that_needs_no_stop_uncertain() {
    let gripper = Device::answering(|line| if line.starts_with("DRIVE") { None } else { motor(line) });
    let mut entry = gripper.entry();
    let config = entry["config"].as_object_mut().unwrap();
    config.retain(|key, _| key != "onAbort" && key != "stopBudgetMs");
    config.insert("effectBoundary".into(), json!("call-bounded"));
    let pager = Device::motor();
    let home =
        wired(&json!({ "grip": entry, "pager": pager.entry() })).env("SKILLSCRIPT_SUPERVISOR_SKILL", "page");
    supervisor::add_handler(&home, &[]);
    let ops = ["$ grip.label text=open", "$ grip.drive speed=0.2 timeout=60s"];
    home.skill_of("pick", &[MOVES, "# Triggers: event: pick"], &ops);
    let daemon = serve(&home);
    ask(&home, &["event", "pick"]);
    gripper.wait_for(&["SAY open", "DRIVE 0.2"]);
    end(daemon, Signal::SIGKILL);
    home.run(&["reconcile"]).exited(1);

    let _daemon = serve(&home);
    let trace = trace_of(&home, "pick");
    assert_eq!(
        (&trace["errors"][0]["class"], &trace["safety_stops"]),
        (&json!("RunInterrupted"), &Value::Null)
    );
    let effects = &ask(&home, &["reconcile"])[0]["uncertain_effects"];
    assert_eq!((effects.as_array().unwrap().len(), &effects[0]["op"]), (1, &json!("grip.drive")));
    pager.wait_for(&[&format!("SAY {} pick uncertain-effects", trace["trace_id"].as_str().unwrap())]);
}
