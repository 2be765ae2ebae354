//! `$ state.*` and `skillrt state`.

use super::*;

fn counter() -> Home {
    let home = Home::new();
    home.skill_of("count", &[MOVES], &["$ state.add key=trips by=1 -> N", "emit(text=\"${N}\")"]);
    home
}

/// Ten runs at once, and the number that each of them got.
fn count_ten_times(home: &Home) -> Vec<u32> {
    let runs: Vec<_> = (0..10).map(|_| home.spawn(&["execute", "count"])).collect();
    let mut got: Vec<u32> =
        runs.into_iter().map(|mut run| run.wait().exited(0).stdout.trim().parse().unwrap()).collect();
    got.sort_unstable();
    got
}

#[test]
fn ten_parallel_increments_give_ten_in_ten_processes_and_in_one_daemon() {
    let home = counter();
    assert_eq!(count_ten_times(&home), Vec::from_iter(1..=10));
    let _daemon = serve(&home);
    assert_eq!(count_ten_times(&home), Vec::from_iter(11..=20));
    assert_eq!(ask(&home, &["state"]), json!({ "trips": 20 }));
}

#[test]
fn a_write_that_has_returned_outlasts_a_kill() {
    let device = Device::motor();
    let home = home_with(&device);
    let ops = ["$ state.set key=bay value={\"x\": 1.5}", "$ motor.drive speed=1", WAIT_LONG];
    home.skill_of("park", &[MOVES, "# Triggers: event: park"], &ops);
    let daemon = serve(&home);
    home.run(&["event", "park"]).exited(0);
    device.wait_for(&["DRIVE 1"]);
    end(daemon, Signal::SIGKILL);
    assert_eq!(ask(&home, &["state", "get", "bay"]), json!({ "x": 1.5 }));
}

#[test]
fn the_command_edits_what_skills_read_and_refuses_what_they_could_not_store() {
    let home = counter();
    home.run(&["state"]).exited(0).says(&["empty"]);
    for (key, value) in [("trips", "-3"), ("bay", "007"), ("dock", "{\"x\": 2}"), ("old", "true")] {
        home.run(&["state", "set", key, value]).exited(0);
    }
    home.run(&["state", "add", "trips", "-0.5"]).exited(0).says(&["-3.5"]);
    home.run(&["state", "delete", "old"]).exited(0);
    home.execute("count").exited(0);
    home.run(&["state", "get", "old"]).says(&["no key \"old\""]);
    home.run(&["state", "set", "dock", "{x: 2}"]).says(&["starts like JSON"]);
    home.run(&["state", "add", "dock", "1"]).exited(1).says(&["does not hold a number"]);
    home.run(&["state", "set", "dock", &"x".repeat(20_000)]).exited(1).says(&["the limit is 16384"]);
    assert_eq!(ask(&home, &["state"]), json!({ "bay": "007", "dock": { "x": 2 }, "trips": -2.5 }));
}

#[test]
fn a_missing_value_an_empty_input_or_a_limit_is_an_op_error_and_nothing_moves() {
    let device = Device::motor();
    let home = home_with(&device);
    for (op, input, cause) in [
        ("$ state.get key=${X}", "bay", "the key \"bay\" has no value"),
        ("$ state.get key=${X} default=1", "", "the key is empty"),
        ("$ state.add key=n by=${X}", "", "`by=` is \"\""),
        ("$ state.set key=${X} value=1", &"k".repeat(129), "the limit is 128"),
    ] {
        home.skill_of("go", &[MOVES, "# Vars: X"], &[op, "$ motor.drive speed=1"]);
        home.run(&["execute", "go", "--input", &format!("X={input}")]).exited(1).says(&[cause, "OpError"]);
    }
    assert!(device.lines().iter().all(|line| line == "STOP"));
}

#[test]
fn s13_a_draft_cannot_write_where_approved_skills_move_a_machine() {
    let device = Device::motor();
    let home = home_with(&device);
    home.write(
        "skills/poke.skill.md",
        format!("{MOVES}\n\ngo:\n    $ state.set key=bay value=9\n\ndefault: go\n"),
    );
    home.execute("poke").exited(1).says(&["UnapprovedStateWriteError"]);
    assert_eq!(ask(&home, &["state"]), json!({}));
}

#[cfg(feature = "web")]
#[test]
fn s13_source_that_an_agent_sends_reads_the_state_and_cannot_write_it() {
    let home = counter();
    let path = home.path().display().to_string();
    let home = home.env("SKILLSCRIPT_FS_ALLOWLIST", &path);
    let daemon = home.serve();
    let send = |op: &str| {
        let source = format!("# Status: Approved\n{MOVES}\n\ngo:\n    {op}\n\ndefault: go\n");
        daemon.tool("execute_skill", json!({ "source": source })).unwrap()
    };
    daemon.tool("execute_skill", json!({ "name": "count" })).unwrap();
    assert_eq!(send("$ state.get key=trips")["outputs"]["text"], 1);
    assert_eq!(send("$ state.add key=trips by=5")["errors"][0]["class"], "UnapprovedStateWriteError");
    assert_eq!(
        send("execute_skill(name=\"count\")")["outputs"]["text"]["errors"][0]["class"],
        "UnapprovedStateWriteError"
    );
    let overwrite = format!("file_write(path=\"{}/state.db-wal\", content=\"\")", home.path().display());
    assert_eq!(send(&overwrite)["errors"][0]["class"], "FilePathNotAllowedError");
    assert_eq!(ask(&home, &["state"]), json!({ "trips": 1 }));
}

#[test]
fn approve_and_compile_show_what_repeats_retries_and_writes_state() {
    let device = Device::motor();
    let home = home_with(&device);
    home.skill_of("count", &[MOVES], &["$ state.add key=trips by=1", "$ state.get key=only-read"]);
    home.skill_of("round", &["# Repeat: 1.5min"], &["execute_skill(name=\"count\", attempts=3)"]);
    let review = &ask(&home, &["approve", "round", "--dry-run"])["review"];
    assert_eq!(
        [&review["repeat_ms"], &review["state_written"], &review["retries"], &review["services"]],
        [&json!(90_000.0), &json!(["trips"]), &json!(["count (attempts=3)"]), &json!([])]
    );
    home.run(&["approve", "round", "--dry-run"]).says(&[
        "Repeats",
        "90 s after each clean run",
        "Writes state",
    ]);
    home.run(&["compile", "round"]).exited(0).says(&["attempts=3", "wait 90s and start again"]);
    let run = home.run(&["execute", "round", "--json", "--trace", "on"]).json();
    assert_eq!(run["retries"].as_array().unwrap().len(), 2);
    home.run(&["trace", fires(&home)[0]["trace_id"].as_str().unwrap()])
        .says(&["count, attempt 2 of 3", "only-read"]);
}

#[test]
fn s14_a_write_that_times_out_is_an_uncertain_effect_even_under_a_fallback() {
    let home = counter();
    home.execute("count").exited(0);
    home.skill_of("hurry", &[MOVES], &["$ state.add key=trips by=1 timeout=100ms -> N (fallback: 0)"]);
    let database = rusqlite::Connection::open(home.path().join("state.db")).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    let result = home.run(&["execute", "hurry", "--json"]).json();
    assert_eq!(result["uncertain_effects"][0]["op"], "state.add", "{result:#}");
}
