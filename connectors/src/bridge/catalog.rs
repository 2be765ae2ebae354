//! The tools and sensors that a device announced, inside the operator's limits.

use firmware_bridge::message::{Param, Values};
use indexmap::IndexMap;
use serde_json::Value;
use skillrt_contracts::connector::{Args, ConnectorError};

use super::config::{Range, ToolLimits};
use crate::device::link::LinkError;
use crate::entry::args::{ArgSchemas, Kind, Schema};
use crate::entry::class;
use crate::entry::config::quoted;

#[derive(Debug, Default)]
pub(super) struct Catalog {
    items: IndexMap<String, (String, Item)>,
}

#[derive(Debug)]
pub(super) enum Item {
    Tool(Tool),
    Sensor(Sensor),
}

#[derive(Debug)]
pub(super) struct Tool {
    /// Its place among the device's tools.
    pub number: u8,
    args: ArgSchemas,
}

#[derive(Debug)]
pub(super) struct Sensor {
    /// Its place among the device's sensors.
    pub number: u8,
    fields: Vec<String>,
}

impl Catalog {
    pub(super) fn add_tool(
        &mut self,
        name: &str,
        about: &str,
        params: &[Param<'_>],
    ) -> Result<(), LinkError> {
        check_names(params.iter().map(|param| param.name))?;
        let args = ArgSchemas(params.iter().map(|param| (param.name.to_owned(), schema(param))).collect());
        args.check().map_err(|it| {
            LinkError::Mismatch(format!("the firmware's {name:?}, {}: {it}", it.path.join(".")))
        })?;
        let number = self.count(|item| matches!(item, Item::Tool(_)));
        self.add(name, about, Item::Tool(Tool { number, args }))
    }

    pub(super) fn add_sensor(&mut self, name: &str, about: &str, fields: &[&str]) -> Result<(), LinkError> {
        check_names(fields.iter().copied())?;
        let number = self.count(|item| matches!(item, Item::Sensor(_)));
        let fields = fields.iter().map(|&field| field.to_owned()).collect();
        self.add(name, about, Item::Sensor(Sensor { number, fields }))
    }

    fn add(&mut self, name: &str, about: &str, item: Item) -> Result<(), LinkError> {
        check_names(self.items.keys().map(String::as_str).chain(["stop", name]))?;
        self.items.insert(name.to_owned(), (about.to_owned(), item));
        Ok(())
    }

    fn count(&self, kind: impl Fn(&Item) -> bool) -> u8 {
        self.items.values().filter(|(_, item)| kind(item)).count() as u8
    }

    /// Applies the operator's limits. One that names nothing may be misspelt, so it is an error (S10).
    pub(super) fn tighten(&mut self, limits: &IndexMap<String, ToolLimits>) -> Result<(), LinkError> {
        for (name, limits) in limits {
            let known = quoted(self.items.keys().map(String::as_str));
            let Some((_, Item::Tool(tool))) = self.items.get_mut(name) else {
                return Err(LinkError::Mismatch(format!(
                    "`tools.{name}` limits no tool; the firmware announces {known}"
                )));
            };
            for (arg, range) in &limits.args {
                let known = quoted(tool.args.0.keys().map(String::as_str));
                let unknown = || {
                    LinkError::Mismatch(format!(
                        "`tools.{name}.args.{arg}` limits no argument; the tool takes {known}"
                    ))
                };
                narrow(tool.args.0.get_mut(arg).ok_or_else(unknown)?, range);
            }
            tool.args.check().map_err(|error| {
                LinkError::Mismatch(format!(
                    "`tools.{name}.{}` conflicts with the firmware's: {error}",
                    error.path.join(".")
                ))
            })?;
        }
        Ok(())
    }

    pub(super) fn find(&self, name: &str) -> Result<&Item, ConnectorError> {
        self.items.get(name).map(|(_, item)| item).ok_or_else(|| {
            let known = quoted(self.items.keys().map(String::as_str).chain(["stop"]));
            ConnectorError::Invalid(format!("unknown tool; this device has {known}"))
        })
    }

    pub(super) fn describe(&self) -> Vec<class::ToolInfo> {
        let describe = |(name, (about, item)): (&String, &(String, Item))| match item {
            Item::Tool(tool) => tool.args.describe(name, Some(about), false).into(),
            Item::Sensor(sensor) => class::ToolInfo {
                fields: Some(sensor.fields.clone()),
                ..ArgSchemas::default().describe(name, Some(about), true).into()
            },
        };
        self.items.iter().map(describe).collect()
    }
}

impl Tool {
    pub(super) fn encode(&self, given: &Args) -> Result<Values, ConnectorError> {
        Ok(self.args.accept(given)?.values().filter_map(Value::as_f64).map(|arg| arg as f32).collect())
    }
}

impl Sensor {
    pub(super) fn check(&self, given: &Args) -> Result<(), ConnectorError> {
        ArgSchemas::default().accept(given).map(drop)
    }

