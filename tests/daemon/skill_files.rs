//! Skill files as people really handle them: copied, saved slowly, saved broken, and claiming one event twice (S14).

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use super::*;

/// A home with a motor, and a supervisor that does not declare its variables.
fn supervised(device: &Device) -> Home {
    let home = wired(&json!({ "motor": device.entry() }))
        .env("SKILLSCRIPT_SUPERVISOR_SKILL", "sup")
        .env("SKILLSCRIPT_MAX_START_DELAY_MS", "60000");
    let alert = r#"emit(text="${FAILED_SKILL|fallback:"none"}: ${ERROR_SUMMARY|fallback:"none"}")"#;
    home.skill_of("sup", &[], &[alert]);
    home
}

/// A skill that says `words` on the device at the event `bump`.
fn add_mover(home: &Home, name: &str, words: &[&str]) -> PathBuf {
    let ops: Vec<_> = words.iter().map(|word| format!("$ motor.label text=\"{word}\"")).collect();
    let ops: Vec<_> = ops.iter().map(String::as_str).collect();
    home.skill_of(name, &[MOVES, "# Overlap: queue", "# Triggers: event: bump"], &ops)
}

/// Every alert so far, oldest first. They come in order, so this waits for one more that it causes.
fn alerts(home: &Home) -> Vec<String> {
    home.skill_of("last", &["# Triggers: event: last"], &["$ json_parse { -> P"]);
    let id = home.run(&["event", "last", "--wait", "--json"]).exited(1).json()["run_id"].clone();
    wait_for_fire(home, |fire| fire["trigger"]["trigger_id"] == id);
    let said = |fire: &Value| Some(fire["emissions"][0].as_str()?.to_owned());
    let all = fires(home).into_iter().rev().filter(|fire| fire["skill_name"] == "sup");
    all.filter_map(|fire| said(&fire)).filter(|alert| !alert.starts_with("last: ")).collect()
}

#[track_caller]
fn wait_for_fault(home: &Home, words: &str) {
    wait_until(words, || status(home)["faults"].to_string().contains(words));
}

#[test]
fn s14_a_copy_of_a_skill_fires_no_trigger() {
    let device = Device::motor();
    let home = supervised(&device);
    let original = add_mover(&home, "go", &["old"]);
    let text = fs::read_to_string(&original).unwrap();
    for copy in ["go (copy)", "go.sync-conflict-20270104-080000-ABCDEFG", "go_BACKUP_4711", "Copy of go"] {
        home.write(&format!("skills/{copy}.skill.md"), &text);
    }
    add_mover(&home, "go", &["new"]);
    let _daemon = serve(&home);
    ask(&home, &["event", "bump", "--wait"]);
    fs::write(&original, text.replace("Approved", "Disabled")).unwrap();
    home.run(&["event", "bump"]).exited(1).says(&["no approved skill"]);

    assert_eq!((said(&device), status(&home)["faults"].clone()), (vec!["new".to_owned()], json!([])));
    home.run(&["list"]).says(&["go (copy) [Approved, trigger does not fire]"]);
    home.run(&["doctor"]).says(&["Copy of go.skill.md", "fires no trigger"]);
    home.run(&["approve", "go (copy)"]).exited(1).says(&["fires no trigger"]);
}

