//! Values to and from JSON. Reading stops at a limit, before the memory is spent.

use std::{fmt, io};

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};

use super::value::{ITEM_BYTES, whole};
use super::{EvalError, Value, ValueLimits};

impl Value {
    /// Parses JSON text. The outer error is a limit; the inner one says why the text is not JSON.
    pub fn parse(text: &str, limits: ValueLimits) -> Result<serde_json::Result<Self>, EvalError> {
        let mut parser = serde_json::Deserializer::from_str(text);
        Ok(read(&mut parser, limits)?.and_then(|value| parser.end().map(|()| value)))
    }

    /// Takes in JSON from outside the run.
    pub fn from_json(json: serde_json::Value, limits: ValueLimits) -> Result<Self, EvalError> {
        Ok(read(json, limits)?.expect("only a limit can refuse a JSON tree"))
    }

    /// The value as JSON, for a connector or a result. A placeholder is an empty object.
    pub fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(self).expect("every value is JSON")
    }
}

/// Whether `text` is JSON of any kind.
pub(super) fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// The list that `value` is, or that its text spells in JSON.
pub(super) fn list_in(value: &Value, limits: ValueLimits) -> Result<Option<Value>, EvalError> {
    match value {
        Value::List(_) => Ok(Some(value.clone())),
        _ => list_text(value).map_or(Ok(None), |text| Ok(Value::parse(text, limits)?.ok())),
    }
}

/// The text of `value`, if [`list_in`] would parse it.
pub(super) fn list_text(value: &Value) -> Option<&str> {
    match value {
        Value::Text(text) if text.trim_start().starts_with('[') => Some(text),
        _ => None,
    }
}

/// Prints JSON with numbers as JavaScript writes them.
pub(super) fn print(value: &(impl Serialize + ?Sized)) -> String {
    struct JavaScriptNumbers;
    impl serde_json::ser::Formatter for JavaScriptNumbers {
        fn write_f64<W: io::Write + ?Sized>(&mut self, out: &mut W, number: f64) -> io::Result<()> {
            out.write_all(ryu_js::Buffer::new().format(number).as_bytes())
        }
    }
    let mut printer = serde_json::Serializer::with_formatter(Vec::new(), JavaScriptNumbers);
    value.serialize(&mut printer).expect("every value is JSON");
    String::from_utf8(printer.into_inner()).expect("JSON is UTF-8")
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            Self::Number(number) => match whole(*number) {
                Some(whole) => serializer.serialize_i64(whole),
                None => serializer.serialize_f64(*number),
            },
            Self::Long(number) => serializer.serialize_f64(**number as f64),
            Self::Text(text) => serializer.serialize_str(text),
            Self::List(list) => list.items.serialize(serializer),
            Self::Object(object) => object.items.serialize(serializer),
            Self::Placeholder(_) => serializer.collect_map(None::<(&str, Self)>),
        }
    }
}

fn read<'de, D: Deserializer<'de>>(
    json: D,
    limits: ValueLimits,
) -> Result<Result<Value, D::Error>, EvalError> {
    let mut reader = Reader { limits, size: 0, depth: 0, refusal: None };
    let value = (&mut reader).deserialize(json);
    reader.refusal.map_or(Ok(value), Err)
}

struct Reader {
    limits: ValueLimits,
    size: usize,
    depth: usize,
    refusal: Option<EvalError>,
}

impl Reader {
    fn refuse<E: de::Error>(&mut self, refusal: EvalError) -> E {
        E::custom(self.refusal.insert(refusal))
    }

    fn grow<E: de::Error>(&mut self, bytes: usize) -> Result<(), E> {
        self.size += bytes;
        self.limits.check_size(self.size).map_err(|refusal| self.refuse(refusal))
    }

    /// Reads the items of a container, one level down.
    fn items<T, E: de::Error>(
        &mut self,
        mut next: impl FnMut(&mut Self) -> Result<Option<T>, E>,
    ) -> Result<Vec<T>, E> {
        if self.depth == self.limits.nesting {
            return Err(self.refuse(EvalError::TooDeep(self.depth)));
        }
        self.depth += 1;
        let mut items = Vec::new();
        while let Some(item) = next(self)? {
            self.grow(ITEM_BYTES)?;
            items.push(item);
        }
        self.depth -= 1;
        Ok(items)
    }
}

impl<'de> DeserializeSeed<'de> for &mut Reader {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Value, D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Reader {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(Value::Bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::whole_number(number.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(Value::whole_number(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Number(number))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.grow(text.len()).map(|()| text.into())
    }

    fn visit_string<E: de::Error>(self, text: String) -> Result<Value, E> {
        self.grow(text.len()).map(|()| text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        self.items(|reader| list.next_element_seed(reader)).map(Value::list)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Value, A::Error> {
        let fields = self.items(|reader| {
            let Some(key) = object.next_key::<String>()? else { return Ok(None) };
            reader.grow(key.len())?;
            Ok(Some((key, object.next_value_seed(reader)?)))
        });
        fields.map(Value::object)
    }
}
