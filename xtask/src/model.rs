//! `cargo xtask model`: the searches that the tests make in small, optimised and with larger bounds.

use anyhow::Result;

use crate::toolchain::{self, cargo};

/// Check the safety state machine and the firmware's lease in every order of events, within bounds
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The most commands in one history
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    commands: u8,
    /// The most faults in one history
    #[arg(long, default_value_t = 2)]
    faults: u8,
    /// The deadline of each run, in ticks
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(3..=100))]
    deadline: u8,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut test = cargo();
    test.args(["test", "--locked", "--release", "--package=skillrt-safety", "--lib", "--"]);
    test.args(["tests::model::", "--nocapture", "--test-threads=1"]);
    test.env("MODEL_COMMANDS", args.commands.to_string());
    test.env("MODEL_FAULTS", args.faults.to_string());
    toolchain::run(test.env("MODEL_DEADLINE", args.deadline.to_string()))
}