#[test]
fn s14_a_second_skill_cannot_take_an_event_from_one_that_moves() {
    let device = Device::motor();
    let home = supervised(&device).env("SKILLSCRIPT_TRUST_AGENTS", "true");
    add_mover(&home, "back-off", &["back"]);
    let draft = "# Skill: note\n# Status: Draft\n# Triggers: event: BUMP\n\nnoted\n";
    home.write("skills/note.skill.md", draft);
    home.skill("plain", "\nplain\n");
    let daemon = home.serve();
    home.run(&["approve", "note"]).exited(1).says(&["claimed by back-off and note"]);
    #[cfg(feature = "web")]
    for (tool, arguments) in [
        ("skill_status", json!({ "name": "note", "new_state": "Approved" })),
        (
            "skill_write",
            json!({ "name": "x", "source": draft.replace("note", "x").replace("Draft", "Approved") }),
        ),
        ("register_trigger", json!({ "skill_name": "plain", "source": "event", "name": "bump" })),
    ] {
        assert!(daemon.tool(tool, arguments).unwrap_err().contains("claimed by back-off and"), "{tool}");
    }
    ask(&home, &["event", "bump", "--wait"]);

    home.write("skills/note.skill.md", draft.replace("Draft", "Approved"));
    wait_for_fault(&home, "the event bump is claimed by back-off and note");
    home.run(&["event", "bump"]).exited(1).says(&["claimed by back-off and note"]);
    assert_eq!((said(&device), alerts(&home).len()), (vec!["back".to_owned()], 1));
    daemon.terminate();
    wait_for_fault(&home, "the event bump is claimed");
}

#[test]
fn s14_a_skill_that_is_saved_broken_is_a_fault_and_one_alert() {
    type Damage = fn(&str) -> Vec<u8>;
    let damages: [(&str, Damage, &str); 6] = [
        ("go", |text| text.replace("    $", "\t$").into(), "a tab"),
        ("go", |text| [text.as_bytes(), b"# Gr\xfc\xdfe\n"].concat(), "not UTF-8"),
        ("go", |text| format!("{text}# {}\n", "x".repeat(5000)).into(), "maxSkillBytes"),
        ("go", |text| text.replace("Approved", "Aproved").into(), "is not a status"),
        ("go", |_| Vec::new(), "lost its"),
        ("child", |text| text.replace("    ", "\t").into(), "uses the skill child"),
    ];
    let device = Device::motor();
    let home = supervised(&device).env("SKILLSCRIPT_MAX_SKILL_BYTES", "4000");
    home.skill_of("child", &[], &["emit(text=\"hi\")"]);
    let ops = ["$ motor.label text=\"go\"", "execute_skill(name=\"child\")"];
    home.skill_of("go", &[MOVES, "# Triggers: event: bump"], &ops);
    let _daemon = serve(&home);
    for (name, damage, cause) in damages {
        let file = home.path().join(format!("skills/{name}.skill.md"));
        let whole = fs::read_to_string(&file).unwrap();
        fs::write(&file, damage(&whole)).unwrap();
        wait_for_fault(&home, cause);
        home.run(&["event", "bump"]).exited(1).says(&["go cannot run", cause]);
        home.run(&["doctor"]).exited(1).says(&["FAULT", cause]);
        assert!(!home.run(&["list"]).stdout.contains("go [Approved]"), "{cause}");
        fs::write(&file, whole).unwrap();
        wait_until("the fault to clear", || status(&home)["faults"] == json!([]));
    }
    let alerts = alerts(&home);
    assert_eq!((alerts.len(), said(&device).len()), (damages.len(), 0), "{alerts:?}");
    for (alert, (_, _, cause)) in alerts.iter().zip(damages) {
        assert!(alert.starts_with("go: TriggerBroken") && alert.contains(cause), "{alert}");
    }
}

#[test]
fn s14_a_skill_that_is_broken_at_the_start_alerts_once_across_restarts() {
    let device = Device::motor();
    let home = supervised(&device).env("SKILLSCRIPT_SECURED_MODE", "true");
    let file = add_mover(&home, "go", &["slow"]);
    home.run(&["init"]).exited(0);
    home.run(&["reapprove", "--apply"]).exited(0);
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("slow", "fast")).unwrap();
    wait_for_fault(&home, "edited after it was signed");
    let is_alert = |fire: &Value| fire["skill_name"] == "sup";
    for _ in 0..2 {
        let daemon = serve(&home);
        home.run(&["event", "bump"]).exited(1).says(&["edited after it was signed"]);
        wait_for_fire(&home, is_alert);
        end(daemon, Signal::SIGTERM).exited(0);
    }
    assert_eq!(fires(&home).iter().filter(|fire| fire["errors"][0]["class"] == "TriggerBroken").count(), 1);
}

