//! What passes on one link, for `skillrt monitor`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use skillrt_connectors::LinkState;
pub use skillrt_connectors::{Direction, Traffic};
use skillrt_safety::Safety;

use crate::home::clock;
use crate::home::connectors::Connectors;
use crate::home::wiring::Wiring;

/// How often the link's state is looked at.
const STATE_POLL: Duration = Duration::from_millis(50);

/// One thing that a monitor sees.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum LinkEvent {
    /// A message, with the home's secrets masked.
    Traffic(Traffic),
    /// The link's state, at the start and after each change.
    Link {
        /// When it was noticed, in microseconds since the Unix epoch.
        at_us: u64,
        /// The state.
        link: LinkState,
    },
}

/// Passes all that happens on a connector's link to `show`, until the runtime has made its last stops.
pub(crate) async fn follow<F: Future<Output = ()>>(
    wiring: &Wiring,
    connectors: &Connectors,
    safety: &Safety,
    connector: &str,
    show: impl Fn(LinkEvent) -> F,
) -> Result<(), String> {
    wiring.entry(connector)?;
    let wired = connectors.named(connector);
    let link = &wired.ok_or("it could not be started; `skillrt doctor` says more")?.link;
    let mut monitor = link.monitor().map_err(|error| error.to_string())?;
    let secrets = wiring.secrets();
    let follow = async {
        let mut shown = None;
        loop {
            let state = wiring.masked_state(link);
            if shown.replace(state.clone()).as_ref() != Some(&state) {
                show(LinkEvent::Link { at_us: clock::now_ms() * 1000, link: state }).await;
            }
            match tokio::time::timeout(STATE_POLL, monitor.next()).await {
                Ok(Some(mut traffic)) => {
                    traffic.text = secrets.masked(traffic.text);
                    show(LinkEvent::Traffic(traffic)).await;
                }
                Ok(None) => return,
                Err(_quiet) => {}
            }
        }
    };
    let last_stops = async {
        safety.until_shut_down().await;
        safety.settled().await;
        tokio::time::sleep(STATE_POLL).await;
    };
    tokio::select! {
        () = follow => Ok(()),
        () = last_stops => Ok(()),
    }
}
