//! `skillrt lsp`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::fcntl::OFlag;
use serde_json::{Value, json};

use super::neovim::Neovim;
use crate::support::{Device, Home, Process};

/// The line of the op in a skill made by [`skill`].
const OP_LINE: usize = 6;

fn skill(home: &Home, op: &str) -> PathBuf {
    home.skill_of("move", &["# Autonomous: true"], &[op])
}

fn wired(device: &Device) -> Home {
    Home::wired(&json!({ "base": device.entry() }))
}

/// Every file and folder, with its size and the time of its last change.
fn listing(folder: &Path) -> String {
    let found = Command::new("find").arg(folder).args(["-printf", "%p %s %C@\n"]).output().unwrap();
    String::from_utf8(found.stdout).unwrap()
}

/// What a process has opened itself and still holds. What it inherited cannot have the close-on-exec flag.
fn opened_by(process: &Value) -> Vec<String> {
    let descriptors = fs::read_dir(format!("/proc/{process}/fdinfo")).unwrap();
    let described = descriptors.map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap());
    let closes_on_exec = |info: &String| {
        let flags = info.lines().find_map(|line| line.strip_prefix("flags:")).unwrap();
        i32::from_str_radix(flags.trim(), 8).unwrap() & OFlag::O_CLOEXEC.bits() != 0
    };
    described.filter(closes_on_exec).collect()
}

#[test]
fn findings_follow_the_unsaved_text_and_are_those_of_lint() {
    let device = Device::motor();
    let home = wired(&device);
    let mut editor = Neovim::start(&home);
    editor.open(&skill(&home, "$ base.drive speed=0.5"));
    editor.await_findings(&[]);

    let mistake = "$ base.drive speed=5 sped=1";
    editor.set_line(OP_LINE, &format!("    {mistake}"));
    let findings = editor.await_findings(&["argument-outside-limits", "unknown-connector-arg"]);
    let shown: Vec<_> = findings.iter().map(|it| (it.severity, it.line, it.marked.as_str())).collect();
    assert_eq!(shown, [(1, OP_LINE, "5"), (2, OP_LINE, "sped")]);

    editor.set_line(OP_LINE, "    $ base.drive speed=1");
    editor.await_findings(&[]);
    assert_eq!(editor.act(json!(["stop"])), 0);

    skill(&home, mistake);
    let linted = home.run(&["lint", "move", "--json"]).json();
    for (shown, linted) in findings.iter().zip(linted["findings"].as_array().unwrap()) {
        let [message, cure] = ["message", "remediation"].map(|key| linted[key].as_str().unwrap());
        assert_eq!(format!("line {OP_LINE}: {}", shown.message), format!("{message}\nhelp: {cure}"));
    }
}

#[test]
fn completion_and_hover_know_the_connectors_tools_arguments_and_limits() {
    let device = Device::motor();
    let home = wired(&device);
    home.skill_of("dock", &["# Vars: BAY"], &["emit(text=\"${BAY}\")"]);
    let mut editor = Neovim::start(&home);
    editor.open(&skill(&home, "$ base.drive sp"));

    assert!(editor.labels("$ ").contains(&"base".to_owned()));
    assert_eq!(editor.labels("$ base."), ["drive", "label", "position", "stop"]);
    let speed = editor.completions("drive sp").remove(0);
    assert_eq!(speed["detail"], "number, at least -1, at most 1, required");
    assert_eq!(editor.act(json!(["accept", speed])), "    $ base.drive speed=");

    assert!(editor.hover("$ b").unwrap().ends_with("Its stop budget is 1s."));
    assert_eq!(
        editor.hover("base.dr").unwrap(),
        "drive: moves a machine\n\nspeed= number, at least -1, at most 1, required"
    );
    assert!(editor.hover("# Auto").unwrap().contains("Authorizes every op"));
    assert_eq!(editor.hover("default: r"), None);

    editor.set_line(OP_LINE, "    execute_skill(name=\"dock\", )");
    assert_eq!(editor.labels("name=\""), ["dock", "move"]);
    assert!(editor.labels("\"dock\", ").contains(&"BAY".to_owned()));
}

#[test]
fn places_are_right_after_wide_characters_in_a_file_saved_on_windows() {
    let device = Device::motor();
    let home = wired(&device);
    let path = skill(&home, "$ base.label text=\"Süd 🤖🤖\" time");
    fs::write(&path, format!("\u{feff}{}", fs::read_to_string(&path).unwrap().replace('\n', "\r\n")))
        .unwrap();
    let mut editor = Neovim::start(&home);
    editor.open(&path);

    let stray = editor.await_findings(&["stray-argument"]).remove(0);
    assert_eq!((stray.line, stray.marked.as_str()), (OP_LINE, "time"));
    let timeout = editor.completions(" time").into_iter().find(|item| item["label"] == "timeout");
    assert_eq!(editor.act(json!(["accept", timeout])), "    $ base.label text=\"Süd 🤖🤖\" timeout=");
}

#[test]
fn findings_follow_the_homes_files_while_nobody_types() {
    let device = Device::motor();
    let home = wired(&device);
    let ops = ["$ base.drive speed=0.5", "execute_skill(name=\"dock\")"];
    let mut editor = Neovim::start(&home);
    editor.open(&home.skill_of("move", &["# Autonomous: true"], &ops));
    editor.await_findings(&["unknown-skill-reference"]);

    home.skill_of("dock", &[], &["emit(text=\"Docked.\")"]);
    editor.await_findings(&[]);

    let mut entry = device.entry();
    entry["config"]["tools"]["drive"]["args"]["speed"]["maximum"] = json!(0.25);
    home.write("connectors.json", json!({ "base": entry }).to_string());
    editor.await_findings(&["argument-outside-limits"]);
    assert!(editor.hover("drive sp").unwrap().contains("at most 0.25"));
}

