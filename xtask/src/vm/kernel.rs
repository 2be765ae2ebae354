//! Debian's kernel, and an initial RAM disk with BusyBox and the drivers that a guest needs.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::Architecture;
use super::apt::{Apt, extract};
use crate::toolchain::{debian_program, obtain_once, read};

/// The folders of the kernel's modules that are kept. All of them together would be 300 MB.
const MODULE_FOLDERS: &str = "fs/ext4 fs/jbd2 fs/mbcache.ko fs/autofs lib crypto drivers/virtio \
    drivers/block/virtio_blk.ko drivers/char/virtio_console.ko drivers/usb";
/// What every guest loads first: its disks, and the port on which it takes commands.
const BOOT_MODULES: [&str; 3] = ["virtio_pci", "virtio_blk", "virtio_console"];
const DISK_MODULES: [&str; 2] = ["crc32c_generic", "ext4"];
/// What udev would load, in a guest that has it.
const USB_MODULES: [&str; 2] = ["xhci_pci", "ftdi_sio"];

const INIT: &str = include_str!("guest/init");
pub(super) const AGENT: &str = include_str!("guest/agent");

/// Returns a folder with `vmlinuz`, `initrd` and `lib/modules`.
pub(super) fn obtain(architecture: Architecture) -> Result<PathBuf> {
    let folder = obtain_once(architecture.kernel_package(), |folder| {
        let apt = Apt::update(architecture)?;
        let kernel = apt.download(&apt.first_dependency(architecture.kernel_package())?)?;
        let folders = MODULE_FOLDERS.split(' ').map(|folder| format!("./lib/modules/*/kernel/{folder}"));
        let wanted: Vec<_> = folders.chain(["./lib/modules/*/modules.*".to_owned()]).collect();
        let mut selection = vec!["--transform=s,.*/vmlinuz-.*,vmlinuz,", "./boot/vmlinuz-*"];
        selection.extend(wanted.iter().map(String::as_str));
        extract(&kernel, folder, &selection)?;
        extract(&apt.download("busybox-static")?, folder, &["./bin/busybox"]).map(drop)
    })?;
    write_initrd(&folder)?;
    Ok(folder)
}

fn write_initrd(folder: &Path) -> Result<()> {
    let stage = tempfile::tempdir()?;
    let root = stage.path();
    for name in ["bin", "modules"] {
        fs::create_dir(root.join(name))?;
    }
    fs::copy(folder.join("bin/busybox"), root.join("bin/busybox"))?;
    write_script(&root.join("init"), INIT)?;
    write_script(&root.join("bin/agent"), AGENT)?;

    let modules = Modules::read(&folder.join("lib/modules"))?;
    for (list, wanted) in [("boot", &BOOT_MODULES[..]), ("disk", &DISK_MODULES), ("usb", &USB_MODULES)] {
        let mut order = Vec::new();
        wanted.iter().try_for_each(|name| modules.add_after_dependencies(name, &mut order))?;
        for name in &order {
            fs::copy(&modules.0[name], root.join(format!("modules/{name}.ko")))?;
        }
        fs::write(root.join("modules").join(list), order.join("\n"))?;
    }

    let names = tempfile::NamedTempFile::new()?;
    fs::write(&names, read(Command::new("find").arg(".").current_dir(root))?)?;
    let mut cpio = Command::new(debian_program("cpio", "bin/cpio")?);
    cpio.args(["--create", "--format=newc", "--owner=0:0", "-O"]).arg(folder.join("initrd"));
    read(cpio.current_dir(root).stdin(File::open(&names)?)).map(drop)
}

pub(super) fn write_script(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

/// Each module's file, by its name.
struct Modules(HashMap<String, PathBuf>);

impl Modules {
    fn read(folder: &Path) -> Result<Self> {
        let files = read(Command::new("find").arg(folder).args(["-name", "*.ko"]))?;
        let named =
            |file: &str| Some((Path::new(file).file_stem()?.to_str()?.replace('-', "_"), file.into()));
        Ok(Self(files.lines().filter_map(named).collect()))
    }

    fn add_after_dependencies(&self, name: &str, order: &mut Vec<String>) -> Result<()> {
        let name = name.replace('-', "_");
        if order.contains(&name) {
            return Ok(());
        }
        let module =
            fs::read(self.0.get(&name).with_context(|| format!("the kernel has no module {name}"))?)?;
        // A module describes itself in strings of the form `key=value`.
        let depends = module.split(|&byte| byte == 0).find_map(|text| text.strip_prefix(b"depends="));
        for dependency in str::from_utf8(depends.unwrap_or_default())?.split_terminator(',') {
            self.add_after_dependencies(dependency, order)?;
        }
        order.push(name);
        Ok(())
    }
}
