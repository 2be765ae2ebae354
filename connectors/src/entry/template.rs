//! Text with `{name}` where an argument goes. Any other brace stands for itself, so JSON needs no escaping.

use serde::Deserialize;
use serde_json::Value;
use skillrt_contracts::connector::{Args, ConnectorError};

use crate::entry::config::KeyError;

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "String")]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema), schemars(with = "String"))]
pub(crate) struct Template(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Slot(String),
}

impl From<String> for Template {
    fn from(source: String) -> Self {
        let is_name = |name: &str| {
            name.starts_with(|first: char| first.is_alphabetic() || first == '_')
                && name.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter))
        };
        let mut pieces = source.split('{');
        let mut parts = vec![Part::Text(pieces.next().unwrap_or_default().to_owned())];
        for piece in pieces {
            match piece.split_once('}').filter(|(name, _)| is_name(name)) {
                Some((name, rest)) => {
                    parts.extend([Part::Slot(name.to_owned()), Part::Text(rest.to_owned())])
                }
                None => parts.push(Part::Text(format!("{{{piece}"))),
            }
        }
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        Self(parts)
    }
}

impl Template {
    /// The names between braces.
    pub(crate) fn slots(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| if let Part::Slot(name) = part { Some(name.as_str()) } else { None })
    }

    /// The name, if the template is one slot and nothing else.
    pub(crate) fn sole_slot(&self) -> Option<&str> {
        self.slots().next().filter(|_| self.0.len() == 1)
    }

    /// The text with `filler` in each slot.
    pub(crate) fn filled_with(&self, filler: &str) -> String {
        self.0.iter().map(|part| if let Part::Text(text) = part { text } else { filler }).collect()
    }

    /// Refuses a slot that no argument would fill.
    pub(crate) fn check(&self, is_declared: impl Fn(&str) -> bool) -> Result<(), KeyError> {
        match self.slots().find(|name| !is_declared(name)) {
            Some(name) => Err(KeyError::new(
                &[],
                format!("nothing fills {{{name}}}"),
                "only a tool takes arguments, and it declares them in `args`",
            )),
            None => Ok(()),
        }
    }

    /// Fills the slots. An argument may hold no control character and nothing `reserved` (S11).
    ///
    /// If the template has a double quote, an argument may hold none, nor a backslash, so it cannot leave them.
    pub(crate) fn render(
        &self,
        args: &Args,
        reserved: impl Fn(char) -> bool,
    ) -> Result<String, ConnectorError> {
        let has_quotes = self.0.iter().any(|part| matches!(part, Part::Text(text) if text.contains('"')));
        let is_barred = |letter: &char| match letter {
            '\u{2028}' | '\u{2029}' => true,
            '"' | '\\' if has_quotes => true,
            _ => letter.is_control() || reserved(*letter),
        };
        let fill = |name: &String| {
            let text = plain_text(args.get(name).unwrap_or(&Value::Null));
            match text.chars().find(is_barred) {
                Some(barred) => Err(ConnectorError::Invalid(format!(
                    "argument `{name}` holds {barred:?}, which the device could act on; remove it"
                ))),
                None => Ok(text),
            }
        };
        let render = |part: &Part| match part {
            Part::Text(text) => Ok(text.clone()),
            Part::Slot(name) => fill(name),
        };
        self.0.iter().map(render).collect()
    }
}

/// A number never has an exponent: few devices read one, and in G-code `E` starts another word.
fn plain_text(value: &Value) -> String {
    match (value, value.as_f64()) {
        (Value::String(text), _) => text.clone(),
        (Value::Number(number), Some(float)) if number.is_f64() => float.to_string(),
        _ => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(template: &str, value: Value) -> Option<String> {
        let args = Args::from_iter([("x".to_owned(), value)]);
        Template::from(template.to_owned()).render(&args, |letter| letter == '!').ok()
    }

    #[test]
    fn only_a_name_between_braces_is_a_slot() {
        assert_eq!(render(r#"{"v":{x},"w":{}}{"#, json!(1)).unwrap(), r#"{"v":1,"w":{}}{"#);
    }

    #[test]
    fn a_number_is_written_without_an_exponent() {
        assert_eq!(render("X{x}", json!(1e-7)).unwrap(), "X0.0000001");
    }

    #[test]
    fn s11_an_argument_stays_data() {
        assert_eq!(render("SAY {x}", json!("{x} \"é\"")).unwrap(), "SAY {x} \"é\"");
        for text in ["a\nb", "a\r", "\u{18}", "\0", "\u{7f}", "\u{85}", "\u{2028}", "go!"] {
            assert_eq!(render("SAY {x}", json!(text)), None, "{text:?}");
        }
        assert_eq!(render(r#"{"say":"{x}"}"#, json!(r#"","speed":"9"#)), None);
    }
}
