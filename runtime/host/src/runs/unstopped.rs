//! Remembers from one process to the next which actuators may be moving although no run has them (S5).
//!
//! Most actuators must confirm a stop as their link opens, so they need no such memory. One with `onAbort.idle` would
//! be taken to be at rest.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use skillrt_safety::{Actuator, IdleStop, Safety};

use crate::home::connectors::RunningConnector;
use crate::home::{Home, Tasks, lock};

/// Keeps the file `state/unstopped`, which has a name on each line.
#[derive(Clone)]
pub(crate) struct Unstopped(Arc<Mutex<List>>);

struct List {
    file: PathBuf,
    /// Those that an earlier process left, and that have confirmed no stop since. If the operator removes the file,
    /// they are not put back.
    inherited: BTreeSet<String>,
    is_closed: bool,
}

impl Unstopped {
    /// Call it before any link opens.
    pub(crate) fn restore(home: &Home, safety: &Safety) -> Self {
        let file = home.state_dir().join("unstopped");
        let mut list = List { file, inherited: BTreeSet::new(), is_closed: false };
        list.inherited = list.read();
        for name in &list.inherited {
            safety.doubt(name);
        }
        Self(Arc::new(Mutex::new(list)))
    }

    /// Writes each change as it comes, so that it outlasts a crash. Only the home's owner calls it.
    pub(crate) fn follow(&self, connectors: &[RunningConnector], tasks: &Tasks) {
        for actuator in connectors.iter().filter(|it| needs_memory(it)).filter_map(|it| it.actuator.clone()) {
            let is_listed = lock(&self.0).inherited.contains(&*actuator.spec().name);
            tasks.spawn(self.clone().follow_one(actuator, is_listed, tasks.clone()));
        }
    }

    async fn follow_one(self, actuator: Actuator, mut is_listed: bool, tasks: Tasks) {
        loop {
            is_listed = !is_listed;
            actuator.until_in_doubt_is(is_listed).await;
            let (list, name) = (Arc::clone(&self.0), Arc::clone(&actuator.spec().name));
            tasks.blocking(move || lock(&list).set(&name, is_listed)).await;
        }
    }

    /// Call it as the process ends, once its stops have settled. It waits for the disk.
    ///
    /// Only the home's owner removes a name. Another process cannot know what the owner is waiting for.
    pub(crate) fn close(&self, connectors: &[RunningConnector], is_owner: bool) {
        let mut list = lock(&self.0);
        for wired in connectors {
            let (name, Some(actuator)) = (&wired.name, &wired.actuator) else { continue };
            let is_listed = needs_memory(wired) && actuator.is_in_doubt() != Some(false);
            if is_listed || is_owner {
                list.set(name, is_listed);
            }
            if is_listed && list.inherited.contains(name) && list.file.exists() {
                tracing::error!("if you can see that {name} is at rest, remove {}", list.file.display());
            }
        }
        list.is_closed = true;
    }
}

fn needs_memory(wired: &RunningConnector) -> bool {
    wired.motion.is_some_and(|motion| motion.idle != IdleStop::Confirm)
}

impl List {
    fn read(&self) -> BTreeSet<String> {
        std::fs::read_to_string(&self.file).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    fn set(&mut self, name: &str, is_listed: bool) {
        let mut names = self.read();
        let has_changed = if self.is_closed {
            false
        } else if is_listed {
            !self.inherited.contains(name) && names.insert(name.to_owned())
        } else {
            self.inherited.remove(name);
            names.remove(name)
        };
        let lines: String = names.iter().flat_map(|name| [name, "\n"]).collect();
        let stored = match has_changed {
            false => Ok(()),
            true if names.is_empty() => std::fs::remove_file(&self.file),
            true => skillrt_files::replace(&self.file, lines.as_bytes()),
        };
        if let Err(error) = stored {
            tracing::error!("cannot record whether {name} has confirmed its stop: {error}");
        }
    }
}
