//! Learns which replies are followed by a *spare line*: an acknowledgement that the entry does not expect.
//!
//! Marlin, for example, follows a position report with `ok`. That `ok` must not be taken for the next command's reply.

use std::collections::HashMap;

/// After this many replies without a spare line, a kind that was thought to have one has none.
const REPLIES_TO_UNLEARN: u32 = 3;

/// Replies that are taken to end in the same way.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum ReplyKind {
    /// What this tool answers when it succeeds.
    Answer(String),
    /// A line that fits the `error` of any tool.
    Refusal,
}

#[derive(Default)]
struct Record {
    has_spare_line: bool,
    /// How many replies in a row have had none.
    replies_without: u32,
}

#[derive(Default)]
pub(super) struct SpareLines(HashMap<ReplyKind, Record>);

impl SpareLines {
    /// Whether a spare line follows such a reply. `None` until one of them has been watched.
    pub(super) fn follows(&self, kind: &ReplyKind) -> Option<bool> {
        self.0.get(kind).map(|record| record.has_spare_line)
    }

    /// Returns whether that is news.
    pub(super) fn note_one(&mut self, kind: ReplyKind) -> bool {
        let before = self.0.insert(kind, Record { has_spare_line: true, replies_without: 0 });
        before.is_none_or(|record| !record.has_spare_line)
    }

    pub(super) fn note_none(&mut self, kind: ReplyKind) {
        let record = self.0.entry(kind).or_default();
        record.replies_without = record.replies_without.saturating_add(1);
        record.has_spare_line &= record.replies_without < REPLIES_TO_UNLEARN;
    }
}
