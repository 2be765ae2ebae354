//! The guest's root shell.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail, ensure};

/// Stands before the exit code, on a line that follows each command's output.
const END: &str = "\u{4}exit ";

/// A shell that runs one command at a time.
pub struct Shell(BufReader<UnixStream>);

/// What a command did.
pub struct Output {
    /// Its exit code.
    pub code: i32,
    /// Its standard output and standard error together, trimmed.
    pub text: String,
}

impl Shell {
    /// Returns when the guest has booted.
    pub(crate) fn new(socket: UnixStream) -> Result<Self> {
        let mut shell = Self(BufReader::new(socket));
        let greeting = shell.next_line()?.context("the guest ended")?;
        ensure!(greeting == "ready", "the guest said {greeting:?}");
        Ok(shell)
    }

    /// Runs a command to its end. What it leaves in the background must send its output elsewhere.
    pub fn run(&mut self, command: &str) -> Result<Output> {
        self.start(command)?;
        let mut text = String::new();
        while let Some(line) = self.next_line().with_context(|| format!("`{command}` hangs: {text}"))? {
            match line.strip_prefix(END) {
                Some(code) => return Ok(Output { code: code.parse()?, text: text.trim().to_owned() }),
                None => text += &format!("{line}\n"),
            }
        }
        bail!("the guest ended during `{command}`: {text}")
    }

    /// Runs a command that must succeed, and returns what it printed.
    pub fn read(&mut self, command: &str) -> Result<String> {
        let Output { code, text } = self.run(command)?;
        ensure!(code == 0, "`{command}` exited with {code}: {text}");
        Ok(text)
    }

    /// Starts a command that lasts as long as the guest does. Follow it with [`Shell::next_line`].
    pub fn start(&mut self, command: &str) -> Result<()> {
        let line = format!("sh -c {} </dev/null; printf '\\n{END}%s\\n' $?\n", quote(command));
        Ok(self.0.get_ref().write_all(line.as_bytes())?)
    }

    /// The next whole line of output, or `None` once the guest has ended.
    pub fn next_line(&mut self) -> Result<Option<String>> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line).context("the guest is silent")?;
        Ok(line.strip_suffix(b"\n").map(|line| String::from_utf8_lossy(line).into_owned()))
    }
}

/// Makes any text one word of a shell command.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;
    use std::process::Command;

    use skillrt_rig::Process;

    use super::*;

    #[test]
    fn a_command_keeps_its_quotes_and_gives_its_output_and_its_exit_code() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let mut agent = Command::new("sh");
        agent.args(["-c", "exec >&0 2>&0; echo ready; exec sh"]).stdin(OwnedFd::from(theirs));
        let _agent = Process::spawn(&mut agent).unwrap();
        let mut shell = Shell::new(ours).unwrap();

        let output = shell.run("echo \"it's\" '$HOME'\ncat; printf unfinished >&2; exit 3").unwrap();
        assert_eq!((output.code, output.text.as_str()), (3, "it's $HOME\nunfinished"));
        assert!(shell.read("echo why; false").unwrap_err().to_string().ends_with("exited with 1: why"));
    }
}
