//! `cargo xtask grbl`: runs the Grbl profile's tests against the real firmware, instead of the mock.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::toolchain::{self, cargo, root};

const TESTS: &str = "serial::profiles::grbl";

/// Check the Grbl profile against a real firmware, which you build yourself
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    firmware: Firmware,
    /// Check nothing, and renew the firmware's recording in tests/fixtures/grbl, which the mock repeats
    #[arg(long)]
    record: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Firmware {
    /// An ELF image of Grbl for the ATmega328P, to run in an emulated Uno
    #[arg(long)]
    image: Option<PathBuf>,
    /// grblHAL's simulator, `grblHAL_sim`
    #[arg(long)]
    grblhal: Option<PathBuf>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut test = cargo();
    // An emulator takes a whole core, and must keep up with the clock.
    test.args(["test", "--package", "skillrt", "--test", "e2e", "--", "--test-threads=1"]);
    if let Some(image) = &args.firmware.image {
        test.env("GRBL_IMAGE", find(image)?).env("GRBL_UNO", build_uno()?);
    }
    if let Some(simulator) = &args.firmware.grblhal {
        test.env("GRBLHAL_SIMULATOR", find(simulator)?).args(["--skip", &format!("{TESTS}::shield")]);
    }
    if args.record {
        test.env("GRBL_RECORD", "1").arg(format!("{TESTS}::recording"));
    } else {
        test.arg(TESTS);
    }
    toolchain::run(&mut test)
}

fn find(file: &Path) -> Result<PathBuf> {
    file.canonicalize().with_context(|| format!("cannot find {}", file.display()))
}

fn build_uno() -> Result<PathBuf> {
    let uno = root().join("target/uno");
    let mut compile = Command::new("cc");
    compile
        .args(["-O2", "-Wall", "-o"])
        .arg(&uno)
        .arg(root().join("hil/uno/uno.c"))
        .args(["-lsimavr", "-lelf"]);
    toolchain::run(&mut compile)
        .context("cannot build the emulated Uno, which needs libsimavr-dev and libelf-dev")?;
    Ok(uno)
}
