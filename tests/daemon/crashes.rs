//! What reached the wire is in the trace, however the runtime died (S9).

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::supervisor::{add_handler, supervised};
use super::*;

const KILLS: usize = 200;
const SEED: u64 = 0x5eed_0004;

#[test]
fn s9_a_killed_run_is_stopped_again_and_recorded_by_the_next_command() {
    for next in [&["stop"][..], &["execute", "hello"]] {
        let device = Device::motor();
        let home = home_with(&device);
        home.skill("hello", "\nhello\n");
        let run = home.spawn(&["execute", "drive"]);
        device.wait_for(&["DRIVE"]);
        end(run, Signal::SIGKILL);
        device.wait_for(&["DRIVE", "STOP"]);
        home.run(&["status"]).exited(0).says(&["did not shut down cleanly"]);

        home.run(next).exited(0);
        device.wait_for(&["DRIVE", "STOP", "STOP"]);
        let [trace] = &fires(&home)[..] else { panic!("{:?}", fires(&home)) };
        assert_eq!(
            (&trace["skill_name"], &trace["errors"][0]["class"]),
            (&json!("drive"), &json!("RunInterrupted"))
        );
        assert_eq!(trace["uncertain_effects"][0]["op"], "motor");
        assert_eq!(
            (&trace["safety_stops"][0]["reason"], &trace["safety_stops"][0]["confirmed"]),
            (&json!("recovery"), &json!(true))
        );
        assert_eq!(status(&home)["faults"], json!([]));
    }
}

#[test]
fn s9_after_a_power_cut_the_supervisor_hears_of_the_unclean_shutdown() {
    let (motor, pager) = (Device::motor(), Device::motor());
    let home = supervised(&motor, &pager);
    add_handler(&home, &[]);
    end(serve(&home), Signal::SIGKILL);
    // What a power cut adds to a kill is that memory is lost.
    std::fs::remove_file(home.path().join("state/journal.live").canonicalize().unwrap()).unwrap();
    let _daemon = serve(&home);
    assert!(pager.wait_for(&["SAY"]).text.ends_with("(runtime) errored recovery:"));
}

/// Keeps a daemon busy with runs that move, of which every fourth also fails, and kills it at a random instant.
fn kill_a_busy_daemon(home: &Home, motor: &Device, round: usize, random: &mut fastrand::Rng) {
    let (said_before, is_dead) = (said(motor).len(), AtomicBool::new(false));
    let daemon = home.spawn(&["serve", "--port", "0"]);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in (0..).take_while(|_| !is_dead.load(Ordering::SeqCst)) {
                let name = if number % 4 == 3 { "fail" } else { "work" };
                send(home, tagged(name, &format!("r{round}n{number}")));
                simulate_delay(Duration::from_millis(2));
            }
        });
        // One kill in four falls in the start, which is also the recovery from the last.
        let moved = random.u8(..4) == 0 || poll(|| (said(motor).len() > said_before).then_some(())).is_some();
        let_time_pass(Duration::from_micros(random.u64(..60_000)));
        daemon.signal(Signal::SIGKILL);
        is_dead.store(true, Ordering::SeqCst);
        assert!(moved, "nothing ran in round {round}");
    });
}

