//! Walks a block of ops.
//!
//! Nested blocks are kept on a stack and not in nested futures, so ops that only compute run in a plain loop. It
//! pauses for an effect, and to let other runs have the thread.

use std::slice;
use std::sync::Arc;

use skillrt_lang::program::{Action, Assigned, Effect, Evaluator, Mark, Meter, Op, Slot, Target, Value};

use crate::frame::Frame;
use crate::halt::{Failure, Halt, MISSING_SKILL, OP_ERROR, SHELL_NOT_ALLOWED};
use crate::op_log::Entry;

/// How many plain ops an effect counts for, if it never has to wait.
const STEPS_PER_EFFECT: usize = 32;

struct Walk<'f> {
    /// What is left of the innermost block.
    rest: slice::Iter<'f, Op>,
    open: Vec<OpenBlock<'f>>,
    last_bound: Option<Slot>,
}

/// An `if` or `foreach` whose block is being walked.
struct OpenBlock<'f> {
    op: &'f Op,
    started_ms: u64,
    /// What follows it.
    after: slice::Iter<'f, Op>,
    foreach: Option<Loop<'f>>,
}

struct Loop<'f> {
    variable: Slot,
    list: Value,
    next: usize,
    body: &'f [Op],
    /// Variables that the loop brings into being end with it.
    mark: Mark,
    /// A loop's last binding is that of its last pass, or else the one from before it.
    bound_before: Option<Slot>,
}

impl<'f> Walk<'f> {
    /// The ops that are still to come, in their order. Those of a loop that has more passes come once more.
    fn ahead(&self) -> impl Iterator<Item = &'f Op> + Clone {
        let outer = self.open.iter().rev().flat_map(|open| {
            let foreach = open.foreach.as_ref();
            let foreach =
                foreach.filter(|foreach| foreach.list.as_list().is_some_and(|all| foreach.next < all.len()));
            foreach.map_or(&[][..], |foreach| foreach.body).iter().chain(open.after.clone())
        });
        self.rest.clone().chain(outer)
    }
}

enum Pause<'f> {
    Done,
    Yield,
    Effect(&'f Op, &'f Effect),
}

