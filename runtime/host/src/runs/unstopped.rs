//! Remembers from one process to the next which actuators have not confirmed their stop (S5).
//!
//! Most actuators must confirm a stop as their link opens, so they need no such memory. One with `onAbort.idle` would
//! be taken to be at rest.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use skillrt_safety::{ActuatorState, IdleStop, Safety};

use crate::home::Home;
use crate::home::connectors::RunningConnector;

/// The actuators that an earlier process left unconfirmed.
#[derive(Clone)]
pub(crate) struct Unstopped {
    /// It has a name on each line.
    file: PathBuf,
    inherited: BTreeSet<String>,
}

impl Unstopped {
    /// Call it before any link opens.
    pub(crate) fn restore(home: &Home, safety: &Safety) -> Self {
        let mut unstopped = Self { file: home.state_dir().join("unstopped"), inherited: BTreeSet::new() };
        unstopped.inherited = unstopped.read();
        for name in &unstopped.inherited {
            safety.doubt(name);
        }
        unstopped
    }

    fn read(&self) -> BTreeSet<String> {
        std::fs::read_to_string(&self.file).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    /// Call it as the process ends, once its stops have settled.
    pub(crate) fn store(&self, connectors: &[RunningConnector]) -> io::Result<()> {
        let before = self.read();
        let mut names = before.clone();
        for wired in connectors {
            let Some((actuator, motion)) = wired.actuator.as_ref().zip(wired.motion) else { continue };
            if actuator.state() == ActuatorState::Idle || motion.idle == IdleStop::Confirm {
                names.remove(&wired.name);
            } else if !self.inherited.contains(&wired.name) {
                names.insert(wired.name.clone());
            } else if names.contains(&wired.name) {
                let (name, file) = (&wired.name, self.file.display());
                tracing::error!("if you can see that {name} is at rest, remove {file}");
            }
        }
        let lines: String = names.iter().flat_map(|name| [name, "\n"]).collect();
        match names {
            names if names == before => Ok(()),
            names if names.is_empty() => std::fs::remove_file(&self.file),
            _ => skillrt_files::replace(&self.file, lines.as_bytes()),
        }
    }
}
