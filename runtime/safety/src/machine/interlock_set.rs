//! A set of interlocks that needs no allocation.

use crate::InterlockId;

/// Some of the interlocks of one [`Safety`](crate::Safety).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InterlockSet(u64);

impl InterlockSet {
    pub(crate) const CAPACITY: usize = u64::BITS as usize;
    pub(crate) const ALL: Self = Self(u64::MAX);

    pub(crate) fn insert(&mut self, id: InterlockId) {
        self.0 |= 1 << id.0;
    }

    pub(crate) fn remove(&mut self, id: InterlockId) {
        self.0 &= !(1 << id.0);
    }

    pub(crate) fn contains(self, id: InterlockId) -> bool {
        self.0 & (1 << id.0) != 0
    }

    pub(crate) fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl FromIterator<InterlockId> for InterlockSet {
    fn from_iter<I: IntoIterator<Item = InterlockId>>(ids: I) -> Self {
        let mut set = Self::default();
        ids.into_iter().for_each(|id| set.insert(id));
        set
    }
}