#[test]
fn s12_an_event_during_a_save_runs_the_whole_new_text_once() {
    let device = Device::motor();
    let home = supervised(&device);
    let file = add_mover(&home, "go", &["one", "two"]);
    // Without its last line, the first half is a skill that would run.
    let text = fs::read_to_string(&file)
        .unwrap()
        .replace("\ndefault: run\n", "")
        .replace("run:", "default: run\nrun:");
    let (first, rest) = text.split_at(text.rfind("    $").unwrap());
    let _daemon = serve(&home);
    for is_renamed in [true, false] {
        if is_renamed {
            fs::rename(&file, file.with_extension("md~")).unwrap();
        }
        let mut saving = File::create(&file).unwrap();
        saving.write_all(first.as_bytes()).unwrap();
        let mut event = home.spawn(&["event", "bump", "--wait"]);
        simulate_delay(std::time::Duration::from_millis(600));
        assert_eq!(status(&home)["faults"], json!([]));
        home.run(&["execute", "go"]).exited(1).says(&["is being written"]);
        saving.write_all(rest.as_bytes()).unwrap();
        drop(saving);
        event.wait().exited(0);
    }
    fs::remove_file(&file).unwrap();
    home.run(&["event", "bump"]).exited(1).says(&["no approved skill"]);
    assert_eq!(said(&device), ["one", "two", "one", "two"]);
    assert_eq!(alerts(&home), [""; 0]);
}

#[test]
fn s12_no_cron_instant_is_lost_to_a_save() {
    let home = Home::new();
    let file = home.skill("tick", "# Triggers: cron: * * * * * *\n\ntick\n");
    let text = fs::read(&file).unwrap();
    let _daemon = serve(&home);
    wait_for_fire(&home, |_| true);
    fs::rename(&file, file.with_extension("md~")).unwrap();
    let mut saving = File::create(&file).unwrap();
    let ends = jiff::Timestamp::now().as_second() + 2;
    wait_until("an instant to pass", || jiff::Timestamp::now().as_second() >= ends);
    saving.write_all(&text).unwrap();
    drop(saving);
    let instant = |fire: &Value| fire["trigger"]["fired_at_ms"].as_i64().unwrap() / 1000;
    wait_for_fire(&home, |fire| instant(fire) > ends);
    let mut ran: Vec<_> =
        fires(&home).iter().filter(|fire| fire["outputs"]["text"] == "tick").map(instant).collect();
    ran.sort_unstable();
    assert!(ran.windows(2).all(|pair| pair[1] == pair[0] + 1) && ran.contains(&(ends - 1)), "{ran:?}");
}

#[test]
fn s14_every_skipped_trigger_is_logged_or_counted() {
    let device = Device::motor();
    let home = home_with(&device);
    let daemon = serve(&home);
    ask(&home, &["event", "drive"]);
    (0..100).for_each(|number| assert_eq!(send(&home, tagged("drive", &number.to_string())), None));
    let log = end(daemon, Signal::SIGTERM).stderr;
    let counted =
        |line: &str| line.split_once(" more triggers for drive")?.0.rsplit(' ').next()?.parse().ok();
    let logged = log.matches("event drive for drive was skipped").count();
    assert_eq!(
        logged + log.lines().filter_map(counted).map(|count: usize| count).sum::<usize>(),
        100,
        "{log}"
    );
    assert!(logged < 100, "{log}");
}

