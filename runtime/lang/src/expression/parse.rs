//! Text to [`Expression`]: recursive descent, from the loosest operator to the tightest.

use super::function::Signature;
use super::word::{Filling, filling, find_outside_references, is_misleading, path, word_length};
use super::{Expression, Field, Kind, MAX_BYTES, MAX_DEPTH, Node, Operator, Parameter, ParseError, Problem};
use crate::program::Value;
use crate::syntax::{Comparison, Span};

const SUMS: &[(char, Operator)] = &[('+', Operator::Add), ('-', Operator::Subtract)];
const PRODUCTS: &[(char, Operator)] =
    &[('*', Operator::Multiply), ('/', Operator::Divide), ('%', Operator::Remainder)];
const KEYWORDS: [&str; 3] = ["and", "or", "not"];

/// Where the text comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    /// A setting, which has no variables.
    Plain,
    Skill,
    /// A skill, where a first word that is made of digits is a field.
    SkillWithLeadingIndex,
}

/// Parses all of `text` as something of the kind `needed`.
pub(super) fn parse(text: &str, dialect: Dialect, needed: Kind) -> Result<Expression, ParseError> {
    if text.len() > MAX_BYTES {
        return Err(ParseError { problem: Problem::TooLong, span: Span { start: 0, end: text.len() } });
    }
    let (fields, parameters, words) = Default::default();
    let mut parser = Parser { text, dialect, at: 0, end: 0, depth: 0, fields, parameters, words };
    parser.advance(0);
    let term = parser.any()?;
    if !parser.rest().is_empty() {
        return Err(parser.unexpected());
    }
    let root = parser.require(term, needed)?;
    Ok(Expression { root, fields: parser.fields, parameters: parser.parameters, words: parser.words })
}

/// A node, with what the parser knows of it.
struct Term {
    node: Node,
    kind: Kind,
    span: Span,
}

type Parsed<T = Term> = Result<T, ParseError>;

struct Parser<'a> {
    text: &'a str,
    dialect: Dialect,
    /// Where the next token starts.
    at: usize,
    /// Where the last token ended.
    end: usize,
    depth: usize,
    fields: Vec<Field>,
    parameters: Vec<Parameter>,
    words: Vec<Span>,
}

impl<'a> Parser<'a> {
    fn any(&mut self) -> Parsed {
        self.logic("or", Node::Any, |parser| parser.logic("and", Node::All, Self::negation))
    }

    fn logic(&mut self, word: &str, join: fn(Vec<Node>) -> Node, operand: fn(&mut Self) -> Parsed) -> Parsed {
        let (start, first) = (self.at, operand(self)?);
        if self.word() != word {
            return Ok(first);
        }
        let mut nodes = vec![self.require(first, Kind::Boolean)?];
        while self.word() == word {
            self.advance(word.len());
            let next = operand(self)?;
            nodes.push(self.require(next, Kind::Boolean)?);
        }
        Ok(self.term(start, join(nodes), Kind::Boolean))
    }

    fn negation(&mut self) -> Parsed {
        if self.word() != "not" || self.is_compared() {
            return self.comparison();
        }
        let start = self.advance("not".len()).start;
        let inner = self.nested(Self::negation)?;
        let node = Node::Not(Box::new(self.require(inner, Kind::Boolean)?));
        Ok(self.term(start, node, Kind::Boolean))
    }

    fn comparison(&mut self) -> Parsed {
        let (start, left) = (self.at, self.sum()?);
        let Some((comparison, sign)) = Comparison::at_start_of(self.rest()) else { return Ok(left) };
        self.advance(sign.len());
        let right = if !comparison.orders() && self.is_last_word() { self.bare_word()? } else { self.sum()? };
        if let Some((_, sign)) = Comparison::at_start_of(self.rest()) {
            return Err(fault(Problem::ChainedComparison, self.advance(sign.len())));
        }
        let kind = match (left.kind, right.kind) {
            _ if comparison.orders() => Kind::Number,
            (Kind::Any, kind) | (kind, _) => kind,
        };
        let sides = Box::new([self.require(left, kind)?, self.require(right, kind)?]);
        Ok(self.term(start, Node::Compare(sides, comparison, kind), Kind::Boolean))
    }

    fn sum(&mut self) -> Parsed {
        self.arithmetic(SUMS, |parser| parser.arithmetic(PRODUCTS, Self::operand))
    }

    fn arithmetic(&mut self, operators: &[(char, Operator)], operand: fn(&mut Self) -> Parsed) -> Parsed {
        let (start, first) = (self.at, operand(self)?);
        let mut rest = Vec::new();
        while let Some(operator) = self.operator(operators) {
            self.advance(1);
            let next = operand(self)?;
            rest.push((operator, self.require(next, Kind::Number)?));
        }
        if rest.is_empty() {
            return Ok(first);
        }
        let node = Node::Arithmetic(Box::new(self.require(first, Kind::Number)?), rest);
        Ok(self.term(start, node, Kind::Number))
    }

