//! The ids of recent events, so that a repeated one starts no second run.

use std::io::ErrorKind;
use std::sync::MutexGuard;

use hashbrown::HashTable;
use rusqlite::Connection;
use sha2::{Digest, Sha256};
use skillrt_contracts::store::StoreError;
use uuid::Uuid;

use super::change::Change;
use super::recent::Entry;
use super::{Completion, TraceStore};
use crate::file::fault;
use crate::{lock, off_thread};

/// How many ids are remembered. A count, unlike an age, needs no clock and bounds the memory.
pub(super) const MAX_IDS: usize = 20_000;

/// The first half of an id's SHA-256, since an id may be any text of any length.
pub(super) type Key = [u8; 16];

/// A ring with an index, which takes half the memory of a map and a queue.
#[derive(Default)]
pub(super) struct Recent {
    ring: Vec<(Key, Uuid)>,
    /// The place of the oldest id in `ring`.
    oldest: usize,
    /// Each key's place in `ring`.
    places: HashTable<u16>,
    /// Whether those in the file are among them.
    is_loaded: bool,
}

impl Recent {
    fn load(db: &Connection, unfolded: &[Entry]) -> rusqlite::Result<Self> {
        let mut recent = Self { is_loaded: true, ..Self::default() };
        let mut statement = db.prepare("SELECT key, run_id FROM event_ids ORDER BY seq")?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            recent.insert(row.get(0)?, Uuid::from_bytes(row.get(1)?));
        }
        for entry in unfolded {
            if let Entry::EventId(key, run_id) = entry {
                recent.insert(*key, Uuid::from_bytes(*run_id));
            }
        }
        Ok(recent)
    }

    fn place_of(&self, key: &Key) -> Option<usize> {
        self.places
            .find(hash(key), |place| self.ring[usize::from(*place)].0 == *key)
            .map(|place| (*place).into())
    }

    fn run_of(&self, key: &Key) -> Option<Uuid> {
        self.place_of(key).map(|place| self.ring[place].1)
    }

    fn insert(&mut self, key: Key, run_id: Uuid) {
        if let Some(place) = self.place_of(&key) {
            self.ring[place].1 = run_id;
            return;
        }
        let place = if self.ring.len() < MAX_IDS {
            // Once, so that the ring is never copied. Its pages cost memory only as they fill.
            self.ring.reserve_exact(MAX_IDS - self.ring.len());
            self.ring.push((key, run_id));
            self.ring.len() - 1
        } else {
            let place = self.oldest;
            let (forgotten, _) = std::mem::replace(&mut self.ring[place], (key, run_id));
            _ = self
                .places
                .find_entry(hash(&forgotten), |it| usize::from(*it) == place)
                .map(|it| it.remove());
            self.oldest = (place + 1) % MAX_IDS;
            place
        };
        let place = u16::try_from(place).expect("`MAX_IDS` is under 65,536");
        self.places.insert_unique(hash(&key), place, |place| hash(&self.ring[usize::from(*place)].0));
    }

    fn oldest_first(&self) -> impl Iterator<Item = &(Key, Uuid)> {
        let (newer, older) = self.ring.split_at(self.oldest);
        older.iter().chain(newer)
    }
}

/// A key is a hash already.
fn hash(key: &Key) -> u64 {
    u128::from_le_bytes(*key) as u64
}

/// The last 20,000 event ids that started a run. It answers from memory, and never waits for the disk.
#[derive(Clone)]
pub struct EventIds(TraceStore);

impl TraceStore {
    /// Reads the remembered ids, unless that has been done. If it fails, [`Self::status`] says why.
    pub async fn event_ids(&self) -> EventIds {
        if !lock(&self.0.event_ids).is_loaded {
            let mut stored = match self.query_with_recent(Recent::load).await {
                Err(_) if self.has_no_file().await => Recent { is_loaded: true, ..Recent::default() },
                Err(_) => return EventIds(self.clone()),
                Ok(stored) => stored,
            };
            let mut recent = lock(&self.0.event_ids);
            if !recent.is_loaded {
                recent.oldest_first().for_each(|(key, run_id)| stored.insert(*key, *run_id));
                *recent = stored;
            }
        }
        EventIds(self.clone())
    }

    /// Gives `id` to `run_id`. That reaches the disk with the next commit, and no later than the run's trace.
    ///
    /// With `done`, the caller keeps the id through a crash meanwhile, so the commit may wait 50 ms for that trace.
    pub fn claim_event_id(&self, id: &str, run_id: Uuid, done: Option<Completion>) {
        let key = key(id);
        lock(&self.0.event_ids).insert(key, run_id);
        self.0.queue.push(Change::EventId(key, run_id), done);
    }

    async fn has_no_file(&self) -> bool {
        let path = self.0.path.clone();
        let is_absent = move || match path.metadata() {
            Ok(file) => Ok(file.len() == 0),
            Err(error) => Ok(matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)),
        };
        off_thread(is_absent).await.unwrap_or(false)
    }
}

impl EventIds {
    /// The run that `id` started, if it has been seen. Without the stored ids this fails, or a repeat would pass for new.
    pub fn first_run(&self, id: &str) -> Result<Option<Uuid>, StoreError> {
        let recent = self.recent();
        let unknown =
            || fault(self.0.path(), "the ids of earlier events cannot be read; `skillrt status` says why");
        recent.is_loaded.then(|| recent.run_of(&key(id))).ok_or_else(unknown)
    }

    fn recent(&self) -> MutexGuard<'_, Recent> {
        lock(&self.0.0.event_ids)
    }
}

fn key(id: &str) -> Key {
    let hash = Sha256::digest(id);
    std::array::from_fn(|index| hash[index])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn s12_just_the_newest_ids_are_remembered_however_often_the_ring_has_turned() {
        let (mut recent, count) = (Recent::default(), MAX_IDS * 5 / 2);
        let entry = |number: usize| (key(&number.to_string()), Uuid::from_u128(number as u128));
        for (key, run_id) in (0..count).map(entry) {
            recent.insert(key, Uuid::nil());
            recent.insert(key, run_id);
        }
        for (number, (key, run_id)) in (0..count).map(entry).enumerate() {
            assert_eq!(recent.run_of(&key), (number >= count - MAX_IDS).then_some(run_id), "{number}");
        }
        assert!(recent.oldest_first().copied().eq((count - MAX_IDS..count).map(entry)));
        assert_eq!(recent.places.len(), MAX_IDS);
    }
}
