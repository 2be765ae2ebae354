//! The page in Chromium, against the real daemon. Each call of `look` saves screenshots in target/tmp/screenshots.

use super::*;

/// Checks the page at both widths: nothing sticks out, and the e-stop can be pressed from the very bottom.
#[track_caller]
fn look(browser: &Browser, name: &str) {
    for (size, label) in [(PHONE, "phone"), (DESKTOP, "desktop")] {
        browser.resize(size);
        let estop_is_on_top = "(scrollTo(0, 1e6), (({ x, y }) => document.elementFromPoint(x + 20, y + 20)?.id)\
            (document.querySelector('#estop').getBoundingClientRect()))";
        assert_eq!(browser.evaluate(estop_is_on_top), "estop", "{name} on a {label}");
        let fits = browser.evaluate("(scrollTo(0, 0), document.documentElement.scrollWidth <= innerWidth)");
        browser.screenshot(&format!("{name}-{label}"));
        assert_eq!(fits, true, "{name} is wider than a {label}");
    }
}

#[test]
fn s8_the_estop_button_stops_the_machine_and_a_lost_runtime_is_not_shown_as_calm() {
    let motor = Device::motor();
    let home = robot(&motor).env("SKILLSCRIPT_DASHBOARD_AUTH_TOKEN", "floor");
    let (daemon, browser) = (home.daemon(&["dashboard"]), Browser::start());
    browser.open(&daemon.url("/?token=floor"));
    browser.wait_for("#state", "All stopped");
    assert_eq!(browser.evaluate("location.search"), "");

    event("cruise").send(daemon.port);
    browser.wait_for("#state", "Moving: gantry");
    browser.click("td button");
    motor.assert_received(&["STOP", "DRIVE 0.5", "STOP"]);
    browser.wait_for("td", "RunCancelled");

    event("cruise").send(daemon.port);
    browser.wait_for("#state", "Moving: gantry");
    look(&browser, "moving");
    browser.resize(PHONE);
    browser.click("#estop");
    motor.assert_received(&["STOP", "DRIVE 0.5", "STOP", "DRIVE 0.5", "STOP"]);
    browser.wait_for("#alarm", "skillrt estop --release");
    look(&browser, "estop");
    assert_eq!(browser.errors(), json!([]));

    daemon.terminate();
    assert_eq!(home.run(&["status", "--json"]).json()["estop"], true);
    browser.wait_for("#state", "No contact");
    browser.click("#estop");
    browser.wait_for("#alarm", "Use the hard-wired emergency stop");
}

#[test]
fn s13_a_skill_is_read_and_then_signed_with_the_passcode() {
    let motor = Device::motor();
    let home = secured(robot(&motor));
    let (daemon, browser) = (home.daemon(&["dashboard"]), Browser::start());
    browser.open(&daemon.url("/#/approvals"));
    browser.wait_for("td", "Needs a signature");
    look(&browser, "approvals");
    browser.click("td a");
    browser.wait_for("li", "gantry.drive speed=0.5");
    browser.wait_for("tr", "event: cruiseOnce approved");

    browser.click("form button");
    browser.type_into("[name=passcode]", "0000\n");
    browser.wait_for(".failure", "the passcode is wrong");
    look(&browser, "approving");
    assert_ne!(event("cruise").send(daemon.port).status, 200);

    browser.type_into("[name=passcode]", &format!("{PASSCODE}\n"));
    browser.wait_for("h1", "Approved");
    event("cruise").send(daemon.port);
    motor.wait_for(&["DRIVE"]);
}

