//! Past a limit, each way into the runtime refuses within a second, under a memory cap, and names the setting.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Broker, Device, Home, Process, Request, free_port, wait_until};

const MIB: usize = 1 << 20;
const MEMORY_CAP: &str = "--data=536870912";

/// A home whose skill `take` is fired by the event `take`.
fn home(connectors: &Value) -> Home {
    let home = Home::wired(connectors).env("SKILLSCRIPT_EVENT_INGRESS_ENABLED", "true");
    home.skill_of("take", &["# Vars: V", "# Triggers: event: take"], &["emit(text=\"taken\")"]);
    home
}

/// The binary under the cap, and under `limits` of prlimit's.
fn capped(home: &Home, limits: &[&str], args: &[&str]) -> Process {
    let (binary, mut command) = (home.command(args), Command::new("prlimit"));
    command
        .arg(MEMORY_CAP)
        .args(limits)
        .arg(binary.get_program())
        .args(args)
        .current_dir(home.path())
        .env_clear();
    Process::spawn(command.envs(binary.get_envs().filter_map(|(name, value)| Some((name, value?)))))
}

/// The limit is on processor time, which other load changes far less than elapsed time. The kernel enforces it.
#[track_caller]
fn assert_command_refuses(home: &Home, args: &[&str], setting: &str) {
    capped(home, &["--cpu=1"], args).wait().exited(1).says(&[setting]);
}

/// A daemon under the memory cap.
struct CappedDaemon {
    process: Process,
    port: u16,
    home: Home,
}

impl CappedDaemon {
    fn start(home: Home) -> Self {
        let port = free_port();
        let process = capped(&home, &[], &["serve", "--port", &port.to_string()]);
        wait_until("the daemon to listen", || !process.stdout().is_empty());
        Self { process, port, home }
    }

    fn processor_time(&self) -> Duration {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.process.id())).unwrap();
        let ticks = stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap());
        Duration::from_millis(ticks.sum::<u64>() * 10)
    }

    #[track_caller]
    fn assert_refuses(&self, setting: &str, request: impl FnOnce() -> String) {
        let before = self.processor_time();
        let answer = request();
        assert!(answer.contains(setting), "{setting} is not named in {answer:.400}");
        assert!(self.processor_time() - before < Duration::from_secs(1), "{setting}");
    }

    fn tool(&self, name: &str, arguments: Value) -> String {
        Request::tool(name, arguments).send(self.port).text
    }

    fn post(&self, route: &str, body: String) -> String {
        Request::new(&format!("POST {route}")).body(body).send(self.port).text
    }

    fn control(&self, request: &str) -> String {
        let mut socket = UnixStream::connect(self.home.path().join("state/control.sock")).unwrap();
        // The runtime stops reading at its limit.
        let _ = socket.write_all(format!("{request}\n").as_bytes());
        BufReader::new(socket).lines().map_while(Result::ok).collect()
    }
}

fn nested(levels: usize) -> String {
    "[".repeat(levels) + &"]".repeat(levels)
}

/// A list of about this many bytes, whose tree would take forty times as many.
fn dense(bytes: usize) -> String {
    format!("[{}0]", "0,".repeat(bytes / 2))
}

