//! The rig for a whole machine: skillrt runs in a guest, behind the guest kernel's USB serial driver, and the device is
//! out here.
//!
//! The device has no watchdog, so every stop must come from the guest. An emulator's speed says nothing about a
//! controller's, so a trial is judged by what the device received, and in which order.

mod device;
mod robot;
mod scenario;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use clap::Parser;
use fastrand::Rng;
use skillrt_rig::report;
use skillrt_rig::results::{Campaign, Record, Tally, Verdict};

use crate::robot::Robot;
use crate::scenario::{Failure, POWER_CUT, SCENARIOS, STOP_TIMEOUT, Scenario};

/// Injects faults into skillrt on an emulated machine, and checks that the device is stopped and stays stopped
#[derive(Parser)]
#[command(name = "cargo xtask vm")]
struct Options {
    /// The emulator and its arguments (repeat the flag for each word)
    #[arg(long, required = true, allow_hyphen_values = true)]
    qemu: Vec<OsString>,
    /// The kernel's command line
    #[arg(long)]
    kernel_options: String,
    /// The Debian package to install
    #[arg(long, requires = "disk", required_unless_present = "binary")]
    package: Option<PathBuf>,
    /// The disk with Debian. A copy of it is used
    #[arg(long, requires = "package")]
    disk: Option<PathBuf>,
    /// Run this binary with no disk and no systemd
    #[arg(long, conflicts_with = "package")]
    binary: Option<PathBuf>,
    /// Inject only these kinds of fault
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// How many times to cut the power
    #[arg(long, default_value_t = 20)]
    power_cuts: usize,
    /// Decides the instant of each power cut
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The folder for junit.xml and report.html
    #[arg(long, default_value = "target/vm")]
    out: PathBuf,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let (scenarios, started) = (choose(&options)?, Instant::now());
    let mut robot = Robot::start(&options)?;
    let system = robot.root("uname -mrv")?;
    eprintln!("{system}: set up in {:.0?}", started.elapsed());

    let (mut tallies, mut rng) = (Vec::new(), Rng::with_seed(options.seed));
    for scenario in scenarios {
        let trials = if scenario.name == POWER_CUT { options.power_cuts } else { 1 };
        let records = (0..trials).map(|number| trial(&mut robot, scenario, number, rng.fork())).collect();
        tallies.push(Tally { name: scenario.name, about: scenario.about, bound: STOP_TIMEOUT, records });
    }
    let init = if robot.has_systemd() { "under systemd" } else { "without systemd" };
    let title = format!("Linux {system} in QEMU, {init}, seed {}; speed is not judged", options.seed);
    let campaign = Campaign { title, took: started.elapsed(), tallies };
    report::write(&campaign, &options.out)?;
    Ok(if campaign.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn choose(options: &Options) -> Result<Vec<&'static Scenario>> {
    let possible = SCENARIOS.iter().filter(|scenario| options.package.is_some() || !scenario.needs_systemd);
    let names: Vec<_> = possible.clone().map(|scenario| scenario.name).collect();
    if let Some(unknown) = options.only.iter().find(|name| !names.contains(&name.as_str())) {
        bail!("this guest has no fault {unknown:?}; it has {}", names.join(", "));
    }
    Ok(possible
        .filter(|it| options.only.is_empty() || options.only.iter().any(|name| name == it.name))
        .collect())
}

fn trial(robot: &mut Robot, scenario: &Scenario, number: usize, mut rng: Rng) -> Record {
    let started = Instant::now();
    let outcome = robot.recover().context("the guest is unfit for a trial").and_then(|()| {
        robot.device.forget();
        (scenario.run)(robot, &mut rng)
    });
    let (verdict, latency, note) = match outcome {
        Ok(latency) => (Verdict::Stopped, latency, String::new()),
        Err(error) => {
            let verdict = error.downcast_ref::<Failure>().map_or(Verdict::Broken, |failure| failure.0);
            (verdict, None, format!("{error:#}\n{}", robot.give_up()))
        }
    };
    eprintln!("{} {number}: {verdict:?} after {:.0?}. {note}", scenario.name, started.elapsed());
    Record { number, verdict, latency, false_starts: 0, note }
}
