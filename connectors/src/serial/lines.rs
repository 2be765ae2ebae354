//! Cuts a device's output into lines, in bounded memory.

/// One line that is not empty, without its ending.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Line {
    pub text: String,
    /// How many bytes the device had sent before this line.
    pub position: u64,
    /// The limit, if the line passed it, so that `text` is only its start.
    pub cut_at: Option<usize>,
    /// Whether it is nothing but the entry's `replyEnd`, such as a prompt.
    pub is_reply_end: bool,
}

/// A line is ended by CR, LF or both, or by the entry's `replyEnd`.
pub(super) struct Splitter {
    limit: usize,
    reply_end: Vec<u8>,
    line: Vec<u8>,
    line_position: u64,
    position: u64,
    /// The rest of a line that is too long must not pass for a line of its own.
    is_skipping: bool,
}

impl Splitter {
    pub(super) fn new(limit: usize, reply_end: &str) -> Self {
        // CR and LF end a line anyway.
        let reply_end =
            reply_end.rsplit(['\r', '\n']).find(|part| !part.is_empty()).unwrap_or_default().into();
        Self { limit, reply_end, line: Vec::new(), line_position: 0, position: 0, is_skipping: false }
    }

    pub(super) fn push(&mut self, byte: u8) -> Option<Line> {
        self.position += 1;
        if matches!(byte, b'\r' | b'\n') {
            return self.end_line();
        }
        self.line.push(byte);
        if !self.reply_end.is_empty() && self.line.ends_with(&self.reply_end) {
            let is_reply_end = self.line.len() == self.reply_end.len();
            if !is_reply_end {
                self.line.truncate(self.line.len() - self.reply_end.len());
            }
            return self.end_line().map(|line| Line { is_reply_end, ..line });
        }
        if self.line.len() <= self.limit {
            return None;
        }
        let start =
            self.line_of(&self.line[..self.limit]).map(|line| Line { cut_at: Some(self.limit), ..line });
        self.line.drain(..self.line.len().saturating_sub(self.reply_end.len()));
        self.is_skipping = true;
        start
    }

    pub(super) fn has_partial_line(&self) -> bool {
        !self.line.is_empty() || self.is_skipping
    }

    /// Ends the line here, as after a silence.
    pub(super) fn end_line(&mut self) -> Option<Line> {
        let line = self.line_of(&self.line);
        self.line.clear();
        (self.line_position, self.is_skipping) = (self.position, false);
        line
    }

    fn line_of(&self, bytes: &[u8]) -> Option<Line> {
        let (text, position) = (String::from_utf8_lossy(bytes).into_owned(), self.line_position);
        (!text.is_empty() && !self.is_skipping).then_some(Line {
            text,
            position,
            cut_at: None,
            is_reply_end: false,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn split(bytes: &[u8], limit: usize) -> Vec<(u64, String, bool)> {
        let mut splitter = Splitter::new(limit, "\u{3}");
        let lines = bytes.iter().filter_map(|byte| splitter.push(*byte));
        lines.map(|line| (line.position, line.text, line.cut_at.is_some())).collect()
    }

    #[test]
    fn any_ending_ends_a_line() {
        let lines =
            [(0, "a"), (3, "b"), (5, "\u{fffd}")].map(|(position, text)| (position, text.into(), false));
        assert_eq!(split(b"a\r\nb\r\xff\n\nunfinished", 16), lines);
    }

    #[test]
    fn s5_the_tail_of_a_long_line_is_no_line() {
        assert_eq!(split(b"12345OK\n1234\n", 4), [(0, "1234".into(), true), (8, "1234".into(), false)]);
    }

    #[test]
    fn a_reply_end_ends_a_line_even_one_that_is_too_long() {
        let lines = [(0, "a", false), (2, "1234", true), (12, "b", false)];
        assert_eq!(
            split(b"a\x03123456789\x03b\x03", 4),
            lines.map(|(at, text, is_cut)| (at, text.into(), is_cut))
        );
    }

    proptest! {
        #[test]
        fn every_line_is_what_the_device_sent_from_a_line_start(text in "[ab\r\n]{0,64}", limit in 1..8_usize) {
            for (position, line, is_too_long) in split(text.as_bytes(), limit) {
                let (before, rest) = text.split_at(position as usize);
                prop_assert!(before.is_empty() || before.ends_with(['\r', '\n']));
                prop_assert!(line.len() <= limit && rest.starts_with(&line));
                prop_assert_eq!(rest[line.len()..].starts_with(['\r', '\n']), !is_too_long);
            }
        }
    }
}
