//! The `# Key: value` lines.

use std::collections::{HashMap, HashSet};

use super::call::after_fallback;
use super::scan::{
    is_name, is_word_character, split_commas, take_group, take_label, take_name, take_while, unquote,
    without_comment,
};
use super::source::{Fault, Source};
use super::value::{string_content, time_limit, verbatim};
use crate::diagnostic::{listed, quoted};
use crate::parse_duration;
use crate::syntax::{
    Header, Output, OutputKind, Overlap, Remark, Requirement, SkillType, Status, Trigger, TriggerSource, Var,
    VarScope,
};

/// Every header, as it must be spelt.
pub(crate) const HEADER_KEYS: [&str; 19] = [
    "Autonomous",
    "Deadline",
    "Description",
    "Event-type",
    "Output",
    "Overlap",
    "Priority",
    "Repeat",
    "Requires",
    "Returns",
    "Revision",
    "Skill",
    "Status",
    "Tags",
    "Templates",
    "Timeout",
    "Triggers",
    "Type",
    "Vars",
];

/// The headers whose lines add up. Any other may have one value only.
const REPEATABLE: [&str; 4] = ["Output", "Requires", "Tags", "Triggers"];

/// The fields that the result of every child skill has, beside what it returns.
pub(crate) const RESULT_FIELDS: [&str; 8] = [
    "agent_delivery_receipts",
    "errors",
    "fallbacks",
    "final_vars",
    "outputs",
    "skill_name",
    "target_order",
    "transcript",
];

fn key_and_value(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.strip_prefix('#')?.split_once(':')?;
    Some((key.trim(), value.trim()))
}

fn known_key(written: &str) -> Option<&'static str> {
    HEADER_KEYS.into_iter().find(|key| key.eq_ignore_ascii_case(written))
}

/// Whether a signature leaves this line out.
pub(super) fn is_unsigned(line: &str) -> bool {
    matches!(key_and_value(line).and_then(|(key, _)| known_key(key)), Some("Status" | "Tags"))
}

/// Whether a line that stands where no header counts was meant as one. Among comments, only a limit with a
/// good value is taken so.
pub(super) fn misplaced_header(line: &str, among_comments: bool) -> bool {
    let Some((key, value)) = key_and_value(line) else { return false };
    match known_key(key) {
        Some("Deadline" | "Timeout") if parse_duration(value).is_ok() => true,
        key => key.is_some() && !among_comments,
    }
}

/// The headers read so far.
#[derive(Default)]
pub(super) struct Headers<'a> {
    header: Header,
    values: HashMap<&'static str, &'a str>,
}

impl<'a> Headers<'a> {
    pub(super) fn into_header(mut self) -> Header {
        let mut seen = HashSet::new();
        self.header.tags.retain(|tag| seen.insert(tag.clone()));
        self.header
    }

    /// Reads a line that starts with `#`, which may be a mere comment.
    pub(super) fn read(&mut self, source: Source<'a>, line: &'a str) -> Vec<Fault> {
        let (written, value) = key_and_value(line).unwrap_or_default();
        if written.eq_ignore_ascii_case("OnError") {
            let cure = "handle errors with `else:` after a target, or `(fallback: VALUE)` after an op";
            return vec![source.fault(written, "`# OnError:` is not a header, and handles nothing", cure)];
        }
        let Some(key) = known_key(written) else {
            self.header.remarks.extend(remark(source, line));
            return Vec::new();
        };
        if key != written {
            let message = format!("the header `{written}` is in the wrong case");
            return vec![source.fault(
                written,
                message,
                format!("write `# {key}:`, or reword it if it is a comment"),
            )];
        }
        if let Some(&earlier) = self.values.get(key).filter(|_| !REPEATABLE.contains(&key)) {
            let message = format!("`# {key}:` is repeated; it was already {}", quoted(earlier));
            let fault = source.fault(line, message, "keep one line, with everything on it");
            return if earlier == value || (key == "Status" && is_superseded(earlier, value)) {
                Vec::new()
            } else {
                vec![fault]
            };
        }
        self.values.insert(key, value);
        let mut reader = Reader { source, header: &mut self.header, key, declared: HashSet::new() };
        match entries(key, value) {
            Some(entries) => entries.into_iter().filter_map(|entry| reader.entry(entry).err()).collect(),
            None => reader.single(value).err().into_iter().collect(),
        }
    }
}

