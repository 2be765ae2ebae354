//! A visit to the fleet's broker, for `doctor`.

use std::time::Duration;

use skillrt_connectors::mqtt::{Hello, Message};
use tokio::runtime::Handle;

use super::topics::Feed;
use super::{Fleet, FleetSettings};
use crate::settings::Settings;

impl Fleet {
    /// Connects with the home's credentials and leaves again, or returns `None` if the home is in no fleet.
    ///
    /// It gives the broker's URL and the will's delay. It has an id of its own, and a will that asks as much of the
    /// broker as the daemon's and says nothing, so a daemon's connection and the robot's status are left alone.
    pub(crate) async fn probe(settings: &Settings) -> Option<Result<(String, Duration), String>> {
        let fleet = FleetSettings::of(settings).transpose()?;
        let visit = async {
            let fleet = fleet.map_err(|error| error.to_string())?;
            let will = |robot| Message {
                retain: true,
                ..Message::new(fleet.topic_prefix.feed(robot, Feed::Answers), "")
            };
            let hello = Hello {
                client_id: fleet.topic_prefix.client_id(format!("doctor-{:08x}", fastrand::u32(..))),
                will: fleet.robot_id.as_ref().map(will),
                keep_alive: fleet.ping(),
                subscriptions: Vec::new(),
                largest_payload: settings.limits.fleet_message_bytes,
            };
            let session = fleet.broker(settings.home.root())?.connect(&Handle::current(), &hello).await;
            let session = session.map_err(|error| error.to_string())?;
            let will_delay = session.will_delay();
            session.disconnect().await;
            Ok((fleet.url.to_string(), will_delay))
        };
        Some(visit.await)
    }
}
