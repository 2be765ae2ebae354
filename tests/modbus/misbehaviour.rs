//! A Modbus TCP drive that does what neither peer can be made to do.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use super::*;

/// The control words that a drive has been sent, in order.
type Words = Arc<Mutex<Vec<u16>>>;

#[derive(Clone, Copy, PartialEq)]
enum Habit {
    RefusesReads,
    IgnoresStatus,
    /// It ends the connection in place of answering "run".
    HangsUp,
    /// After that it answers one more write, and no other.
    HangsUpAndFallsSilent,
    /// It leaves "run" unanswered, confirms the stop, and a moment later ends the connection.
    HangsUpAfterStop,
    /// It leaves "run" unanswered.
    IgnoresRun,
}

/// Serves one drive, which never gives its status.
fn serve_drive(habit: Habit) -> (Value, Words) {
    let (server, words) = (TcpListener::bind("127.0.0.1:0").unwrap(), Words::default());
    let (url, heard) = (format!("tcp://{}", server.local_addr().unwrap()), Arc::clone(&words));
    thread::spawn(move || {
        for mut connection in server.incoming().map(Result::unwrap) {
            let mut request = [0; 12];
            while connection.read_exact(&mut request).is_ok() {
                let word = (request[7] == 6).then(|| u16::from_be_bytes([request[10], request[11]]));
                heard.lock().unwrap().extend(word);
                let refusal = [&request[..4], &[0, 3, request[6], request[7] | 0x80, 4]].concat();
                let running = [&request[..4], &[0, 5, request[6], 3, 2], &RUN.to_be_bytes()].concat();
                let answer = match word {
                    Some(_) => &request[..],
                    None if habit == Habit::IgnoresStatus && request[9] == 0 => &running,
                    None if habit == Habit::IgnoresStatus => continue,
                    None => &refusal,
                };
                if habit == Habit::IgnoresRun && word == Some(RUN) {
                    continue;
                }
                let since_run = heard.lock().unwrap().iter().rev().position(|word| *word == RUN);
                if habit == Habit::HangsUpAndFallsSilent && since_run > Some(1) {
                    continue;
                }
                match since_run.filter(|_| habit == Habit::HangsUpAfterStop && word.is_some()) {
                    Some(0) => continue,
                    Some(1) => {
                        connection.write_all(answer).unwrap();
                        thread::sleep(Duration::from_millis(200));
                        break;
                    }
                    _ => {}
                }
                let hangs_up = matches!(habit, Habit::HangsUp | Habit::HangsUpAndFallsSilent);
                if (hangs_up && word == Some(RUN)) || connection.write_all(answer).is_err() {
                    break;
                }
            }
        }
    });
    let config = json!({
        "url": url, "unit": 1, "onAbort": { "write": [{ "holding": 0, "value": STOP }] },
        "keepalive": { "rewrite": { "holding": 0 }, "everyMs": 400 },
        "fault": { "read": "status", "when": "tripped == true" },
        "tools": {
            "run": { "write": [{ "holding": 0, "value": RUN }] },
            "status": { "read": { "tripped": { "holding": 3, "bit": 3 } } },
        },
    });
    (json!({ "belt": { "class": "ModbusConnector", "config": config } }), words)
}

#[test]
fn s14_a_run_ends_if_the_drive_does_not_say_whether_it_has_a_fault() {
    for habit in [Habit::RefusesReads, Habit::IgnoresStatus] {
        let (connectors, words) = serve_drive(habit);
        let home = Home::wired(&connectors);
        home.skill_of("run", &["# Autonomous: true"], &["$ belt.run", LONG_SLEEP]);
        home.execute("run").exited(1).says(&["DeviceFault", "cannot be read"]);
        assert_eq!(words.lock().unwrap().last(), Some(&STOP));
    }
}

#[test]
fn s3_a_command_that_a_lost_connection_left_unanswered_is_followed_by_a_second_stop() {
    let cases = [
        (Habit::HangsUp, "confirm"),
        (Habit::HangsUpAfterStop, "confirm"),
        (Habit::HangsUpAfterStop, "skip"),
    ];
    for ((habit, idle), has_daemon) in cases.into_iter().flat_map(|case| [(case, true), (case, false)]) {
        let (mut connectors, words) = serve_drive(habit);
        connectors["belt"]["config"]["onAbort"]["idle"] = json!(idle);
        let home = Home::wired(&connectors);
        home.skill_of("run", &["# Autonomous: true"], &["$ belt.run"]);
        let _daemon = has_daemon.then(|| home.daemon(&["serve"]));
        assert!(!home.execute("run").status.success());
        // The safety core may add a stop of its own, but nothing else may follow.
        wait_until("the second stop", || {
            let words = words.lock().unwrap();
            let since_run = words.rsplit(|word| *word == RUN).next().unwrap();
            words.contains(&RUN) && since_run.len() >= 2 && since_run.iter().all(|word| *word == STOP)
        });
    }
}

#[test]
fn s5_a_command_that_is_ending_says_so_if_that_second_stop_is_not_confirmed() {
    for (habit, idle) in [
        (Habit::HangsUp, "confirm"),
        (Habit::HangsUpAndFallsSilent, "confirm"),
        (Habit::HangsUpAndFallsSilent, "send"),
    ] {
        let mut connectors = serve_drive(habit).0;
        connectors["belt"]["config"]["onAbort"]["idle"] = json!(idle);
        let home = Home::wired(&connectors);
        home.skill_of("run", &["# Autonomous: true"], &["$ belt.run"]);
        let said = home.execute("run").stderr;
        assert_eq!(said.contains("belt has not confirmed its stop"), habit != Habit::HangsUp, "{said}");
        assert_eq!(home.path().join("state/unstopped").exists(), idle == "send");
    }
}

#[test]
fn s14_a_unit_is_not_called_stopped_while_the_answer_to_a_write_is_still_expected() {
    let mut connectors = serve_drive(Habit::IgnoresRun).0;
    connectors["belt"]["config"]["lateReplyMs"] = json!(5000);
    let home = Home::wired(&connectors);
    home.skill_of("run", &["# Autonomous: true"], &["$ belt.run"]);
    let _daemon = home.daemon(&["serve"]);
    home.execute("run").exited(1);
    let state = || home.run(&["status", "--json"]).json()["connectors"][0]["actuator"]["state"].clone();
    assert_eq!(state(), "stopping");
    wait_until("the answer to count as lost", || state() == "stopped");
}
