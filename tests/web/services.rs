//! REST, MCP and webhook connectors in the built binary. Their details are tested in their own crate.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use super::*;

/// An MCP driver that logs each tool to the file `$1`, and never answers `crawl`.
const DRIVER: &str = r#"
while read -r line; do
  [[ $line =~ \"id\":([0-9]+) ]] && id=${BASH_REMATCH[1]} || continue
  [[ $line =~ tools/call.*\"name\":\"([a-z]+) ]] && echo "${BASH_REMATCH[1]}$SKILLSCRIPT_SECRET_PIN$$" >> "$1"
  [[ $line == *'"crawl"'* ]] || echo "{\"id\":$id,\"result\":{\"tools\":[{\"name\":\"halt\"},{\"name\":\"crawl\"}]}}"
done"#;

/// Answers every request with `{}`, and returns its URL and each request's first line and body.
fn recorder() -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, seen) =
        (format!("http://{}", listener.local_addr().unwrap()), Arc::new(Mutex::new(Vec::new())));
    let record = Arc::clone(&seen);
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            let head: Vec<_> =
                stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut request = head.first().map_or(String::new(), |line| line.replace("HTTP/1.1", ""));
            stream.by_ref().take(length.unwrap_or(0)).read_to_string(&mut request).unwrap();
            record.lock().unwrap().push(request);
            let _ = stream
                .get_mut()
                .write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 2\r\n\r\n{}");
        }
    });
    (url, seen)
}

fn driven_by_mcp(deadline: &str) -> (Home, impl Fn() -> Vec<String>) {
    let home = Home::wired(&json!({})).env("SKILLSCRIPT_SECRET_PIN", "leaked");
    let log = home.write("driver.log", "");
    let config = json!({
        "command": "bash", "args": ["-c", DRIVER, "driver", log], "framing": "newline", "stopBudgetMs": 1000,
        "effectBoundary": "outlives-call", "onAbort": { "tool": "halt" }, "acceptNoCrashStop": true,
    });
    home.write(
        "connectors.json",
        json!({ "lift": { "class": "RemoteMcpConnector", "config": config } }).to_string(),
    );
    home.skill_of("raise", &["# Autonomous: true", deadline], &["$ lift.crawl"]);
    (home, move || std::fs::read_to_string(&log).unwrap().lines().map(str::to_owned).collect())
}

#[test]
fn s2_an_mcp_driver_is_stopped_at_the_deadline_with_its_command_uncertain() {
    let (home, log) = driven_by_mcp("# Deadline: 2s");
    let result = home.execute("raise").exited(1).json();
    let tools: Vec<_> = log().iter().map(|line| line.trim_end_matches(char::is_numeric).to_owned()).collect();
    assert_eq!(tools, ["halt", "crawl", "halt"]);
    let stop = &result["safety_stops"][0];
    assert_eq!((&stop["reason"], &stop["confirmed"]), (&json!("deadline"), &json!(true)));
    assert_eq!(result["uncertain_effects"][0]["op"], "lift.crawl");
}

#[test]
fn s6_an_mcp_driver_is_stopped_at_sigterm_and_does_not_outlive_a_killed_runtime() {
    for (signal, last_tool) in [(Signal::SIGTERM, "halt"), (Signal::SIGKILL, "crawl")] {
        let (home, log) = driven_by_mcp("# Deadline: 20s");
        let mut runtime = home.spawn(&["execute", "raise"]);
        let driver = wait_for("the command", || log().get(1)?.strip_prefix("crawl").map(str::to_owned));
        runtime.signal(signal);
        runtime.wait();
        wait_until("the driver to go", || {
            std::fs::read(format!("/proc/{driver}/cmdline")).unwrap_or_default().is_empty()
        });
        assert!(log().last().unwrap().starts_with(last_tool), "{:?}", log());
    }
}

#[test]
fn s2_a_rest_actuator_is_stopped_with_no_certificate_store_and_past_a_proxy_variable() {
    let (url, seen) = recorder();
    let config = json!({
        "baseUrl": url, "effectBoundary": "outlives-call", "onAbort": { "tool": "halt" }, "acceptNoCrashStop": true,
        "stopBudgetMs": 2000,
        "endpoints": { "halt": { "method": "POST", "path": "/halt" }, "run": { "method": "PUT", "path": "/belts/{n}" } },
    });
    let home = Home::wired(&json!({ "belt": { "class": "RestConnector", "config": config } }))
        .env("SSL_CERT_FILE", "/dev/null")
        .env("SSL_CERT_DIR", "/nonexistent")
        .env("HTTP_PROXY", &format!("http://127.0.0.1:{}", free_port()));
    home.skill_of("feed", &["# Autonomous: true"], &["$ belt.run n=2 speed=0.5"]);
    assert_eq!(home.execute("feed").exited(0).json()["safety_stops"][0]["confirmed"], true);
    assert_eq!(*seen.lock().unwrap(), ["POST /halt {}", r#"PUT /belts/2 {"speed":0.5}"#, "POST /halt {}"]);
}

#[test]
fn notify_reaches_an_agents_webhook() {
    let (url, seen) = recorder();
    let webhook = json!({ "type": "webhook", "config": { "agents": { "foreman": { "url": url } } } });
    let home = Home::wired(&json!({ "substrate": { "agent_connector": webhook } }));
    home.skill_of("alarm", &[], &[r#"notify(agent="foreman", message="belt slipping")"#]);
    home.execute("alarm").exited(0);
    let seen = seen.lock().unwrap();
    assert!(matches!(&seen[..], [only] if only.contains(r#""content":"belt slipping""#)), "{seen:?}");
}

#[test]
fn a_long_secret_that_a_server_quotes_in_an_error_is_masked_or_left_out() {
    let refuser = r#"while read -r line; do
      [[ $line =~ \"id\":([0-9]+) ]] && id=${BASH_REMATCH[1]} || continue
      [[ $line =~ \"key\":\"([^\"]+) ]] && end="\"error\":{\"code\":1,\"message\":\"bad ${BASH_REMATCH[1]}\"}" || end='"result":{}'
      echo "{\"id\":$id,$end}"
    done"#;
    let config = json!({ "command": "bash", "args": ["-c", refuser], "framing": "newline" });
    for (repeats, shown) in [(100, "bad {{secret.KEY}}"), (1000, "too long to quote")] {
        let home = Home::wired(&json!({ "vault": { "class": "RemoteMcpConnector", "config": config } }))
            .env("SKILLSCRIPT_SECRET_KEY", &"hush-hush".repeat(repeats));
        home.skill_of("peek", &["# Requires: secret.KEY"], &[r#"$ vault.look key="{{secret.KEY}}""#]);
        let output = home.execute("peek").exited(1).says(&[shown]);
        assert!(!output.stdout.contains("hush"), "{output:?}");
    }
}
