//! `until=` and `every=`, and what keeps them from working.

use super::{Span, Template, TimeLimit};
use crate::diagnostic::{listed, quoted, suggestion};
use crate::expression::Expression;

/// `until="x >= 1.5" every=10ms`: read a tool until its result meets a condition.
#[derive(Clone, Debug, PartialEq)]
pub struct Poll {
    /// The condition.
    pub condition: Expression,
    /// What fills each of its parameters.
    pub parameters: Vec<Template>,
    /// The time between readings.
    pub every: Option<TimeLimit>,
}

/// Why a wait cannot work.
#[derive(Clone, Debug, PartialEq)]
pub struct WaitFault {
    /// What is wrong.
    pub message: String,
    /// How to mend it.
    pub cure: String,
    /// Where, as offsets in the text of `until=`. `None` if it is not at one place in that text.
    pub span: Option<Span>,
    /// Whether that text has the sign of a comparison in it, and so was hardly meant as anything but a wait.
    pub(crate) compares: bool,
}

/// What is known of the tool that an `until=` is given to. Lint and the engine judge a wait by this alone, so
/// they agree.
#[derive(Clone, Copy, Debug)]
pub struct WaitedTool<'a> {
    /// Whether it changes nothing, and so may be repeated. `None` if that is not known.
    pub is_read_only: Option<bool>,
    /// Whether it belongs to a device.
    pub is_device: bool,
    /// Whether it has an argument `until` of its own, such as the end of a range of dates.
    pub declares_until: bool,
    /// Every field that its result can have, where that is known.
    pub fields: Option<&'a [String]>,
}

impl WaitedTool<'_> {
    /// Whether an `until=`, which is `condition` if it parses, is a wait. If not, it is sent to the tool.
    pub fn waits(self, condition: Result<&Expression, &WaitFault>) -> Result<bool, WaitFault> {
        let is_comparison = condition.is_ok_and(|condition| !condition.is_lone_field());
        let reads = self.is_read_only == Some(true);
        let is_meant_as_wait = if self.declares_until {
            reads && is_comparison
        } else {
            reads || self.is_device || is_comparison || condition.is_err_and(|fault| fault.compares)
        };
        if !is_meant_as_wait {
            return Ok(false);
        }
        let condition = condition.map_err(WaitFault::clone)?;
        if self.is_read_only == Some(false) {
            return Err(WaitFault {
                message: "the tool is not read-only, so `until=` cannot repeat it".into(),
                cure: "put `until=` on a tool that only reads; connectors.json marks one with `readOnly`"
                    .into(),
                span: None,
                compares: is_comparison,
            });
        }
        let Some((known, field)) =
            self.fields.and_then(|known| Some((known, condition.field_outside(known)?)))
        else {
            return Ok(true);
        };
        let names = || known.iter().map(String::as_str);
        let (has, cure) = match known {
            [] => ("no fields".to_owned(), "write `value` for the whole result".to_owned()),
            _ => (
                format!("only {}", listed(names())),
                suggestion(&field.path[0], names()).unwrap_or_else(|| "name one of those".into()),
            ),
        };
        let message = format!("`until=` names the field {}, and the result has {has}", quoted(&field.name()));
        Err(WaitFault { message, cure, span: Some(field.span), compares: is_comparison })
    }
}