    /// A field that is missing, or is not a number, is null, and so satisfies no comparison.
    pub(super) fn reading(&self, values: &[f32]) -> Value {
        let value = |place: usize| values.get(place).map_or(Value::Null, |&value| to_json(value));
        self.fields.iter().enumerate().map(|(place, field)| (field.as_str(), value(place))).collect()
    }
}

/// Names from a device reach skills and messages, so each must be a plain word, used once.
fn check_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<(), LinkError> {
    let mut seen = Vec::new();
    for name in names {
        let is_word = !name.is_empty() && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_');
        if !is_word || seen.contains(&name) {
            return Err(LinkError::Mismatch(format!(
                "the firmware announces {name:?}, which is taken or not a plain word; rename it"
            )));
        }
        seen.push(name);
    }
    Ok(())
}

fn schema(param: &Param<'_>) -> Schema {
    Schema {
        kind: if param.integer { Kind::Integer } else { Kind::Number },
        minimum: to_json(param.minimum).as_f64(),
        maximum: to_json(param.maximum).as_f64(),
        default: param.default.map(to_json),
        ..Schema::default()
    }
}

fn narrow(schema: &mut Schema, range: &Range) {
    schema.minimum = schema.minimum.into_iter().chain(range.minimum).reduce(f64::max);
    schema.maximum = schema.maximum.into_iter().chain(range.maximum).reduce(f64::min);
    if range.kind == Kind::Integer {
        schema.kind = Kind::Integer;
    }
}

/// Goes by way of the shortest decimal, so that the device's 0.3 is 0.3 and not 0.30000001192092896.
fn to_json(value: f32) -> Value {
    value.to_string().parse().unwrap_or(Value::Null)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SPEED: Param = Param { name: "speed", minimum: -0.3, maximum: 0.3, integer: false, default: None };

    fn catalog(limits: Value) -> Result<Catalog, LinkError> {
        let mut catalog = Catalog::default();
        catalog.add_tool("drive", "", &[SPEED])?;
        catalog.add_sensor("load", "", &["kg", "volts", "amps"])?;
        catalog.tighten(&serde_json::from_value(limits).unwrap()).map(|()| catalog)
    }

    fn drive(catalog: &Catalog, speed: f64) -> Option<f32> {
        let Ok(Item::Tool(tool)) = catalog.find("drive") else { panic!("drive is a tool") };
        tool.encode(json!({ "speed": speed }).as_object().unwrap()).ok().map(|values| values[0])
    }

    #[test]
    fn s11_the_operator_can_narrow_a_limit_but_not_widen_it() {
        let catalog =
            catalog(json!({ "drive": { "args": { "speed": { "minimum": -9, "maximum": 0.2 } } } })).unwrap();
        assert_eq!(
            [-0.31, -0.3, 0.2, 0.21].map(|speed| drive(&catalog, speed)),
            [None, Some(-0.3), Some(0.2), None]
        );
    }

    #[test]
    fn s10_a_limit_that_applies_to_nothing_is_refused() {
        for (limits, expected) in [
            (json!({ "driev": { "args": {} } }), "`tools.driev` limits no tool"),
            (json!({ "load": { "args": {} } }), "`tools.load` limits no tool"),
            (json!({ "drive": { "args": { "sped": {} } } }), "the tool takes `speed`"),
            (json!({ "drive": { "args": { "speed": { "minimum": 1 } } } }), "conflicts with the firmware's"),
        ] {
            let error = catalog(limits).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn a_name_that_is_taken_or_is_no_word_is_refused() {
        for name in ["stop", "drive", "", "a b", "\x1b[2J"] {
            let error = catalog(json!({})).unwrap().add_sensor(name, "", &[]).unwrap_err().to_string();
            assert!(error.contains("rename it") && !error.contains('\x1b'), "{error}");
        }
    }

    #[test]
    fn a_reading_is_shown_as_the_device_meant_it() {
        let catalog = catalog(json!({})).unwrap();
        let Ok(Item::Sensor(load)) = catalog.find("load") else { panic!("load is a sensor") };
        assert_eq!(load.reading(&[0.3, f32::NAN]), json!({ "kg": 0.3, "volts": null, "amps": null }));
    }
}