#[test]
fn health_flags_lead_to_the_timeline_and_to_reconciling() {
    let motor = Device::answering(|line| motor(line).filter(|_| line != "DRIVE 0.9"));
    let home = robot(&motor).env("SKILLSCRIPT_SUPERVISOR_SKILL", "alert");
    home.skill_of("alert", &["# Tags: care"], &["emit(text=\"heard\")"]);
    let moving = ["# Autonomous: true", "# Tags: gantry", "# Deadline: 2s"];
    home.skill_of("nudge", &moving, &["$ gantry.drive speed=0.1"]);
    home.skill_of("overrun", &moving, &["$ gantry.drive speed=0.2", "$ clock.sleep ms=9000"]);
    home.skill_of("ram", &moving, &["$ gantry.drive speed=0.9 timeout=100ms"]);
    home.skill_of("typo", &[], &["$ crane.lift"]);
    let (daemon, browser) = (home.daemon(&["dashboard"]), Browser::start());
    for skill in ["nudge", "overrun", "ram", "typo", "nudge"] {
        home.execute(skill);
    }

    browser.open(&daemon.url("/"));
    browser.wait_for(".notice.loud", "1 run left an effect uncertain");
    browser.wait_for(".latency", "gantry 4 stops");
    browser.wait_for("dl", "WatchingHandleralert");
    look(&browser, "live");

    browser.click("nav [href='#/skills']");
    browser.wait_for("th", "Health (24h)");
    let rows = browser.texts("tbody tr");
    for (skill, flag) in
        [("nudge", "Clean2 runs"), ("overrun", "1 deadline"), ("ram", "1 uncertain"), ("typo", "1 errored")]
    {
        assert!(rows.iter().any(|row| row.starts_with(skill) && row.contains(flag)), "{skill}: {rows:?}");
    }
    assert_eq!(browser.texts("td .loud"), ["1 uncertain"]);
    look(&browser, "skills");
    browser.click(".chip[href$='tag=gantry']");
    browser.wait_for(".chip[aria-current]", "gantry");
    assert_eq!(browser.texts("td a"), ["nudge", "overrun", "ram"]);

    browser.click("a[href='#/skills/overrun']");
    browser.wait_for(".counts .warn", "1Cut at deadline");
    look(&browser, "skill");
    browser.click("td a[href^='#/runs/']");
    browser.wait_for(".timeline", "deadline at 2000 ms");
    let kinds = browser
        .evaluate("[...document.querySelector('.row:has(.armed) .track').children].map(it => it.className)");
    assert_eq!(kinds, json!(["cut", "deadline", "armed", "stopped"]));
    look(&browser, "run");

    browser.click("nav [href='#/runs']");
    browser.wait_for("h1", "Runs");
    look(&browser, "runs");
    browser.click(".chip[href$='show=open']");
    browser.wait_for(".chip[aria-current]", "To reconcile");
    browser.click("td a");
    browser.wait_for(".grave", "gantry.drive");
    look(&browser, "uncertain");
    browser.type_into("[name=note]", "The carriage is at its stop.\n");
    browser.wait_for("h1", "Reconciled");
    assert_eq!(home.run(&["fires", "ram"]).json()[0]["reconciled"]["note"], "The carriage is at its stop.");
    assert_eq!(browser.errors(), json!([]));
}