/// When the reference runtime signs a fenced skill, it puts the new status above the old one and keeps both.
fn is_superseded(first: &str, later: &str) -> bool {
    let later = later.to_ascii_lowercase();
    first.starts_with("Approved v3:") && (later == "draft" || later.starts_with("approved"))
}

/// A comment that has the shape of a header, or of a limit that lacks its colon.
fn remark(source: Source<'_>, line: &str) -> Option<Remark> {
    let text = line.trim_start_matches(['#', ' ']);
    let (key, value) = text.split_once([':', '：', '=']).or_else(|| text.split_once(' '))?;
    let (key, value) = (key.trim(), value.trim());
    let has_colon = text[key.len()..].trim_start().starts_with(':');
    (has_colon || parse_duration(value).is_ok())
        .then(|| Remark { key: source.name(key), value: value.to_owned() })
}

/// The entries of a header that is a list.
fn entries<'a>(key: &str, value: &'a str) -> Option<Vec<&'a str>> {
    let starts_with_label =
        |rest: &str| take_label(rest.trim_start()).is_some_and(|(_, rest)| !rest.starts_with("//"));
    let pieces = match key {
        "Returns" | "Tags" | "Templates" => value.split(',').collect(),
        "Requires" => vec![without_comment(value)],
        // A cron expression, a path and a default may all hold commas of their own.
        "Triggers" => split_commas(value, |_, rest| starts_with_label(rest)),
        "Output" => split_commas(value, |_, rest| starts_with_label(rest) || is_lone_name(rest)),
        "Vars" => declarations(value),
        _ => return None,
    };
    let is_entry = |entry: &&str| !entry.is_empty() && !entry.eq_ignore_ascii_case("(none)");
    Some(pieces.into_iter().map(str::trim).filter(is_entry).collect())
}

fn is_lone_name(text: &str) -> bool {
    take_name(text.trim_start(), "-")
        .is_some_and(|(_, rest)| rest.is_empty() || rest.trim_start().starts_with(','))
}

/// Cuts the value of `# Vars:` into declarations.
fn declarations(mut rest: &str) -> Vec<&str> {
    let mut declarations = Vec::new();
    while !rest.is_empty() {
        let (declaration, after) = rest.split_at(declaration_length(rest));
        declarations.push(declaration);
        rest = after.strip_prefix(',').unwrap_or(after);
    }
    declarations
}

/// A bare default goes on until the next `NAME=`, so that `SITE=Turin, Italy` is one variable.
fn declaration_length(text: &str) -> usize {
    let (name, rest) = take_while(text, |next| !matches!(next, ',' | '='));
    let Some(default) = rest.strip_prefix('=').map(str::trim_start) else { return name.len() };
    let after_enclosed = match default.chars().next() {
        Some(quote @ ('"' | '\'')) => default[1..].split_once(quote).map(|(_, rest)| rest),
        // A bracket that is never closed takes the rest of the line.
        Some('[' | '{') => Some(take_group(default).map_or(&default[default.len()..], |(_, rest)| rest)),
        _ => None,
    };
    let rest = after_enclosed.map_or(default, str::trim_start);
    let starts_declaration = |at: &usize| {
        let next = take_name(rest[at + 1..].trim_start(), "-");
        (*at == 0 && after_enclosed.is_some())
            || next.is_some_and(|(_, rest)| rest.trim_start().starts_with('='))
    };
    let end = rest.match_indices(',').map(|(at, _)| at).find(starts_declaration).unwrap_or(rest.len());
    text.len() - rest.len() + end
}

struct Reader<'a, 'h> {
    source: Source<'a>,
    header: &'h mut Header,
    key: &'static str,
    /// The variables that this line has declared so far.
    declared: HashSet<String>,
}

impl Reader<'_, '_> {
    fn single(&mut self, value: &str) -> Result<(), Fault> {
        let source = self.source;
        let limit = |what| time_limit(what, verbatim(source, value)).map(Some);
        match self.key {
            "Autonomous" => {
                self.header.autonomous = self.choice(value, &[("true", true), ("false", false)])?
            }
            "Deadline" => self.header.deadline = limit("the deadline")?,
            "Description" => self.header.description = Some(value.to_owned()),
            "Event-type" => self.header.event_type = (!value.is_empty()).then(|| source.name(value)),
            "Overlap" => {
                use Overlap::{Parallel, Queue, Restart, Skip};
                let choices =
                    [("skip", Skip), ("queue", Queue), ("restart", Restart), ("parallel", Parallel)];
                self.header.overlap = Some(self.choice(value, &choices)?);
            }
            "Priority" => self.header.priority = self.whole_number(value)?,
            "Repeat" => self.repeat(value)?,
            "Revision" => self.header.revision = Some(self.whole_number(value)?),
            "Skill" => {
                self.header.name = Some(source.name(value));
                source.check_reserved(value, "a skill")?;
            }
            "Status" => self.status(value)?,
            "Timeout" => self.header.timeout = limit("the timeout")?,
            _ => {
                let choices = [("procedural", SkillType::Procedural), ("data", SkillType::Data)];
                self.header.skill_type = self.choice(value, &choices)?;
            }
        }
        Ok(())
    }

