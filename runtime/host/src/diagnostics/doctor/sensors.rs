//! Reads the sensor of each interlock and watch, and says how soon a trip stops the machine.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;
use skillrt_connectors::Update;
use skillrt_contracts::connector::ConnectorError;
use skillrt_safety::OnTrip;
use tokio::time::timeout;

use super::Finding;
use super::devices::READ_TIMEOUT;
use crate::diagnostics::interlocks::abridged;
use crate::home::connectors::Connectors;
use crate::home::interlocks::InterlockSettings;
use crate::home::sensing::{Condition, ToolName};
use crate::home::watches::WatchSettings;
use crate::skills::Setup;

/// How soon a polled sensor is asked again, after an answer that was lost or late.
const ASK_EVERY: Duration = Duration::from_millis(500);

pub(super) async fn examine(setup: &Setup, connectors: &Connectors) -> Vec<Finding> {
    let sensors = Sensors { setup, connectors };
    let (interlocks, watches) = tokio::join!(
        join_all(setup.interlocks.iter().map(|interlock| sensors.interlock(interlock))),
        join_all(setup.watches.iter().map(|watch| sensors.watch(watch))),
    );
    interlocks.into_iter().flatten().chain(watches).collect()
}

fn sensor_cure(sensor: &ToolName) -> String {
    format!("check the sensor, and compare its entry with what `skillrt monitor {}` shows", sensor.connector)
}

/// Why a sensor has given nothing that a condition can be tested on.
enum NoReading {
    /// It has said nothing new for [`READ_TIMEOUT`], and there is no sign that it is broken.
    Silent,
    Unusable(String),
}

/// Which readings count.
#[derive(Clone, Copy, PartialEq)]
enum Counts {
    Any,
    NotRetained,
    YoungerThan(Duration),
}

struct Sensors<'a> {
    setup: &'a Setup,
    connectors: &'a Connectors,
}