impl<'f> Frame<'f, '_> {
    /// Runs `ops`, and returns the variable that they bound last.
    pub(crate) async fn run_block(
        &mut self,
        target: &'f Target,
        ops: &'f [Op],
    ) -> Result<Option<Slot>, Halt> {
        let mut walk = Walk { rest: ops.iter(), open: Vec::new(), last_bound: None };
        let mut outcome = self.walk(target, &mut walk).await;
        for open in walk.open.iter().rev() {
            open.foreach.iter().for_each(|foreach| self.release_list(&foreach.list));
            outcome = self.end_op(open.op, open.started_ms, outcome);
        }
        outcome.map(|()| walk.last_bound)
    }

    async fn walk(&mut self, target: &'f Target, walk: &mut Walk<'f>) -> Result<(), Halt> {
        loop {
            match self.compute(target, walk)? {
                Pause::Done => return Ok(()),
                Pause::Yield => {
                    self.session.end_urgency();
                    tokio::task::yield_now().await;
                    self.session.pace.refresh();
                    self.buffer = String::new();
                    self.settle_memory();
                    self.window_of(None)?.resume().await?;
                }
                Pause::Effect(op, effect) => {
                    let started_ms = self.session.pace.elapsed_ms;
                    let outcome = self.effect(target, self.program.listing[op.id].kind, effect).await;
                    let outcome =
                        outcome.and_then(|bound| self.check_unread(target, walk.ahead()).map(|()| bound));
                    self.settle_memory();
                    self.session.pace.read_clock();
                    self.session.pace.step(STEPS_PER_EFFECT);
                    walk.last_bound = self.end_op(op, started_ms, outcome)?.or(walk.last_bound);
                }
            }
        }
    }

    /// Runs ops until one has to wait. The cut is looked for before every op and every pass of a loop (S1).
    fn compute(&mut self, target: &'f Target, walk: &mut Walk<'f>) -> Result<Pause<'f>, Halt> {
        loop {
            if self.session.run.cut().is_some() {
                return Err(Halt::Cut);
            }
            if self.session.pace.step(1) {
                return Ok(Pause::Yield);
            }
            if !self.unread.is_empty() {
                self.check_unread(target, walk.ahead())?;
            }
            match walk.rest.next() {
                Some(op @ Op { action: Action::Effect(effect), .. }) => return Ok(Pause::Effect(op, effect)),
                Some(op) => {
                    let (started_ms, depth) = (self.session.pace.elapsed_ms, walk.open.len());
                    let outcome = self.step(op, walk);
                    if walk.open.len() == depth {
                        self.end_op(op, started_ms, outcome)?;
                    }
                }
                None if walk.open.is_empty() => return Ok(Pause::Done),
                None => self.end_block(walk)?,
            }
        }
    }

    /// Does one op that only computes, or opens its block.
    #[inline]
    fn step(&mut self, op: &'f Op, walk: &mut Walk<'f>) -> Result<(), Halt> {
        match &op.action {
            Action::Set(slot, value) => walk.last_bound = Some(self.set(*slot, value)?),
            Action::Append(slot, value) => walk.last_bound = Some(self.append(*slot, value)?),
            Action::Emit(text) => {
                let text = self.evaluator().text(text)?;
                self.emit(text)?;
            }
            Action::If(branches) => {
                for (condition, body) in branches {
                    if condition.as_ref().map_or(Ok(true), |condition| self.evaluator().holds(condition))? {
                        self.open(op, body, None, walk);
                        break;
                    }
                }
            }
            Action::Foreach(variable, items, body) => {
                let (list, mark) = (self.evaluator().items(items)?, self.variables.mark());
                self.hold_list(&list)?;
                let foreach =
                    Loop { variable: *variable, list, next: 0, body, mark, bound_before: walk.last_bound };
                self.open(op, &[], Some(foreach), walk);
            }
            Action::Unexpanded(name) => {
                let message = format!("`inline` names `{name}`, and no data skill has that name");
                let cure = "Store it with `# Type: data`, or run it with `execute_skill`.";
                return Err(Failure::new(MISSING_SKILL, message).cure(cure).refused());
            }
            Action::Effect(_) => unreachable!("the walk pauses for an effect"),
        }
        Ok(())
    }

    fn open(&self, op: &'f Op, block: &'f [Op], foreach: Option<Loop<'f>>, walk: &mut Walk<'f>) {
        let after = std::mem::replace(&mut walk.rest, block.iter());
        walk.open.push(OpenBlock { op, started_ms: self.session.pace.elapsed_ms, after, foreach });
    }

    /// Starts the next pass of the innermost loop, or else leaves the innermost block.
    #[inline]
    fn end_block(&mut self, walk: &mut Walk<'f>) -> Result<(), Halt> {
        if let Some(OpenBlock { foreach: Some(foreach), .. }) = walk.open.last_mut() {
            if let Some(item) = foreach.list.as_list().and_then(|items| items.get(foreach.next)) {
                self.variables.set(foreach.variable, item.clone())?;
                foreach.next += 1;
                (walk.rest, walk.last_bound) = (foreach.body.iter(), foreach.bound_before);
                return Ok(());
            }
            self.variables.unset_since(foreach.mark);
            self.release_list(&foreach.list);
        }
        let open = walk.open.pop().expect("only an open block ends");
        walk.rest = open.after;
        self.end_op(open.op, open.started_ms, Ok(()))
    }

    #[inline]
    fn set(&mut self, slot: Slot, value: &Assigned) -> Result<Slot, Halt> {
        let mut evaluator = Evaluator::new(&self.variables, self.session);
        match evaluator.assigned(value, &mut self.buffer)? {
            Some(constant) => self.variables.set(slot, constant)?,
            None => {
                self.session.before_parsing(&self.buffer)?;
                self.variables.set_literal(slot, &self.buffer)?;
            }
        }
        self.keep(slot)
    }

    fn append(&mut self, slot: Slot, value: &Assigned) -> Result<Slot, Halt> {
        let item = self.evaluator().appended(value, slot)?;
        let name = self.program.name_of(slot);
        if self.session.request.mechanical && self.variables.get(slot).is_some() {
            self.preview(format!("append {} to `{name}`", item.text()))?;
        } else if !self.variables.append(slot, item)? {
            let message = format!("`$append` needs a list or text, and `{name}` holds neither");
            let cure = format!("Start it with `$set {name} = []` or `$set {name} = \"\"`.");
            return Err(Failure::new(OP_ERROR, message).cure(cure).refused());
        }
        self.keep(slot)
    }

    /// Notes in the trace that `op` has ended, and passes on how.
    #[inline(always)]
    fn end_op<T>(&mut self, op: &Op, started_ms: u64, outcome: Result<T, Halt>) -> Result<T, Halt> {
        let kind = || self.program.listing[op.id].kind;
        let halt = outcome.as_ref().err();
        if matches!(halt, Some(Halt::Cut)) {
            self.session.cut_op.get_or_insert(kind());
            self.session.pace.read_clock();
        }
        self.session.log.push(Entry {
            child: (!self.is_root()).then(|| Arc::clone(&self.skill.program)),
            op: op.id,
            started_ms,
            ended_ms: self.session.pace.elapsed_ms,
            errored: halt.is_some(),
            blocked: halt.and_then(Halt::failure).is_some_and(|failure| failure.class == SHELL_NOT_ALLOWED)
                && kind() == "shell",
        });
        outcome.map_err(|halt| halt.in_op(kind()))
    }
}