    /// The next token, if it is one of `operators` with white space on each side.
    fn operator(&self, operators: &[(char, Operator)]) -> Option<Operator> {
        let is_spaced =
            |after: &str| self.end < self.at && after.chars().next().is_none_or(char::is_whitespace);
        let found = operators.iter().find(|(sign, _)| self.rest().strip_prefix(*sign).is_some_and(is_spaced));
        found.map(|(_, operator)| *operator)
    }

    fn operand(&mut self) -> Parsed {
        let (start, word) = (self.at, self.word());
        let is_first = self.end == 0;
        match self.rest().chars().next() {
            Some('(') => {
                let open = self.advance(1);
                let inner = self.nested(Self::any)?;
                self.close(open).map(|()| self.term(start, inner.node, inner.kind))
            }
            Some(quote @ ('"' | '\'')) => self.quoted(quote),
            Some('0'..='9') if is_first && self.dialect == Dialect::SkillWithLeadingIndex => self.field(),
            _ if let Some(constant) = self.constant() => Ok(constant),
            Some(sign @ ('-' | '+')) => {
                self.advance(1);
                let inner = self.nested(Self::operand)?;
                let node = self.require(inner, Kind::Number)?;
                Ok(self.term(
                    start,
                    if sign == '-' { Node::Negate(Box::new(node)) } else { node },
                    Kind::Number,
                ))
            }
            None | Some(')') => Err(fault(Problem::MissingValue, Span { start, end: start })),
            Some('*' | '/' | '%') if word.len() == 1 => Err(self.unexpected()),
            _ if word.is_empty() || is_misleading(word) => Err(self.unexpected()),
            _ if KEYWORDS.contains(&word) && !self.is_compared() => Err(self.unexpected()),
            _ if self.after_word().starts_with('(') => self.call(),
            _ if filling(word) == Filling::Nothing => self.field(),
            _ => {
                let span = self.advance(word.len());
                self.text(span, span)
            }
        }
    }

    /// A number, `true` or `false`, if that is the next word.
    fn constant(&mut self) -> Option<Term> {
        let (value, kind) = match self.word() {
            word if word.eq_ignore_ascii_case("true") => (Value::Bool(true), Kind::Boolean),
            word if word.eq_ignore_ascii_case("false") => (Value::Bool(false), Kind::Boolean),
            word => (Value::from_numeral(word)?, Kind::Number),
        };
        Some(Term { node: Node::Constant(value), kind, span: self.advance(self.word().len()) })
    }

    fn field(&mut self) -> Parsed {
        let word = self.word();
        let Some(path) = path(word) else { return Err(self.unexpected()) };
        // A field may start with a digit, but `x > 5mm` and `x > 2*y` name none.
        let is_bound = self.text[..self.end].ends_with(['<', '>', '=']);
        let span = self.advance(word.len());
        if is_bound && word.starts_with(|first: char| first.is_ascii_digit()) {
            return Err(fault(Problem::Mismatch(word.to_owned(), Kind::Number), span));
        }
        self.fields.push(Field { path, span });
        Ok(Term { node: Node::Field(self.fields.len() - 1), kind: Kind::Any, span })
    }

    fn call(&mut self) -> Parsed {
        let name = self.word();
        let span = self.advance(name.len());
        let signature =
            Signature::of(name).ok_or_else(|| fault(Problem::UnknownFunction(name.into()), span))?;
        let open = self.advance(1);
        let mut arguments = Vec::new();
        loop {
            let argument = self.nested(Self::any)?;
            arguments.push(self.require(argument, Kind::Number)?);
            if !self.rest().starts_with(',') {
                break;
            }
            self.advance(1);
        }
        self.close(open)?;
        if !signature.arguments.contains(&arguments.len()) {
            return Err(fault(Problem::Arguments(signature.usage), span));
        }
        Ok(self.term(span.start, Node::Call(signature.function, arguments), Kind::Number))
    }

    fn quoted(&mut self, quote: char) -> Parsed {
        let start = self.at + 1;
        let Some(length) = find_outside_references(&self.text[start..], |next, _| next == quote) else {
            return Err(fault(Problem::Unclosed(quote), self.advance(1)));
        };
        let whole = self.advance(length + 2);
        self.text(Span { start, end: start + length }, whole)
    }

