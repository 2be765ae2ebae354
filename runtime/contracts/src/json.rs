//! Holds JSON from outside to the limits before it is parsed. As a tree, `[0,0,0...]` takes forty times its length.

use serde::de::IgnoredAny;
use serde_json::Value;

/// The most levels that the JSON parser takes, for a reader that leaves `maxNestingDepth` to the engine.
pub const DEEPEST: usize = 127;

/// What each item of a list or an object counts for against `maxValueBytes`, as it does within a run.
const ITEM_BYTES: usize = 16;

/// About what each part of a tree takes in memory, beside its text.
const NODE_BYTES: usize = 80;
const OBJECT_BYTES: usize = 320;
const FIELD_BYTES: usize = 64;
const STRING_BYTES: usize = 32;

/// Why JSON was not parsed. The text continues a sentence that names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PastLimit {
    /// It has too many items for this many bytes.
    #[error("has more items than fit in maxValueBytes, which is {0}")]
    Items(usize),
    /// It has too many levels.
    #[error("is nested deeper than maxNestingDepth allows")]
    Depth,
}

fn opens_tree(text: &[u8]) -> bool {
    matches!(text.trim_ascii_start().first(), Some(b'[' | b'{'))
}

/// The part of `text` that a parser makes a tree of, before it meets what is not JSON. Of a log, that is a few bytes.
fn parsed_part(text: &[u8]) -> &[u8] {
    if !opens_tree(text) {
        return &[];
    }
    let Err(error) = serde_json::from_slice::<IgnoredAny>(text) else { return text };
    let lines_before = text.split_inclusive(|byte| *byte == b'\n').take(error.line().saturating_sub(1));
    text.get(..lines_before.map(<[u8]>::len).sum::<usize>() + error.column()).unwrap_or(text)
}

/// The `bytes` that are outside strings, with a quote for each string.
fn structure(mut bytes: impl Iterator<Item = u8>) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let byte = bytes.next()?;
        while byte == b'"'
            && let Some(quoted) = bytes.next().filter(|quoted| *quoted != b'"')
        {
            if quoted == b'\\' {
                bytes.next();
            }
        }
        Some(byte)
    })
}

/// About how much memory `text` would take once it is parsed, beyond its own length.
pub fn tree_bytes(text: &[u8]) -> usize {
    let bytes_of = |byte| match byte {
        b',' => NODE_BYTES,
        b'[' => 2 * NODE_BYTES,
        b'{' => OBJECT_BYTES,
        b':' => FIELD_BYTES,
        b'"' => STRING_BYTES,
        _ => 0,
    };
    structure(parsed_part(text).iter().copied()).map(bytes_of).fold(0, usize::saturating_add)
}

/// About how much memory `value` takes, as a tree or as JSON text, whichever is more.
pub fn value_bytes(value: &Value) -> usize {
    match value {
        Value::String(text) => text_bytes(text),
        Value::Array(items) => NODE_BYTES + items.iter().map(value_bytes).sum::<usize>(),
        Value::Object(fields) => OBJECT_BYTES + fields_bytes(fields),
        _ => NODE_BYTES,
    }
}

/// [`value_bytes`] for the fields of an object.
pub fn fields_bytes(fields: &serde_json::Map<String, Value>) -> usize {
    fields.iter().map(|(key, field)| FIELD_BYTES + key.len() + value_bytes(field)).sum()
}

/// [`value_bytes`] for a string. JSON spells most control characters with six bytes.
pub fn text_bytes(text: &str) -> usize {
    let escapes = text.bytes().filter(|byte| *byte < b' ' && *byte != b'\n').count();
    NODE_BYTES + STRING_BYTES + text.len() + 5 * escapes
}

/// Builds nothing. Text that opens no list or object passes.
pub fn check(text: &[u8], value_bytes: usize, most_levels: usize) -> Result<(), PastLimit> {
    let (mut items, mut depth, mut deepest) = (0, 0_usize, 0);
    let mut unread = if opens_tree(text) { text } else { &[] }.iter().copied();
    for byte in structure(&mut unread) {
        match byte {
            b',' => items += 1,
            b'[' | b'{' => (items, depth, deepest) = (items + 1, depth + 1, deepest.max(depth + 1)),
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if items > value_bytes / ITEM_BYTES {
            break;
        }
    }
    // A log may have many commas and open many brackets, and is still only text.
    let read = &text[..text.len() - unread.len()];
    if items > value_bytes / ITEM_BYTES && parsed_part(read).len() == read.len() {
        return Err(PastLimit::Items(value_bytes));
    }
    if deepest > most_levels && serde_json::from_slice::<IgnoredAny>(text).is_ok() {
        return Err(PastLimit::Depth);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_items_and_levels_of_json_count() {
        for (text, outcome) in [
            ("[1,2,3,4]", Ok(())),
            (" [1,2,3,4,5]", Err(PastLimit::Items(64))),
            (r#"["a,\",[[[,,,,"]"#, Ok(())),
            ("1,2,3,4,5,6", Ok(())),
            ("[[],[]]", Ok(())),
            ("[[[]]]", Err(PastLimit::Depth)),
            ("[0m[0m[0m", Ok(())),
        ] {
            assert_eq!(check(text.as_bytes(), 64, 2), outcome, "{text}");
        }
    }

    #[test]
    fn only_what_a_parser_would_build_is_counted() {
        for line in ["[2026-01-01 10:00:00] a, b: {c}\n", "[INFO] [a, b] ", "{\"a\": [1, 2]}\n"] {
            let log = line.repeat(1000);
            assert!(tree_bytes(log.as_bytes()) < 2000, "{line}");
            assert_eq!(check(log.as_bytes(), 1000, 8), Ok(()));
        }
        let cut_short = format!("[{}oops", "0,\n".repeat(1000));
        assert!(tree_bytes(cut_short.as_bytes()) > 1000 * NODE_BYTES);
    }

    #[test]
    fn the_parser_takes_all_that_passes() {
        let parses =
            |levels| serde_json::from_str::<serde_json::Value>(&("[".repeat(levels) + &"]".repeat(levels)));
        assert!(parses(DEEPEST).is_ok() && parses(DEEPEST + 1).is_err());
    }
}
