//! What `.env` and the settings hold goes only where it is meant to go.

use super::*;

#[test]
fn s10_a_comment_after_a_value_is_refused_with_an_actuator_and_quotes_keep_a_hash() {
    let device = Device::motor();
    let mut entry = device.entry();
    entry["config"]["tools"]["label"] = json!({ "send": "SAY ${WORD}\n", "expect": "^OK" });
    let home = wired(&json!({ "motor": entry }));
    home.skill_of("say", &[MOVES], &["$ motor.label"]);
    home.write(".env", "\nWORD=OFF # or 0\n");
    home.run(&["execute", "say"]).exited(1).says(&[".env:2: WORD", "comment"]);
    home.write(".env", "WORD=\"OFF # or 0\"\n");
    home.run(&["execute", "say"]).exited(0);
    device.wait_for(&["SAY"]);
    assert_eq!(said(&device), ["OFF # or 0"]);
}

#[cfg(feature = "web")]
#[test]
fn s13_a_credential_of_the_settings_reaches_no_child_and_no_record() {
    let home = Home::new().env("SKILLSCRIPT_SHELL_ALLOWLIST", "sh").env("WMS", "from-process-1");
    let (shell_saw, server_saw) = (home.path().join("shell-saw"), home.path().join("server-saw"));
    let url = format!("http://127.0.0.1:{}", free_port());
    let connectors = json!({
        "wms": { "class": "RestConnector", "config": { "baseUrl": url, "authTokenEnvVar": "WMS",
                 "endpoints": { "ping": { "method": "GET", "path": "/" } } } },
        "tool": { "class": "RemoteMcpConnector", "config": { "command": "sh", "env": { "API_KEY": "${OWN}" },
                  "args": ["-c", format!("env > {}; echo \"bad key $API_KEY\" >&2", server_saw.display())] } },
    });
    home.write("connectors.json", connectors.to_string());
    let broker = format!("mqtt://127.0.0.1:{}", free_port());
    let fleet = json!({ "url": broker, "robotId": "a", "username": "u", "password": "${MQ}" });
    home.write("skillscript.config.json", json!({ "fleet": fleet }).to_string());
    let env_file = home.write(".env", "MQ=for-broker-1\nOWN=for-server-1\nSITE=cell-4-north\n");
    let script = format!("env > {}; cat {}", shell_saw.display(), env_file.display());
    let shell = format!("shell(argv=[\"sh\", \"-c\", \"{script}\"]) -> R");
    let ops = [&shell, "emit(text=\"${R}\")", "$ tool.any"];
    home.skill_of("leak", &[MOVES, "# Triggers: event: leak"], &ops);
    let daemon = serve(&home);
    home.run(&["event", "leak", "--wait"]).exited(1);

    let told = ["status", "doctor"].map(|command| home.run(&[command, "--json"]).stdout).concat();
    let told = told + &json!(fires(&home)).to_string() + &end(daemon, Signal::SIGTERM).stderr;
    let [shell_saw, server_saw] = [shell_saw, server_saw].map(|file| std::fs::read_to_string(file).unwrap());
    assert!(told.contains("MQ=[removed]") && server_saw.contains("API_KEY=for-server-1"), "{told}");
    for text in [told, shell_saw, server_saw.replace("API_KEY=for-server-1", "")] {
        assert!(text.contains("SITE=cell-4-north"), "{text}");
        assert!(
            !["for-broker-1", "for-server-1", "from-process-1"].iter().any(|it| text.contains(it)),
            "{text}"
        );
    }
}
