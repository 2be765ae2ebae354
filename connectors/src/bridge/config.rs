//! The `config` of a `BridgeConnector`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};
use skillrt_contracts::connector::ToolSpec;
use skillrt_safety::PriorityMutex;

use super::transport::Bridge;
use crate::device::Device;
use crate::device::readings::Readable;
use crate::entry::args::Kind;
use crate::entry::class::{Config, Setup, StopSpec, ToolInfo};
use crate::entry::config::{KeyError, Millis};
use crate::entry::motion::{CrashStop, Motion};
use crate::port::{self, PortSettings};

pub(crate) const CLASS: &str = "BridgeConnector";

/// The bytes of a stop or a renewal and of its answer, behind one command, at their longest.
const EXCHANGE_BYTES: usize = 160;
/// The clock estimate loses accuracy between answers, so even a long lease is renewed this often.
const LONGEST_RENEWAL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(crate) struct BridgeConfig {
    path: PathBuf,
    #[serde(default = "port::default_baud")]
    baud: u32,
    #[serde(default = "default_lease")]
    pub(super) lease_ms: Millis<20>,
    /// What the firmware must announce.
    pub(super) identity: Option<String>,
    #[serde(default)]
    #[cfg_attr(feature = "schemas", schemars(with = "std::collections::BTreeMap<String, ToolLimits>"))]
    pub(super) tools: IndexMap<String, ToolLimits>,
}

fn default_lease() -> Millis<20> {
    Millis(Duration::from_millis(100))
}

/// The operator's limits on one tool. They can only narrow the firmware's.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(super) struct ToolLimits {
    #[serde(default)]
    #[cfg_attr(feature = "schemas", schemars(with = "std::collections::BTreeMap<String, Range>"))]
    pub args: IndexMap<String, Range>,
    #[serde(default)]
    resumable: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(super) struct Range {
    #[serde(rename = "type", default)]
    pub kind: Kind,
    pub minimum: Option<f64>,
    pub maximum: Option<f64>,
}

impl BridgeConfig {
    fn port(&self) -> PortSettings {
        PortSettings::new(self.path.clone(), self.baud)
    }

    /// Two renewals in a row may be lost before the lease lapses.
    pub(super) fn renewal(&self) -> Duration {
        LONGEST_RENEWAL.min(self.lease_ms.0 / 4)
    }

    fn check_ranges(&self) -> Result<(), KeyError> {
        for (tool, limits) in &self.tools {
            for (arg, range) in &limits.args {
                let error = |key, cause, cure| KeyError::new(&["tools", tool, "args", arg, key], cause, cure);
                if !matches!(range.kind, Kind::Number | Kind::Integer) {
                    return Err(error("type", "a bridge device takes only numbers", "remove `type`"));
                }
                if range.minimum.zip(range.maximum).is_some_and(|(low, high)| low > high) {
                    return Err(error("minimum", "the minimum is above the maximum", "swap them"));
                }
            }
        }
        Ok(())
    }
}

impl Config for BridgeConfig {
    fn tools(&self) -> Option<Vec<ToolInfo>> {
        None
    }

    fn limited_tools(&self) -> Vec<ToolSpec> {
        let describe = |(name, limits): (&String, &ToolLimits)| {
            let properties: Map<_, _> =
                limits.args.iter().map(|(arg, range)| (arg.clone(), json!(range))).collect();
            let input_schema = Some(json!({ "type": "object", "properties": properties }));
            ToolSpec { name: name.clone(), input_schema, ..ToolSpec::default() }
        };
        self.tools.iter().map(describe).collect()
    }

    fn keepalive(&self) -> Option<Duration> {
        Some(self.renewal())
    }

    fn resumable_tools(&self) -> Vec<String> {
        self.tools.iter().filter(|(_, tool)| tool.resumable).map(|(name, _)| name.clone()).collect()
    }

