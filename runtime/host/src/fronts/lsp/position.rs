//! Between the parser's byte offsets and the protocol's positions, which count lines and UTF-16 code units.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skillrt_lang::syntax::Span;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    line: usize,
    character: usize,
}

/// A text, and where its lines start. A line ends with LF, CRLF or CR.
pub(super) struct LineIndex<'a> {
    text: &'a str,
    starts: Vec<usize>,
}

impl<'a> LineIndex<'a> {
    pub(super) fn of(text: &'a str) -> Self {
        let ends = text.match_indices(['\n', '\r']).filter(|(at, _)| !text[*at..].starts_with("\r\n"));
        Self { text, starts: std::iter::once(0).chain(ends.map(|(at, _)| at + 1)).collect() }
    }

    /// The line without its ending. One past the last is empty, at the end of the text.
    pub(super) fn line(&self, number: usize) -> Span {
        let start = self.starts.get(number).copied().unwrap_or(self.text.len());
        let end = self.text[start..].find(['\n', '\r']).map_or(self.text.len(), |length| start + length);
        Span { start, end }
    }

    /// A position past the end of its line is that end, and one inside a character is the character's start.
    pub(super) fn offset(&self, position: Position) -> usize {
        let (line, mut units) = (self.line(position.line), 0);
        let reaches = |(_, character): &(usize, char)| {
            units += character.len_utf16();
            units > position.character
        };
        self.text[line.range()].char_indices().find(reaches).map_or(line.end, |(at, _)| line.start + at)
    }

    pub(super) fn range(&self, span: Span) -> Value {
        json!({ "start": self.position(span.start), "end": self.position(span.end) })
    }

    fn position(&self, offset: usize) -> Position {
        let line = self.starts.partition_point(|start| *start <= offset) - 1;
        let before = &self.text[self.starts[line]..self.text.floor_char_boundary(offset)];
        Position { line, character: before.trim_end_matches('\r').encode_utf16().count() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "\u{feff}a\r\né🤖b\rc\nd";

    #[test]
    fn positions_count_utf16_units_under_every_line_ending() {
        let lines = LineIndex::of(TEXT);
        for (letter, line, character) in [('a', 0, 1), ('b', 1, 3), ('c', 2, 0), ('d', 3, 0)] {
            let (offset, position) = (TEXT.find(letter).unwrap(), Position { line, character });
            assert_eq!((lines.position(offset), lines.offset(position)), (position, offset));
        }
    }

    #[test]
    fn a_position_that_is_not_in_the_text_moves_to_the_nearest_that_is() {
        let offset = |line, character| LineIndex::of(TEXT).offset(Position { line, character });
        assert_eq!(offset(0, usize::MAX), TEXT.find('\r').unwrap());
        assert_eq!(offset(1, 2), TEXT.find('🤖').unwrap());
        assert_eq!(offset(usize::MAX, 0), TEXT.len());
    }
}
