use crate::context::Context;
use crate::exit::Outcome;
use crate::stopping::{self, Order};

/// Cancel every run and stop every actuator, with no latch
///
/// With no daemon it opens the ports itself, and records any run that a crash interrupted. The exit code is 0 once
/// every actuator has been stopped.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  skillrt stop")]
pub(crate) struct Args {}

pub(crate) fn run(_: Args, context: &Context) -> Outcome {
    stopping::run(Order::Stop, context)
}
