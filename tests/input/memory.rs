//! With the default limits, no mix of runs takes the daemon past 256 MiB, and the memory goes back afterwards.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use serde_json::{Value, json};

use crate::support::*;

const MIB: usize = 1 << 20;
/// One less than `maxConcurrentRuns`, which leaves a place for the run that moves the motor.
const RUNS: usize = 31;

/// Answers every call with the text of the file `$1`.
const MCP_SERVER: &str = r#"while read -r line; do [[ $line =~ \"id\":([0-9]+) ]] || continue
    printf '{"id":%s,"result":{"content":[{"type":"text","text":"' "${BASH_REMATCH[1]}"
    [[ $line == *tools/call* ]] && cat "$1"; echo '"}]}}'; done"#;

/// A figure of the process's memory, such as `VmRSS`, in MiB.
fn mebibytes(process: &Process, figure: &str) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let line = status.lines().find(|line| line.starts_with(figure)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() / 1024
}

/// Answers every GET with `body`, all at the same time, and returns its URL.
fn serve_all(body: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            thread::spawn(move || {
                let mut request = [0; 4096];
                let _ = stream.read(&mut request);
                let body = if request.starts_with(b"GET") { body } else { "{}" };
                let head =
                    format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
                let _ = stream.write_all(head.as_bytes()).and_then(|()| stream.write_all(body.as_bytes()));
            });
        }
    });
    url
}

/// Starts [`RUNS`] runs of `ops`, which keep what they have until they are cancelled. `data` is in the file `${FILE}`,
/// and is also the answer to `$ far.get`, to `$ lift.get` of an actuator, and to `$ child.get` of an MCP server.
#[track_caller]
fn assert_bounded(data: String, ops: &[&str]) {
    let (motor, folder) = (Device::motor(), Home::new());
    let file = folder.write("data", &data);
    let get = json!({ "method": "GET", "path": "/" });
    let far = json!({ "baseUrl": serve_all(data.leak()), "endpoints": { "get": get } });
    let mut connectors =
        json!({ "motor": motor.entry(), "far": { "class": "RestConnector", "config": far } });
    if ops[0].starts_with("$ lift") {
        let config = json!({
            "baseUrl": far["baseUrl"], "effectBoundary": "outlives-call", "acceptNoCrashStop": true,
            "endpoints": { "get": { "method": "GET", "path": "/", "readOnly": true },
                           "halt": { "method": "POST", "path": "/halt" } },
            "onAbort": { "tool": "halt" }, "stopBudgetMs": 2000,
        });
        connectors["lift"] = json!({ "class": "RestConnector", "config": config });
    } else if ops[0].starts_with("$ child") {
        let config =
            json!({ "command": "bash", "args": ["-c", MCP_SERVER, "server", file], "framing": "newline" });
        connectors["child"] = json!({ "class": "RemoteMcpConnector", "config": config });
    }
    let home = Home::wired(&connectors)
        .env("SKILLSCRIPT_MAX_DEADLINE_SECONDS", "90")
        .env("SKILLSCRIPT_GUARD_TIMEOUT_MS", "10000")
        .env("SKILLSCRIPT_EVENT_INGRESS_ENABLED", "true")
        .env("SKILLSCRIPT_SHELL_ALLOWLIST", "cat")
        .env("SKILLSCRIPT_FS_ALLOWLIST", folder.path().to_str().unwrap());
    let headers =
        ["# Autonomous: true", "# Triggers: event: large", &format!("# Vars: FILE={}", file.display())];
    home.skill_of("large", &headers, &[ops, &["$ motor.position", "$ clock.sleep ms=80000"]].concat());
    home.skill_of("small", &["# Autonomous: true"], &["$ motor.drive speed=1", "emit(text=\"moved\")"]);
    let daemon = home.serve();
    let at_rest = mebibytes(&daemon, "VmRSS");
    for _ in 0..RUNS {
        assert_eq!(
            daemon.post("/event", &json!({ "event_name": "large", "params": { "FILE": file } })).0,
            200
        );
    }

    let holding = || motor.lines().iter().filter(|line| *line == "POS?").count();
    // One MCP child answers the runs one after another, so each gets a timeout of its own.
    let (mut refused, mut settled) = (Vec::<Value>::new(), 0);
    while settled < RUNS {
        settled = wait_for("another run to hold its memory or to be refused", || {
            refused =
                serde_json::from_value(home.run(&["fires", "large", "--limit", "100", "--json"]).json())
                    .unwrap();
            Some(refused.len() + holding()).filter(|count| *count > settled)
        });
    }
    assert_eq!(settled, RUNS);
    assert!(holding() > 0 && !refused.is_empty(), "{} of {RUNS} were refused", refused.len());
    for error in refused.iter().map(|run| &run["errors"][0]) {
        assert!(error["message"].as_str().unwrap().contains("maxTotalRunBytes"), "{error}");
    }
    home.execute("small").exited(0);
    let peak = mebibytes(&daemon, "VmHWM");
    assert!(peak < 256, "the daemon took {peak} MiB");

    home.run(&["cancel", "--all"]).exited(0);
    wait_until("the memory to go back", || mebibytes(&daemon, "VmRSS") < at_rest + 24);
}