    fn entry(&mut self, entry: &str) -> Result<(), Fault> {
        match self.key {
            "Output" => self.output(entry)?,
            "Requires" => self.requirement(entry)?,
            "Returns" => self.returned(entry)?,
            "Tags" => self.header.tags.push(entry.to_lowercase()),
            "Templates" => self.header.templates.push(self.source.name(entry)),
            "Triggers" => self.trigger(entry)?,
            _ => self.var(entry)?,
        }
        Ok(())
    }

    fn choice<T: Copy>(&self, word: &str, choices: &[(&str, T)]) -> Result<T, Fault> {
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
        chosen.map(|(_, choice)| *choice).ok_or_else(|| {
            let cure = format!("write one of {}", listed(choices.iter().map(|(name, _)| *name)));
            self.source.fault(word, format!("`# {}:` cannot be {}", self.key, quoted(word)), cure)
        })
    }

    fn whole_number<T: std::str::FromStr>(&self, value: &str) -> Result<T, Fault> {
        let message = || format!("`# {}:` cannot be {}", self.key, quoted(value));
        value.parse().map_err(|_| self.source.fault(value, message(), "write a whole number, such as `2`"))
    }

    /// The unit is required, because `# Repeat: 3` reads as "three times".
    fn repeat(&mut self, value: &str) -> Result<(), Fault> {
        let Some(gap) = parse_duration(value).ok().filter(|_| value.ends_with(char::is_alphabetic)) else {
            let cure = "write the time between two runs, with its unit, as in `# Repeat: 1s`; \
                        if this line is a comment, reword it";
            return Err(self.source.fault(value, format!("`# Repeat:` cannot be {}", quoted(value)), cure));
        };
        self.header.repeat = Some(self.source.spanned(value, gap));
        Ok(())
    }

    fn status(&mut self, value: &str) -> Result<(), Fault> {
        use Status::{Approved, Disabled, Draft};
        let (word, token) = take_while(value, |next| !next.is_whitespace());
        let status =
            self.choice(word, &[("Draft", Draft), ("Approved", Approved), ("Disabled", Disabled)])?;
        self.header.status = Some(self.source.spanned(word, status));
        match token.trim_start() {
            "" => {}
            token if status == Approved => self.header.approval_token = Some(token.to_owned()),
            token => {
                return Err(self.source.fault(token, "only `Approved` carries a signature", "remove this"));
            }
        }
        Ok(())
    }

    fn var(&mut self, entry: &str) -> Result<(), Fault> {
        let (name, default) = match entry.split_once('=') {
            Some((name, default)) => (name.trim_end(), Some(default.trim_start())),
            None => (entry, None),
        };
        let source = self.source;
        self.header
            .vars
            .push(Var { name: source.name(name), default: default.map(|text| unquote(text).to_owned()) });
        source.check_reserved(name, "a variable")?;
        source.check_quotes(default.unwrap_or_default())?;
        match default {
            _ if name.is_empty() => {
                Err(source.fault(entry, "this variable has no name", "write `NAME=default`"))
            }
            _ if !self.declared.insert(name.to_owned()) => {
                Err(source.fault(name, format!("{} is declared twice", quoted(name)), "keep one of the two"))
            }
            Some(text) if text.len() > 1 && text.ends_with(',') => {
                let cure = "drop the comma, or put the default in quotes to keep it";
                Err(source.fault(
                    &text[text.len() - 1..],
                    "this comma would become part of the default",
                    cure,
                ))
            }
            _ => Ok(()),
        }
    }

    fn returned(&mut self, name: &str) -> Result<(), Fault> {
        if name.contains('=') {
            let cure = "list names alone; defaults belong in `# Vars:`";
            return Err(self.source.fault(name, "a returned variable has no default", cure));
        }
        if RESULT_FIELDS.contains(&name) {
            let message = format!("`{name}` would hide the field of that name in the skill's result");
            return Err(self.source.fault(name, message, "rename the variable"));
        }
        self.header.returns.push(self.source.name(name));
        self.source.check_reserved(name, "a variable")
    }

