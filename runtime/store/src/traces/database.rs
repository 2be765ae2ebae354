//! The file: its tables, how it is opened, and how a batch of changes is committed.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rusqlite::{Connection, params};
use sha2::{Digest, Sha256};
use skillrt_contracts::store::StoreError;
use uuid::Uuid;

use super::event_ids::{self, Key};
use super::packing::{PackedRun, clip};
use super::prune::{self, Pruner};
use super::{ObservedShape, RefusedTrigger, Retention, import};
use crate::file::fault;
use crate::sqlite::{connect, create, integer, is_damage, retire, to_json};

/// Step N takes the file from version N, as `user_version` gives it, to the next. Only ever append to this.
const MIGRATIONS: &[&str] = &[include_str!("schema-1.sql")];
const REFUSALS_KEPT: i64 = 10_000;
/// Of each text in a refusal, which may quote whatever a stranger sent.
const REFUSAL_TEXT_BYTES: usize = 512;

/// One write, ready for its table.
pub(super) enum Change {
    Run { run: PackedRun, alert: bool, report: Option<String> },
    Refusal { skill: String, json: String },
    Report(String),
    ReportDelivered(i64),
    EventId(Key, Uuid),
    Shape { connector: String, tool: String, json: String },
}

impl Change {
    pub(super) fn refusal(mut refused: RefusedTrigger) -> Self {
        for text in [&mut refused.skill_name, &mut refused.trigger.name, &mut refused.reason] {
            clip(text, REFUSAL_TEXT_BYTES);
        }
        Self::Refusal { json: to_json(&refused), skill: refused.skill_name }
    }

    pub(super) fn shape(observed: &ObservedShape) -> Self {
        Self::Shape {
            connector: observed.connector.clone(),
            tool: observed.tool.clone(),
            json: to_json(observed),
        }
    }

    /// The memory that it holds.
    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Run { run, report, .. } => run.bytes() + report.as_ref().map_or(0, String::len),
                Self::Refusal { json, .. } | Self::Shape { json, .. } | Self::Report(json) => json.len(),
                Self::ReportDelivered(_) | Self::EventId(..) => 0,
            }
    }

    /// Whether it should be the first to go when the queue fills.
    pub(super) fn is_routine(&self) -> bool {
        match self {
            Self::Run { run, alert, report } => run.is_routine && !alert && report.is_none(),
            Self::Refusal { .. } | Self::Shape { .. } => true,
            Self::Report(_) | Self::ReportDelivered(_) | Self::EventId(..) => false,
        }
    }
}

/// The writer's hold on the file. After a failure it lets go, and the next use opens the file afresh.
pub(super) struct Database {
    path: PathBuf,
    /// With the file's inode, which shows when somebody has moved or deleted it.
    open: Option<(Connection, u64)>,
    pruner: Pruner,
    fault: Option<String>,
    notices: Vec<String>,
}

impl Database {
    pub(super) fn new(path: PathBuf, retention: Retention) -> Self {
        Self { path, open: None, pruner: Pruner::new(retention), fault: None, notices: Vec::new() }
    }

    pub(super) fn fault(&self) -> Option<String> {
        self.fault.clone()
    }

    pub(super) fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    pub(super) fn close(&mut self) {
        self.open = None;
    }

    /// Stores all of `changes` or none, and says which.
    pub(super) fn commit(&mut self, changes: &[Change]) -> bool {
        let notices = self.notices.len();
        let mut outcome = self.try_commit(changes);
        if outcome.is_err() && self.notices.len() > notices {
            // The file turned out to be damaged, and a new one has taken its place.
            outcome = self.try_commit(changes);
        }
        self.fault = match outcome {
            Ok(true) => None,
            Ok(false) => Some(fault(&self.path, prune::OVER_THE_CAP).to_string()),
            Err(ref error) => Some(format!("{error}; records are being dropped")),
        };
        outcome.is_ok()
    }

    /// Returns whether the file is within its size.
    fn try_commit(&mut self, changes: &[Change]) -> Result<bool, StoreError> {
        let mut connection = self.take_connection()?;
        let outcome = connection.0.transaction().and_then(|transaction| {
            let now = prune::advance_age(&transaction, prune::uptime())?;
            let mut inserter = Inserter::new(&transaction, now);
            changes.iter().try_for_each(|change| inserter.apply(change))?;
            inserter.finish()?;
            let fits = self.pruner.prune(&transaction, now)?;
            transaction.commit().map(|()| fits)
        });
        if outcome.is_ok() {
            self.open = Some(connection);
        }
        outcome.map_err(|error| self.explain(&error))
    }

    pub(super) fn with<T>(
        &mut self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        let mut connection =
            self.take_connection().inspect_err(|error| self.fault = Some(error.to_string()))?;
        let outcome = work(&mut connection.0);
        self.open = Some(connection);
        outcome.map_err(|error| self.explain(&error))
    }

    fn take_connection(&mut self) -> Result<(Connection, u64), StoreError> {
        let file = fs::metadata(&self.path).ok();
        if let Some(open) =
            self.open.take().filter(|open| Some(open.1) == file.as_ref().map(MetadataExt::ino))
        {
            return Ok(open);
        }
        if file.is_some_and(|file| file.len() == 0) && self.fault.is_none() {
            self.notices.push(fault(&self.path, "it was found empty, so it is begun anew").to_string());
        }
        self.pruner.reset();
        create(&self.path)?;
        let connection = match self.connect() {
            Err(Unopened::Failed(error)) if is_damage(&error) => {
                self.explain(&error);
                create(&self.path)?;
                self.connect()
            }
            outcome => outcome,
        };
        let connection = connection.map_err(|cause| fault(&self.path, cause))?;
        Ok((connection, fs::metadata(&self.path).map_err(|error| fault(&self.path, error))?.ino()))
    }

