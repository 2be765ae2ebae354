//! The changes that wait for the disk, within a bound, and which of them go when it is reached.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::change::Change;
use super::{Completion, WriteOutcome};

/// The writer may hold as much again.
const CAPACITY_BYTES: usize = 4 << 20;

/// What a change is worth, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// A clean run that moved nothing, a refused trigger or a shape.
    Routine,
    /// A clean run that moved something, or a report for the fleet.
    Clean,
    /// An event's id, or a note that a report was delivered.
    Bookkeeping,
    Failure,
    Uncertain,
}

pub(super) struct Pending {
    pub(super) change: Change,
    done: Option<Completion>,
    sequence: u64,
    is_delayed: bool,
}

impl Pending {
    pub(super) fn notify(&mut self, outcome: WriteOutcome) {
        let is_repeat = outcome == WriteOutcome::Delayed && std::mem::replace(&mut self.is_delayed, true);
        if let Some(done) = self.done.as_mut().filter(|_| !is_repeat) {
            done(outcome);
        }
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.done.is_some()
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.change.bytes()
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    /// The first is the one to drop: the newest of the lowest rank. The oldest show how the trouble began.
    changes: BTreeMap<(Rank, Reverse<u64>), Pending>,
    next_sequence: u64,
    pub(super) bytes: usize,
    pub(super) completions: usize,
}

impl Backlog {
    pub(super) fn len(&self) -> usize {
        self.changes.len()
    }

    /// Adds a change, and returns those that no longer fit.
    pub(super) fn push(&mut self, change: Change, done: Option<Completion>) -> Vec<Pending> {
        self.next_sequence += 1;
        self.put_back([Pending { change, done, sequence: self.next_sequence, is_delayed: false }])
    }

    /// Gives changes their old places again, and returns those that no longer fit.
    pub(super) fn put_back(&mut self, changes: impl IntoIterator<Item = Pending>) -> Vec<Pending> {
        for pending in changes {
            self.bytes += pending.bytes();
            self.completions += usize::from(pending.done.is_some());
            self.changes.insert((pending.change.rank(), Reverse(pending.sequence)), pending);
        }
        let mut dropped = Vec::new();
        while self.bytes > CAPACITY_BYTES
            && self.changes.len() > 1
            && let Some((_, pending)) = self.changes.pop_first()
        {
            self.bytes -= pending.bytes();
            self.completions -= usize::from(pending.done.is_some());
            dropped.push(pending);
        }
        dropped
    }

    /// Takes out every change, oldest first.
    pub(super) fn take(&mut self) -> Vec<Pending> {
        (self.bytes, self.completions) = (0, 0);
        let mut changes: Vec<_> = std::mem::take(&mut self.changes).into_values().collect();
        changes.sort_unstable_by_key(|pending| pending.sequence);
        changes
    }
}
