//! The emulated computer: its processor, and the kernel that it boots. It has no network.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use super::kernel;
use crate::dist::Target;
use crate::toolchain::debian_program;

/// The start of the kernel's command line. The second half only saves time: with random addresses, for example, the emulator
/// would translate each library again for each process.
pub(super) const KERNEL_OPTIONS: &str =
    "console=ttyAMA0 quiet panic=-1 norandmaps nokaslr mitigations=off cryptomgr.notests init_on_alloc=0";

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Architecture {
    Arm64,
    Armhf,
}

impl Architecture {
    pub(super) fn target(self) -> Target {
        match self {
            Self::Arm64 => Target::Aarch64,
            Self::Armhf => Target::Armv7,
        }
    }

    pub(super) fn name(self) -> &'static str {
        self.target().debian_architecture()
    }

    pub(super) fn kernel_package(self) -> &'static str {
        match self {
            Self::Arm64 => "linux-image-rt-arm64",
            Self::Armhf => "linux-image-armmp",
        }
    }
}

pub(super) struct Machine {
    pub architecture: Architecture,
    qemu: PathBuf,
    /// See [`kernel::obtain`].
    pub kernel: PathBuf,
}

impl Machine {
    pub(super) fn obtain(architecture: Architecture) -> Result<Self> {
        let program = match architecture {
            Architecture::Arm64 => "usr/bin/qemu-system-aarch64",
            Architecture::Armhf => "usr/bin/qemu-system-arm",
        };
        let qemu = debian_program("qemu-system-arm", program)?;
        Ok(Self { architecture, qemu, kernel: kernel::obtain(architecture)? })
    }

    /// QEMU and its arguments. The caller adds the kernel's command line, the console and any devices.
    pub(super) fn command_line(&self) -> Vec<OsString> {
        let board = match self.architecture {
            Architecture::Arm64 => "-machine virt -cpu cortex-a53",
            Architecture::Armhf => "-machine virt,highmem=off -cpu cortex-a15",
        };
        // While the guest computes, its clock counts instructions. So a busy host does not trip the guest's timeouts.
        let rest = "-icount shift=1 -smp 1 -m 768 -nic none -display none -monitor none -no-reboot";
        let mut words = vec![self.qemu.clone().into_os_string()];
        words.extend(board.split(' ').chain(rest.split(' ')).map(OsString::from));
        words.extend(["-kernel".into(), self.kernel.join("vmlinuz").into()]);
        words.extend(["-initrd".into(), self.kernel.join("initrd").into()]);
        words
    }
}