#[test]
fn a_broken_home_is_named_and_the_rest_is_still_checked() {
    let device = Device::motor();
    let home = wired(&device);
    let settings = home.write("skillscript.config.json", "{\n\"maxDeadline\": 5 }");
    let ops = ["$ base.drive speed=5 lamp", "inline(skill=\"elsewhere\")"];
    let mut editor = Neovim::start(&home);
    editor.open(&home.skill_of("move", &["# Autonomous: true", "# Deadline: 2s"], &ops));
    let problem = editor.await_findings(&["home", "argument-outside-limits", "stray-argument"]).remove(0);
    for words in ["skillscript.config.json:2", "are not checked", "did you mean maxDeadlineSeconds?"] {
        assert!(problem.message.contains(words), "{problem:?}");
    }

    // No connector is called unknown only because its file cannot be read.
    fs::remove_file(settings).unwrap();
    home.write("connectors.json", "{ \"base\": ");
    let problem = editor.await_findings(&["home", "stray-argument"]).remove(0);
    assert!(problem.message.contains("connectors.json:1"), "{problem:?}");
    assert_eq!(editor.labels("$ "), ["clock", "math", "state"]);
}

#[test]
fn a_file_is_checked_against_the_home_that_it_is_in_or_else_the_usual_one() {
    let device = Device::motor();
    let (usual, other) = (wired(&device), Home::wired(&json!({ "belt": device.entry() })));
    let source = fs::read_to_string(skill(&usual, "$ base.drive speed=5")).unwrap();
    let loose = tempfile::tempdir().unwrap();
    let write = |name: &str| {
        fs::write(loose.path().join(name), &source).unwrap();
        loose.path().join(name)
    };
    let mut editor = Neovim::start(&usual);

    editor.open(&write("README.md"));
    assert_eq!(editor.labels("$ base."), [""; 0]);

    editor.open(&other.write("skills/Süd 50%/move.skill.md", &source));
    editor.await_findings(&["unknown-connector"]);

    editor.open(&write("move.skill.md"));
    editor.await_findings(&["argument-outside-limits"]);

    editor.act(json!(["open", loose.path().join("never-saved"), "skillscript"]));
    editor.set_line(1, "# skill: move");
    let finding = crate::support::wait_for("a finding", || {
        let list = editor.act(json!(["findings"]))["list"].take();
        list.as_array()?.iter().find(|finding| finding["marked"] == "skill").cloned()
    });
    assert!(finding["message"].as_str().unwrap().contains("wrong case"), "{finding}");
}

#[test]
fn it_opens_no_device_or_socket_starts_no_program_and_writes_nothing() {
    let device = Device::motor();
    let home = Home::new().env("SKILLSCRIPT_MAX_DEADLINE_SECONDS", "20");
    let mut connectors = json!({ "base": device.entry(), "substrate": { "skill_store": "sqlite" } });
    if cfg!(feature = "web") {
        let config = json!({ "command": "touch", "args": [home.path().join("started")] });
        connectors["server"] = json!({ "class": "RemoteMcpConnector", "config": config });
    }
    home.write("connectors.json", connectors.to_string());
    let ops = [
        "$ base.drive speed=5",
        "$ data_read query=\"a\" -> R (fallback: 0)",
        "execute_skill(name=\"dock\")",
    ];
    let path = home.skill_of("move", &["# Autonomous: true"], &ops);
    let before = listing(home.path());

    let mut editor = Neovim::start(&home);
    editor.open(&path);
    editor.await_findings(&["argument-outside-limits"]);
    assert_eq!(editor.labels("$ ").contains(&"server".to_owned()), cfg!(feature = "web"));
    assert_eq!(editor.labels("name=\""), [""; 0]);

    assert_eq!(opened_by(&editor.act(json!(["server_id"]))), [""; 0]);
    assert_eq!(editor.act(json!(["stop"])), 0);
    assert_eq!(listing(home.path()), before);
    assert_eq!(device.bytes(), b"");
}

/// Neovim sends none of these, so they are written out.
#[test]
fn a_bad_request_gets_an_error_and_bad_input_ends_the_server() {
    let home = Home::new();
    let serve = |input: String| {
        let input = File::open(home.write("input", input)).unwrap();
        Process::spawn(home.command(&["lsp", "--stdio"]).stdin(input)).wait()
    };
    let frame = |message: &Value| format!("Content-Length: {}\r\n\r\n{message}", message.to_string().len());
    let messages = [
        json!({ "id": 1, "method": "initialize", "params": {} }),
        json!({ "method": "initialized" }),
        json!({ "method": "textDocument/didOpen", "params": 7 }),
        json!({ "id": 2, "method": "textDocument/rename" }),
        json!({ "id": 3, "method": "textDocument/hover", "params": { "position": -1 } }),
    ];
    let said =
        ["\"id\":2,\"error\":{\"code\":-32601", "\"id\":3,\"error\":{\"code\":-32602", "without shutting"];
    serve(messages.iter().map(frame).collect()).exited(1).says(&said);
    serve("hello\n".to_owned()).exited(1).says(&["cannot talk to the editor: malformed header"]);
}
