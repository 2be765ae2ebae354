//! Whichever process has the ports serves the socket, and the commands work through it.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;

use super::*;

#[test]
fn cancel_ends_one_run_and_stop_ends_them_all_with_no_latch() {
    let device = Device::motor();
    let home = home_with(&device);
    home.skill_of("idle", &["# Triggers: event: idle"], &[WAIT_LONG]);
    let _daemon = serve(&home);
    let (idle, driving) = (ask(&home, &["event", "idle"]), ask(&home, &["event", "drive"]));
    device.wait_for(&["DRIVE"]);
    assert_eq!(status(&home)["connectors"][0]["actuator"]["owner"], driving["run_id"]);

    ask(&home, &["cancel", driving["run_id"].as_str().unwrap()]);
    device.assert_received(&["STOP", "DRIVE 0.5", "STOP"]);
    assert_eq!(json!(wait_for_runs(&home, 1)), json!([idle["run_id"]]));
    home.run(&["cancel", "no-such-run"]).exited(66);

    let stops = device.lines().len();
    assert_eq!(ask(&home, &["stop"])["estop"], false);
    assert!(device.lines().len() > stops, "an actuator that is not armed is stopped too");
    wait_for_runs(&home, 0);
}

#[test]
fn with_nothing_running_status_and_cancel_touch_no_port_and_an_event_is_run_on_the_spot() {
    let device = Device::motor();
    let home = home_with(&device);
    home.skill_of("nudge", &[MOVES, "# Triggers: event: nudge"], &["$ motor.drive speed=1"]);
    home.skill("hello", "\nhello\n");
    assert_eq!(status(&home)["process"], Value::Null);
    assert_eq!(ask(&home, &["cancel", "--all"]), json!({ "cancelled": [] }));
    home.execute("hello").exited(0);
    home.run(&["execute", "nudge", "--mechanical"]).exited(0);
    assert!(device.bytes().is_empty() && !home.path().join("state").exists());

    assert_eq!(ask(&home, &["event", "nudge"])["result"]["errors"], json!([]));
    device.assert_received(&["STOP", "DRIVE 1", "STOP"]);
}

#[test]
fn plain_executes_that_start_together_each_run_once() {
    let device = Device::motor();
    let home = home_with(&device);
    home.skill_of("say", &[MOVES, "# Vars: N", "# Overlap: queue"], &["$ motor.label text=\"n${N}\""]);
    let runs: Vec<_> =
        (0..6).map(|n| home.spawn(&["execute", "say", "--input", &format!("N={n}")])).collect();
    runs.into_iter().for_each(|mut run| drop(run.wait().exited(0)));
    let mut said = said(&device);
    said.sort();
    assert_eq!(said, ["n0", "n1", "n2", "n3", "n4", "n5"]);
}

#[test]
fn a_daemon_waits_for_a_plain_execute_and_refuses_a_second_daemon() {
    let device = Device::motor();
    let home = home_with(&device);
    let run = home.spawn(&["execute", "drive"]);
    device.wait_for(&["DRIVE"]);
    let daemon = home.spawn(&["serve", "--port", "0"]);
    wait_until("the daemon to say that it waits", || daemon.stderr().contains("waiting for the command"));
    end(run, Signal::SIGINT);
    wait_until("the daemon to start", || !daemon.stdout().is_empty());
    assert_eq!(status(&home)["process"]["pid"], daemon.id());
    home.run(&["serve", "--port", "0"]).exited(1).says(&["already"]);
}

#[test]
fn a_callers_ceiling_tightens_the_daemons_and_never_loosens_it() {
    let home = Home::new().env("SKILLSCRIPT_MAX_DEADLINE_SECONDS", "300ms");
    home.skill_of("idle", &[], &[WAIT_LONG]);
    let _daemon = serve(&home);
    let home = home.env("SKILLSCRIPT_MAX_DEADLINE_SECONDS", "100");
    home.execute("idle").exited(1).says(&["300ms"]);
    home.env("SKILLSCRIPT_MAX_DEADLINE_SECONDS", "50ms").execute("idle").exited(1).says(&["50ms"]);
}

#[test]
fn the_socket_works_under_a_long_path_and_is_closed_to_others() {
    let scratch = Home::new();
    let path = scratch.path().join("förderband ".repeat(15));
    let home = scratch.env("SKILLSCRIPT_HOME", path.to_str().unwrap());
    let daemon = serve(&home);
    assert_eq!(status(&home)["process"]["pid"], daemon.id());
    let mode = |name| std::fs::metadata(path.join(name)).unwrap().permissions().mode();
    assert_eq!((mode("state/control.sock") & 0o777, mode("state") & 0o007), (0o660, 0));
}

