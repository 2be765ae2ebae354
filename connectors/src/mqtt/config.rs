//! The `config` of an `MqttConnector`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;
use skillrt_contracts::connector::Args;

use super::broker::{BrokerSettings, BrokerUrl, Protocol};
use super::epochs::Epochs;
use super::message::{EPOCH, Expect, Fault, MessageTemplate};
use super::session::{Message, Qos};
use super::topic::{check_filter, topic_matches};
use super::transport::Mqtt;
use crate::device::Device;
use crate::device::readings::Readable;
use crate::entry::args::ArgSchemas;
use crate::entry::class::{self, Config, Setup, StopSpec};
use crate::entry::config::{KeyError, Millis};
use crate::entry::motion::{CrashStop, Motion};
use crate::entry::template::Template;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(crate) struct MqttConfig {
    url: BrokerUrl,
    #[serde(default)]
    protocol: Protocol,
    username: Option<String>,
    password: Option<String>,
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    client_id: Option<String>,
    #[serde(default)]
    pub(super) qos: Qos,
    pub(super) ping_ms: Option<Millis<1000>>,
    pub(super) late_reply_ms: Option<Millis<0>>,
    pub(super) fault: Option<Fault>,
    pub(super) on_abort: Option<OnAbort>,
    pub(super) keepalive: Option<Keepalive>,
    #[cfg_attr(feature = "schemas", schemars(with = "std::collections::BTreeMap<String, ToolConfig>"))]
    pub(super) tools: IndexMap<String, ToolConfig>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(super) struct OnAbort {
    topic: Template,
    payload: Option<Value>,
    pub expect: Option<Expect>,
    pub qos: Option<Qos>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(super) struct Keepalive {
    topic: Template,
    payload: Option<Value>,
    pub expect: Option<Expect>,
    every_ms: Millis,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(super) struct ToolConfig {
    description: Option<String>,
    topic: Option<Template>,
    payload: Option<Value>,
    pub expect: Option<Expect>,
    pub qos: Option<Qos>,
    #[serde(default)]
    pub args: ArgSchemas,
    pub subscribe: Option<String>,
    pub max_age_ms: Option<Millis>,
    #[serde(default)]
    read_only: bool,
    #[serde(default)]
    resumable: bool,
}

impl OnAbort {
    pub(super) fn template(&self) -> MessageTemplate<'_> {
        MessageTemplate { topic: &self.topic, payload: self.payload.as_ref() }
    }

    fn check(&self) -> Result<(), KeyError> {
        if check_fixed(self.template(), self.expect.as_ref())?.payload.len() > usize::from(u16::MAX) - 256 {
            return Err(KeyError::new(
                &["payload"],
                "the stop is too long for a last will",
                "keep it under 65000 bytes",
            ));
        }
        Ok(())
    }
}

/// Checks a message that takes no arguments, and returns it.
fn check_fixed(template: MessageTemplate<'_>, expect: Option<&Expect>) -> Result<Message, KeyError> {
    template.check(|_| false)?;
    expect.iter().try_for_each(|expect| expect.check(|_| false))?;
    let message = template.fill(&Args::new(), 0).map_err(|error| KeyError::without_cure(&[], error))?;
    let reply = expect.and_then(|expect| expect.reply(&Args::new()).ok());
    match reply.and_then(|reply| reply.judge(&message.topic, &message.payload)) {
        Some(Ok(())) => Err(KeyError::new(
            &["expect"],
            "the message would confirm itself",
            "match only the device's answer",
        )),
        _ => Ok(message),
    }
}

impl Keepalive {
    pub(super) fn template(&self) -> MessageTemplate<'_> {
        MessageTemplate { topic: &self.topic, payload: self.payload.as_ref() }
    }
}

impl ToolConfig {
    /// What the tool publishes, unless it is a sensor.
    pub(super) fn template(&self) -> Option<MessageTemplate<'_>> {
        Some(MessageTemplate { topic: self.topic.as_ref()?, payload: self.payload.as_ref() })
    }

    /// A sensor publishes nothing, whatever it is marked.
    pub(super) fn is_read_only(&self) -> bool {
        self.read_only || self.subscribe.is_some()
    }

    fn check(&self) -> Result<(), KeyError> {
        let is_argument = |name: &str| self.args.0.contains_key(name);
        match (self.template(), &self.subscribe) {
            (Some(_), None) if self.max_age_ms.is_some() => {
                Err(KeyError::new(&["maxAgeMs"], "only a tool with `subscribe` has an age", "remove it"))
            }
            (Some(_), None) if is_argument(EPOCH) => {
                Err(KeyError::new(&["args", "epoch"], "the runtime fills {epoch}", "choose another name"))
            }
            (Some(template), None) => {
                self.args.check()?;
                template.check(is_argument)?;
                self.expect.iter().try_for_each(|expect| expect.check(is_argument))
            }
            (None, Some(_)) if self.payload.is_some() || self.expect.is_some() || !self.args.0.is_empty() => {
                Err(KeyError::new(
                    &["subscribe"],
                    "this tool publishes nothing",
                    "remove `payload`, `expect` and `args`",
                ))
            }
            (None, Some(filter)) => {
                check_filter(filter).map_err(|cause| KeyError::without_cure(&["subscribe"], cause))
            }
            _ => Err(KeyError::new(
                &[],
                "a tool either publishes or reads",
                "give one of `topic` and `subscribe`",
            )),
        }
    }
}