    /// The one word to the right of `==` or `!=`.
    fn bare_word(&mut self) -> Parsed {
        let word = self.word();
        if let Some(constant) = self.constant() {
            return Ok(constant);
        }
        if word.starts_with(['\'', '`']) || word.starts_with("-${") {
            return self.sum();
        }
        if is_misleading(word) {
            return Err(self.unexpected());
        }
        let span = self.advance(word.len());
        match filling(word) {
            Filling::References(sample) if sample.trim_start_matches('+').contains(['+', '*']) => {
                return Err(fault(Problem::UnspacedOperator(word.to_owned()), span));
            }
            Filling::Nothing => self.words.push(span),
            _ => {}
        }
        self.text(span, span)
    }

    /// The text at `content`. If it holds references it is one parameter, so their values are never parsed.
    fn text(&mut self, content: Span, span: Span) -> Parsed {
        let text = &self.text[content.range()];
        let node = match filling(text) {
            Filling::Nothing => Node::Constant(text.into()),
            Filling::References(_) if self.dialect != Dialect::Plain => {
                self.parameters.push(Parameter {
                    span: content,
                    kind: Kind::Any,
                    is_quoted: content != span,
                });
                Node::Parameter(self.parameters.len() - 1)
            }
            _ => return Err(fault(Problem::Substitution(text.to_owned()), content)),
        };
        Ok(Term { node, kind: Kind::Any, span })
    }

    /// Refuses a term that can never be of the kind `needed`.
    fn require(&mut self, term: Term, needed: Kind) -> Parsed<Node> {
        let written = &self.text[term.span.range()];
        let fits = match &term.node {
            _ if needed == Kind::Any => true,
            _ if term.kind != Kind::Any => term.kind == needed,
            Node::Constant(text) => needed.admits(text),
            Node::Parameter(index) => {
                let parameter = &mut self.parameters[*index];
                parameter.kind = needed;
                let filling = filling(&self.text[parameter.span.range()]);
                matches!(filling, Filling::References(sample) if needed.admits(&sample.as_str().into()))
            }
            // A date or a time is no condition.
            _ => needed == Kind::Number || !written.starts_with(|first: char| first.is_ascii_digit()),
        };
        match (fits, &term.node) {
            (true, _) => Ok(term.node),
            (false, Node::Parameter(_)) if written.contains(['+', '-', '*', '/', '%']) => {
                Err(fault(Problem::UnspacedOperator(written.to_owned()), term.span))
            }
            (false, _) => Err(fault(Problem::Mismatch(written.to_owned(), needed), term.span)),
        }
    }

    fn nested(&mut self, inner: fn(&mut Self) -> Parsed) -> Parsed {
        if self.depth == MAX_DEPTH {
            return Err(fault(Problem::TooDeep, Span { start: self.at, end: self.text.len() }));
        }
        self.depth += 1;
        let term = inner(self);
        self.depth -= 1;
        term
    }

    fn close(&mut self, open: Span) -> Parsed<()> {
        match self.rest().chars().next() {
            Some(')') => _ = self.advance(1),
            Some(_) => return Err(self.unexpected()),
            None => return Err(fault(Problem::Unclosed('('), open)),
        }
        Ok(())
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    /// The next word. It is empty before a sign such as `(` or `<`.
    fn word(&self) -> &'a str {
        &self.rest()[..word_length(self.rest())]
    }

    fn after_word(&self) -> &'a str {
        self.rest()[self.word().len()..].trim_start()
    }

    /// Whether a comparison follows the next word, which makes a field even of a keyword.
    fn is_compared(&self) -> bool {
        Comparison::at_start_of(self.after_word()).is_some()
    }

    /// Whether the next word is all that is left of a comparison.
    fn is_last_word(&self) -> bool {
        let after = self.after_word();
        !self.word().is_empty()
            && (after.is_empty()
                || after.starts_with(')')
                || matches!(&after[..word_length(after)], "and" | "or"))
    }

    /// Passes a token of `length` bytes and the white space after it, and returns the token's place.
    fn advance(&mut self, length: usize) -> Span {
        let span = Span { start: self.at, end: self.at + length };
        self.end = span.end;
        self.at = self.text.len() - self.text[span.end..].trim_start().len();
        span
    }

    fn term(&self, start: usize, node: Node, kind: Kind) -> Term {
        Term { node, kind, span: Span { start, end: self.end } }
    }

    fn unexpected(&self) -> ParseError {
        let token = self.rest().split(char::is_whitespace).next().unwrap_or_default();
        let problem = if token.starts_with(['+', '-', '*', '/', '%']) {
            Problem::UnspacedOperator(token.to_owned())
        } else {
            Problem::Unexpected(token.to_owned())
        };
        fault(problem, Span { start: self.at, end: self.at + token.len() })
    }
}

fn fault(problem: Problem, span: Span) -> ParseError {
    ParseError { problem, span }
}
