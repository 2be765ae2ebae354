//! A disk with Debian and systemd. This machine unpacks the packages, and the guest runs their scripts at its first boot,
//! so making one needs no root.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use super::apt::{Apt, extract};
use super::kernel::{AGENT, write_script};
use super::machine::{KERNEL_OPTIONS, Machine};
use crate::toolchain::{self, debian_program, obtain_once, read};

const PACKAGES: [&str; 13] = [
    "?essential",
    "usr-is-merged",
    "mawk",
    "adduser",
    "apt",
    "kmod",
    "mosquitto",
    "mosquitto-clients",
    "procps",
    "sqlite3",
    "sudo",
    "systemd-sysv",
    "udev",
];
/// These would only make the first boot slower.
const LEFT_OUT: [&str; 3] =
    ["--exclude=./usr/share/doc/*", "--exclude=./usr/share/locale/*", "--exclude=./lib/udev/hwdb.d/*"];
const CONFIGURE: &str = include_str!("guest/configure");

/// Returns the disk's image, which is kept until the recipe changes. Boot a copy of it.
pub(super) fn disk(machine: &Machine) -> Result<PathBuf> {
    let mut recipe = DefaultHasher::new();
    (PACKAGES, LEFT_OUT, CONFIGURE, AGENT, fs::metadata(machine.kernel.join("vmlinuz"))?.len())
        .hash(&mut recipe);
    let name = format!("debian-{}-{:08x}", machine.architecture.name(), recipe.finish() as u32);
    let folder = obtain_once(&name, |folder| {
        let (root, image) = (folder.join("root"), folder.join("disk.img"));
        unpack(machine, &root)?;
        // Under fakeroot, every file appears to belong to root.
        let mut mke2fs = Command::new("fakeroot");
        mke2fs.arg(debian_program("e2fsprogs", "sbin/mke2fs")?).args(["-q", "-t", "ext4", "-d"]);
        read(mke2fs.arg(&root).arg(&image).arg("1G"))?;
        fs::remove_dir_all(root)?;
        configure(machine, &image, &folder.join("first-boot.log"))
    })?;
    Ok(folder.join("disk.img"))
}

/// Leaves the packages as `dpkg --unpack` would, except that no script of theirs has run.
fn unpack(machine: &Machine, root: &Path) -> Result<()> {
    let database = root.join("var/lib/dpkg");
    fs::create_dir_all(database.join("info"))?;
    for folder in ["bin", "sbin", "lib"] {
        fs::create_dir_all(root.join("usr").join(folder))?;
        symlink(format!("usr/{folder}"), root.join(folder))?;
    }
    let (apt, mut status) = (Apt::update(machine.architecture)?, String::new());
    for package in apt.download_with_dependencies(&PACKAGES)? {
        let name = read(Command::new("dpkg-deb").arg("--field").arg(&package).arg("Package"))?;
        let files = extract(&package, root, &LEFT_OUT)?;
        let list = files.lines().map(|file| match file.trim_start_matches('.').trim_end_matches('/') {
            "" => "/.\n".to_owned(),
            path => format!("{path}\n"),
        });
        fs::write(database.join(format!("info/{name}.list")), list.collect::<String>())?;

        let control = root.join("control");
        read(Command::new("dpkg-deb").arg("--control").arg(&package).arg(&control))?;
        status += &format!("{}Status: install ok unpacked\n\n", fs::read_to_string(control.join("control"))?);
        fs::remove_file(control.join("control"))?;
        for entry in fs::read_dir(&control)? {
            let entry = entry?;
            fs::rename(entry.path(), database.join(format!("info/{name}.{}", entry.file_name().display())))?;
        }
        fs::remove_dir(control)?;
    }
    fs::write(database.join("status"), status)?;
    toolchain::run(
        Command::new("cp").arg("-R").arg(machine.kernel.join("lib/modules")).arg(root.join("usr/lib")),
    )?;
    write_script(&root.join("usr/bin/agent"), AGENT)?;
    write_script(&root.join("configure"), CONFIGURE)
}

fn configure(machine: &Machine, image: &Path, log: &Path) -> Result<()> {
    let words = machine.command_line();
    let mut qemu = Command::new(&words[0]);
    qemu.args(&words[1..]).args(["-append", &format!("{KERNEL_OPTIONS} disk=vda script=/configure")]);
    qemu.arg("-serial").arg(format!("file:{}", log.display()));
    qemu.arg("-drive").arg(format!("if=virtio,format=raw,cache=unsafe,file={}", image.display()));
    toolchain::run(qemu.stdin(Stdio::null()))?;
    let said = String::from_utf8_lossy(&fs::read(log)?).into_owned();
    ensure!(said.contains("/configure succeeded"), "the guest's first boot failed; see {}", log.display());
    Ok(())
}