impl MqttConfig {
    fn broker(&self) -> BrokerSettings {
        let Self { url, protocol, username, password, ca_file, cert_file, key_file, .. } = self.clone();
        BrokerSettings { url, protocol, username, password, ca_file, cert_file, key_file }
    }

    /// A broker keeps order only within one QoS, and lets QoS 0 pass what waits at QoS 1 for a slow device (S3).
    fn check_stop_keeps_its_place(&self) -> Result<(), KeyError> {
        let is_unacknowledged = |qos: Option<Qos>| qos.unwrap_or(self.qos) == Qos::AtMostOnce;
        let mut commands = self.tools.iter().filter(|(_, tool)| !tool.is_read_only());
        let passed = commands.find(|(_, tool)| !is_unacknowledged(tool.qos));
        match passed.filter(|_| self.on_abort.as_ref().is_some_and(|stop| is_unacknowledged(stop.qos))) {
            Some((name, _)) => Err(KeyError::new(
                &["onAbort", "qos"],
                format!("at QoS 0 the stop could overtake `{name}`, which has QoS 1"),
                "write 1",
            )),
            None => Ok(()),
        }
    }

    /// The stop of an entry that has one.
    pub(super) fn stop_message(&self, epoch: u64) -> Message {
        let stop = self.on_abort.as_ref().expect("only an entry that has a stop is sent one");
        let message = stop.template().fill(&Args::new(), epoch).expect("`check` has filled the stop");
        Message { qos: stop.qos.unwrap_or(self.qos), ..message }
    }

    pub(super) fn templates(&self) -> impl Iterator<Item = MessageTemplate<'_>> {
        let fixed =
            self.on_abort.iter().map(OnAbort::template).chain(self.keepalive.iter().map(Keepalive::template));
        fixed.chain(self.tools.values().filter_map(ToolConfig::template))
    }

    /// The filters to subscribe to. None lies within another, since a broker may deliver a message once for each.
    pub(super) fn filters(&self) -> Vec<String> {
        let expects = self
            .tools
            .values()
            .map(|tool| &tool.expect)
            .chain(self.on_abort.iter().map(|it| &it.expect))
            .chain(self.keepalive.iter().map(|it| &it.expect));
        let sensors = self
            .tools
            .values()
            .filter_map(|tool| tool.subscribe.clone())
            .chain(self.fault.iter().map(|it| it.topic.clone()));
        let filters: BTreeSet<String> = expects.flatten().map(Expect::filter).chain(sensors).collect();
        let is_widest =
            |filter: &&String| !filters.iter().any(|other| other != *filter && topic_matches(other, filter));
        filters.iter().filter(is_widest).cloned().collect()
    }

    /// An actuator keeps its id across restarts, so that connecting ends its last connection (S3). The id follows
    /// from its topics, so that two robots that give their arms the same name do not share one.
    pub(super) fn client_id(&self, name: &str, is_actuator: bool) -> String {
        let topics = self.templates().map(|template| template.topic.filled_with("+"));
        let identity: String = topics.chain([name.to_owned()]).map(|part| part + "\0").collect();
        let digest = crc::Crc::<u64>::new(&crc::CRC_64_XZ).checksum(identity.as_bytes());
        // 23 letters and digits are what every broker must accept.
        let made_up = || format!("skillrt{:016x}", if is_actuator { digest } else { fastrand::u64(..) });
        self.client_id.clone().unwrap_or_else(made_up)
    }
}

