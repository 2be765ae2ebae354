//! Takes changed skills in only once their save has ended, and until then keeps what was known of them.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use skillrt_contracts::store::StoreError;

use crate::skills::catalog::{LONGEST_GAP, Save};
use crate::skills::declarations::{Condition, Declaration, Sources, Survey};

/// How long a skill that has text must stay broken before that is believed. Some programs write in several goes.
const BROKEN_AFTER: Duration = Duration::from_millis(300);

/// The skills whose save has not ended.
#[derive(Default)]
pub(super) struct Scanner {
    /// What was last read of each, and since when it has read so.
    unsettled: HashMap<String, (Declaration, Instant)>,
    has_scanned: bool,
}

impl Scanner {
    /// Whether [`Self::scan`] must be called again soon, even if no file changes.
    pub(super) fn is_saving(&self) -> bool {
        !self.unsettled.is_empty()
    }

    /// Brings `sources` up to date with the store.
    pub(super) fn scan(&mut self, survey: &Survey, sources: &mut Sources) -> Result<(), StoreError> {
        let (saves, mut unsettled) = (survey.catalog.saves(), std::mem::take(&mut self.unsettled));
        let started = saves.catch_up();
        let stored = survey.catalog.store().names()?;
        survey.catalog.forget_all_but(&stored);
        let names: BTreeSet<String> = stored.iter().chain(sources.skills.keys()).cloned().collect();
        for name in names {
            let before = sources.skills.get(&name);
            let mut now = survey.read(&name, sources.has_registered(&name), before);
            if self.has_scanned && before.is_none() && now.is_cut_short() {
                // An editor makes a new file empty at first.
                now.condition = Condition::Idle;
            }
            if before.is_some_and(|before| before.is_like(&now)) {
                continue;
            }
            let saves: Vec<Save> = now.fingerprint.names().map(|part| saves.of(part, started)).collect();
            let since =
                unsettled.remove(&name).filter(|(last, _)| *last == now).map_or(started, |(_, at)| at);
            if saves.contains(&Save::Stuck) {
                let Some(before) = before.filter(|before| before.is_in_use()) else { continue };
                let why = "a program began to write it, or a skill that it runs, and has not finished; save it again";
                now = Declaration { fingerprint: now.fingerprint, ..before.clone() };
                now.condition = Condition::Broken(why.to_owned());
            } else if saves.iter().any(|save| *save != Save::None) || since.elapsed() < doubt(before, &now) {
                self.unsettled.insert(name, (now, since));
                continue;
            }
            match now.fingerprint.is_missing(&name) {
                true => sources.skills.remove(&name),
                false => sources.skills.insert(name, now),
            };
        }
        self.has_scanned = true;
        Ok(())
    }
}

impl Declaration {
    /// Whether nothing has changed that matters. A declared trigger that was unregistered then stays away.
    fn is_like(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint && self.condition == other.condition
    }
}

/// How long a change must last before it is believed. Only one that looks like the middle of a save has to wait.
fn doubt(before: Option<&Declaration>, now: &Declaration) -> Duration {
    let Some(before) = before else { return Duration::ZERO };
    match &now.condition {
        // For a moment, the original of a copy may be missing.
        Condition::Broken(_) if before.condition == Condition::Copy => LONGEST_GAP,
        _ if !before.is_in_use() => Duration::ZERO,
        _ if now.fingerprint.has_lost_a_part_of(&before.fingerprint) => LONGEST_GAP,
        Condition::Broken(_) => BROKEN_AFTER,
        _ => Duration::ZERO,
    }
}