    fn connect(&mut self) -> Result<Connection, Unopened> {
        let version = |db: &Connection| db.query_row("PRAGMA user_version", [], |row| row.get::<_, u32>(0));
        let mut connection = connect(&self.path)?;
        if version(&connection)? as usize == MIGRATIONS.len() {
            return Ok(connection);
        }
        let transaction = connection.transaction()?;
        // Another process may have got here first.
        let found = version(&transaction)?;
        for step in MIGRATIONS.get(found as usize..).ok_or(Unopened::Newer(found))? {
            transaction.execute_batch(step)?;
        }
        if let Some(folder) = self.path.parent().filter(|_| found == 0) {
            self.notices.extend(import::json_traces(&transaction, folder)?);
        }
        transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
        transaction.commit()?;
        Ok(connection)
    }

    /// Puts the failure into words, and sets the file aside if it is damaged.
    fn explain(&mut self, error: &rusqlite::Error) -> StoreError {
        if !is_damage(error) {
            return fault(&self.path, error);
        }
        let report = retire(&self.path, error);
        self.open = None;
        self.notices.push(report.to_string());
        report
    }
}

#[derive(Debug, thiserror::Error)]
enum Unopened {
    #[error("a newer skillrt wrote it, in format {0}; upgrade, or move the file away")]
    Newer(u32),
    #[error(transparent)]
    Failed(#[from] rusqlite::Error),
}

/// Applies changes inside one transaction.
pub(super) struct Inserter<'a> {
    db: &'a Connection,
    age_ms: i64,
    /// The id of each outline met so far, and how many new runs use it.
    outlines: HashMap<String, (i64, i64)>,
}

impl<'a> Inserter<'a> {
    pub(super) fn new(db: &'a Connection, age_ms: i64) -> Self {
        Self { db, age_ms, outlines: HashMap::new() }
    }

    pub(super) fn apply(&mut self, change: &Change) -> rusqlite::Result<()> {
        match change {
            Change::Run { run, alert, report } => {
                let is_new = self.insert_run(run, *alert)?;
                report.iter().filter(|_| is_new).try_for_each(|report| self.insert_report(report))
            }
            Change::Refusal { skill, json } => {
                self.execute("INSERT INTO refusals (skill, record) VALUES (?, ?)", [skill, json])?;
                self.execute("DELETE FROM refusals WHERE seq <= last_insert_rowid() - ?", [REFUSALS_KEPT])
            }
            Change::Report(report) => self.insert_report(report),
            Change::ReportDelivered(id) => self.execute("DELETE FROM outbox WHERE seq = ?", [id]),
            Change::EventId(key, run_id) => {
                self.execute("INSERT INTO event_ids (key, run_id) VALUES (?, ?)", [key, run_id.as_bytes()])?;
                self.execute(
                    "DELETE FROM event_ids WHERE seq <= last_insert_rowid() - ?",
                    [event_ids::KEPT as i64],
                )
            }
            Change::Shape { connector, tool, json } => self.execute(
                "REPLACE INTO shapes (connector, tool, record) VALUES (?, ?, ?)",
                [connector, tool, json],
            ),
        }
    }

    /// Returns whether the run is new.
    fn insert_run(&mut self, run: &PackedRun, alert: bool) -> rusqlite::Result<bool> {
        let (outline, new_uses) = match self.outlines.get_mut(&run.outline) {
            Some(known) => known,
            None => {
                self.outlines.entry(run.outline.clone()).or_insert((outline_id(self.db, &run.outline)?, 0))
            }
        };
        let PackedRun { id, skill, flags, timings, record, .. } = run;
        let (fired_at_ms, open) = (integer(run.fired_at_ms), run.is_open());
        let inserted = self
            .db
            .prepare_cached(
                "INSERT OR IGNORE INTO runs (id, skill, fired_at_ms, age_ms, flags, open, alert, outline, timings, record)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            )?
            .execute(params![id, skill, fired_at_ms, self.age_ms, flags, open, alert, *outline, timings, record])?;
        *new_uses += inserted as i64;
        Ok(inserted > 0)
    }

    fn insert_report(&self, report: &str) -> rusqlite::Result<()> {
        self.execute("INSERT INTO outbox (payload) VALUES (?)", [report])
    }

    pub(super) fn finish(self) -> rusqlite::Result<()> {
        self.outlines.values().try_for_each(|&(id, new_uses)| count_uses(self.db, id, new_uses))
    }

    fn execute(&self, sql: &str, values: impl rusqlite::Params) -> rusqlite::Result<()> {
        self.db.prepare_cached(sql)?.execute(values).map(drop)
    }
}

fn outline_id(db: &Connection, outline: &str) -> rusqlite::Result<i64> {
    let hash: [u8; 32] = Sha256::digest(outline).into();
    db.prepare_cached("INSERT OR IGNORE INTO outlines (hash, uses, ops) VALUES (?, 0, ?)")?
        .execute((hash, outline))?;
    db.prepare_cached("SELECT id FROM outlines WHERE hash = ?")?.query_row([hash], |row| row.get(0))
}

/// Changes the number of runs that use an outline, and removes it with the last of them.
pub(super) fn count_uses(db: &Connection, outline: i64, change: i64) -> rusqlite::Result<()> {
    db.prepare_cached("UPDATE outlines SET uses = uses + ? WHERE id = ?")?.execute([change, outline])?;
    db.prepare_cached("DELETE FROM outlines WHERE id = ? AND uses <= 0")?.execute([outline]).map(drop)
}
