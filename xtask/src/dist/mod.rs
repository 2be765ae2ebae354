//! `cargo xtask dist`: the static binaries, and their packages.

mod binary;
mod package;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;

pub(crate) use self::binary::{Edition, Target};
pub(crate) use self::package::pack_quickly;
use crate::toolchain::root;

/// Build static binaries, tarballs and Debian packages into target/dist, and print their sizes
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The processors to build for [default: all]
    #[arg(value_enum)]
    targets: Vec<Target>,
    /// Leave out the small build, which has only serial, MQTT and the command line
    #[arg(long)]
    no_small: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let targets = if args.targets.is_empty() { Target::value_variants() } else { &args.targets };
    let editions = if args.no_small { &[Edition::Full][..] } else { &[Edition::Full, Edition::Small] };
    let mut sizes = Vec::new();
    for target in targets {
        for edition in editions {
            let binary = target.build(*edition)?;
            sizes.push((fs::metadata(&binary)?.len(), edition.size_goal(), binary));
        }
    }
    let manuals = package::write_manuals()?;
    for target in targets {
        package::pack(*target, &manuals)?;
    }
    for (size, goal, binary) in &sizes {
        report(*size, *goal, binary);
    }
    Ok(())
}

/// Builds what `dist --no-small` does for one processor, and returns the Debian package.
pub(crate) fn build_package(target: Target) -> Result<PathBuf> {
    target.build(Edition::Full)?;
    package::pack(target, &package::write_manuals()?)
}

fn report(size: u64, goal: u64, binary: &Path) {
    let megabytes = |bytes: u64| bytes as f64 / 1e6;
    let path = binary.strip_prefix(root()).unwrap_or(binary);
    let verdict = if size <= goal { "within" } else { "OVER" };
    println!(
        "{:5.2} MB, {verdict:>6} the goal of {:.1}  {}",
        megabytes(size),
        megabytes(goal),
        path.display()
    );
}
