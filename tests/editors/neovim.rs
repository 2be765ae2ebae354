//! Neovim without a screen, with `skillrt lsp` under its built-in client.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{Home, poll};

const DRIVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/editors/neovim.lua");

pub(super) struct Neovim {
    child: Child,
    answers: BufReader<ChildStdout>,
}

/// One of the server's diagnostics, as Neovim shows it.
#[derive(Debug, Deserialize)]
pub(super) struct Finding {
    pub rule: String,
    pub severity: u8,
    pub line: usize,
    /// The text that is underlined.
    pub marked: String,
    pub message: String,
}

impl Neovim {
    /// Starts it with the environment of a command in `home`.
    pub(super) fn start(home: &Home) -> Self {
        let skillrt = home.command(&[]);
        let mut command = Command::new("nvim");
        command.args(["--headless", "--clean", "-n", "-S", DRIVER]).env_clear().env("LANG", "C.UTF-8");
        command.envs(skillrt.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().expect("`cargo xtask test` obtains nvim");
        let mut editor = Self { answers: BufReader::new(child.stdout.take().unwrap()), child };
        editor.act(json!(["start", skillrt.get_program().to_str()]));
        editor
    }

    /// Calls one of the actions in neovim.lua.
    #[track_caller]
    pub(super) fn act(&mut self, call: Value) -> Value {
        writeln!(self.child.stdin.as_mut().unwrap(), "{call}").unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        let mut answer: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(answer.get("error"), None, "{call}");
        answer["result"].take()
    }

    pub(super) fn open(&mut self, path: &Path) {
        self.act(json!(["open", path, "markdown"]));
    }

    /// Replaces a line, counted from 1, and does not save.
    pub(super) fn set_line(&mut self, number: usize, text: &str) {
        self.act(json!(["set_line", number, text]));
    }

    /// Waits until the findings are of exactly these rules.
    #[track_caller]
    pub(super) fn await_findings(&mut self, rules: &[&str]) -> Vec<Finding> {
        let mut last = Value::Null;
        let found = poll(|| {
            last = self.act(json!(["findings"]));
            let findings = Vec::<Finding>::deserialize(&last["list"]).ok()?;
            findings.iter().map(|finding| &finding.rule).eq(rules).then_some(findings)
        });
        let Some(found) = found else { panic!("expected {rules:?}, and the findings are {last:#}") };
        found
    }

    /// The completions just after the first `text` in the buffer.
    pub(super) fn completions(&mut self, text: &str) -> Vec<Value> {
        self.act(json!(["request", "textDocument/completion", text])).as_array().cloned().unwrap_or_default()
    }

    pub(super) fn labels(&mut self, text: &str) -> Vec<String> {
        self.completions(text).iter().map(|item| item["label"].as_str().unwrap().to_owned()).collect()
    }

    pub(super) fn hover(&mut self, text: &str) -> Option<String> {
        self.act(json!(["request", "textDocument/hover", text]))["contents"]["value"].as_str().map(Into::into)
    }
}

impl Drop for Neovim {
    /// The server ends when its input does.
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