#[test]
fn files_and_their_copies_stay_within_the_total() {
    assert_bounded("x".repeat(10 * MIB), &["file_read(path=\"${FILE}\") -> A", "$set B = \"${A}.\""]);
}

#[test]
fn the_output_of_programs_stays_within_the_total() {
    assert_bounded("x".repeat(12 * MIB), &["shell(command=\"cat ${FILE}\") -> A"]);
}

#[test]
fn many_small_values_stay_within_the_total() {
    let data = format!("[{}{{}}]", "{\"a\":\"b\"},".repeat(50_000));
    assert_bounded(data, &["file_read(path=\"${FILE}\") -> A", "$ json_parse ${A} -> B"]);
}

#[test]
fn the_answers_of_services_stay_within_the_total() {
    assert_bounded("x".repeat(12 * MIB), &["$ far.get -> A"]);
}

#[test]
fn the_reads_of_a_service_that_is_an_actuator_stay_within_the_total() {
    assert_bounded("x".repeat(12 * MIB), &["$ lift.get -> A"]);
}

#[test]
fn the_answers_of_an_mcp_child_stay_within_the_total() {
    assert_bounded("x".repeat(6 * MIB), &["$ child.get -> A"]);
}

#[test]
fn a_log_whose_lines_open_a_bracket_is_not_counted_as_json() {
    let home = Home::new();
    let log = home.write("robot.log", "[10:00:00] [a, b, c]: ok\n".repeat(14 * MIB / 25));
    let home = home.env("SKILLSCRIPT_FS_ALLOWLIST", log.parent().unwrap().to_str().unwrap());
    let read = format!("file_read(path=\"{}\") -> LOG", log.display());
    home.skill_of("scan", &[], &[&read, "emit(text=\"${LOG|contains:\"ok\"}\")"]);
    assert_eq!(home.execute("scan").exited(0).json()["transcript"], json!(["true"]));
}

#[test]
fn inputs_and_results_count_too() {
    let home = Home::new()
        .env("SKILLSCRIPT_EVENT_INGRESS_ENABLED", "true")
        .env("SKILLSCRIPT_MAX_TOTAL_RUN_BYTES", "4000000");
    home.skill_of("wait", &["# Vars: V", "# Triggers: event: wait"], &["$ clock.sleep ms=80000"]);
    home.skill_of("echo", &["# Vars: V"], &["emit(text=\"${V}${V}${V}${V}\")"]);
    let (daemon, text) = (home.serve(), "x".repeat(MIB / 2));
    let fire = || daemon.post("/event", &json!({ "event_name": "wait", "params": { "V": text } }));
    let (status, refusal) = std::iter::repeat_with(fire).take(4).find(|(status, _)| *status != 200).unwrap();
    assert!(status == 429 && refusal.to_string().contains("maxTotalRunBytes"), "{refusal}");
    home.run(&["cancel", "--all"]).exited(0);

    let echo = |text: &str| {
        daemon.tool("execute_skill", json!({ "name": "echo", "inputs": { "V": text } })).unwrap()
    };
    assert!(echo(&text[..MIB / 6])["errors"][0]["message"].as_str().unwrap().contains("maxTotalRunBytes"));
    assert_eq!(echo(&text[..MIB / 20])["errors"], json!([]));
}