#[test]
fn an_interlock_shows_with_its_readings_on_the_live_page_the_skill_and_the_run() {
    let (motor, gripper, sensor) = (Device::motor(), Device::motor(), Device::answering(|_| None));
    let [mut gantry, mut grips] = [motor.entry(), gripper.entry()];
    gantry["config"]["tools"]["drive"]["resumable"] = json!(true);
    grips["config"]["onAbort"] = json!("keep");
    let tools = json!({ "range": { "expect": "^RANGE (?<m>.+)", "readOnly": true } });
    let lidar = json!({ "class": "SerialConnector", "config": { "path": sensor.path(), "tools": tools } });
    let home = robot(&motor);
    home.write("connectors.json", json!({ "gantry": gantry, "gripper": grips, "lidar": lidar }).to_string());
    let bumper = json!({
        "read": "lidar.range", "require": "m > 1", "maxAgeMs": 600_000, "blocks": ["gantry"], "onTrip": "wait", "clearMs": 50,
    });
    home.write("skillscript.config.json", json!({ "interlocks": { "bumper": bumper } }).to_string());
    let (daemon, browser) = (home.daemon(&["dashboard"]), Browser::start());
    browser.open(&daemon.url("/"));
    browser.wait_for("#state", "Blocked by bumper");
    browser.wait_for("tr", "gripperSerialConnectorLeft as it is");
    wait_until("the sensor's link", || {
        browser.texts("tr").iter().any(|row| row.starts_with("lidar") && row.ends_with("Link up"))
    });
    sensor.send("RANGE 5\n");
    browser.wait_for("#state", "Stopped; left as it is: gripper");

    event("cruise").send(daemon.port);
    browser.wait_for("#state", "Moving: gantry");
    browser.evaluate("(window.cancel = document.querySelector('td button'), null)");
    sensor.send("RANGE 4\n");
    browser.wait_for("tr", "Clearm = 4");
    assert_eq!(browser.evaluate("cancel.isConnected"), true, "a reading has redrawn the list of runs");

    sensor.send("RANGE <u>x</u>\n");
    browser.wait_for("#state", "Waiting to move: bumper");
    browser.wait_for("td", "Suspended by bumper");
    browser.wait_for("td small", "its reading cannot be used: m = <u>x</u>");
    assert_eq!(browser.texts("main u"), [""; 0]);
    look(&browser, "interlock");
    sensor.send("RANGE 3\n");
    motor.wait_for(&["DRIVE", "STOP", "DRIVE"]);
    home.run(&["cancel", "--all"]).exited(0);

    browser.click("td a[href^='#/runs/']");
    browser.wait_for("tr", "m = <u>x</u>Waited");
    browser.wait_for(".row:has(.trip)", "interlock bumper");
    assert_eq!(browser.texts("main u"), [""; 0]);
    look(&browser, "interlock-run");
    browser.open(&daemon.url("/#/approvals/cruise"));
    browser.wait_for("tr", "bumperlidar.range: m > 1gantryMakes the run wait");
    look(&browser, "interlock-skill");
    assert_eq!(browser.errors(), json!([]));
}

#[test]
fn markup_in_a_skills_name_tags_and_output_stays_text() {
    const MARKUP: &str = "<u>x</u><img src=x onerror=alert(1)>";
    let home = Home::new();
    let source = format!(
        "# Skill: {MARKUP}\n# Status: Approved\n# Description: {MARKUP}\u{202e}\n# Tags: <u>t</u>&a=#b\n\n\
         run:\n    emit(text=\"{MARKUP}{}\")\n\ndefault: run\n",
        "w".repeat(300)
    );
    home.write("skills/odd.skill.md", &source);
    let (daemon, browser) = (home.daemon(&["dashboard"]), Browser::start());
    let file = home.write("odd.skill.md", &source);
    home.run(&["execute", file.to_str().unwrap(), "--trace", "on"]).exited(0);
    let stays_text = |selector, phrase| {
        browser.wait_for(selector, phrase);
        assert_eq!(browser.texts("main u, main img"), [""; 0]);
    };

    browser.open(&daemon.url("/#/skills"));
    stays_text("small", "alert(1)>[U+202E]");
    browser.click(".chip[href*='tag=']");
    stays_text(".chip[aria-current]", "<u>t</u>&a=#b");
    browser.click("td a");
    stays_text(".source", MARKUP);
    look(&browser, "markup-skill");

    browser.click("nav [href='#/runs']");
    stays_text("td a", MARKUP);
    browser.click("td a");
    stays_text("h1", MARKUP);
    stays_text("pre", MARKUP);
    look(&browser, "markup-run");
    assert_eq!(browser.errors(), json!([]));

    let policy = &Request::new("GET /").send(daemon.port).headers["content-security-policy"];
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
}
