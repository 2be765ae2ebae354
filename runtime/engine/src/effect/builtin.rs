//! `math.calc`, and what the engine checks before a call of `clock`, `math` or `state`.

use skillrt_lang::Builtin;
use skillrt_lang::program::{BuiltinCall, Call, Formula, FormulaError, Value};

use crate::Setup;
use crate::frame::Frame;
use crate::halt::{Failure, Halt, OP_ERROR};
use crate::op_log::abridged;

/// How a built-in connector takes `call`, unless a registered connector of that name takes it.
pub(super) fn builtin_of<'c>(call: &'c Call, setup: &Setup) -> Option<&'c BuiltinCall> {
    call.builtin.as_deref().filter(|_| !setup.connectors.is_registered(&call.connector))
}

/// Refuses a call of a built-in connector that can never work.
pub(super) fn check_builtin(call: &Call, setup: &Setup) -> Result<(), Failure> {
    let Some(fault) = builtin_of(call, setup).and_then(|builtin| builtin.fault.as_ref()) else {
        return Ok(());
    };
    Err(Failure::new(OP_ERROR, &fault.message).cure(&fault.cure))
}

/// Whether `call` changes the robot's state.
pub(super) fn writes_state(call: &Call, setup: &Setup) -> bool {
    builtin_of(call, setup).is_some_and(|call| call.builtin == Builtin::State && call.is_mutation)
}

impl Frame<'_, '_> {
    pub(super) fn calculate(&mut self, formula: &Formula) -> Result<Value, Halt> {
        self.evaluator().calculate(formula)?.map_err(|error| no_result(formula, &error))
    }

    /// Approved skills act on the state, so only they may change it (S13).
    pub(super) fn check_may_write_state(&self, call: &Call) -> Result<(), Halt> {
        if self.session.request.may_write_state {
            return Ok(());
        }
        let message = format!(
            "`{}` would change the robot's state, which only a skill that the operator has approved may do",
            call.label
        );
        let cure = "Store the skill, have the operator approve it, and run it by its name.";
        Err(Failure::new("UnapprovedStateWriteError", message).cure(cure).refused())
    }
}

pub(super) fn no_result(formula: &Formula, error: &FormulaError) -> Halt {
    let message = format!("`math.calc` cannot compute `{}`: {error}", abridged(&formula.text));
    Failure::new(OP_ERROR, message)
        .cure("Test the values with `if` first, or give the op a `(fallback: ...)`.")
        .failed()
}
