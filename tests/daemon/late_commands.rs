//! A REST actuator behind a gateway that answers 504, and may still pass the command on.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use super::*;

#[derive(Default)]
struct Lift {
    is_moving: bool,
    refuses_stops: bool,
    /// Without it, the gateway answers a command with 504, and the test decides when that command arrives.
    answers_commands: bool,
}

fn serve_lift(idle: &str) -> (Home, Arc<Mutex<Lift>>) {
    let (listener, lift) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Lift>>::default());
    let (url, served) = (format!("http://{}", listener.local_addr().unwrap()), Arc::clone(&lift));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let lift = Arc::clone(&served);
            thread::spawn(move || answer(BufReader::new(stream), &lift));
        }
    });
    let home = wired(&json!({ "lift": { "class": "RestConnector", "config": {
        "baseUrl": url, "effectBoundary": "outlives-call", "acceptNoCrashStop": true,
        "onAbort": { "tool": "halt", "idle": idle }, "stopBudgetMs": 1000,
        "endpoints": {
            "raise": { "method": "POST", "path": "/raise" }, "halt": { "method": "POST", "path": "/halt" },
        },
    } } }));
    home.skill_of("raise", &[MOVES], &["$ lift.raise"]);
    (home, lift)
}

fn answer(mut stream: BufReader<std::net::TcpStream>, lift: &Mutex<Lift>) -> Option<()> {
    let head: Vec<_> =
        stream.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    stream.read_exact(&mut vec![0; length.unwrap_or(0)]).ok()?;
    let (is_stop, lift) = (head.first()?.contains("/halt"), &mut *lift.lock().unwrap());
    let status = match (is_stop, lift.refuses_stops, lift.answers_commands) {
        (true, true, _) => 500,
        (false, _, false) => 504,
        _ => 200,
    };
    if status == 200 {
        lift.is_moving = !is_stop;
    }
    write!(stream.get_mut(), "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: 2\r\n\r\n{{}}").ok()
}

#[test]
fn s14_nothing_says_stopped_while_a_command_may_still_arrive_and_a_reload_waits() {
    let (home, lift) = serve_lift("confirm");
    let daemon = serve(&home);
    home.execute("raise").exited(1);
    let actuator = &status(&home)["connectors"][0]["actuator"];
    assert_eq!((&actuator["state"], &actuator["has_late_command"]), (&json!("stopping"), &json!(true)));
    let mut reload = home.spawn(&["reload"]);
    for order in [&["stop"][..], &["cancel", "--all"]] {
        home.run(order).exited(1).says(&["lift may be moving (an unanswered command may still reach it"]);
    }

    lift.lock().unwrap().refuses_stops = true;
    wait_until("the fault", || status(&home)["connectors"][0]["actuator"]["state"] == "faulted");
    observe_for(Duration::from_secs(3));
    *lift.lock().unwrap() = Lift { is_moving: true, ..Lift::default() };
    wait_until("the next stop", || !lift.lock().unwrap().is_moving);
    assert!(!reload.has_exited());
    end(daemon, Signal::SIGTERM).exited(1).says(&["lift may be moving: a late command"]);
}

#[test]
fn s5_a_command_that_may_arrive_after_the_exit_is_stopped_by_the_next_process_whatever_idle_says() {
    let (home, lift) = serve_lift("skip");
    let said = home.execute("raise").exited(1).says(&["lift may be moving"]).stderr;
    assert!(!said.contains("did not confirm"), "{said}");

    lift.lock().unwrap().is_moving = true;
    home.run(&["stop"]).exited(0);
    assert!(!lift.lock().unwrap().is_moving && !home.path().join("state/unstopped").exists());
}

#[test]
fn s5_a_fault_outlasts_a_crash_whatever_idle_says_and_is_forgotten_once_a_stop_is_confirmed() {
    let (home, lift) = serve_lift("skip");
    *lift.lock().unwrap() = Lift { refuses_stops: true, answers_commands: true, ..Lift::default() };
    let (daemon, file) = (serve(&home), home.path().join("state/unstopped"));
    home.execute("raise").exited(1);
    wait_until("the fault to be stored", || file.exists());
    end(daemon, Signal::SIGKILL);

    lift.lock().unwrap().refuses_stops = false;
    let daemon = serve(&home);
    wait_until("the stop", || !lift.lock().unwrap().is_moving);
    wait_until("the file to go", || !file.exists());
    assert!(!daemon.stderr().contains("did not confirm"), "{}", daemon.stderr());
}
