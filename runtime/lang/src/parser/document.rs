//! The lines at the margin: headers, targets, `default:` and the output template.

use std::collections::HashSet;

use super::Parsed;
use super::block::is_else;
use super::header::{Headers, misplaced_header};
use super::lines::{Line, Lines, fenced};
use super::scan::take_label;
use super::source::{Fault, INDENTATION, NO_ENTRY_TARGET, Source};
use super::statement::looks_like_op;
use super::template::{Templates, push_text};
use crate::diagnostic::{quoted, suggestion};
use crate::syntax::{AMBIENT_VARIABLES, Name, Op, OpKind, Part, Shell, Skill, Span, Target};

/// After this many faults the input is no skill, and more would help nobody.
const MAX_FAULTS: usize = 100;

pub(super) fn parse(source: Source<'_>) -> Parsed {
    // The parser skips a byte-order mark itself, since spans and signatures refer to the source as it was saved.
    let text = source.text.strip_prefix('\u{feff}').unwrap_or(source.text);
    let mut parser = Parser {
        source,
        lines: Lines::new(text),
        headers: Headers::default(),
        skill: Skill::default(),
        target_names: HashSet::new(),
        target_is_open: false,
        text: Text::default(),
        labels: Vec::new(),
        faults: Vec::new(),
        saw_odd_indent: false,
    };
    parser.enter_fence(text);
    while let Some(line) = parser.next_line() {
        parser.margin_line(line);
    }
    parser.finish()
}

pub(super) struct Parser<'a> {
    pub(super) source: Source<'a>,
    pub(super) lines: Lines<'a>,
    headers: Headers<'a>,
    skill: Skill,
    target_names: HashSet<&'a str>,
    /// Whether the last target can still take an `else:`. `default:` closes it.
    target_is_open: bool,
    text: Text<'a>,
    labels: Vec<Name>,
    faults: Vec<Fault>,
    saw_odd_indent: bool,
}

/// The output template, as it is gathered.
#[derive(Default)]
struct Text<'a> {
    lines: Vec<Line<'a>>,
    before_targets: bool,
    /// The first line after a target or `default:`.
    after_targets: Option<&'a str>,
    /// Whether the last line that was not blank was text.
    is_running: bool,
}

impl<'a> Parser<'a> {
    pub(super) fn report(&mut self, fault: Fault) {
        if self.faults.len() < MAX_FAULTS {
            self.faults.push(fault);
        }
    }

    pub(super) fn check<T>(&mut self, result: Result<T, Fault>) -> Option<T> {
        result.map_err(|fault| self.report(fault)).ok()
    }

    /// Whether the indent is all spaces. Only the first line that fails is reported: the rest need the same cure.
    pub(super) fn check_indent(&mut self, line: Line<'a>) -> bool {
        let Some(odd) = line.indent.chars().find(|character| *character != ' ') else { return true };
        if !std::mem::replace(&mut self.saw_odd_indent, true) {
            let what = if odd == '\t' { "a tab".to_owned() } else { format!("U+{:04X}", u32::from(odd)) };
            let cure = "indent with spaces only, here and in the rest of the file";
            let message = format!("this line is indented with {what}");
            self.report(self.source.fault(line.indent, message, cure).under(INDENTATION));
        }
        false
    }

