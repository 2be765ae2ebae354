//! `$ connector.tool name=value`, and the arguments and trailers that it shares with `verb(...)`.

use std::collections::HashSet;

use super::builtin::builtin_call;
use super::condition::poll;
use super::scan::{Kind, after_word, skip_blanks, take_key, take_name, take_while, tokens};
use super::source::{Fault, MALFORMED_CALL, MALFORMED_STATEMENT, Source};
use super::statement::plain_op;
use super::value::{check_strings, time_limit, value, verbatim};
use crate::diagnostic::quoted;
use crate::syntax::{Call, Form, Kwarg, Name, Op, OpKind, Spanned, Template, TimeLimit, Value};

/// Reads a statement that starts with `$ `.
pub(super) fn dispatch(source: Source<'_>, statement: &str) -> Result<Op, Fault> {
    let (call, trailers) = split_trailers(statement[1..].trim_start());
    let (connector, body) = match take_name(call, "-") {
        Some((connector, rest)) if rest.starts_with('.') => (Some(source.name(connector)), &rest[1..]),
        _ => (None, call),
    };
    let is_separate = |rest: &str| rest.is_empty() || rest.starts_with(is_separator);
    let Some((tool, rest)) = take_name(body, ":-.").filter(|(_, rest)| is_separate(rest)) else {
        let cure = "write `$ connector.tool name=value -> RESULT`, with no parentheses";
        return Err(source.fault(statement, "`$` needs the name of a tool", cure).under(MALFORMED_STATEMENT));
    };
    let op = if connector.is_none() && tool == "json_parse" {
        source.check_quotes(rest.trim())?;
        plain_op(source, statement, OpKind::JsonParse(verbatim(source, rest.trim())))
    } else {
        check_strings(source, rest)?;
        let (mut arguments, strays) = spaced_arguments(source, rest)?;
        // Only a quoted reason approves, so that `approved=no` does not.
        let approval = arguments.take("approved").filter(|reason| reason.form == Form::Quoted);
        let timeout = arguments.take_timeout()?;
        let kind = match (connector, tool, strays.first()) {
            (None, "execute_skill", None) => arguments.into_execute_skill(source, tool)?,
            (None, "execute_skill", Some(stray)) => return Err(unnamed_argument(source, stray)),
            (connector, ..) => OpKind::Call(arguments.into_call(source, connector, tool, &strays)),
        };
        let approved = approval.is_some_and(|reason| !reason.template.text.is_empty());
        Op { approved, timeout, ..plain_op(source, statement, kind) }
    };
    with_trailers(source, Op { body: body.replace("\r\n", "\n"), ..op }, trailers)
}

/// Cuts before `-> NAME` or `(fallback:`. Brackets are passed over, as those of `json_parse` may not match.
fn split_trailers(text: &str) -> (&str, &str) {
    let starts_trailer = |at: usize| {
        let (before, rest) = text.split_at(at);
        before.ends_with(|last: char| last.is_whitespace() || last == '"')
            && (rest.starts_with("->") || after_fallback(rest).is_some())
    };
    let first = tokens(text)
        .find(|token| matches!(token.kind, Kind::Character('-' | '(')) && starts_trailer(token.start));
    let (call, trailers) = text.split_at(first.map_or(text.len(), |token| token.start));
    (call.trim_end(), trailers)
}

/// What follows `(fallback:`.
pub(super) fn after_fallback(text: &str) -> Option<&str> {
    after_word(text.strip_prefix('(')?.trim_start(), "fallback")?.strip_prefix(':')
}

/// Reads `-> NAME` and `(fallback: VALUE)`, each optional, into `op`.
pub(super) fn with_trailers(source: Source<'_>, mut op: Op, trailers: &str) -> Result<Op, Fault> {
    let mut rest = trailers.trim();
    if let Some((name, after)) = rest.strip_prefix("->").and_then(|name| take_name(name.trim_start(), "")) {
        op.binding = Some(source.name(name));
        rest = after.trim_start();
    }
    let fallback = after_fallback(rest).and_then(|inside| inside.strip_suffix(')'));
    if let Some(inside) = fallback {
        if inside.trim_start().starts_with(['"', '\'']) {
            check_strings(source, inside)?;
        }
        op.fallback = Some(value(source, inside.trim())?);
    } else if !rest.is_empty() {
        let message = format!("{} cannot follow a call", quoted(rest));
        let cure = "end the call with `-> NAME`, `(fallback: VALUE)`, or both in that order";
        return Err(source.fault(rest, message, cure).under(MALFORMED_CALL));
    }
    Ok(op)
}

fn is_separator(character: char) -> bool {
    character.is_whitespace() || character == ','
}

