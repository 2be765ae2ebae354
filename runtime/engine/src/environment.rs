//! The runtime's environment, split into secrets and what a child may see.

use std::cmp::Reverse;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

const SECRET_PREFIX: &str = "SKILLSCRIPT_SECRET_";

/// What is percent-encoded in the parts of a URL.
const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_QUERY: &AsciiSet = &IN_PATH.add(b'~').remove(b'*');

/// A secret this long is masked wherever it turns up. A shorter one could be part of an ordinary reading, so it is
/// masked only in what comes back from an op that was given it.
const UNMISTAKABLE_BYTES: usize = 8;
/// A secret this long is masked in text that no skill reads, and a credential if it is neither a word nor a number.
const UNLIKELY_BYTES: usize = 4;
/// What stands in for a credential.
const REMOVED: &str = "[removed]";

/// Environment variables, collected from pairs of name and value.
///
/// `SKILLSCRIPT_SECRET_NAME` is the value of `{{secret.NAME}}`. A `shell` child inherits neither those nor the
/// runtime's own tokens and passcode, and everything else.
#[derive(Clone, Default)]
pub struct Environment {
    /// The longest first, so that masking one never leaves a part of another.
    secrets: Vec<Secret>,
    inherited: Vec<(String, String)>,
}

#[derive(Clone)]
struct Secret {
    /// The name by which skills use it. A credential of the settings has none.
    name: Option<String>,
    value: String,
    /// The value as it may be quoted from a request: in JSON, in a URL's path or query, by a link's tap, or as it is.
    spellings: Vec<String>,
}

impl Secret {
    fn new(name: Option<&str>, value: String) -> Self {
        let quoted = Value::from(value.as_str()).to_string();
        let mut spellings = vec![
            quoted[1..quoted.len() - 1].to_owned(),
            utf8_percent_encode(&value, IN_PATH).to_string(),
            utf8_percent_encode(&value, IN_QUERY).to_string().replace("%20", "+"),
            value.as_bytes().escape_ascii().to_string().replace("\\\"", "\"").replace("\\'", "'"),
        ];
        spellings.retain(|spelling| *spelling != value);
        spellings.push(value.clone());
        Self { name: name.map(str::to_owned), value, spellings }
    }

    /// Whether it reads as a word or a number, as a device's reading does.
    fn is_plain(&self) -> bool {
        self.value.chars().all(char::is_alphabetic) || self.value.parse::<f64>().is_ok()
    }

    fn remove_from(&self, text: String, spelling: &str) -> String {
        let Some(name) = &self.name else {
            let is_distinct = self.value.len() >= UNMISTAKABLE_BYTES && !self.is_plain();
            return if is_distinct { text.replace(spelling, REMOVED) } else { remove_word(&text, spelling) };
        };
        text.replace(spelling, &format!("{{{{secret.{name}}}}}"))
    }
}

/// Removes `word` except where it is a part of a longer word or of a decimal number.
fn remove_word(text: &str, word: &str) -> String {
    fn joins(mut beside: impl Iterator<Item = char>) -> bool {
        match beside.next() {
            Some('.') => beside.next().is_some_and(|next| next.is_ascii_digit()),
            next => next.is_some_and(char::is_alphanumeric),
        }
    }
    let (mut kept, mut from) = (String::new(), 0);
    for (at, _) in text.match_indices(word) {
        let end = at + word.len();
        if !joins(text[..at].chars().rev()) && !joins(text[end..].chars()) {
            kept.extend([&text[from..at], REMOVED]);
            from = end;
        }
    }
    kept + &text[from..]
}

impl<Name: Into<String>, Text: Into<String>> FromIterator<(Name, Text)> for Environment {
    fn from_iter<I: IntoIterator<Item = (Name, Text)>>(variables: I) -> Self {
        let mut environment = Self::default();
        for (name, value) in variables {
            let (name, value): (String, String) = (name.into(), value.into());
            let is_credential = name.ends_with("_TOKEN") || name.ends_with("_PASSCODE");
            match name.strip_prefix(SECRET_PREFIX) {
                Some(_) if value.is_empty() => {}
                Some(secret) => environment.secrets.push(Secret::new(Some(secret), value)),
                None if name.starts_with("SKILLSCRIPT_") && is_credential => {}
                None => environment.inherited.push((name, value)),
            }
        }
        environment.secrets.sort_by_key(|secret| Reverse(secret.value.len()));
        environment
    }
}

