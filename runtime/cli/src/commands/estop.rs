use skillrt_host::fronts::control::Request;
use skillrt_host::home::Home;

use crate::context::Context;
use crate::exit::{Exit, Outcome};
use crate::stopping::{self, Order};
use crate::{output, session};

/// Stop every actuator, and let none move until released, even after a restart
///
/// Reads, and skills that move nothing, still run. The exit code is 0 once every actuator has been stopped. This is
/// no substitute for a hard-wired emergency stop.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  skillrt estop\n  skillrt estop --release")]
pub(crate) struct Args {
    /// Let new runs move the machine again. Nothing resumes
    #[arg(long)]
    release: bool,
}

pub(crate) fn run(args: Args, context: &Context) -> Outcome {
    if !args.release {
        return stopping::run(Order::Estop, context);
    }
    let home = Home::locate()?;
    let released = session::release(&home, &Request::ReleaseEstop, &home.estop_latch())?;
    context.print(&serde_json::json!({ "estop": false }), |_| match released {
        true => output::line("The e-stop is released. Nothing resumes."),
        false => output::line("The e-stop was released already."),
    });
    Ok(Exit::Success)
}
