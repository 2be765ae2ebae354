//! A scratch home, wired to a simulated robot.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use skillrt_sim::{Simulator, State};
use tempfile::TempDir;

use crate::commands::sim::PORT_LINK;

/// How long to wait for the motors to start, or to stop, before calling the demo broken.
const WAIT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Stage {
    home: TempDir,
    robot: Simulator,
    pub stop_budget: Duration,
}

/// What the robot did in one run.
pub(super) struct Take {
    /// The robot at each change of its motors' power.
    pub motion: Vec<State>,
    pub on: State,
    pub off: State,
    pub killed: Option<Instant>,
    /// What `execute --json` printed, or null if it was killed.
    pub result: Value,
}

impl Stage {
    pub(super) fn set() -> Result<Self> {
        let home = TempDir::with_prefix("skillrt-demo-").context("cannot make a scratch home")?;
        let init = skillrt(&home)?.arg("init").output()?;
        ensure!(
            init.status.success(),
            "cannot make a scratch home: {}",
            String::from_utf8_lossy(&init.stderr)
        );
        let robot = Simulator::start().context("cannot open a pseudo-terminal")?;
        std::os::unix::fs::symlink(robot.path(), home.path().join(PORT_LINK))?;

        let connectors: Value = serde_json::from_slice(&fs::read(home.path().join("connectors.json"))?)?;
        let budget =
            connectors["base"]["config"]["stopBudgetMs"].as_u64().context("the starter has a budget")?;
        Ok(Self { home, robot, stop_budget: Duration::from_millis(budget) })
    }

    pub(super) fn source(&self, skill: &str) -> Result<String> {
        Ok(fs::read_to_string(self.home.path().join(format!("skills/{skill}.skill.md")))?)
    }

    /// Executes a skill, and returns once the robot has come to rest.
    pub(super) fn perform(&self, skill: &str, kill_after: Option<Duration>) -> Result<Take> {
        let (body, started) = (self.robot.body(), Instant::now());
        let mut runtime = skillrt(&self.home)?.args(["execute", skill, "--json"]).spawn()?;
        let mut killed = None;
        if let Some(motion) = kill_after
            && body.wait_for_power(true, started, WAIT_TIMEOUT).is_some()
        {
            thread::sleep(motion);
            killed = body.state().power.is_on().then(Instant::now);
            runtime.kill()?;
        }
        let output = runtime.wait_with_output()?;
        let Some(on) = body.wait_for_power(true, started, Duration::ZERO) else {
            bail!(
                "`{skill}` did not move the robot: {}",
                String::from_utf8_lossy(&[output.stderr, output.stdout].concat())
            );
        };
        let off = body.wait_for_power(false, on.at, WAIT_TIMEOUT).context("the motors did not stop")?;
        while !body.state().is_at_rest() {
            thread::sleep(Duration::from_millis(20));
        }
        let motion = body.history().into_iter().filter(|state| state.at >= on.at).collect();
        Ok(Take {
            motion,
            on,
            off,
            killed,
            result: serde_json::from_slice(&output.stdout).unwrap_or_default(),
        })
    }
}

/// This binary, with none of the user's settings.
fn skillrt(home: &TempDir) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SKILLSCRIPT_")) {
        command.env_remove(name);
    }
    command.env("HOME", home.path()).env("SKILLSCRIPT_HOME", home.path());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(command)
}
