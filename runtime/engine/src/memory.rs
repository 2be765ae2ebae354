//! A run's part of the memory that all runs share.

use skillrt_contracts::json;
use skillrt_contracts::memory::{Account, Exhausted};
use skillrt_contracts::run::RunResult;
use skillrt_lang::program::{EvalError, Meter};

use crate::halt::Halt;
use crate::session::Session;

/// What is kept is counted in steps of this, so that most ops touch nothing that other runs share.
const STEP_BYTES: usize = 32 << 10;
/// A run yields, and so settles, after about this much work. Only an op on a large value goes beyond it.
const FREE_WORK_BYTES: usize = 160 << 10;
/// Shorter text makes too small a tree to count.
const LONG_TEXT_BYTES: usize = 1 << 10;
/// A tree of the smallest objects takes about this many times the size that it counts for.
const MAX_GROWTH: usize = 20;
/// A result is there three times at once: as itself, in its trace or its answer, and as the JSON text of that.
const RESULT_COPIES: usize = 3;

pub(crate) struct RunMemory {
    pub(crate) account: Account,
    /// What the account keeps.
    kept: usize,
    /// How many bytes the ops have gone through since the last [`Self::settle`].
    worked: usize,
    /// How many of those have been borrowed for, or are too few to count.
    covered: usize,
    value_bytes: usize,
}

impl RunMemory {
    pub(crate) fn new(account: Account, value_bytes: usize) -> Self {
        Self { account, kept: 0, worked: 0, covered: FREE_WORK_BYTES, value_bytes }
    }

    /// At least what the run's variables and records take.
    pub(crate) fn kept(&self) -> usize {
        self.kept
    }

    /// The run's variables and records now take `bytes`.
    #[inline]
    pub(crate) fn keep(&mut self, bytes: usize) -> Result<(), EvalError> {
        if bytes <= self.kept { Ok(()) } else { self.grow(bytes.next_multiple_of(STEP_BYTES)) }
    }

    #[cold]
    fn grow(&mut self, bytes: usize) -> Result<(), EvalError> {
        self.account.keep(bytes).map(|()| self.kept = bytes).map_err(out_of_memory)
    }

    /// An op may hold what it goes through twice: in a buffer, and in the value that is made from that.
    #[cold]
    fn reserve_for_work(&mut self) -> Result<(), EvalError> {
        let wanted = self.worked.min(self.value_bytes).next_multiple_of(STEP_BYTES).max(self.covered);
        self.borrow(2 * (wanted - self.covered)).map(|()| self.covered = wanted)
    }

    pub(crate) fn borrow(&self, bytes: usize) -> Result<(), EvalError> {
        self.account.borrow(bytes).map_err(out_of_memory)
    }

    /// Between two ops, gives back all but the `bytes` of the run's variables and records.
    pub(crate) fn settle(&mut self, bytes: usize) {
        self.kept = self.kept.min(bytes.next_multiple_of(STEP_BYTES));
        (self.worked, self.covered) = (0, FREE_WORK_BYTES);
        self.account.shrink_to(self.kept);
    }

    /// The run is over, and only its result is left. If that has no room, it loses all but its errors.
    pub(crate) fn keep_result(&mut self, result: &mut RunResult) {
        let texts = result.transcript.iter().map(|text| json::text_bytes(text));
        let fields = [&result.outputs, &result.final_vars].map(json::fields_bytes);
        let fallbacks = result
            .fallbacks()
            .iter()
            .map(|each| json::value_bytes(&each.value) + json::text_bytes(&each.reason));
        let bytes: usize = texts.chain(fields).chain(fallbacks).sum();
        self.account.shrink_to(bytes);
        let Err(exhausted) = self.account.keep(bytes.saturating_mul(RESULT_COPIES)) else { return };
        let mut errors = std::mem::take(&mut result.errors);
        let halt = Halt::from(out_of_memory(exhausted));
        errors.extend(halt.failure().map(|failure| failure.record("(root)", Some("execute_skill"))));
        let (skill_name, mechanical) = (std::mem::take(&mut result.skill_name), result.mechanical);
        *result = RunResult { skill_name, errors, mechanical, ..RunResult::default() };
        self.account.shrink_to(0);
    }
}

impl Meter for Session<'_> {
    #[inline]
    fn spend(&mut self, bytes: usize) -> Result<(), EvalError> {
        self.pace.spend(bytes)?;
        let memory = &mut self.memory;
        memory.worked = memory.worked.saturating_add(bytes);
        if memory.worked > memory.covered { memory.reserve_for_work() } else { Ok(()) }
    }

    #[inline(always)]
    fn before_parsing(&mut self, text: &str) -> Result<(), EvalError> {
        if text.len() < LONG_TEXT_BYTES { Ok(()) } else { self.borrow_for_tree(text) }
    }
}

impl Session<'_> {
    #[cold]
    fn borrow_for_tree(&mut self, text: &str) -> Result<(), EvalError> {
        // Parsing ends at the limit of a value, however long the text is.
        let bytes = json::tree_bytes(text.as_bytes()).min(self.memory.value_bytes.saturating_mul(MAX_GROWTH));
        // As work, it also brings forward the yield at which the memory goes back.
        self.pace.spend(bytes)?;
        self.memory.borrow(bytes)
    }
}

pub(crate) fn out_of_memory(Exhausted(limit): Exhausted) -> EvalError {
    EvalError::OutOfMemory(limit)
}
