//! An MCP server that reads a message a line, as the official SDKs do, in an entry that leaves out `framing`.

use super::*;

/// What such servers do on reading our `Content-Length` header.
const SERVERS: [&str; 4] = [
    "while read -r line; do :; done",
    "read -r line; echo 'invalid JSON' >&2; exit 1",
    "while read -r line; do echo 'invalid JSON' >&2; done",
    r#"while read -r line; do echo '{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"Parse error"}}'; done"#,
];

#[test]
fn every_command_names_the_framing_that_an_sdks_server_needs() {
    let commands: [&[&str]; 4] =
        [&["doctor"], &["execute", "look"], &["call", "camera.look"], &["call", "camera.look", "timeout=2s"]];
    let cases = SERVERS.iter().flat_map(|server| commands.map(|command| (server, command)));
    // All at once, since a silent server is given its whole default time.
    let started = cases.map(|(server, command)| {
        let config = json!({ "command": "bash", "args": ["-c", server] });
        let home = Home::wired(&json!({ "camera": { "class": "RemoteMcpConnector", "config": config } }));
        home.skill_of("look", &[], &["$ camera.look"]);
        (home.spawn(command), home)
    });
    for (mut process, _home) in started.collect::<Vec<_>>() {
        process.wait().exited(1).says(&[r#""framing": "newline""#]);
    }
}

#[test]
fn a_run_that_cannot_start_for_want_of_its_actuator_names_the_framing() {
    let config = json!({
        "command": "bash", "args": ["-c", SERVERS[0]],
        "effectBoundary": "outlives-call", "onAbort": { "tool": "halt" }, "acceptNoCrashStop": true,
    });
    let home = Home::wired(&json!({ "lift": { "class": "RemoteMcpConnector", "config": config } }));
    home.write("skillscript.config.json", r#"{ "maxStartDelayMs": 2000 }"#);
    home.skill_of("raise", &["# Autonomous: true"], &["$ lift.raise"]);
    home.run(&["execute", "raise"]).says(&["maxStartDelayMs", r#""framing": "newline""#]);
}