#[test]
fn s9_an_alert_outlasts_a_handler_that_fails_or_is_killed() {
    let device = Device::motor();
    let home = supervised(&device);
    home.skill_of("sup", &[], &["$ json_parse { -> P"]);
    home.skill_of("wobble", &["# Triggers: event: wobble"], &["$ json_parse { -> P"]);
    let daemon = serve(&home);
    ask(&home, &["event", "wobble"]);
    wait_for_fault(&home, "sup failed");
    home.skill_of("sup", &[], &[WAIT_LONG]);
    wait_until("the repeat", || status(&home)["runs"][0]["skill_name"] == "sup");
    end(daemon, Signal::SIGKILL);

    home.skill_of("sup", &[], &[r#"emit(text="${FAILED_SKILL|fallback:"none"}: heard")"#]);
    let _daemon = serve(&home);
    assert_eq!(
        (alerts(&home), status(&home)["faults"].clone()),
        (vec!["wobble: heard".to_owned()], json!([]))
    );
}

#[test]
fn s14_no_command_reports_success_for_a_skill_that_does_not_work() {
    let device = Device::motor();
    let home = home_with(&device);
    home.write("skills/new.skill.md", "# Skill: new\n# Status: Draft\n\nrun:\n\temit(text=\"x\")\n");
    home.run(&["approve", "new"]).exited(1).says(&["cannot be approved", "a tab"]);

    home.skill_of("wobble", &["# Triggers: event: wobble"], &["$ json_parse { -> P"]);
    let wobble = || home.run(&["event", "wobble", "--id", "7", "--wait"]).exited(1);
    wobble();
    wobble().says(&["ended with errored, and is not repeated"]);

    let home = Home::new().env("SKILLSCRIPT_SECURED_MODE", "true");
    home.run(&["init"]).exited(0);
    home.write("skills/latin.skill.md", b"# Skill: latin\n# Status: Approved\n\nGr\xfc\xdfe\n");
    home.run(&["reapprove"]).exited(1).says(&["could not be checked"]);
}

#[test]
fn s14_a_header_that_would_never_fire_is_a_fault_with_no_daemon_too() {
    for (header, cause) in [
        ("# Status: Approved\n\t# Triggers: event: go", "indented"),
        ("\t# Status: Approved\n# Triggers: event: go", "indented"),
        ("# Status: Approved\n# Triggers: evnt: go", "evnt"),
        ("# Status: Approved\n# Triggers: cron: 0 0 30 2 *", "never fires"),
    ] {
        let home = Home::new();
        home.write("skills/go.skill.md", format!("# Skill: go\n{header}\n\nhello\n"));
        assert!(status(&home)["faults"].to_string().contains(cause), "{header}");
    }
}

#[test]
fn s8_an_event_that_waits_for_a_save_does_not_outlast_the_operators_stop() {
    let device = Device::motor();
    let home = supervised(&device);
    let file = add_mover(&home, "go", &["moved"]);
    let text = fs::read(&file).unwrap();
    let _daemon = serve(&home);
    let orders: [&[&[&str]]; 3] =
        [&[&["stop"]], &[&["cancel", "--all"]], &[&["estop"], &["estop", "--release"]]];
    for order in orders {
        let mut saving = File::create(&file).unwrap();
        let mut event = home.spawn(&["event", "bump", "--wait"]);
        // Nothing shows an event that waits for a save, so the order is given for as long as the save lasts.
        for _ in 0..4 {
            simulate_delay(std::time::Duration::from_millis(150));
            order.iter().for_each(|command| drop(home.run(command).exited(0)));
        }
        saving.write_all(&text).unwrap();
        drop(saving);
        event.wait().exited(1).says(&["cancelled"]);
    }
    ask(&home, &["event", "bump", "--wait"]);
    assert_eq!(said(&device), ["moved"]);
}

#[test]
fn skills_that_only_stop_may_share_an_event() {
    let device = Device::motor();
    let home = supervised(&device);
    for name in ["halt", "halt-too"] {
        home.skill_of(name, &["# Triggers: event: halt"], &["$ motor.stop"]);
    }
    let _daemon = serve(&home);
    ask(&home, &["event", "halt", "--wait"]);
}
