//! The variables of one run of one skill.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{EvalError, Program, Value, ValueLimits, literal};

/// The place of a variable in its program's [`Variables`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot(pub(super) usize);

/// The set of variables that were bound at some moment.
#[derive(Clone, Copy, Debug)]
pub struct Mark(usize);

/// The variables of one run of one skill. Every change is checked against the limits for one value.
#[derive(Debug)]
pub struct Variables {
    values: Vec<Option<Value>>,
    /// The slots in the order in which they were first bound.
    bound: Vec<Slot>,
    /// By slot: whether an expression has read the `errors` of the value.
    errors_read: Vec<AtomicBool>,
    /// The slots that hold the fallback of a failed child, each with an object that has its `errors`.
    failures: Vec<(Slot, Value)>,
    size: usize,
    overhead: usize,
    pub(super) limits: ValueLimits,
}

impl Variables {
    /// The variables of `program`, all unbound.
    pub fn new(program: &Program, limits: ValueLimits) -> Self {
        let count = program.names.len();
        let errors_read = (0..count).map(|_| AtomicBool::new(false)).collect();
        let (values, bound) = (vec![None; count], Vec::with_capacity(count));
        Self { values, bound, errors_read, failures: Vec::new(), size: 0, overhead: 0, limits }
    }

    /// The value in `slot`.
    #[inline]
    pub fn get(&self, slot: Slot) -> Option<&Value> {
        self.values[slot.0].as_ref()
    }

    /// What lies at `path` in the value in `slot`.
    #[inline]
    pub(super) fn read(&self, slot: Slot, path: &[String]) -> Option<Cow<'_, Value>> {
        if names_errors(path) {
            self.errors_read[slot.0].store(true, Ordering::Relaxed);
            if let Some(failure) = self.failure(slot) {
                return failure.descend(path);
            }
        }
        self.get(slot)?.descend(path)
    }

    /// Whether `${NAME.errors}` has been evaluated for `slot` since the last call.
    pub fn take_errors_read(&mut self, slot: Slot) -> bool {
        std::mem::take(self.errors_read[slot.0].get_mut())
    }

    /// What [`Self::set_failure`] has put behind the value in `slot`.
    pub fn failure(&self, slot: Slot) -> Option<&Value> {
        self.failures.iter().find_map(|(each, failure)| (*each == slot).then_some(failure))
    }

    /// Has `${NAME.errors}` read from `failure` in place of the value in `slot`, until that is replaced.
    pub fn set_failure(&mut self, slot: Slot, failure: Value) {
        self.forget_failure(slot);
        self.size += failure.size();
        self.overhead += failure.overhead();
        self.failures.push((slot, failure));
    }

    #[inline(always)]
    fn forget_failure(&mut self, slot: Slot) {
        if !self.failures.is_empty() {
            self.remove_failure(slot);
        }
    }

    #[cold]
    fn remove_failure(&mut self, slot: Slot) {
        if let Some(index) = self.failures.iter().position(|(each, _)| *each == slot) {
            let (_, failure) = self.failures.swap_remove(index);
            self.forget(&failure);
        }
    }

    /// The sum of the sizes of all the values.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The sum of their [overheads](Value::overhead).
    #[inline]
    pub fn overhead(&self) -> usize {
        self.overhead
    }

    /// Binds `slot`.
    #[inline(always)]
    pub fn set(&mut self, slot: Slot, value: Value) -> Result<(), EvalError> {
        self.limits.check(&value)?;
        self.forget_failure(slot);
        self.size += value.size();
        self.overhead += value.overhead();
        match self.values[slot.0].replace(value) {
            Some(old) => self.forget(&old),
            None => self.bound.push(slot),
        }
        Ok(())
    }

    /// Binds `slot` as `$set` does: to the list that `text` spells, or else to the text.
    #[inline(always)]
    pub fn set_literal(&mut self, slot: Slot, text: &str) -> Result<(), EvalError> {
        if let Some(list) = literal::list(text, self.limits)? {
            return self.set(slot, list);
        }
        self.limits.check_size(text.len())?;
        self.forget_failure(slot);
        // A loop rebinds the same variable many times, so a small buffer that nothing shares is used again.
        if let Some(Value::Text(old)) = &mut self.values[slot.0]
            && old.capacity() <= 1024
            && let Some(old) = Arc::get_mut(old)
        {
            self.size = self.size - old.len() + text.len();
            text.clone_into(old);
            return Ok(());
        }
        self.set(slot, text.into())
    }

    /// Adds `item` to the list or the text in `slot`, in place. Returns `false` if `slot` holds neither.
    pub fn append(&mut self, slot: Slot, item: Value) -> Result<bool, EvalError> {
        let Some(value) = &mut self.values[slot.0] else { return Ok(false) };
        let (before, overhead_before) = (value.size(), value.overhead());
        match value {
            Value::Text(text) => {
                let item = item.text();
                self.limits.check_size(before + item.len())?;
                Arc::make_mut(text).push_str(&item);
            }
            Value::List(list) => {
                self.limits.check_inside(before, &item)?;
                Arc::make_mut(list).push(item);
            }
            _ => return Ok(false),
        }
        self.size += value.size() - before;
        self.overhead += value.overhead() - overhead_before;
        Ok(true)
    }

    /// Unbinds `slot`.
    pub fn unset(&mut self, slot: Slot) {
        self.forget_failure(slot);
        if let Some(old) = self.values[slot.0].take() {
            self.forget(&old);
        }
    }

    #[inline(always)]
    fn forget(&mut self, old: &Value) {
        self.size -= old.size();
        self.overhead -= old.overhead();
    }

    /// Notes which variables are bound now.
    pub fn mark(&self) -> Mark {
        Mark(self.bound.len())
    }

    /// Unbinds every variable that was not bound at `mark`. Marks nest, as loops do.
    pub fn unset_since(&mut self, mark: Mark) {
        while self.bound.len() > mark.0
            && let Some(slot) = self.bound.pop()
        {
            self.unset(slot);
        }
    }
}

/// Whether `path` leads into the errors of a child's result.
#[inline]
pub(super) fn names_errors(path: &[String]) -> bool {
    path.first().is_some_and(|field| field == "errors")
}
