//! Text as people save it. Editors on Windows put a byte-order mark before UTF-8, which no parser here expects.

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// `text` without the byte-order mark at its start, if it has one.
pub fn strip_bom(text: &str) -> &str {
    text.trim_start_matches(BYTE_ORDER_MARK)
}

/// As [`strip_bom`], for text that has not been decoded yet, such as a payload.
pub fn strip_bom_bytes(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(bytes)
}
