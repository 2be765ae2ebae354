//! Keeps a daemon's triggers current as the skills change on disk, and reports those that have stopped working.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::inotify::{self, CreateFlags};
use skillrt_store::traces::FiresFilter;

use super::Triggers;
use super::dispatcher::RECHECK;
use super::readable::Readable;
use crate::home::Tasks;
use crate::runs::fired;
use crate::runs::records::Records;
use crate::skills::catalog::{FolderWatch, Saves};
use crate::skills::declarations::Problem;

/// The `source` in the trace that tells of a [`Problem`].
const SOURCE: &str = "skills";
const ERROR_CLASS: &str = "TriggerBroken";

/// Watches the folder of skills.
pub(crate) struct SkillWatcher {
    inotify: Arc<Readable>,
    watch: FolderWatch,
}

impl SkillWatcher {
    /// Opens the descriptor for [`SkillWatcher::new`]. Call it before the guard's socket or any link is opened.
    ///
    /// Linux closes a killed process's descriptors from the highest down, and can take 20 ms over this one. The guard
    /// and the broker learn of the death from theirs, which must therefore be higher (S6).
    pub(crate) fn reserve() -> io::Result<OwnedFd> {
        Ok(inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)?)
    }

    /// Must be called inside the runtime that is to run it, and before the triggers are first read.
    pub(crate) fn new(inotify: OwnedFd, folder: PathBuf) -> io::Result<Self> {
        let inotify = Arc::new(Readable::new(inotify)?);
        Ok(Self { watch: FolderWatch::new(inotify.clone(), folder)?, inotify })
    }

    /// Returns only if it can no longer follow the files.
    pub(crate) async fn follow(
        self,
        saves: &Saves,
        triggers: &Arc<Triggers>,
        records: &Records,
    ) -> io::Result<()> {
        saves.follow(self.watch);
        tokio::select! {
            failed = self.inotify.read_with(|| saves.read_events()) => failed,
            () = refresh_on_changes(saves, triggers, &records.tasks) => Ok(()),
            () = report_problems(triggers, records) => Ok(()),
        }
    }
}

async fn refresh_on_changes(saves: &Saves, triggers: &Arc<Triggers>, tasks: &Tasks) {
    let mut tables = triggers.changes();
    loop {
        let is_saving = tables.borrow_and_update().is_saving;
        tokio::select! {
            () = saves.changed() => {}
            () = tokio::time::sleep(RECHECK), if is_saving => {}
            _ = tables.changed(), if !is_saving => continue,
        }
        triggers.refresh_off_thread(tasks).await;
    }
}

/// Logs, traces and alerts once when a problem appears, and not again until it has been mended.
async fn report_problems(triggers: &Triggers, records: &Records) {
    let (mut tables, mut reported) = (triggers.changes(), None::<BTreeSet<String>>);
    loop {
        let table = Arc::clone(&tables.borrow_and_update());
        for problem in &table.problems {
            if reported.as_ref().is_some_and(|reported| reported.contains(&problem.subject)) {
                continue;
            }
            tracing::error!("{}", problem.message);
            if reported.is_some() || !was_traced_before_start(records, problem).await {
                let trigger = fired(SOURCE, problem.subject.clone(), None);
                records.store_trigger_failure(&problem.skill, trigger, ERROR_CLASS, &problem.message);
            }
        }
        reported = Some(table.problems.iter().map(|problem| problem.subject.clone()).collect());
        if tables.changed().await.is_err() {
            return;
        }
    }
}

/// Whether an earlier daemon has told of it, and the skill has neither run nor changed since.
async fn was_traced_before_start(records: &Records, problem: &Problem) -> bool {
    let latest = records.traces.fires(FiresFilter::latest(Some(&problem.skill), 1)).await;
    latest.unwrap_or_default().iter().any(|trace| {
        trace.fired_at_ms / 1000 >= problem.changed_at
            && trace.errors.iter().any(|error| error.class == ERROR_CLASS && error.message == problem.message)
    })
}
