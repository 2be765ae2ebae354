//! `shell`: one program from the allowlist, in a process group that ends with the op.

use std::io;
use std::process::{ExitStatus, Stdio};

use skillrt_lang::program::{Effect, Shell, Value};
use skillrt_safety::ProcessGroup;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::past_limit;
use super::read::{into_text, limit_behind, read_at_most};
use crate::frame::Frame;
use crate::halt::{Failure, Halt, OP_ERROR, SHELL_NOT_ALLOWED};
use crate::{Environment, Policy};

/// How much of a program's standard error is read for secrets, and how much of that a message then quotes.
const STDERR_KEPT: usize = 64 << 10;
const STDERR_QUOTED: usize = 300;

struct Exited {
    status: ExitStatus,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl Frame<'_, '_> {
    pub(super) async fn shell(&mut self, effect: &Effect, shell: &Shell) -> Result<Value, Halt> {
        let setup = self.session.setup;
        // The allowlist sees markers, so a refused op never touches a secret.
        let mut words = self.evaluator().words(shell)?;
        let program = allowed_program(&setup.policy, shell, &words)?;
        if !effect.secrets.is_empty() {
            words = self.for_sink(effect, |sink| sink.words(shell))?;
        }
        if let Some(stand_in) = &setup.stand_in {
            return self.ask_stand_in(&**stand_in, effect, "shell", [("argv", words.into())]).await;
        }
        let (window, limit) = (self.window(&effect.timeout)?, setup.limits.value_bytes);
        let exited = window.wait(&program, run(&program, &words[1..], &setup.environment, limit)).await;

        let mask = setup.environment.mask(&effect.secrets);
        let text =
            |bytes| into_text(bytes).map(|text| mask.text(text)).map_err(|limit| past_limit(limit, &program));
        let message = match self.session.issued("shell", "shell", exited)? {
            Ok(Exited { status, mut stdout, .. }) if status.success() => {
                stdout.pop_if(|last| *last == b'\n');
                return Ok(text(stdout)?.into());
            }
            Ok(Exited { status, stderr, .. }) => {
                let said: String = text(stderr)?.trim().chars().take(STDERR_QUOTED).collect();
                format!("`{program}` failed with {status}{}{said}", if said.is_empty() { "" } else { ": " })
            }
            Err(error) if let Some(limit) = limit_behind(&error, limit) => {
                return Err(past_limit(limit, &program));
            }
            Err(error) => format!("`{program}` could not be run: {error}"),
        };
        Err(Failure::new(OP_ERROR, message).failed())
    }
}

fn allowed_program(policy: &Policy, shell: &Shell, words: &[String]) -> Result<String, Halt> {
    let failure = match words.first() {
        _ if matches!(shell, Shell::Unsafe(_)) && !policy.unsafe_shell => {
            Failure::new("UnsafeShellDisabledError", "`unsafe=true` is turned off")
                .cure("Use `argv=[...]`, or have the operator set SKILLSCRIPT_ENABLE_UNSAFE_SHELL=true.")
        }
        Some(program) if policy.shell_allowlist.contains(program) => return Ok(program.clone()),
        Some(program) => {
            Failure::new(SHELL_NOT_ALLOWED, format!("`{program}` is not on the shell allowlist"))
                .cure("The operator can add it to SKILLSCRIPT_SHELL_ALLOWLIST.")
        }
        None => Failure::new(OP_ERROR, "the command of `shell` is empty"),
    };
    Err(failure.failed())
}

/// Dropping this future, or its return, kills the program and all that it started.
async fn run(
    program: &str,
    arguments: &[String],
    environment: &Environment,
    limit: usize,
) -> io::Result<Exited> {
    let group = ProcessGroup::new()?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(environment.inherited());
    let mut child =
        group.spawn(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    let (stdout, mut stderr) = child.stdout.take().zip(child.stderr.take()).expect("both were piped");
    let stderr = async {
        let mut kept = Vec::new();
        (&mut stderr).take(STDERR_KEPT as u64).read_to_end(&mut kept).await?;
        tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await.map(|_| kept)
    };
    let (stdout, stderr, status) = tokio::try_join!(read_at_most(stdout, limit), stderr, child.wait())?;
    Ok(Exited { status, stdout, stderr })
}
