//! `cargo xtask vm`: makes the guests and the package, and has the rig of `hil/vm` put them through their faults.

mod apt;
mod debian;
mod kernel;
mod machine;

use std::path::{PathBuf, absolute};
use std::process::Command;

use anyhow::{Result, ensure};

pub(crate) use self::machine::Architecture;
use self::machine::{KERNEL_OPTIONS, Machine};
use crate::{dist, toolchain};

/// Install the Debian package on emulated ARM machines, and inject faults (`cargo xtask vm -- --help` for the rig's flags)
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The guests to run, one after the other
    #[arg(long = "guest", value_enum, value_delimiter = ',', default_value = "arm64,armhf")]
    guests: Vec<Architecture>,
    /// Install this package, instead of the one that `dist` makes of the checkout
    #[arg(long, group = "subject")]
    package: Option<PathBuf>,
    /// Test this binary, in a package without man pages
    #[arg(long, group = "subject")]
    binary: Option<PathBuf>,
    /// Test an unoptimised build of the checkout, which is made much sooner
    #[arg(long, group = "subject")]
    quick: bool,
    /// Boot only the kernel and BusyBox, and inject the faults that need no systemd
    #[arg(long, conflicts_with = "package")]
    bare: bool,
    /// Flags for the rig, such as --only, --seed and --power-cuts. They come after the flags above
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    rig: Vec<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let is_ready_made = args.package.is_some() || args.binary.is_some();
    ensure!(!is_ready_made || args.guests.len() == 1, "say with --guest which processor the file is for");
    for &guest in &args.guests {
        let mut rig = toolchain::cargo();
        rig.args(["run", "--quiet", "--package", "skillrt-vm", "--"]);
        let target = guest.target();
        let binary = match &args.binary {
            Some(binary) => Some(absolute(binary)?),
            None => args.quick.then(|| target.build_quickly()).transpose()?,
        };
        if args.bare {
            bare(&mut rig, guest, binary.map_or_else(|| target.build(dist::Edition::Full), Ok)?)?;
        } else {
            let machine = Machine::obtain(guest)?;
            rig.arg("--disk").arg(debian::disk(&machine)?);
            rig.arg("--package").arg(match (&args.package, binary) {
                (Some(package), _) => absolute(package)?,
                (None, Some(binary)) => dist::pack_quickly(target, &binary)?,
                (None, None) => dist::build_package(target)?,
            });
            describe(&mut rig, &machine, "");
        }
        toolchain::run(rig.args(&args.rig))?;
    }
    Ok(())
}

/// Tells `rig`, a command that starts in the root of the checkout, to test `binary` on a guest with no disk.
pub(crate) fn bare(rig: &mut Command, guest: Architecture, binary: PathBuf) -> Result<()> {
    describe(rig.arg("--binary").arg(binary), &Machine::obtain(guest)?, "-bare");
    Ok(())
}

fn describe(rig: &mut Command, machine: &Machine, suffix: &str) {
    rig.arg(format!("--out=target/vm/{}{suffix}", machine.architecture.name()));
    rig.args(["--kernel-options", KERNEL_OPTIONS]);
    for word in machine.command_line() {
        rig.arg("--qemu").arg(word);
    }
}