    fn trigger(&mut self, entry: &str) -> Result<(), Fault> {
        let Some((kind, name)) = entry.split_once(':').filter(|(_, name)| !name.trim().is_empty()) else {
            let cure = "write `cron: 0 6 * * *` or `event: NAME`";
            return Err(self.source.fault(entry, format!("{} is not a trigger", quoted(entry)), cure));
        };
        let kinds = [TriggerSource::Cron, TriggerSource::Event].map(|kind| (kind.as_str(), kind));
        let kind = self.choice(kind.trim_end(), &kinds)?;
        let name = unquote(name.trim_end_matches(',').trim());
        self.header.triggers.push(Trigger { source: kind, name: self.source.name(name) });
        self.source.check_quotes(name)
    }

    fn output(&mut self, entry: &str) -> Result<(), Fault> {
        use OutputKind::{Agent, File, None as Nowhere, Template, Text};
        let (word, target) =
            entry.split_once(':').map_or((entry, None), |(word, target)| (word, Some(target.trim())));
        let kind = self.choice(
            word.trim_end(),
            &[Text, Agent, Template, File, Nowhere].map(|kind| (kind.as_str(), kind)),
        )?;
        let name = kind.as_str();
        let target = match (kind, target) {
            (Text | Nowhere, None) => None,
            (Text | Nowhere, Some(_)) => {
                return Err(self.source.fault(
                    entry,
                    format!("the output `{name}` has no target"),
                    format!("write `# Output: {name}`"),
                ));
            }
            (_, None | Some("")) => {
                return Err(self.source.fault(
                    entry,
                    format!("the output `{name}` needs a target"),
                    format!("write `# Output: {name}: NAME`"),
                ));
            }
            (_, Some(target)) => Some(verbatim(self.source, target)),
        };
        self.header.outputs.push(Output { kind, target, span: self.source.span(entry) });
        Ok(())
    }

    /// A `# Requires:` line that starts like none of its three forms is prose.
    fn requirement(&mut self, line: &str) -> Result<(), Fault> {
        let source = self.source;
        if let Some(scope) =
            [VarScope::User, VarScope::System].into_iter().find(|scope| line.starts_with(scope.as_str()))
        {
            let cure = format!("write `{}:KEY -> NAME`, and optionally `(fallback: VALUE)`", scope.as_str());
            let lookup = lookup(source, scope, &line[scope.as_str().len()..]);
            self.header
                .requires
                .push(lookup.ok_or_else(|| source.fault(line, "this lookup is malformed", cure))?);
            return Ok(());
        }
        let words = || line.split([' ', '\t', ',']).filter(|word| !word.is_empty());
        let is_well_formed = |word: &str| {
            let is_lower = !word.contains(char::is_uppercase);
            word.split_once('.')
                .is_some_and(|(kind, name)| is_name(kind) && is_name(name) && (kind == "secret" || is_lower))
        };
        match words().find(|word| !is_well_formed(word)) {
            Some(word) if line.starts_with("secret.") => {
                let cure = "write `secret.NAME`; a name is made of ASCII letters, digits and `_`";
                return Err(source.fault(word, format!("{} is not a secret", quoted(word)), cure));
            }
            Some(_) => {}
            None => words().for_each(|word| match word.strip_prefix("secret.") {
                Some(name) => self.header.secrets.push(source.name(name)),
                None => self.header.capabilities.push(source.name(word)),
            }),
        }
        Ok(())
    }
}

/// Reads `:KEY -> NAME (fallback: VALUE)`.
fn lookup(source: Source<'_>, scope: VarScope, text: &str) -> Option<Requirement> {
    let (key, rest) =
        text.strip_prefix(':').and_then(|text| text.split_once("->").or_else(|| text.split_once('→')))?;
    let key = Some(key.trim())
        .filter(|key| !key.is_empty() && key.chars().all(|next| is_word_character(next) || next == '-'))?;
    let (name, rest) = take_name(rest.trim_start(), "-")?;
    let fallback = match rest.trim_start() {
        "" => None,
        rest => {
            let raw = after_fallback(rest)?.strip_suffix(')')?.trim();
            source.check_quotes(raw).ok()?;
            Some(string_content(raw).unwrap_or_else(|| raw.to_owned()))
        }
    };
    Some(Requirement { scope, key: key.to_owned(), name: source.name(name), fallback })
}
