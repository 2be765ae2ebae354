//! What plain text means where the language wants a number, a list or a tool's argument.

use super::value::ITEM_BYTES;
use super::{EvalError, Value, ValueLimits};

/// White space as JavaScript counts it.
pub(super) fn is_space(character: char) -> bool {
    character == '\u{feff}' || (character.is_whitespace() && character != '\u{85}')
}

#[inline]
pub(super) fn trim(text: &str) -> &str {
    let is_plain = |end: Option<&u8>| end.is_some_and(u8::is_ascii_graphic);
    let bytes = text.as_bytes();
    if is_plain(bytes.first()) && is_plain(bytes.last()) { text } else { text.trim_matches(is_space) }
}

/// The finite number that `text` spells: decimal, or whole with the prefix `0x`, `0o` or `0b`.
///
/// Scales print the sign apart from the digits, as in `-   12.5`.
pub(super) fn number(text: &str) -> Option<f64> {
    let text = trim(text);
    let radix = match text.as_bytes() {
        [b'0', b'x' | b'X', first, ..] if *first != b'+' => 16,
        [b'0', b'o' | b'O', first, ..] if *first != b'+' => 8,
        [b'0', b'b' | b'B', first, ..] if *first != b'+' => 2,
        [sign @ (b'-' | b'+'), b' ', ..] => {
            let digits = Some(text[1..].trim_start()).filter(|digits| !digits.starts_with(['-', '+']))?;
            let size = digits.parse().ok().filter(|size: &f64| size.is_finite())?;
            return Some(if *sign == b'-' { -size } else { size });
        }
        _ => return text.parse().ok().filter(|number: &f64| number.is_finite()),
    };
    u128::from_str_radix(&text[2..], radix).ok().map(|whole| whole as f64)
}

impl Value {
    /// What an input, a default or a `$set` binds for `text`: a list if it reads `[a, b]`, and else the text.
    pub fn from_literal(text: &str, limits: ValueLimits) -> Result<Self, EvalError> {
        Ok(list(text, limits)?.unwrap_or_else(|| text.into()))
    }
}

/// The list that `[a, "b", {"c": 1}]` spells. Elements are text, unless they are JSON lists or objects.
#[inline]
pub(super) fn list(text: &str, limits: ValueLimits) -> Result<Option<Value>, EvalError> {
    let inside = trim(text).strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    inside.map_or(Ok(None), |inside| Ok(elements(inside, limits)?.map(|list| list.spelt(text))))
}

fn elements(mut rest: &str, limits: ValueLimits) -> Result<Option<Value>, EvalError> {
    let (mut items, mut size) = (Vec::new(), 0);
    if trim(rest).is_empty() {
        return Ok(Some(Value::list(items)));
    }
    loop {
        let Some(end) = element_end(rest) else { return Ok(None) };
        let item = element(trim(&rest[..end]), limits)?;
        size += ITEM_BYTES + item.size();
        limits.check_size(size)?;
        items.push(item);
        match rest.get(end + 1..) {
            Some(after_comma) => rest = after_comma,
            None => return Ok(Some(Value::list(items))),
        }
    }
}

/// Where the first element ends: at a comma outside quotes and brackets, or with the text.
///
/// `None` means that a bracket closes too early, as in `[warn] disk [sda]`, which is no list.
fn element_end(text: &str) -> Option<usize> {
    let (mut depth, mut quote, mut may_quote) = (0_usize, None, true);
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (quote, byte) {
            (Some(b'"'), b'\\') => drop(bytes.next()),
            (Some(open), _) if byte == open => quote = None,
            (Some(_), _) => {}
            (None, b'"' | b'\'') if may_quote => quote = Some(byte),
            (None, b'[' | b'{') => depth += 1,
            (None, b']') => depth = depth.checked_sub(1)?,
            (None, b'}') => depth = depth.saturating_sub(1),
            (None, b',') if depth == 0 => return Some(at),
            _ => {}
        }
        // An apostrophe inside a word opens no quotation.
        may_quote = matches!(byte, b'[' | b'{' | b',' | b':') || (may_quote && byte.is_ascii_whitespace());
    }
    Some(text.len())
}

fn element(text: &str, limits: ValueLimits) -> Result<Value, EvalError> {
    if text.starts_with(['[', '{', '"'])
        && let Ok(value) = Value::parse(text, limits)?
    {
        return Ok(value);
    }
    let quoted = ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    Ok(quoted.unwrap_or(text).into())
}

/// What a tool gets for an argument that was written without quotes.
pub(crate) fn bare_argument(text: &str, limits: ValueLimits) -> Result<Value, EvalError> {
    let text = text.trim_end_matches(is_space);
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let is_decimal = unsigned
        .splitn(2, '.')
        .all(|digits| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()));
    match text {
        "true" | "false" => Ok(Value::Bool(text == "true")),
        "null" => Ok(Value::Null),
        _ if is_decimal => Ok(number(text).map_or_else(|| text.into(), Value::Number)),
        _ => element(text, limits),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_finite_and_never_blank() {
        for (text, value) in
            [("1e3", 1000.0), ("0x10", 16.0), (" 7\n", 7.0), (".5", 0.5), ("+5.", 5.0), ("0b11", 3.0)]
        {
            assert_eq!(number(text), Some(value), "{text}");
        }
        for text in ["", " ", "12mm", "1,5", "inf", "NaN", "1e999", "0x", "0x+1", "-0x1", "1_000"] {
            assert_eq!(number(text), None, "{text}");
        }
    }

    #[test]
    fn a_list_splits_only_between_its_elements() {
        for (text, json) in [
            ("[ ]", "[]"),
            ("[a, 'b', \"c\", 1.50,]", r#"["a","b","c","1.50",""]"#),
            (r#"["a,b", 'c,]', "\"é"]"#, r#"["a,b","c,]","\"é"]"#),
            (r#"[{"x": 1, "y": "}"}, [2, 3]]"#, r#"[{"x":1,"y":"}"},[2,3]]"#),
            ("[it's, Bob's]", r#"["it's","Bob's"]"#),
            ("[warn] disk [sda]", r#""[warn] disk [sda]""#),
        ] {
            assert_eq!(
                Value::from_literal(text, ValueLimits::default()).unwrap().to_json().to_string(),
                json
            );
        }
    }
}
