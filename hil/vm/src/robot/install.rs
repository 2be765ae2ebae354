//! Puts skillrt into a new guest.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{FILES, HOME, OLD_HOME, Robot, checkout, run};

const SECTION: &str = "## From the Debian package";
/// The adapter, as udev names it.
pub(crate) const PORT: &str = "/dev/serial/by-id/usb-QEMU_QEMU_USB_SERIAL_RIG-if00-port0";

/// Writes the tar file of all that the guest gets from outside.
pub(super) fn pack_files(subject: &Path, archive: &Path) -> Result<()> {
    let mut tar = Command::new("tar");
    tar.args(["--create", "--owner=0", "--group=0", "--mode=go=rX", "--file"]).arg(archive);
    tar.arg("-C").arg(checkout("hil/vm/files")).arg(".");
    tar.arg("-C").arg(checkout("tests/fixtures")).arg(OLD_HOME);
    let subject = subject.canonicalize().with_context(|| subject.display().to_string())?;
    run(tar.arg("-C").args(subject.parent()).args(subject.file_name()))
}

pub(super) fn install(robot: &mut Robot, subject: &Path) -> Result<()> {
    robot.root(&format!("mkdir -p {FILES}; tar -xf /dev/vda -C {FILES}"))?;
    let subject = subject.canonicalize()?;
    let name = subject.file_name().context("it is a file")?.to_string_lossy();
    if robot.has_systemd() { follow_the_manual(robot) } else { start_by_hand(robot, &name) }
}

/// Types the manual's commands, as a person with sudo would. Each is a fresh login.
fn follow_the_manual(robot: &mut Robot) -> Result<()> {
    let architecture = robot.root(&format!("cp {FILES}/editor /usr/local/bin; dpkg --print-architecture"))?;
    for command in commands_in(&fs::read_to_string(checkout("docs/install.md"))?) {
        eprintln!("$ {command}");
        robot.operate(&command.replace("arm64", &architecture))?;
    }
    // From here on, the operator has nothing but the group.
    robot.root("rm /etc/sudoers.d/installer")?;
    let groups = robot.operate("id --groups --name")?;
    ensure!(groups == "installer skillrt", "the operator is in the groups {groups}");
    robot.operate(&format!("cp *.skill.md {HOME}/skills/"))?;
    robot.root("sync")?;
    robot.wait_for_daemon(None).map(drop)
}

fn start_by_hand(robot: &mut Robot, binary: &str) -> Result<()> {
    robot.root(&format!(
        "set -e; cd {FILES}; mv {} /bin/skillrt; ip link set lo up; mkdir -p {HOME}/skills /dev/serial/by-id
        cp connectors.json skillscript.config.json {HOME}; cp *.skill.md {HOME}/skills; ln -s /dev/ttyUSB0 {PORT}",
        skillrt_vm::quote(binary)
    ))?;
    robot.start_daemon()?;
    robot.wait_for_daemon(None).map(drop)
}

/// The indented lines of the manual's section, as far as its first subsection.
fn commands_in(manual: &str) -> impl Iterator<Item = &str> {
    let section = manual.lines().skip_while(|line| *line != SECTION).skip(1);
    section.take_while(|line| !line.starts_with('#')).filter_map(|line| line.strip_prefix("    "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manuals_commands_are_found() {
        let manual = fs::read_to_string(checkout("docs/install.md")).unwrap();
        let commands: Vec<_> = commands_in(&manual).collect();
        assert!(commands[0].starts_with("sudo apt install "), "{commands:?}");
        assert!(commands.contains(&"sudo systemctl enable --now skillrt"), "{commands:?}");
    }
}
