//! Keeps the database within its age and its size.
//!
//! Age is counted on a clock of the file's own, which advances with the machine's uptime and never reads the date.
//! It can run slow, by the time for which the machine was off, but never fast. So no step of the system clock, and
//! no boot in 1970, makes a run look older than it is.

use std::collections::HashMap;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use rusqlite::{Connection, OptionalExtension};

use super::Retention;
use super::change::count_uses;
use crate::sqlite::integer;

pub(super) const OVER_THE_CAP: &str = "it is over its size limit, and holds only runs that must be kept; \
    close their uncertain effects with `skillrt reconcile`, and see that the supervisor skill can run";

/// The most rows that one statement removes.
const CHUNK: i64 = 64;
/// The most statements in one commit, so that a large backlog does not hold up new records.
const CHUNKS_PER_COMMIT: usize = 64;
const AGE_CHECK_INTERVAL_MS: i64 = 60_000;

/// The time since the machine started.
pub(super) fn uptime() -> Duration {
    clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from).unwrap_or_default()
}

/// Moves the file's clock on by the time that has certainly passed, and returns its reading.
pub(super) fn advance_age(db: &Connection, uptime: Duration) -> rusqlite::Result<i64> {
    // An uptime below the last one means a reboot, and all of it has passed since.
    let sql = "UPDATE clock SET age_ms = age_ms + CASE WHEN uptime_ms <= ?1 THEN ?1 - uptime_ms
                                                       WHEN uptime_ms > ?1 THEN ?1 ELSE 0 END,
                                uptime_ms = ?1
               RETURNING age_ms";
    db.prepare_cached(sql)?.query_row([milliseconds(uptime)], |row| row.get(0))
}

fn milliseconds(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

pub(super) struct Pruner {
    retention: Retention,
    next_age_check_ms: i64,
    /// No clean run lies before this one, which saves passing the same failed runs again and again.
    clean_from: i64,
    /// How many unsent reports have gone, since this was last taken.
    pub(super) pruned_reports: u64,
}

impl Pruner {
    pub(super) fn new(retention: Retention) -> Self {
        Self { retention, next_age_check_ms: 0, clean_from: 0, pruned_reports: 0 }
    }

    /// Forgets what it knew of the file.
    pub(super) fn reset(&mut self) {
        *self = Self::new(self.retention);
    }

    /// Returns false if the file is too large and nothing more may go.
    pub(super) fn prune(&mut self, db: &Connection, now_ms: i64) -> rusqlite::Result<bool> {
        if now_ms >= self.next_age_check_ms && self.remove_expired(db, now_ms)? {
            self.next_age_check_ms = now_ms + AGE_CHECK_INTERVAL_MS;
        }
        for _ in 0..CHUNKS_PER_COMMIT {
            if used_bytes(db)? <= integer(self.retention.max_bytes) {
                break;
            }
            if !self.make_room(db)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns whether every expired run has gone.
    fn remove_expired(&mut self, db: &Connection, now_ms: i64) -> rusqlite::Result<bool> {
        let oldest = "SELECT seq FROM (SELECT seq, age_ms FROM runs WHERE NOT open AND NOT alert ORDER BY seq LIMIT ?1)
                      WHERE age_ms < ?2";
        let cutoff = now_ms.saturating_sub(milliseconds(self.retention.max_age));
        for _ in 0..CHUNKS_PER_COMMIT {
            if !remove_runs(db, oldest, [CHUNK, cutoff])? {
                return Ok(true);
            }
            self.clean_from = 0;
        }
        Ok(false)
    }

    /// Removes some of whatever matters least, and returns whether there was any.
    fn make_room(&mut self, db: &Connection) -> rusqlite::Result<bool> {
        let clean = "SELECT seq FROM runs WHERE seq >= ?2 AND flags = 0 AND NOT alert ORDER BY seq LIMIT ?1";
        let closed = "SELECT seq FROM runs WHERE NOT open AND NOT alert ORDER BY seq LIMIT ?1";
        let first_clean =
            db.prepare_cached(clean)?.query_row([1, self.clean_from], |row| row.get(0)).optional()?;
        let made_room = match first_clean {
            Some(first) => remove_runs(db, clean, [CHUNK, first])?,
            None => remove_oldest(db, "refusals")? > 0 || remove_runs(db, closed, [CHUNK])?,
        };
        // Once the newest rows have gone, their numbers are used again.
        let next = db
            .prepare_cached("SELECT coalesce(max(seq), 0) + 1 FROM runs")?
            .query_row([], |row| row.get(0))?;
        self.clean_from = first_clean.unwrap_or(next).min(next);
        if made_room {
            return Ok(true);
        }
        let lost_reports = remove_oldest(db, "outbox")?;
        self.pruned_reports += lost_reports;
        if lost_reports > 0 {
            tracing::warn!("the trace database is full, so the oldest unsent fleet reports are dropped");
        }
        Ok(lost_reports > 0)
    }
}

fn used_bytes(db: &Connection) -> rusqlite::Result<i64> {
    let read = |pragma| db.prepare_cached(pragma)?.query_row([], |row| row.get::<_, i64>(0));
    Ok((read("PRAGMA page_count")? - read("PRAGMA freelist_count")?) * read("PRAGMA page_size")?)
}

/// Removes the runs whose `seq` the query `chosen` gives, and returns whether there were any.
fn remove_runs(db: &Connection, chosen: &str, values: impl rusqlite::Params) -> rusqlite::Result<bool> {
    let mut removed = HashMap::<i64, i64>::new();
    let mut statement =
        db.prepare_cached(&format!("DELETE FROM runs WHERE seq IN ({chosen}) RETURNING outline"))?;
    for outline in statement.query_map(values, |row| row.get(0))? {
        *removed.entry(outline?).or_default() += 1;
    }
    removed.iter().try_for_each(|(&outline, &runs)| count_uses(db, outline, -runs))?;
    Ok(!removed.is_empty())
}

fn remove_oldest(db: &Connection, table: &str) -> rusqlite::Result<u64> {
    let sql = format!("DELETE FROM {table} WHERE seq IN (SELECT seq FROM {table} ORDER BY seq LIMIT ?)");
    Ok(db.execute(&sql, [CHUNK])? as u64)
}
