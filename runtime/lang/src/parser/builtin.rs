//! Reads a call as `clock`, `math` or `state` would take it.
//!
//! A fault here is no parse error, since a configured connector may have one of those names.

use super::condition::parameter_templates;
use crate::diagnostic::{listed, quoted, suggestion};
use crate::duration::{parse_delay, parse_milliseconds};
use crate::expression::Expression;
use crate::program::Value;
use crate::syntax::{BuiltinCall, BuiltinFault, Call, Formula, Part, Span, Template};
use crate::{Builtin, BuiltinTool};

/// `None` if the call names no built-in connector before its dot.
pub(super) fn builtin_call(call: &Call) -> Option<BuiltinCall> {
    let builtin = Builtin::named(&call.connector.as_ref()?.value)?;
    let tool = builtin.tool(&call.tool.value);
    let checked = match tool {
        Some(tool) => Checker { call, builtin, tool }.check(),
        None => Err(unknown_tool(call, builtin)),
    };
    let (formula, fault) = checked.map_or_else(|fault| (None, Some(fault)), |formula| (formula, None));
    Some(BuiltinCall { builtin, is_mutation: tool.is_some_and(|tool| tool.is_mutation), formula, fault })
}

fn unknown_tool(call: &Call, builtin: Builtin) -> BuiltinFault {
    let names = || builtin.tools().iter().map(|tool| tool.name);
    BuiltinFault {
        message: format!("there is no tool {}", quoted(&format!("{}.{}", builtin.name(), call.tool.value))),
        cure: suggestion(&call.tool.value, names())
            .unwrap_or_else(|| format!("`{}` has {}", builtin.name(), listed(names()))),
        span: call.tool.span,
    }
}

struct Checker<'a> {
    call: &'a Call,
    builtin: Builtin,
    tool: &'a BuiltinTool,
}

impl Checker<'_> {
    fn check(&self) -> Result<Option<Formula>, BuiltinFault> {
        self.check_arguments()?;
        match self.builtin {
            Builtin::Clock => self.check_sleep().map(|()| None),
            Builtin::Math => self.value("expr").map(|expr| self.formula(expr)).transpose(),
            Builtin::State => self.check_state().map(|()| None),
        }
    }

    fn check_arguments(&self) -> Result<(), BuiltinFault> {
        let known = || self.tool.required.iter().chain(self.tool.optional).copied();
        for argument in &self.call.arguments {
            let (name, value) = (&argument.name, &argument.value.template);
            if !known().any(|known| known == name.value) {
                let cure = suggestion(&name.value, known()).unwrap_or_else(|| self.example());
                return Err(self.fault(name.span, &format!("has no argument {}", quoted(&name.value)), cure));
            }
            // Anyone can read a result or a stored value.
            if value.parts.iter().any(|part| matches!(part, Part::Secret(_))) {
                return Err(self.fault(value.span, "takes no secret", "use it only in `shell` or a tool"));
            }
        }
        match self.tool.required.iter().find(|name| self.value(name).is_none()) {
            Some(name) => Err(self.fault(self.call.tool.span, &format!("needs `{name}=`"), self.example())),
            None => Ok(()),
        }
    }

    fn check_sleep(&self) -> Result<(), BuiltinFault> {
        let (given, error) = match (self.value("for"), self.value("ms")) {
            (Some(length), None) => (length, length.literal().and_then(|text| parse_delay(text).err())),
            (None, Some(ms)) => (ms, ms.literal().and_then(|text| parse_milliseconds(text).err())),
            _ => {
                return Err(self.fault(self.call.tool.span, "needs one of `for=` and `ms=`", self.example()));
            }
        };
        let problem = || format!("cannot wait for {}", quoted(&given.text));
        error.map_or(Ok(()), |error| Err(self.fault(given.span, &problem(), error.cure())))
    }

    fn check_state(&self) -> Result<(), BuiltinFault> {
        let literal = |name| self.value(name).and_then(|value| Some((value.literal()?, value.span)));
        if let Some((_, span)) = literal("key").filter(|(key, _)| key.trim().is_empty()) {
            return Err(self.fault(span, "has an empty `key=`", self.example()));
        }
        match literal("by").filter(|(by, _)| Value::from(*by).number().is_none()) {
            Some((by, span)) => Err(self.fault(
                span,
                &format!("cannot add {}, which is no number", quoted(by)),
                self.example(),
            )),
            None => Ok(()),
        }
    }

    fn formula(&self, expr: &Template) -> Result<Formula, BuiltinFault> {
        let expression = Expression::parse_formula(&expr.text).map_err(|error| {
            let problem = format!("cannot compute {}: {error}", quoted(&expr.text));
            self.fault(expr.locate(Some(error.span)), &problem, error.problem.cure())
        })?;
        Ok(Formula {
            parameters: parameter_templates(&expression, expr),
            expression,
            text: expr.text.clone(),
        })
    }

    fn value(&self, argument: &str) -> Option<&Template> {
        self.call.argument(argument).map(|argument| &argument.value.template)
    }

    fn example(&self) -> String {
        format!("write it like `{}`", self.tool.example)
    }

    fn fault(&self, span: Span, problem: &str, cure: impl Into<String>) -> BuiltinFault {
        let message = format!("`{}.{}` {problem}", self.builtin.name(), self.tool.name);
        BuiltinFault { message, cure: cure.into(), span }
    }
}