impl Sensors<'_> {
    async fn interlock(&self, interlock: &InterlockSettings) -> Vec<Finding> {
        let InterlockSettings { name, read, require, max_age, .. } = interlock;
        let (subject, blocked) = (format!("interlock {name}"), interlock.blocks.join(", "));
        let look = sensor_cure(read);
        let silent = format!("`{read}` gave no reading in {READ_TIMEOUT:?}");
        let counts = max_age.map_or(Counts::Any, Counts::YoungerThan);
        let reading = match self.test(read, require, counts).await {
            Ok((true, reading)) => {
                Finding::ok(&subject, format!("`{require}` is met: `{read}` gives {reading}"))
            }
            Ok((false, reading)) => Finding::warning(
                &subject,
                format!("`{require}` is not met, so it blocks {blocked}: `{read}` gives {reading}"),
                match interlock.on_trip {
                    OnTrip::Estop => "clear the cause at the machine, and then `skillrt estop --release`",
                    _ => "clear the cause at the machine",
                },
            ),
            Err(NoReading::Silent) if *max_age > Some(READ_TIMEOUT) => Finding::warning(
                &subject,
                format!("{silent}, which is less than its maxAgeMs"),
                "`skillrt status` shows the reading once a daemon has had one",
            ),
            Err(NoReading::Silent) => {
                Finding::fault(&subject, format!("{silent}, so it blocks {blocked}"), look)
            }
            Err(NoReading::Unusable(why)) => Finding::fault(
                &subject,
                format!("`{read}` gives no usable reading, so it blocks {blocked}: {why}"),
                look,
            ),
        };
        [reading, self.reaction(&subject, interlock)]
            .into_iter()
            .chain(self.unstopped(&subject, interlock))
            .collect()
    }

    fn reaction(&self, subject: &str, interlock: &InterlockSettings) -> Finding {
        let Some((max_age, worst)) = interlock.max_age.zip(interlock.reaction_time) else {
            return Finding::warning(
                subject,
                "it has no worst-case reaction time, because maxAgeMs is \"until-changed\": a change that is lost on \
                 its way is not noticed, nor is a sensor that hangs or dies while its link or its broker stays up",
                "make the sensor repeat its value, and give maxAgeMs a number of milliseconds",
            );
        };
        let (worst, age, stop) = (worst.as_millis(), max_age.as_millis(), (worst - max_age).as_millis());
        let stop = if stop > 0 {
            format!(", and the slowest stop has a budget of {stop} ms")
        } else {
            String::new()
        };
        let delay =
            if interlock.every.is_none() { "; add the time that a reading takes to arrive" } else { "" };
        Finding::ok(
            subject,
            format!("worst-case reaction time {worst} ms: a reading counts for {age} ms{stop}{delay}"),
        )
    }

    fn unstopped(&self, subject: &str, interlock: &InterlockSettings) -> Option<Finding> {
        let keeps = |name: &&str| {
            self.connectors.named(name).and_then(|it| it.motion).is_some_and(|it| it.keeps_on_abort)
        };
        let kept = interlock.blocks.iter().map(String::as_str).filter(keeps).collect::<Vec<_>>().join(", ");
        let message =
            format!("a trip sends no stop to {kept}, and only refuses new commands (onAbort is \"keep\")");
        (!kept.is_empty()).then(|| Finding::ok(subject, message))
    }

    async fn watch(&self, WatchSettings { name, read, when, every, .. }: &WatchSettings) -> Finding {
        let (subject, cure) = (format!("watch {name}"), sensor_cure(read));
        let silent = format!("`{read}` gave no reading in {READ_TIMEOUT:?}");
        match self.test(read, when, Counts::NotRetained).await {
            Ok((is_met, reading)) => {
                let verdict = if is_met { "is met" } else { "is not met" };
                Finding::ok(&subject, format!("`{when}` {verdict}: `{read}` gives {reading}"))
            }
            // One that sends its values may have nothing to tell just now.
            Err(NoReading::Silent) if every.is_none() => Finding::warning(&subject, silent, cure),
            Err(NoReading::Silent) => Finding::fault(&subject, silent, cure),
            Err(NoReading::Unusable(why)) => {
                Finding::fault(&subject, format!("`{read}` gives no usable reading: {why}"), cure)
            }
        }
    }

    /// Whether a reading meets `condition`, and the fields of it that the condition names.
    async fn test(
        &self,
        sensor: &ToolName,
        condition: &Condition,
        counts: Counts,
    ) -> Result<(bool, String), NoReading> {
        let value = self.read(sensor, counts).await?;
        let quote = abridged(self.setup.wiring.secrets().masked(condition.quote(&value)));
        match condition.holds(&value) {
            Ok(holds) => Ok((holds, quote)),
            Err(_) => Err(NoReading::Unusable(quote)),
        }
    }

    /// Takes the first reading that `counts`, from the readings that the runtime itself uses.
    async fn read(&self, sensor: &ToolName, counts: Counts) -> Result<Value, NoReading> {
        let unstarted = || NoReading::Unusable("its connector could not be started".to_owned());
        let wired = self.connectors.named(&sensor.connector).ok_or_else(unstarted)?;
        let mut updates = wired.readings.queue(&sensor.tool, ASK_EVERY);
        let mut trouble = None;
        let first_usable = async {
            loop {
                trouble = Some(match updates.next().await {
                    Update::Disturbance(text) | Update::LinkLost(text) => text,
                    // A broker may hold one for a healthy sensor that reports only changes.
                    Update::Reading(reading) if reading.is_retained && counts == Counts::NotRetained => {
                        continue;
                    }
                    Update::Reading(reading) if reading.is_retained && counts != Counts::Any => {
                        "only a retained message, whose age is unknown".to_owned()
                    }
                    Update::Reading(reading) => match (reading.value(), reading.at.elapsed()) {
                        (Err(lost @ ConnectorError::Unanswered(_)), _) => lost.to_string(),
                        (Err(error), _) => return Err(NoReading::Unusable(error.to_string())),
                        (Ok(_), age) if matches!(counts, Counts::YoungerThan(limit) if age >= limit) => {
                            format!("its last was {} ms old, which is more than maxAgeMs", age.as_millis())
                        }
                        (Ok(value), _) => return Ok(value.clone()),
                    },
                });
            }
        };
        let found = timeout(READ_TIMEOUT, first_usable).await;
        found.unwrap_or_else(|_| Err(trouble.map_or(NoReading::Silent, NoReading::Unusable)))
    }
}