impl Config for MqttConfig {
    fn tools(&self) -> Option<Vec<class::ToolInfo>> {
        let describe = |(name, tool): (&String, &ToolConfig)| class::ToolInfo {
            is_pushed: tool.subscribe.is_some(),
            mixes_sources: tool.subscribe.as_ref().is_some_and(|filter| filter.contains(['+', '#'])),
            ..tool.args.describe(name, tool.description.as_deref(), tool.is_read_only()).into()
        };
        Some(self.tools.iter().map(describe).collect())
    }

    fn keepalive(&self) -> Option<Duration> {
        self.keepalive.as_ref().map(|keepalive| keepalive.every_ms.0)
    }

    fn resumable_tools(&self) -> Vec<String> {
        self.tools.iter().filter(|(_, tool)| tool.resumable).map(|(name, _)| name.clone()).collect()
    }

    fn stop(&self) -> Option<StopSpec> {
        Some(StopSpec { confirms: self.on_abort.as_ref()?.expect.is_some(), crash_stop: CrashStop::Will })
    }

    fn check(&self, _motion: Option<&Motion>) -> Result<(), KeyError> {
        self.broker().check().map_err(|cause| KeyError::without_cure(&[], cause))?;
        if self.client_id.as_ref().is_some_and(|id| check_filter(id).is_err()) {
            return Err(KeyError::new(
                &["clientId"],
                "a broker would refuse this id",
                "write letters and digits, or remove the key",
            ));
        }
        self.on_abort.iter().try_for_each(OnAbort::check).map_err(|error| error.within("onAbort"))?;
        self.check_stop_keeps_its_place()?;
        let check_keepalive =
            |keepalive: &Keepalive| check_fixed(keepalive.template(), keepalive.expect.as_ref()).map(drop);
        self.keepalive.iter().try_for_each(check_keepalive).map_err(|error| error.within("keepalive"))?;
        self.fault
            .iter()
            .try_for_each(|it| check_filter(&it.topic))
            .map_err(|cause| KeyError::without_cure(&["fault", "topic"], cause))?;
        self.tools
            .iter()
            .try_for_each(|(name, tool)| tool.check().map_err(|it| it.within(name).within("tools")))
    }

    fn start(&self, setup: Setup<'_>) -> Result<Arc<dyn Readable>, KeyError> {
        let broker =
            self.broker().load(&setup.context.home).map_err(|cause| KeyError::without_cure(&[], cause))?;
        let epochs = setup.context.home.join("state/epochs").join(hex::encode(setup.name));
        let mqtt = Mqtt {
            config: Arc::new(self.clone()),
            catalog: self.tools().unwrap_or_default().into(),
            broker,
            client_id: self.client_id(setup.name, setup.actuator.is_some()),
            has_stop: setup.actuator.as_ref().is_some_and(|(_, motion)| !motion.keeps_on_abort),
            largest_payload: setup.context.limits.mqtt_message,
            link: setup.link.clone(),
            epochs: Mutex::new(Epochs::load(epochs)),
        };
        Ok(Device::start(mqtt, setup))
    }
}