/// Reads arguments that white space or commas separate, and the words among them that have no name.
fn spaced_arguments<'a>(source: Source<'_>, text: &'a str) -> Result<(Arguments, Vec<&'a str>), Fault> {
    let (mut arguments, mut strays) = (Arguments::default(), Vec::new());
    let mut rest = text;
    loop {
        rest = skip_blanks(take_while(skip_blanks(rest), |next| next == ',').1);
        if rest.is_empty() {
            return Ok((arguments, strays));
        }
        let key = take_key(rest);
        let (word, after) = take_word(source, key.map_or(rest, |(_, value)| value))?;
        match key {
            Some((name, _)) => arguments.push(source, name, word)?,
            None if word.is_empty() => {}
            None => strays.push(word),
        }
        rest = after;
    }
}

/// Splits off one value. A comma ends it only before white space or a name, so `0,5` is never read as `0`.
fn take_word<'a>(source: Source<'_>, text: &'a str) -> Result<(&'a str, &'a str), Fault> {
    let mut open = None;
    for token in tokens(text).filter(|token| token.depth == 0) {
        let rest = &text[token.end..];
        let ends = match token.kind {
            Kind::Character(',') => {
                rest.is_empty() || rest.starts_with(is_separator) || take_key(rest).is_some()
            }
            Kind::Character(character) => character.is_whitespace(),
            _ => false,
        };
        if ends {
            return Ok(text.split_at(token.start));
        }
        open = matches!(token.kind, Kind::Character('(' | '[' | '{')).then(|| &text[token.start..token.end]);
    }
    match open {
        Some(bracket) => Err(unclosed_bracket(source, bracket)),
        None => Ok(text.split_at(text.len())),
    }
}

pub(super) fn unclosed_bracket(source: Source<'_>, bracket: &str) -> Fault {
    let cure = "close it; where a call goes on to further lines, indent them more than its first";
    source.fault(bracket, format!("this `{bracket}` is never closed"), cure).under(MALFORMED_CALL)
}

pub(super) fn unnamed_argument(source: Source<'_>, argument: &str) -> Fault {
    let message = format!("the argument {} has no name", quoted(argument));
    source.fault(argument, message, "write every argument as `name=value`").under(MALFORMED_CALL)
}

/// The arguments of one call, from which those with a meaning are taken.
#[derive(Default)]
pub(super) struct Arguments {
    list: Vec<Kwarg>,
    names: HashSet<String>,
}

impl Arguments {
    pub(super) fn push(&mut self, source: Source<'_>, name: &str, raw: &str) -> Result<(), Fault> {
        if !self.names.insert(name.to_owned()) {
            return Err(source.fault(
                name,
                format!("{} is given twice", quoted(name)),
                "keep one of the two",
            ));
        }
        let value = value(source, raw)?;
        if raw.starts_with(['"', '\'']) && value.form != Form::Quoted {
            let cure = "put all of the value inside the quotes, and write a quote in it as \\\"";
            return Err(source.fault(raw, "this value goes on after its closing quote", cure));
        }
        self.list.push(Kwarg { name: source.name(name), value });
        Ok(())
    }

    pub(super) fn take(&mut self, name: &str) -> Option<Value> {
        let at = self.list.iter().position(|argument| argument.name.value == name)?;
        Some(self.list.remove(at).value)
    }

    pub(super) fn take_text(&mut self, name: &str) -> Option<Template> {
        self.take(name).map(|value| value.template)
    }

    pub(super) fn take_timeout(&mut self) -> Result<Option<Spanned<TimeLimit>>, Fault> {
        self.take_text("timeout").map(|timeout| time_limit("`timeout=`", timeout)).transpose()
    }

    /// The arguments that nothing has taken.
    pub(super) fn remaining(&self) -> &[Kwarg] {
        &self.list
    }

    /// Makes a call of a child skill; `verb` is where the op is named.
    pub(super) fn into_execute_skill(mut self, source: Source<'_>, verb: &str) -> Result<OpKind, Fault> {
        let name = match (self.take_text("name"), self.take_text("skill_name")) {
            (Some(name), Some(alias)) if name.text != alias.text => {
                let message = "`name=` and `skill_name=` name different skills";
                return Err(Fault::new(Some(alias.span), message, "keep `name=` alone"));
            }
            (Some(name), _) | (None, Some(name)) => name,
            (None, None) => {
                return Err(source.fault(verb, "`execute_skill` needs `name=`", "add `name=\"the-skill\"`"));
            }
        };
        Ok(OpKind::ExecuteSkill { name, inputs: self.take("inputs"), arguments: self.list })
    }

    fn into_call(self, source: Source<'_>, connector: Option<Name>, tool: &str, strays: &[&str]) -> Call {
        let strays = strays.iter().map(|word| verbatim(source, word)).collect();
        let text = |name| self.list.iter().find(|it| it.name.value == name).map(|it| &it.value.template);
        let (poll, poll_fault) = match text("until").map(|until| poll(until, text("every"))) {
            Some(Ok(poll)) => (Some(Box::new(poll)), None),
            Some(Err(fault)) => (None, Some(Box::new(fault))),
            None => (None, None),
        };
        let (tool, arguments) = (source.name(tool), self.list);
        let call = Call { connector, tool, arguments, poll, poll_fault, strays, builtin: None };
        Call { builtin: builtin_call(&call).map(Box::new), ..call }
    }
}
