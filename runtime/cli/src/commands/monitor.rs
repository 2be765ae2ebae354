use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::Value;
use signal_hook::consts::SIGHUP;
use skillrt_host::Mode;
use skillrt_host::diagnostics::monitor::{Direction, LinkEvent};
use skillrt_host::fronts::control::Request;
use skillrt_host::home::Home;

use crate::context::Context;
use crate::exit::{Exit, Outcome};
use crate::output::{self, Span, Tone};
use crate::{report, session};

/// Show what passes on a connector's link, both ways, with times, until Ctrl-C
///
/// `>` goes to the device, and `<` comes from it. With no daemon this command opens the ports, which sends each
/// actuator a stop, and carries out the runs of other commands.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  skillrt monitor base")]
pub(crate) struct Args {
    /// Its name in connectors.json
    connector: String,
}

pub(crate) fn run(Args { connector }: Args, context: &Context) -> Outcome {
    let request = Request::Monitor { connector: connector.clone() };
    let (mut last_us, mut has_hung_up) = (None, false);
    let show = |item: Value| {
        match serde_json::from_value(item.clone()) {
            Ok(event) if !context.json => print(&event, &mut last_us),
            _ => output::json_line(&item),
        }
        // As after `| head`. The signal ends this command in good order, whether or not it has the ports.
        if output::is_unread() && !std::mem::replace(&mut has_hung_up, true) {
            let _ = signal_hook::low_level::raise(SIGHUP);
        }
    };
    session::ask::<()>(&Home::locate()?, &request, show, |ownership, on_item| {
        let setup = context.setup()?;
        setup.wiring.entry(&connector).map_err(|unknown| Exit::Failed.because(unknown))?;
        output::aside([Tone::Faint.on("No daemon runs, so this command has the ports until Ctrl-C.")]);
        session::start(setup, Mode::Command(ownership), &request, on_item)
    })?;
    Ok(Exit::Success)
}

fn print(event: &LinkEvent, last_us: &mut Option<u64>) {
    let traffic = match event {
        LinkEvent::Link { at_us, link } => {
            return output::spans([stamp(*at_us, None), Tone::Faint.on("  link "), report::link(link)]);
        }
        LinkEvent::Traffic(traffic) => traffic,
    };
    if traffic.missed > 0 {
        output::spans([Tone::Warning.on(format!("({} messages came too fast to be shown)", traffic.missed))]);
    }
    let message = match traffic.direction {
        Direction::Sent => Tone::Strong.on(format!("> {}", traffic.text)),
        Direction::Received => Tone::Good.on(format!("< {}", traffic.text)),
    };
    output::spans([stamp(traffic.at_us, last_us.replace(traffic.at_us)), message]);
}

/// The time of day, and the time since the message before.
fn stamp(at_us: u64, last_us: Option<u64>) -> Span {
    let at = TimeZone::system().to_datetime(Timestamp::from_microsecond(at_us as i64).unwrap_or_default());
    let gap = match last_us.map(|last_us| at_us.saturating_sub(last_us) as f64 / 1e3) {
        None => String::new(),
        Some(ms @ ..1000.0) => format!("+{ms:.1} ms"),
        Some(ms) => format!("+{:.1} s ", ms / 1e3),
    };
    Tone::Faint.on(format!("{} {gap:>10}  ", at.strftime("%T%.3f")))
}
