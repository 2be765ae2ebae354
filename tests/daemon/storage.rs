//! A disk that fails, and files that a power cut has damaged, delay no stop and start no motion.

use super::*;

fn add_brief_move(home: &Home) {
    home.skill_of(
        "brief",
        &[MOVES, "# Triggers: event: brief", "# Deadline: 1.2"],
        &["$ motor.drive speed=1", WAIT_LONG],
    );
}

#[test]
fn s4_with_no_room_for_traces_the_run_is_still_cut_and_its_trace_waits_for_room() {
    let device = Device::motor();
    let home = home_with(&device);
    add_brief_move(&home);
    home.write("traces", "a file where the folder should be");
    let _daemon = serve(&home);
    assert_eq!(home.execute("brief").exited(1).json()["safety_stops"][0]["confirmed"], true);
    device.assert_received(&["STOP", "DRIVE 1", "STOP"]);
    let fault = || status(&home)["faults"][0].to_string();
    wait_until("the trace to wait", || {
        fault().contains("traces") && fault().contains("waiting to be stored")
    });
    std::fs::remove_file(home.path().join("traces")).unwrap();
    wait_for_fire(&home, |fire| fire["deadline_exceeded"] == true);
    assert_eq!(status(&home)["not_stored"], 0);
}

#[test]
fn s4_while_a_write_blocks_runs_are_cut_and_status_and_the_estop_answer() {
    let device = Device::motor();
    let home = home_with(&device);
    add_brief_move(&home);
    let _daemon = serve(&home);
    let database = rusqlite::Connection::open(home.path().join("traces/traces.db")).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    for event in ["brief", "brief", "drive"] {
        wait_for_runs(&home, 0);
        ask(&home, &["event", event]);
    }
    device.wait_for(&["DRIVE 0.5"]);
    ask(&home, &["estop"]);
    device.assert_received(&["STOP", "DRIVE 1", "STOP", "DRIVE 1", "STOP", "DRIVE 0.5", "STOP"]);

    drop(database);
    wait_until("each run to be stored", || fires(&home).len() == 3);
}

#[test]
fn s9_damaged_state_files_are_kept_and_reported_and_nothing_moves() {
    let damaged = ["state/journal", "state/cron.json", "triggers.json", "traces/traces.db"];
    for text in ["", "{\"version\": 1, \"ser"] {
        let device = Device::motor();
        let home = home_with(&device);
        // SQLite takes an empty file for an empty database.
        let damaged = &damaged[..if text.is_empty() { 3 } else { 4 }];
        damaged.iter().for_each(|file| drop(home.write(file, text.repeat(10))));
        let _daemon = serve(&home);
        for file in damaged {
            let kept = format!("{file}.damaged-1");
            wait_until(&format!("status to name {kept}"), || {
                status(&home)["faults"].to_string().contains(&kept)
            });
            assert_eq!(std::fs::read_to_string(home.path().join(kept)).unwrap(), text.repeat(10));
        }
        device.assert_received(&["STOP"]);
    }
}