fn event(value: &str) -> String {
    format!(r#"{{"event_name":"take","params":{{"V":{value}}}}}"#)
}

/// Skills that are past a limit as they are written, or once they run.
fn excessive_skills() -> [(&'static str, String); 5] {
    let of = |ops: &str| format!("# Skill: big\n# Status: Approved\ngo:\n{ops}default: go\n");
    let doubled = |times| format!("  $set A = x\n{}", "  $set A = \"${A}${A}\"\n".repeat(times));
    let blocks: String =
        (1..=70).map(|level| format!("{}foreach I{level} in [1]:\n", " ".repeat(level))).collect();
    [
        ("maxSkillBytes", of(&format!("  emit(text=\"{}\")\n", "x".repeat(MIB)))),
        ("maxNestingDepth", of(&format!("{blocks}{}emit(text=\"x\")\n", " ".repeat(71)))),
        ("maxNestingDepth", of(&format!("  $ a.b x={}\n", nested(5000)))),
        ("maxValueBytes", of(&doubled(40))),
        (
            "maxRunBytes",
            of(&(doubled(23) + &(0..60).map(|n| format!("  $set B{n} = \"${{A}}.\"\n")).collect::<String>())),
        ),
    ]
}

#[test]
fn the_command_line_and_the_skills_folder_name_each_limit() {
    let home = home(&json!({}));
    for (setting, source) in excessive_skills() {
        home.write("skills/big.skill.md", source);
        assert_command_refuses(&home, &["execute", "skills/big.skill.md"], setting);
        assert_command_refuses(&home, &["execute", "big"], setting);
    }
    std::fs::File::create(home.path().join("skills/big.skill.md")).unwrap().set_len(4 << 30).unwrap();
    for command in ["execute", "lint", "compile"] {
        assert_command_refuses(&home, &[command, "big"], "maxSkillBytes");
    }
    capped(&home, &["--cpu=1"], &["list"]).wait().exited(0).says(&["take", "maxSkillBytes"]);
    let input = format!("V={}", nested(5000));
    assert_command_refuses(&home, &["execute", "take", "--input", &input], "maxNestingDepth");
}

#[test]
fn mcp_and_post_event_name_each_limit() {
    let daemon = CappedDaemon::start(home(&json!({})));
    for (setting, source) in excessive_skills() {
        daemon.assert_refuses(setting, || daemon.tool("execute_skill", json!({ "source": source })));
    }
    let [(setting, source), ..] = excessive_skills();
    for tool in ["lint_skill", "compile_skill"] {
        daemon.assert_refuses(setting, || daemon.tool(tool, json!({ "source": source })));
    }
    daemon.assert_refuses(setting, || daemon.tool("skill_write", json!({ "name": "big", "source": source })));
    for route in ["/event", "/rpc"] {
        daemon.assert_refuses("maxHttpBodyBytes", || daemon.post(route, event(&dense(2 * MIB))));
        daemon.assert_refuses("maxNestingDepth", || daemon.post(route, event(&nested(65))));
        daemon.assert_refuses("maxNestingDepth", || daemon.post(route, event(&nested(500_000))));
    }
}

#[test]
fn the_control_socket_names_each_limit() {
    let daemon = CappedDaemon::start(home(&json!({})));
    for (setting, value) in [
        ("maxValueBytes", dense(17 * MIB)),
        ("maxValueBytes", dense(40 * MIB)),
        ("maxNestingDepth", nested(65)),
        ("maxNestingDepth", nested(500_000)),
    ] {
        let event = format!(r#"{{"name":"take","params":{{"V":{value}}},"matching":"exact"}}"#);
        let request = format!(r#"{{"version":1,"command":"event","wait":true,"event":{event}}}"#);
        daemon.assert_refuses(setting, || daemon.control(&request));
    }
}

#[test]
fn the_fleet_names_each_limit() {
    let (broker, home) = (Broker::start(), home(&json!({})));
    home.write(
        "skillscript.config.json",
        json!({ "fleet": { "url": broker.url(), "robotId": "r" } }).to_string(),
    );
    let (status, daemon) = (broker.watch("skillrt/robots/r/status"), CappedDaemon::start(home));
    status.wait_for(|status| status.json()["state"] == "online");
    for (setting, order, payload) in [
        ("maxFleetMessageBytes", "event", event(&dense(20 * MIB))),
        ("maxFleetMessageBytes", "deploy", event(&dense(MIB))),
        ("maxNestingDepth", "event", event(&nested(65))),
        ("maxNestingDepth", "event", event(&nested(100_000))),
    ] {
        let runs = broker.watch("skillrt/robots/r/runs");
        daemon.assert_refuses(setting, || {
            status.publish(&format!("skillrt/robots/r/{order}"), payload);
            runs.wait_for(|report| report.json()["state"] != "accepted").json().to_string()
        });
    }
}

/// Answers one request with `body`, and returns its URL.
fn serve_once(body: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let _ = stream.read(&mut [0; 4096]);
        let _ = write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    });
    url
}

#[test]
fn a_connectors_reply_names_each_limit() {
    /// Answers a call with the file `$1` for its text.
    const SERVER: &str = r#"while read -r line; do [[ $line =~ \"id\":([0-9]+) ]] || continue
        printf '{"id":%s,"result":{"content":[{"type":"text","text":"' "${BASH_REMATCH[1]}"
        [[ $line == *tools/call* ]] && cat "$1"; echo '"}]}}'; done"#;
    let ask = |entry: Value, setting: &str| {
        let home = home(&json!({ "far": entry }));
        home.skill_of("ask", &[], &["$ far.position -> P"]);
        assert_command_refuses(&home, &["execute", "ask"], setting);
    };
    let folder = Home::new();
    for (setting, reply) in [
        ("maxValueBytes", "x".repeat(17 * MIB)),
        ("maxValueBytes", dense(8 * MIB)),
        ("maxNestingDepth", nested(65)),
        ("maxNestingDepth", nested(100_000)),
    ] {
        let args = json!(["-c", SERVER, "server", folder.write("reply", &reply)]);
        let config = json!({ "command": "bash", "args": args, "framing": "newline" });
        ask(json!({ "class": "RemoteMcpConnector", "config": config }), setting);
        let config = json!({ "baseUrl": serve_once(reply), "endpoints": { "position": { "method": "GET", "path": "/" } } });
        ask(json!({ "class": "RestConnector", "config": config }), setting);
    }
    let flood = Device::answering(|line| match line {
        "POS?" => Some(format!("POS {}", "9".repeat(MIB / 16))),
        _ => crate::support::motor(line),
    });
    ask(flood.entry(), "maxSerialLineBytes");
}
