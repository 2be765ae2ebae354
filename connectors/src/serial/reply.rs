//! Which line answers a request, and what result it stands for.

use std::sync::Arc;

use regex_lite::{Captures, Regex};
use serde_json::{Map, Value};
use skillrt_contracts::connector::ConnectorError;

use super::lines::Line;
use crate::device::Awaits;
use crate::device::tap::escape;
use crate::entry::config::Pattern;

/// One line of a reply.
#[derive(Clone)]
pub(crate) struct ReplyPattern {
    pub expect: Pattern,
    pub error: Option<Pattern>,
    /// What to tell the operator after a line that fits `error`.
    pub error_hint: Option<Arc<str>>,
    /// The lines of the request that would pass for this reply if the device echoed them.
    pub echoes: Vec<String>,
}

/// Makes `awaits` skip the echo of `request`, which a console sends before it has done anything.
///
/// Some devices do confirm a command by repeating it. A pattern that fits a command from its start is taken to mean that.
pub(super) fn without_echo(
    awaits: Awaits<ReplyPattern>,
    request: &[u8],
    is_read: bool,
) -> Awaits<ReplyPattern> {
    let Awaits::Patterns(replies) = awaits else { return awaits };
    let request = String::from_utf8_lossy(request);
    let guarded = |reply: &ReplyPattern| {
        let misleads = |line: &&str| {
            let mut patterns = reply.error.iter().chain([&reply.expect]);
            patterns.any(|pattern| pattern.find(line).is_some_and(|found| is_read || found.start() > 0))
        };
        let lines = request.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty());
        ReplyPattern { echoes: lines.filter(misleads).map(str::to_owned).collect(), ..reply.clone() }
    };
    Awaits::Patterns(replies.iter().map(guarded).collect())
}

impl PartialEq for ReplyPattern {
    fn eq(&self, other: &Self) -> bool {
        self.expect.as_str() == other.expect.as_str()
    }
}

impl ReplyPattern {
    /// What `line` means as an answer to a request that was sent at `position`, or `None` if it is not one.
    pub(super) fn judge(&self, line: &Line, position: u64) -> Option<Result<(), ConnectorError>> {
        if self.echoes.iter().any(|echo| echo == line.text.trim_start_matches('>').trim()) {
            return None;
        }
        if self.error.as_ref().is_some_and(|error| line.find(error, position).is_some()) {
            let hint = self.error_hint.as_ref().map(|hint| format!("; {hint}")).unwrap_or_default();
            return Some(Err(ConnectorError::Rejected(format!(
                "the device answered \"{}\"{hint}",
                line.escaped()
            ))));
        }
        line.find(&self.expect, position)?;
        Some(
            line.cut_at.map_or(Ok(()), |limit| Err(ConnectorError::Unanswered(too_long("the reply", limit)))),
        )
    }
}

impl Line {
    /// Matches the line, or else the line less a prompt that the last answer has left at its start. A match that
    /// begins before `position` in the input is none.
    pub(super) fn find(&self, pattern: &Regex, position: u64) -> Option<(&str, Captures<'_>)> {
        // Only a pattern that spells a prompt out is waiting for one.
        if self.is_reply_end && !pattern.as_str().contains(self.text.trim()) {
            return None;
        }
        let after_prompt = self.text.strip_prefix('>').map(|rest| rest.trim_start_matches(['>', ' ']));
        [self.text.as_str()].into_iter().chain(after_prompt).find_map(|text| {
            let groups = pattern.captures(text)?;
            let before = &self.text[..self.text.len() - text.len() + groups.get(0)?.start()];
            (self.position + before.chars().count() as u64 >= position).then_some((text, groups))
        })
    }

    pub(super) fn escaped(&self) -> String {
        escape(self.text.as_bytes())
    }
}

/// The named groups of all the lines, or the lines themselves if the patterns name none.
pub(super) fn result(replies: &[ReplyPattern], lines: &[Line]) -> Result<Value, ConnectorError> {
    let (mut fields, mut texts) = (Map::new(), Vec::new());
    for (reply, line) in replies.iter().zip(lines) {
        reply.judge(line, 0).transpose()?;
        let Some((text, groups)) = line.find(&reply.expect, 0) else { continue };
        let names = reply.expect.capture_names().flatten();
        fields.extend(names.filter_map(|name| Some((name.to_owned(), groups.name(name)?.as_str().into()))));
        texts.push(text);
    }
    Ok(if field_names(replies).is_empty() { texts.join("\n").into() } else { fields.into() })
}

pub(super) fn field_names(replies: &[ReplyPattern]) -> Vec<String> {
    replies.iter().flat_map(|reply| reply.expect.capture_names().flatten()).map(str::to_owned).collect()
}

pub(super) fn too_long(what: &str, limit: usize) -> String {
    format!("{what} is longer than the limit of {limit} bytes for a serial line (maxSerialLineBytes)")
}