#[test]
fn s9_after_200_kills_every_command_has_its_trace_and_no_alert_came_twice() {
    let (motor, pager) = (Device::motor(), Device::motor());
    let home = supervised(&motor, &pager);
    add_handler(&home, &[]);
    for (name, last_op) in [("work", "$ clock.sleep ms=3"), ("fail", "$ json_parse { -> P")] {
        let headers = [MOVES, "# Vars: TAG", &format!("# Triggers: event: {name}")];
        home.skill_of(name, &headers, &["$ motor.label text=\"${TAG}\"", last_op]);
    }
    let mut random = fastrand::Rng::with_seed(SEED);
    (0..KILLS).for_each(|round| kill_a_busy_daemon(&home, &motor, round, &mut random));

    let daemon = serve(&home);
    let commands = said(&motor);
    assert_eq!(commands.iter().collect::<HashSet<_>>().len(), commands.len(), "a command was replayed");
    let traces: Vec<Value> = fires(&home).into_iter().filter(|fire| fire["trace_id"].is_string()).collect();
    let traced: HashSet<&Value> = traces.iter().map(|trace| &trace["trace_id"]).collect();
    for tag in &commands {
        let first = send(&home, tagged("work", tag)).unwrap();
        assert!(
            first["duplicate"] == true && traced.contains(&first["run_id"]),
            "{tag} has no trace: {first}"
        );
    }
    let interrupted = traces.iter().filter(|trace| trace["errors"][0]["class"] == "RunInterrupted").count();
    assert!(interrupted > KILLS / 4, "only {interrupted} kills met a run");

    // Alerts come in order, so once this one has come, all have.
    let last = wait_for("room for one more run", || send(&home, tagged("fail", "last")));
    pager.wait_for(&[&format!("SAY {}", last["run_id"].as_str().unwrap())]);
    let alerts = said(&pager);
    let alerted: HashSet<&str> = alerts.iter().filter_map(|alert| alert.split(' ').next()).collect();
    assert_eq!(alerted.len(), alerts.len(), "a run was alerted twice");
    end(daemon, Signal::SIGTERM).exited(0);

    let database = rusqlite::Connection::open(home.path().join("traces/traces.db")).unwrap();
    assert_eq!(
        database.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0)).unwrap(),
        "ok"
    );
    let is_due = |trace: &&Value| trace["errors"] != json!([]) && trace["skill_name"] != "page";
    let lost = traces
        .iter()
        .filter(is_due)
        .filter(|trace| !alerted.contains(trace["trace_id"].as_str().unwrap()))
        .count();
    println!(
        "{} commands, {interrupted} interrupted runs, {} alerts, {lost} alerts lost",
        commands.len(),
        alerts.len()
    );
    assert!(lost <= KILLS, "a kill loses at most the alert that is being delivered");
}

/// Linux closes a killed process's highest descriptors first, and is slow over an inotify one.
#[test]
fn s6_news_of_a_kill_does_not_wait_for_the_watch_on_the_skills_to_close() {
    let device = Device::motor();
    let home = home_with(&device);
    let daemon = serve(&home);
    let lowest = |kind: &str| {
        let open = std::fs::read_dir(format!("/proc/{}/fd", daemon.id())).unwrap().flatten();
        let is_of_kind = |entry: &std::fs::DirEntry| {
            entry.path().read_link().is_ok_and(|target| target.to_string_lossy().contains(kind))
        };
        open.filter(is_of_kind)
            .map(|entry| entry.file_name().to_string_lossy().parse::<u32>().unwrap())
            .min()
            .unwrap()
    };
    // The safety core opens its timer, and then the guard's socket.
    assert!(lowest("inotify") < lowest("timerfd").min(lowest("/dev/pts/")));
}

#[test]
fn s14_a_skill_file_that_a_power_cut_has_emptied_or_cut_short_is_a_fault_at_the_start() {
    let home = Home::new();
    let spoilt = [("empty", ""), ("zeros", "\0\0\0\0"), ("cut", "# Skill: cut\n# Status: Approved\n# Trig")];
    for (name, text) in spoilt {
        home.write(&format!("skills/{name}.skill.md"), text);
    }
    home.write("skills/draft.skill.md", "# Skill: draft\n# Status: Draft\n");
    let faults = spoilt.map(|(name, _)| format!("the skill {name} cannot run, so no trigger of it fires"));
    let faults = faults.each_ref().map(String::as_str);
    home.run(&["doctor"]).exited(1).says(&faults);

    let _daemon = serve(&home);
    // An editor makes a new file empty at first.
    home.write("skills/new.skill.md", "");
    home.skill_of("ping", &["# Triggers: event: ping"], &["emit(text=\"pong\")"]);
    wait_until("the new files to be read", || home.run(&["event", "ping"]).stdout.contains("accepted"));
    home.run(&["status"]).says(&faults);
    assert_eq!(status(&home)["faults"].as_array().unwrap().len(), spoilt.len());
}

#[test]
fn s9_an_alert_is_sent_again_to_a_handler_that_only_stopped_the_machine_and_then_failed() {
    let device = Device::motor();
    let home = home_with(&device).env("SKILLSCRIPT_SUPERVISOR_SKILL", "halt");
    home.skill_of("halt", &[MOVES], &["$ motor.stop", "$ json_parse { -> P"]);
    home.skill_of("wobble", &["# Triggers: event: wobble"], &["$ json_parse { -> P"]);
    let _daemon = serve(&home);
    ask(&home, &["event", "wobble"]);
    wait_until("the handler to fail", || status(&home)["faults"].to_string().contains("will be sent again"));
    home.skill_of("halt", &[MOVES], &["$ motor.stop"]);
    wait_for_fire(&home, |fire| fire["skill_name"] == "halt" && fire["errors"] == json!([]));
}
