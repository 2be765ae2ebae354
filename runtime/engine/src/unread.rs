//! A child's failure that its parent has not read.
//!
//! With no `(fallback:)`, a child's errors are only a field of its result. In a run that can command a device, the
//! parent must read that field. The failure becomes the parent's own error as soon as nothing ahead can read it.

use skillrt_lang::program::{Action, Op, Slot, Target};

use crate::frame::Frame;
use crate::halt::{Failure, Halt};

/// The kind that `execute_skill` has in a record.
const OP_KIND: &str = "$";

pub(crate) struct UnreadFailure {
    /// Where the child's result is.
    slot: Slot,
    failure: Failure,
}

impl<'f> Frame<'f, '_> {
    /// Notes that the result which is about to go into `slot` is that of a failed child.
    pub(crate) fn expect_read(&mut self, slot: Slot, failure: Failure) {
        self.forget_read();
        // A read of what the slot held before does not count.
        self.variables.take_errors_read(slot);
        let cure = "Mend the child. To go on from its failure, give `execute_skill` a `(fallback: ...)`, or bind it \
                    with `-> R` and test `${R.errors}`.";
        self.unread.push(UnreadFailure { slot, failure: failure.cure(cure) });
    }

    /// Fails if there is a failure that nothing can read any more. `ahead` is what is left of `target`.
    pub(crate) fn check_unread(
        &mut self,
        target: &Target,
        ahead: impl Iterator<Item = &'f Op> + Clone,
    ) -> Result<(), Halt> {
        self.forget_read();
        let lost = self.unread.iter().position(|unread| !self.may_read(unread.slot, target, ahead.clone()));
        lost.map_or(Ok(()), |index| Err(self.unread.remove(index).failure.failed().in_op(OP_KIND)))
    }

    /// Makes errors of all that are unread, when another error has ended the block that might have read them.
    pub(crate) fn record_unread(&mut self, target: &Target) {
        self.forget_read();
        let records = self.unread.drain(..).map(|unread| unread.failure.record(&target.name, Some(OP_KIND)));
        self.errors.extend(records);
    }

    fn forget_read(&mut self) {
        self.unread.retain(|unread| !self.variables.take_errors_read(unread.slot));
    }

    /// Whether an op or the template names the errors in `slot`, before anything else is bound to it.
    fn may_read(&self, slot: Slot, target: &Target, ahead: impl Iterator<Item = &'f Op>) -> bool {
        let program = self.program;
        let verdict = |op: &Op, target: &Target| {
            let reads = program.listing[op.id].reads_errors.contains(&slot);
            (reads || binding(op, target) == Some(slot)).then_some(reads)
        };
        let later = program.targets.iter().skip_while(|each| each.output != target.output).skip(1);
        let later = later.flat_map(|target| target.ops.iter().map(move |op| (op, target)));
        let found = ahead.map(|op| (op, target)).chain(later).find_map(|(op, target)| verdict(op, target));
        self.variables.get(slot).is_some() && found.unwrap_or(program.template_reads_errors.contains(&slot))
    }
}

/// The variable that `op` itself binds.
fn binding(op: &Op, target: &Target) -> Option<Slot> {
    match &op.action {
        Action::Set(slot, _) | Action::Foreach(slot, ..) => Some(*slot),
        Action::Effect(effect) => Some(effect.binding.unwrap_or(target.output)),
        _ => None,
    }
}
