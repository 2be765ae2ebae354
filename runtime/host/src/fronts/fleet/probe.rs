//! A visit to the fleet's broker, for `doctor`.

use std::time::Duration;

use skillrt_connectors::mqtt::{Hello, Message};
use tokio::runtime::Handle;

use super::FleetSettings;
use super::topics::Feed;
use crate::diagnostics::doctor::Finding;
use crate::diagnostics::status::{FleetStatus, LinkState};
use crate::home::settings::Settings;

/// Connects with the home's credentials and leaves again, or returns `None` if the home is in no fleet.
///
/// It gives the broker's URL and the will's delay. It has an id of its own, and a will that asks as much of the
/// broker as the daemon's and says nothing, so a daemon's connection and the robot's status are left alone.
async fn probe(settings: &Settings) -> Option<Result<(String, Duration), String>> {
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

/// Whether the fleet's broker lets this robot in, if the home is in a fleet.
/// `link` is the state of this process's own link, if it has one.
pub(crate) async fn examine(link: Option<FleetStatus>, settings: &Settings) -> Option<Finding> {
    let reached = match link {
        Some(FleetStatus { link: LinkState::Down(cause), .. }) => Err(cause),
        Some(FleetStatus { will_delay_ms: Some(ms), url, .. }) => Ok((url, Duration::from_millis(ms.into()))),
        _ => probe(settings).await?,
    };
    Some(match reached {
        Ok((url, will_delay)) => Finding::ok(
            "fleet",
            format!("{url} lets this home in, and calls a silent robot lost after {will_delay:?}"),
        ),
        Err(cause) => {
            Finding::of_error("fleet", cause, "check `fleet` in the settings, and the broker's log")
        }
    })
}