impl Environment {
    /// Also masks these values, which no skill can name. One that is short and could be a reading, such as `open` or
    /// `1234`, is left alone. This takes no variable away from children: leave those out when collecting.
    #[must_use]
    pub fn with_credentials(mut self, values: impl IntoIterator<Item = String>) -> Self {
        for value in values {
            let decoded = percent_decode_str(&value).decode_utf8_lossy().into_owned();
            for value in [value, decoded] {
                let secret = Secret::new(None, value);
                let shortest = if secret.is_plain() { UNMISTAKABLE_BYTES } else { UNLIKELY_BYTES };
                if secret.value.len() >= shortest && self.secrets.iter().all(|it| it.value != secret.value) {
                    self.secrets.push(secret);
                }
            }
        }
        self.secrets.sort_by_key(|secret| Reverse(secret.value.len()));
        self
    }

    /// Masks secrets and credentials in text that is meant for people, such as a link's traffic.
    pub fn masked(&self, text: String) -> String {
        Mask(self.secrets.iter().filter(|secret| secret.value.len() >= UNLIKELY_BYTES).collect()).text(text)
    }

    pub(crate) fn secret(&self, name: &str) -> Option<&str> {
        self.secrets
            .iter()
            .find(|secret| secret.name.as_deref() == Some(name))
            .map(|secret| secret.value.as_str())
    }

    pub(crate) fn inherited(&self) -> impl Iterator<Item = (&str, &str)> {
        self.inherited.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// The mask for what comes back from an op that names the secrets `given`.
    pub(crate) fn mask(&self, given: &[String]) -> Mask<'_> {
        let at_risk = |secret: &&Secret| {
            secret.value.len() >= UNMISTAKABLE_BYTES
                || secret.name.as_ref().is_none_or(|name| given.contains(name))
        };
        Mask(self.secrets.iter().filter(at_risk).collect())
    }
}

/// Puts markers back in place of secrets.
pub(crate) struct Mask<'a>(Vec<&'a Secret>);

impl Mask<'_> {
    pub(crate) fn text(&self, mut text: String) -> String {
        for secret in &self.0 {
            for spelling in &secret.spellings {
                if text.contains(spelling) {
                    text = secret.remove_from(text, spelling);
                }
            }
        }
        text
    }

    pub(crate) fn json(&self, json: Value) -> Value {
        match json {
            _ if self.0.is_empty() => json,
            Value::String(text) => self.text(text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.json(item)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(key, field)| (self.text(key), self.json(field))).collect()
            }
            Value::Number(number) if self.0.iter().any(|secret| secret.value == number.to_string()) => {
                self.text(number.to_string()).into()
            }
            scalar => scalar,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_weak_credential_spoils_no_reading() {
        let weak = ["open", "1234", "12345678", "mosquitto", "pw4711"].map(str::to_owned);
        let environment = Environment::default().with_credentials(weak);
        let readings = "open 1234 0.12345678 123456789 mosquittos apw47110";
        assert_eq!(environment.mask(&[]).text(readings.to_owned()), readings);
        let leaks = "a=12345678, b:mosquitto@c pw4711.".to_owned();
        assert_eq!(environment.mask(&[]).text(leaks), "a=[removed], b:[removed]@c [removed].");
    }

    #[test]
    fn a_secret_is_masked_however_a_request_spelt_it() {
        let environment: Environment = [("SKILLSCRIPT_SECRET_K", "a \"b~*/\u{e9}")].into_iter().collect();
        for spelling in ["a \"b~*/\u{e9}", "a \\\"b~*/\u{e9}", "a%20%22b~%2A%2F%C3%A9", "a+%22b%7E*%2F%C3%A9"]
        {
            assert_eq!(environment.mask(&[]).text(format!("404 {spelling}")), "404 {{secret.K}}");
        }
    }
}
