//! The memory that all runs share: `maxTotalRunBytes`.
//!
//! Each run has an [`Account`]. It *keeps* the memory of its variables and its result, and *borrows* what one op needs
//! for a moment. Memory is asked for before it is allocated, and goes back when the account is dropped.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// An account of this size or less is never refused, so a small run does not pay for large ones.
const SMALL_BYTES: usize = 256 << 10;
/// One part in this many of a budget is only for [`Claim::Motion`].
const RESERVED_PART: usize = 8;

thread_local! {
    /// The account of the run that this thread is polling.
    static CURRENT: RefCell<Option<Account>> = const { RefCell::new(None) };
}

/// The limit on all runs together. Clones share it. The default has no limit.
#[derive(Clone, Debug)]
pub struct Budget {
    limit: usize,
    used: Arc<AtomicUsize>,
}

/// How much of a [`Budget`] an account may draw on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// All but a reserve.
    Ordinary,
    /// The reserve too, for a run that can move a machine.
    Motion,
}

/// The budget has no room. It holds the limit, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("all runs together have reached the limit of {0} bytes, which is maxTotalRunBytes")]
pub struct Exhausted(pub usize);

impl Budget {
    /// A budget of `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { limit, used: Arc::default() }
    }

    /// Opens an account that holds nothing yet.
    pub fn account(&self, claim: Claim) -> Account {
        let reserve = if claim == Claim::Motion { 0 } else { self.limit / RESERVED_PART };
        Account(Arc::new(Share {
            budget: self.clone(),
            ceiling: self.limit - reserve,
            held: Mutex::default(),
        }))
    }

    /// What all accounts hold now.
    pub fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(usize::MAX)
    }
}

/// One holder's part of a [`Budget`]. It is given back when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Account(Arc<Share>);

#[derive(Debug)]
struct Share {
    budget: Budget,
    ceiling: usize,
    held: Mutex<Held>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Held {
    kept: usize,
    borrowed: usize,
    peak: usize,
}

impl Held {
    fn total(self) -> usize {
        self.kept + self.borrowed
    }
}

impl Account {
    /// Sets what it keeps. Growth is taken from what it has borrowed first, since an op's result is made there.
    pub fn keep(&self, bytes: usize) -> Result<(), Exhausted> {
        self.change(self.0.ceiling, |held| {
            held.borrowed = held.borrowed.saturating_sub(bytes.saturating_sub(held.kept));
            held.kept = bytes;
        })
    }

    /// Counts memory that is in use already and cannot be refused. Others then find less room.
    pub fn overdraw(&self, bytes: usize) {
        _ = self.change(usize::MAX, |held| held.kept += bytes);
    }

    /// Adds to what it has borrowed.
    pub fn borrow(&self, bytes: usize) -> Result<(), Exhausted> {
        self.change(self.0.ceiling, |held| held.borrowed += bytes)
    }

    /// Gives back all that it has borrowed, and what it keeps beyond `bytes`.
    pub fn shrink_to(&self, bytes: usize) {
        _ = self.change(usize::MAX, |held| (held.kept, held.borrowed) = (held.kept.min(bytes), 0));
    }

    /// The most that it has ever held.
    pub fn peak(&self) -> usize {
        self.0.held.lock().unwrap_or_else(PoisonError::into_inner).peak
    }

    /// Awaits `work`, whose calls of [`borrow`] go to this account.
    pub async fn scope<F: Future>(&self, mut work: Pin<&mut F>) -> F::Output {
        std::future::poll_fn(|context| {
            let outer = CURRENT.replace(Some(self.clone()));
            let polled = work.as_mut().poll(context);
            CURRENT.set(outer);
            polled
        })
        .await
    }

    fn change(&self, ceiling: usize, change: impl FnOnce(&mut Held)) -> Result<(), Exhausted> {
        let Share { budget, held, .. } = &*self.0;
        let mut held = held.lock().unwrap_or_else(PoisonError::into_inner);
        let mut wanted = *held;
        change(&mut wanted);
        let (before, after) = (held.total(), wanted.total());
        let is_free = after <= before.max(SMALL_BYTES);
        let update =
            |used: usize| (used - before).checked_add(after).filter(|used| is_free || *used <= ceiling);
        if after != before {
            let updated = budget.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, update);
            updated.map_err(|_| Exhausted(budget.limit))?;
        }
        *held = Held { peak: held.peak.max(after), ..wanted };
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let held = self.held.get_mut().unwrap_or_else(PoisonError::into_inner);
        self.budget.used.fetch_sub(held.total(), Ordering::Relaxed);
    }
}

/// Borrows for the run on whose behalf this is called, until its op ends. Outside a run it does nothing.
///
/// A connector calls this for each part of an answer that can be large, before it stores that part.
pub fn borrow(bytes: usize) -> Result<(), Exhausted> {
    CURRENT.with_borrow(|account| account.as_ref().map_or(Ok(()), |account| account.borrow(bytes)))
}

/// Lets another task borrow for a run. It does not keep the run's account open.
#[derive(Clone, Debug)]
pub struct Borrower(Weak<Share>);

impl Borrower {
    /// For the run on whose behalf this is called, if there is one.
    pub fn current() -> Self {
        Self(
            CURRENT
                .with_borrow(|account| account.as_ref().map_or_else(Weak::new, |it| Arc::downgrade(&it.0))),
        )
    }

    /// See [`borrow`].
    pub fn borrow(&self, bytes: usize) -> Result<(), Exhausted> {
        self.0.upgrade().map_or(Ok(()), |share| Account(share).borrow(bytes))
    }

    /// See [`Account::scope`].
    pub async fn scope<F: Future>(self, work: F) -> F::Output {
        let work = std::pin::pin!(work);
        match self.0.upgrade() {
            Some(share) => Account(share).scope(work).await,
            None => work.await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn a_full_budget_still_has_room_for_motion_and_for_small_runs() {
        let budget = Budget::new(8 * MIB);
        let [large, other, motion] =
            [Claim::Ordinary, Claim::Ordinary, Claim::Motion].map(|it| budget.account(it));
        assert_eq!(large.keep(7 * MIB), Ok(()));
        assert_eq!(other.borrow(SMALL_BYTES + 1), Err(Exhausted(8 * MIB)));
        assert_eq!(motion.keep(MIB), Ok(()));
        assert_eq!(other.borrow(SMALL_BYTES), Ok(()));
        assert_eq!(motion.borrow(1), Err(Exhausted(8 * MIB)));
        drop((large, other, motion));
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn what_is_kept_comes_out_of_what_was_borrowed() {
        let budget = Budget::new(8 * MIB);
        let account = budget.account(Claim::Motion);
        assert_eq!((account.borrow(8 * MIB), account.keep(3 * MIB)), (Ok(()), Ok(())));
        account.shrink_to(4 * MIB);
        assert_eq!((budget.used(), account.peak()), (3 * MIB, 8 * MIB));
    }
}