    /// Looks at the next line that is neither blank nor a comment, and reads the headers on the way.
    pub(super) fn peek_code(&mut self) -> Option<Line<'a>> {
        loop {
            let line = self.lines.peek()?;
            if line.is_comment() {
                self.comment(line, true);
            } else if !line.text.is_empty() {
                return Some(line);
            }
            self.lines.next();
        }
    }

    pub(super) fn has_block_beneath(&self, line: Line<'a>) -> bool {
        let counts =
            |next: &Line<'_>| !next.text.is_empty() && (!next.is_comment() || next.depth() > line.depth());
        self.lines.clone().find(counts).is_some_and(|next| next.depth() > line.depth())
    }

    fn next_line(&mut self) -> Option<Line<'a>> {
        self.lines.next().filter(|_| self.faults.len() < MAX_FAULTS)
    }

    fn enter_fence(&mut self, text: &'a str) {
        match fenced(text) {
            Ok(None) => {}
            Ok(Some(fence)) => {
                self.lines = Lines::new(fence.code);
                let mut outside = Lines::new(fence.before)
                    .chain(Lines::new(fence.after).take_while(|line| !line.text.starts_with("```")));
                if let Some(line) = outside.find(|line| misplaced_header(line.text, true)) {
                    let message = "this limit is outside the fenced skill, where it has no effect";
                    self.report(self.source.fault(line.text, message, "move it inside the fence"));
                }
            }
            Err(opening) => {
                self.report(self.source.fault(
                    opening,
                    "this fence is never closed",
                    "end the skill with a line of ```",
                ));
            }
        }
    }

    fn comment(&mut self, line: Line<'a>, in_block: bool) {
        if line.indent.is_empty() {
            for fault in self.headers.read(self.source, line.text) {
                self.report(fault);
            }
        } else if misplaced_header(line.text, in_block) {
            let message = "this header is indented, so it has no effect";
            self.report(self.source.fault(line.text, message, "start it at the margin").under(INDENTATION));
        }
    }

    fn margin_line(&mut self, line: Line<'a>) {
        let is_indented = !line.indent.is_empty();
        if line.text.is_empty() {
            self.text.lines.extend((!self.target_is_open).then_some(line));
        } else if line.is_comment() {
            self.comment(line, false);
            if is_indented && !self.is_past_a_target() {
                self.output_text(line);
            }
        } else if is_indented {
            self.indented_line(line);
        } else if line.text.starts_with('\u{1b}') && line.text.contains('#') {
            let message = "a terminal's colour code stands before this header, so it has no effect";
            self.report(self.source.fault(line.text, message, "remove the colour codes"));
        } else if is_else(line.text) {
            self.handler(line);
        } else if line.text.starts_with("if ") || line.text.starts_with("elif ") {
            let cure = "indent it beneath a target; if it is output text, start it with another word";
            self.report(self.source.fault(line.text, "a condition cannot stand outside a target", cure));
            self.block(0, 1, None);
        } else {
            match take_label(line.text) {
                Some((label @ "default", rest)) => self.default(label, rest),
                Some((name, needs)) if self.has_block_beneath(line) => self.target(name, needs),
                Some((label, "")) => {
                    self.labels.push(self.source.name(label));
                    self.output_text(line);
                }
                _ if self.target_is_open && looks_like_op(line.text) => self.stray_op(line),
                _ => self.output_text(line),
            }
        }
    }

    fn is_past_a_target(&self) -> bool {
        !self.skill.targets.is_empty() || self.skill.default.is_some()
    }

    fn indented_line(&mut self, line: Line<'a>) {
        if self.is_past_a_target() && (!self.text.is_running || looks_like_op(line.text)) {
            self.stray_op(line);
        } else if self.check_indent(line) {
            self.output_text(line);
        }
    }

    fn stray_op(&mut self, line: Line<'a>) {
        let cure = "indent it directly beneath a line such as `move:`; `default:` only names a target";
        self.report(self.source.fault(line.text, "this op belongs to no target", cure));
    }

    fn output_text(&mut self, line: Line<'a>) {
        if self.is_past_a_target() {
            self.text.after_targets.get_or_insert(line.text);
        } else {
            self.text.before_targets = true;
        }
        self.text.is_running = true;
        self.text.lines.push(line);
    }

    fn target(&mut self, name: &'a str, needs: &'a str) {
        self.check(self.source.check_reserved(name, "a target"));
        let is_new = self.target_names.insert(name);
        if !is_new {
            let message = format!("there is already a target {}", quoted(name));
            self.report(self.source.fault(name, message, "rename one of the two, or merge them"));
        }
        let listed = take_label(needs).filter(|(label, _)| *label == "needs").map_or(needs, |(_, rest)| rest);
        let mut needs = self.names(listed);
        let ops = self.block(0, 0, Some(&mut needs));
        self.skill.targets.extend(is_new.then(|| Target {
            name: self.source.name(name),
            needs,
            ops,
            handler: None,
        }));
        (self.target_is_open, self.text.is_running) = (true, false);
    }

    fn handler(&mut self, line: Line<'a>) {
        let ops = self.block(0, 0, None);
        self.text.is_running = false;
        match self.skill.targets.last_mut().filter(|target| self.target_is_open && target.handler.is_none()) {
            Some(target) => target.handler = Some(ops),
            None => {
                let cure = "put one `else:` directly after the ops of the target whose errors it handles";
                self.report(self.source.fault(line.text, "this `else:` has no target of its own", cure));
            }
        }
    }

    fn default(&mut self, label: &'a str, rest: &'a str) {
        (self.target_is_open, self.text.is_running) = (false, false);
        let mut names = self.names(rest).into_iter();
        let name = names.next().unwrap_or_else(|| {
            let fault = self.source.fault(label, "`default:` names no target", "write `default: NAME`");
            self.report(fault.under(NO_ENTRY_TARGET));
            self.source.spanned(label, String::new())
        });
        let first = self.skill.default.get_or_insert_with(|| name.clone());
        if let Some(second) = names.next().or(Some(name).filter(|name| name.value != first.value)) {
            let cure = "name one, and let it need the others: `all: first second`";
            self.report(Fault::new(Some(second.span), "a skill has one default target", cure));
        }
    }

    fn finish(mut self) -> Parsed {
        self.check_default();
        self.finish_template();
        let mut skill = Skill { header: self.headers.into_header(), ..self.skill };
        hand_commands_to_bash(&mut skill);
        let mut diagnostics: Vec<_> = self.faults.into_iter().flat_map(Fault::into_diagnostics).collect();
        diagnostics.sort_by_key(|diagnostic| diagnostic.span);
        Parsed { skill, diagnostics, labels: self.labels }
    }

    fn check_default(&mut self) {
        let unknown =
            |name: &&Name| !name.value.is_empty() && !self.target_names.contains(name.value.as_str());
        let Some(name) = self.skill.default.as_ref().filter(unknown) else { return };
        let targets = self.skill.targets.iter().map(|target| target.name.value.as_str());
        let cure = suggestion(&name.value, targets).unwrap_or_else(|| {
            "a target is a line `NAME:` at the margin, with ops indented beneath it".into()
        });
        self.report(Fault::new(Some(name.span), format!("there is no target {}", quoted(&name.value)), cure));
    }

    fn finish_template(&mut self) {
        if let Some(second) = self.text.after_targets.filter(|_| self.text.before_targets) {
            let cure = "keep the output text in one place, or make this a comment with `#`";
            self.report(self.source.fault(
                second,
                "there is output text both above and below a target",
                cure,
            ));
        }
        let mut written = self.text.lines.iter().filter(|line| !line.text.is_empty());
        let Some(first) = written.next() else { return };
        let last = written.next_back().unwrap_or(first);
        let span = Span { start: self.source.span(first.text).start, end: self.source.span(last.text).end };
        let text: String = self.text.lines.iter().flat_map(|line| [line.indent, line.text, "\n"]).collect();
        let mut templates = Templates::new(self.source, &self.source.text[span.range()]);
        self.skill.template = Some(templates.parse(text.trim_matches('\n').to_owned()));
    }
}

/// In a command for bash, `$(word)` is a reference only if the skill has such a variable or target.
fn hand_commands_to_bash(skill: &mut Skill) {
    if !skill.ops().any(|(_, op)| matches!(op.kind, OpKind::Shell(Shell::Unsafe(_)))) {
        return;
    }
    let targets = skill.targets.iter().map(|target| target.name.value.clone() + ".output");
    let known: HashSet<String> =
        skill.variables().chain(AMBIENT_VARIABLES).map(str::to_owned).chain(targets).collect();
    let mut pending: Vec<&mut Vec<Op>> = skill.targets.iter_mut().flat_map(Target::blocks_mut).collect();
    while let Some(block) = pending.pop() {
        for op in block {
            if let OpKind::Shell(Shell::Unsafe(command)) = &mut op.kind {
                for part in std::mem::take(&mut command.parts) {
                    match part {
                        Part::Reference(word)
                            if word.legacy
                                && !known.contains(&word.root)
                                && !known.contains(&word.dotted()) =>
                        {
                            push_text(&mut command.parts, &word.text);
                        }
                        other => other.push_onto(&mut command.parts),
                    }
                }
            }
            pending.extend(op.blocks_mut());
        }
    }
}