    fn stop(&self) -> Option<StopSpec> {
        Some(StopSpec { confirms: true, crash_stop: CrashStop::Lease })
    }

    fn check(&self, motion: Option<&Motion>) -> Result<(), KeyError> {
        let always =
            || KeyError::new(&["effectBoundary"], "a bridge device is always an actuator", "remove this key");
        let motion = motion.ok_or_else(always)?;
        if motion.keeps_on_abort {
            let cause = "a bridge device stops by itself when its lease ends, so it cannot keep its state";
            return Err(KeyError::new(
                &["onAbort"],
                cause,
                "remove this key, and let the firmware's stop hold the part",
            ));
        }
        self.port().check()?;
        let exchange = self.port().wire_time(EXCHANGE_BYTES);
        for (key, given, needed) in
            [("stopBudgetMs", motion.stop_budget, exchange), ("leaseMs", self.lease_ms.0, exchange * 2)]
        {
            if given < needed {
                let needed = needed.as_millis() + 1;
                let cause = format!("too short at {} baud", self.baud);
                return Err(KeyError::new(&[key], cause, format!("raise it to {needed}, or raise `baud`")));
            }
        }
        self.check_ranges()
    }

    fn start(&self, setup: Setup<'_>) -> Result<Arc<dyn Readable>, KeyError> {
        let port = PortSettings { path: setup.context.home.join(&self.path), ..self.port() };
        Ok(Device::start(
            Bridge {
                config: self.clone(),
                port,
                link: setup.link.clone(),
                session: PriorityMutex::new(None),
            },
            setup,
        ))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::Entry;

    fn error_of(mut config: Value) -> String {
        config["path"] = "/dev/ttyACM0".into();
        let error =
            Entry::parse("base", &json!({ "class": "BridgeConnector", "config": config })).err().unwrap();
        assert!(error.fatal);
        error.to_string()
    }

    #[test]
    fn the_operators_limits_are_known_without_the_device() {
        let config =
            json!({ "path": "port", "tools": { "drive": { "args": { "speed": { "maximum": 0.5 } } } } });
        let entry = Entry::parse("base", &json!({ "class": "BridgeConnector", "config": config })).unwrap();
        let check = |speed| crate::check_argument(&entry.limited_tools()[0], "speed", &json!(speed));
        assert_eq!(check(-9.0), Ok(()));
        assert!(check(0.6).unwrap_err().contains("at most 0.5"));
    }

    #[test]
    fn s10_a_bad_entry_is_refused_with_its_key_and_its_cure() {
        for (config, expected) in [
            (json!({ "leaseMS": 100 }), "did you mean `leaseMs`?"),
            (json!({ "leaseMs": 0 }), "leaseMs: 0 is not a time"),
            (json!({ "leaseMs": "100" }), "without quotes"),
            (json!({ "effectBoundary": "call-bounded" }), "always an actuator"),
            (json!({ "onAbort": "keep" }), "onAbort: a bridge device stops by itself"),
            (json!({ "onAbort": "kep" }), "onAbort: \"kep\" is not a stop"),
            (json!({ "onAbort": "keep", "holdMs": 5 }), "holdMs: a hold ends with a stop"),
            (json!({ "onAbort": "keep", "effectBoundary": "call-bounded" }), "remove one of the two"),
            (json!({ "baud": 9600 }), "stopBudgetMs: too short at 9600 baud; raise it to 167"),
            (json!({ "baud": 9600, "stopBudgetMs": 200 }), "leaseMs: too short"),
            (
                json!({ "tools": { "drive": { "args": { "speed": { "max": 1 } } } } }),
                "speed.max: unknown key",
            ),
            (
                json!({ "tools": { "drive": { "args": { "speed": { "minimum": 1, "maximum": 0 } } } } }),
                "swap",
            ),
        ] {
            let found = error_of(config);
            assert!(found.contains(expected), "{found}");
        }
    }
}