#[test]
fn s6_a_shutdown_stops_first_and_then_records_and_answers() {
    let device = Device::motor();
    let home = home_with(&device);
    let daemon = serve(&home);
    let mut caller = home.spawn(&["execute", "drive", "--json"]);
    device.wait_for(&["DRIVE"]);
    end(daemon, Signal::SIGTERM).exited(0);
    device.assert_received(&["STOP", "DRIVE 0.5", "STOP"]);
    assert_eq!(caller.wait().exited(1).json()["safety_stops"][0]["reason"], "shutdown");
    assert_eq!(fires(&home)[0]["safety_stops"][0]["confirmed"], true);
    assert_eq!(status(&home)["faults"], json!([]), "the shutdown was clean");
}

#[test]
fn systemd_hears_of_readiness_liveness_and_the_end() {
    let home = Home::new();
    let path = home.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    let hear = || {
        let mut message = [0; 64];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).trim().to_owned()
    };
    let mut command = std::process::Command::new("sh");
    let daemon = home.command(&["serve", "--port", "0"]);
    command
        .args(["-c", "WATCHDOG_PID=$$ exec \"$@\"", "sh"])
        .arg(daemon.get_program())
        .args(daemon.get_args());
    command.env_clear().envs(daemon.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let daemon = Process::spawn(command.env("NOTIFY_SOCKET", &path).env("WATCHDOG_USEC", "300000"));
    assert_eq!([hear(), hear(), hear()], ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]);
    daemon.signal(Signal::SIGTERM);
    while hear() != "STOPPING=1" {}
}

#[test]
fn s4_a_log_that_nobody_reads_delays_nothing() {
    let device = Device::motor();
    let home = home_with(&device);
    let long = "x".repeat(3000);
    home.skill_of("noisy", &["# Triggers: event: noisy"], &[&format!("$ {long}.tool")]);
    let (_unread, log) = std::io::pipe().unwrap();
    let mut daemon = home
        .command(&["serve", "--port", "0"])
        .stdout(std::process::Stdio::null())
        .stderr(log)
        .spawn()
        .unwrap();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        wait_until("the daemon to start", || status(&home)["process"]["role"] == "daemon");
        (0..30).for_each(|_| drop(ask(&home, &["event", "noisy"])));
        ask(&home, &["event", "drive"]);
        device.wait_for(&["DRIVE"]);
        ask(&home, &["estop"]);
    }));
    daemon.kill().and_then(|()| daemon.wait()).unwrap();
    outcome.unwrap();
}

#[cfg(feature = "web")]
#[test]
fn the_metrics_count_runs_rejections_and_stops() {
    let device = Device::motor();
    let home = home_with(&device);
    let daemon = home.serve();
    ask(&home, &["event", "drive"]);
    device.wait_for(&["DRIVE"]);
    home.run(&["event", "drive"]).exited(1);
    ask(&home, &["estop"]);
    wait_for_runs(&home, 0);
    let metrics = crate::support::Request::new("GET /metrics").send(daemon.port).text;
    for sample in [
        r#"skillrt_runs_total{outcome="clean"} 0"#,
        r#"skillrt_rejections_total{reason="overlap"} 1"#,
        r#"skillrt_stops_total{reason="estop",confirmed="true"} 1"#,
        r#"skillrt_stop_latency_seconds_bucket{le="+Inf"} 1"#,
        r#"skillrt_link_up{connector="motor"} 1"#,
        "skillrt_estop 1",
    ] {
        assert!(metrics.lines().any(|line| line == sample), "no {sample} in:\n{metrics}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let home = Home::new();
    home.skill("hello", "\nhello\n");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert!(home.command(&["execute", "hello"]).stdout(writer).status().unwrap().success());
}

#[test]
fn s12_what_was_asked_of_a_suspended_daemon_does_not_run_when_it_wakes() {
    let device = Device::motor();
    let home = home_with(&device);
    let daemon = serve(&home);
    home.await_rest();
    daemon.signal(Signal::SIGSTOP);
    home.run(&["event", "drive"]).says(&["does not answer"]);
    daemon.signal(Signal::SIGCONT);
    assert_eq!(fires(&home), Vec::<Value>::new());
    device.assert_received(&["STOP"]);
}

#[test]
fn ctrl_c_while_a_command_waits_for_an_owner_to_exit_moves_nothing() {
    // An owner is slow to exit while a stop is unconfirmed.
    let (device, deaf) = (Device::motor(), Device::answering(|_| None));
    let mut deaf_entry = deaf.entry();
    deaf_entry["config"]["stopBudgetMs"] = json!(5000);
    let home = wired(&json!({ "motor": device.entry(), "deaf": deaf_entry }));
    let daemon = serve(&home);
    daemon.signal(Signal::SIGTERM);
    let mut jog = home.spawn(&["call", "motor.drive", "speed=1"]);
    jog.wait_until_polling();
    jog.signal(Signal::SIGINT);
    assert!(!jog.wait().status.success());
    device.assert_received(&["STOP"]);
}
