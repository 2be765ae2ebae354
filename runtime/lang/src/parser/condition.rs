//! The conditions of `if`, `elif` and `until=`.

use super::scan::{after_word, take_while};
use super::source::{Fault, INVALID_CONDITION, SINGLE_EQUALS, Source};
use super::template::{plain_parts, push_text, take_reference};
use super::value::time_limit;
use crate::diagnostic::quoted;
use crate::expression::{Expression, Parameter};
use crate::syntax::{Comparison, Condition, Operand, Poll, Reference, Template, WaitFault};

const SHAPES: &str = "write `${A}`, `${A} == \"text\"`, `${A} > 5` or `${A} in ${LIST}`, and join them with \
                      `and`, `or`, `not` and parentheses";

/// Reads all of `text` as a condition.
pub(super) fn condition(source: Source<'_>, text: &str) -> Result<Condition, Fault> {
    let mut reader = Reader { source, rest: text.trim() };
    let condition = reader.any(0)?;
    if reader.rest.is_empty() { Ok(condition) } else { Err(reader.expected("`and`, `or` or a comparison")) }
}

/// Reads `until=` and `every=`. A fault is no parse error, since a tool may have arguments of these names.
pub(super) fn poll(until: &Template, every: Option<&Template>) -> Result<Poll, WaitFault> {
    let compares = until.text.contains(['<', '>', '=']);
    let condition = Expression::parse_until(&until.text).map_err(|error| WaitFault {
        message: format!("`until=` is {}, which is no condition: {error}", quoted(&until.text)),
        cure: error.problem.cure().into(),
        span: Some(error.span),
        compares,
    })?;
    let interval = |every: &Template| {
        time_limit("`every=`", every.clone()).map(|every| every.value).map_err(|_| WaitFault {
            message: format!("`every=` is {}, which is not a duration", quoted(&every.text)),
            cure: "write it like `every=10ms`".into(),
            span: None,
            compares,
        })
    };
    let parameters = parameter_templates(&condition, until);
    Ok(Poll { condition, parameters, every: every.map(interval).transpose()? })
}

/// What fills each parameter of the `expression` that was parsed from `written`.
pub(super) fn parameter_templates(expression: &Expression, written: &Template) -> Vec<Template> {
    let template = |parameter: &Parameter| {
        let text = &written.text[parameter.span.range()];
        Template { text: text.to_owned(), parts: plain_parts(text, written.span), span: written.span }
    };
    expression.parameters().iter().map(template).collect()
}

fn is_number(text: &str) -> bool {
    text.parse().is_ok_and(f64::is_finite)
}

/// Recursive descent, from the loosest operator to the tightest. `rest` never starts with white space.
struct Reader<'a> {
    source: Source<'a>,
    rest: &'a str,
}

impl Reader<'_> {
    fn any(&mut self, depth: usize) -> Result<Condition, Fault> {
        self.chain("or", Condition::Any, |reader| {
            reader.chain("and", Condition::All, |reader| reader.unary(depth))
        })
    }

    fn chain(
        &mut self,
        word: &str,
        join: fn(Vec<Condition>) -> Condition,
        term: impl Fn(&mut Self) -> Result<Condition, Fault>,
    ) -> Result<Condition, Fault> {
        let mut terms = vec![term(self)?];
        while self.eat_word(word) {
            terms.push(term(self)?);
        }
        Ok(if terms.len() == 1 { terms.remove(0) } else { join(terms) })
    }

    fn unary(&mut self, depth: usize) -> Result<Condition, Fault> {
        if depth > self.source.nesting {
            return Err(self.source.too_deep(self.next_word(), "conditions").under(INVALID_CONDITION));
        }
        if self.eat_word("not") {
            return Ok(Condition::Not(Box::new(self.unary(depth + 1)?)));
        }
        if self.eat('(') {
            let inner = self.any(depth + 1)?;
            return if self.eat(')') { Ok(inner) } else { Err(self.expected("`)`")) };
        }
        self.test()
    }

    fn test(&mut self) -> Result<Condition, Fault> {
        let start = self.rest;
        let left = self.operand()?;
        let negated = self.eat_word("not");
        if self.eat_word("in") {
            return Ok(Condition::In { item: left, list: self.list()?, negated });
        }
        if negated {
            return Err(self.expected("`in`"));
        }
        let Operand::Reference(reference) = left else {
            self.rest = start;
            return Err(self.expected("a reference such as `${NAME}` on the left"));
        };
        if let Some((comparison, sign)) = Comparison::at_start_of(self.rest) {
            self.rest = self.rest[sign.len()..].trim_start();
            return Ok(Condition::Compare(Operand::Reference(reference), comparison, self.operand()?));
        }
        if self.rest.starts_with('=') && !self.rest[1..].starts_with(['<', '>']) {
            let fault = self.source.fault(&self.rest[..1], "`=` does not compare", "write `==`");
            return Err(fault.under(SINGLE_EQUALS));
        }
        Ok(Condition::Truthy(reference))
    }

    fn list(&mut self) -> Result<Reference, Fault> {
        match take_reference(self.source, self.rest) {
            Some((list, rest)) if list.filters.is_empty() => {
                self.rest = rest.trim_start();
                Ok(list)
            }
            _ => {
                let message = "`in` takes a reference without filters on its right";
                let cure = "bind the list first with `$set LIST = ...`, and write `in ${LIST}`";
                Err(self.source.fault(self.next_word(), message, cure).under(INVALID_CONDITION))
            }
        }
    }

    fn operand(&mut self) -> Result<Operand, Fault> {
        self.source.check_quotes(self.rest).map_err(|fault| fault.under(INVALID_CONDITION))?;
        if let Some((reference, rest)) = take_reference(self.source, self.rest) {
            self.rest = rest.trim_start();
            return Ok(Operand::Reference(reference));
        }
        let quoted = self.rest.strip_prefix('"').and_then(|body| body.split_once('"'));
        let bare = Some(take_while(self.rest, |next| !next.is_whitespace() && next != ')'));
        let Some((text, rest)) = quoted.or(bare.filter(|(word, _)| is_number(word))) else {
            return Err(self.expected("a reference, text in double quotes, or a number such as `0.5`"));
        };
        self.rest = rest.trim_start();
        let mut literal = Template { text: text.to_owned(), parts: Vec::new(), span: self.source.span(text) };
        push_text(&mut literal.parts, text);
        Ok(if quoted.is_some() { Operand::Literal(literal) } else { Operand::Number(literal) })
    }

    fn eat(&mut self, sign: char) -> bool {
        self.rest.strip_prefix(sign).inspect(|rest| self.rest = rest.trim_start()).is_some()
    }

    fn eat_word(&mut self, word: &str) -> bool {
        after_word(self.rest, word).inspect(|rest| self.rest = rest).is_some()
    }

    fn next_word(&self) -> &str {
        take_while(self.rest, |next| !next.is_whitespace()).0
    }

    fn expected(&self, what: &str) -> Fault {
        let message = format!("this condition needs {what} here");
        self.source.fault(self.next_word(), message, SHAPES).under(INVALID_CONDITION)
    }
}
