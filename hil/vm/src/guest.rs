//! One boot of an emulated computer.

use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use skillrt_rig::Process;
use tempfile::TempDir;

use crate::{Qmp, Shell, WAIT_TIMEOUT, wait_for};

/// What a guest is made of. It lasts from one boot to the next.
pub struct Hardware {
    /// QEMU, with the arguments that choose the processor, the kernel and the RAM disk.
    pub qemu: Vec<OsString>,
    /// The kernel's command line.
    pub kernel_options: String,
    /// A tar file, which the guest can read as `/dev/vda`.
    pub files: PathBuf,
    /// The root disk, which is written to. Without one, the guest has only BusyBox.
    pub disk: Option<PathBuf>,
}

/// A running guest. Dropping it cuts its power.
pub struct Guest {
    /// Runs commands as root.
    pub shell: Shell,
    /// Changes the hardware.
    pub qmp: Qmp,
    qemu: Process,
    /// Has the sockets, the console's log and the trace.
    folder: TempDir,
    adapters_plugged: usize,
}

impl Guest {
    /// Returns when the guest takes commands. If `serial` is given, it gets the far end of a USB serial adapter that is
    /// plugged in before the guest starts.
    pub fn boot(hardware: &Hardware, serial: Option<&mut dyn FnMut(UnixStream)>) -> Result<Self> {
        let folder = TempDir::with_prefix("skillrt-guest-")?;
        let path = |name| folder.path().join(name).display().to_string();
        let (qmp, shell) = (UnixListener::bind(path("qmp"))?, UnixListener::bind(path("shell"))?);
        let (program, arguments) = hardware.qemu.split_first().context("no emulator was given")?;
        let mut qemu = Command::new(program);
        qemu.args(arguments).stdin(Stdio::null()).args(["-S", "-D", &path("trace")]);
        qemu.args([
            "-qmp",
            &format!("unix:{}", path("qmp")),
            "-serial",
            &format!("file:{}", path("console")),
        ]);
        qemu.args(["-chardev", &format!("socket,id=shell,path={}", path("shell"))]);
        qemu.args([
            "-device",
            "virtio-serial",
            "-device",
            "virtserialport,chardev=shell",
            "-device",
            "qemu-xhci",
        ]);
        qemu.arg("-drive").arg(drive(&hardware.files, "readonly=on"));
        let mut kernel = hardware.kernel_options.clone();
        if let Some(disk) = &hardware.disk {
            // This computer does not lose power with the guest, so it need not flush.
            qemu.arg("-drive").arg(drive(disk, "cache=unsafe"));
            kernel += " disk=vdb";
        }
        let mut qemu = Process::spawn(qemu.args(["-append", &kernel]))?;

        let mut qmp = Qmp::new(accept(&qmp, &mut qemu)?)?;
        let shell = accept(&shell, &mut qemu)?;
        if let Some(serial) = serial {
            serial(plug(&mut qmp, &mut qemu, folder.path(), 0)?);
        }
        qmp.execute("cont", json!({}))?;
        let shell = Shell::new(shell)
            .with_context(|| format!("the guest did not boot: {}", read(&folder, "console")))?;
        Ok(Self { shell, qmp, qemu, folder, adapters_plugged: 0 })
    }

    /// Plugs in an FTDI adapter with the serial number `RIG`, and returns the far end of its wires. One fits at a time.
    pub fn plug_serial(&mut self) -> Result<UnixStream> {
        self.adapters_plugged += 1;
        plug(&mut self.qmp, &mut self.qemu, self.folder.path(), self.adapters_plugged)
    }

    /// Returns when the adapter has left the bus.
    pub fn unplug_serial(&mut self) -> Result<()> {
        const EVENT: &str = "usb_port_detach";
        let before = self.watch(EVENT)?;
        self.qmp.execute("device_del", json!({ "id": format!("adapter{}", self.adapters_plugged) }))?;
        wait_for("the adapter to go", || Ok((self.traced(EVENT).len() > before).then_some(())))
    }

    /// Turns on one of QEMU's trace events, such as `pl061_set_output`. Returns how many [`Guest::traced`] has so far.
    pub fn watch(&mut self, event: &str) -> Result<usize> {
        self.qmp.execute("trace-event-set-state", json!({ "name": event, "enable": true }))?;
        Ok(self.traced(event).len())
    }

    /// The details of each time that a watched event has happened, oldest first.
    pub fn traced(&self, event: &str) -> Vec<String> {
        let (trace, start) = (read(&self.folder, "trace"), format!("{event} "));
        trace.lines().filter_map(|line| Some(line.split_once(&start)?.1.to_owned())).collect()
    }

    /// What the kernel and systemd have printed.
    pub fn console(&self) -> String {
        read(&self.folder, "console")
    }

    /// Ends the guest at once. What it has not yet handed to its disk is lost. What it has printed can still be read.
    pub fn cut_power(&mut self) -> Result<()> {
        self.qemu.0.kill()?;
        self.wait_until_off()
    }

    /// Waits for the guest to switch itself off.
    pub fn wait_until_off(&mut self) -> Result<()> {
        wait_for("the guest to switch off", || Ok(self.qemu.0.try_wait()?.map(drop)))
    }
}

fn plug(qmp: &mut Qmp, qemu: &mut Process, folder: &Path, number: usize) -> Result<UnixStream> {
    let (wires, adapter) = (format!("wires{number}"), format!("adapter{number}"));
    let path = folder.join(&wires);
    let listener = UnixListener::bind(&path)?;
    let socket = json!({ "addr": { "type": "unix", "data": { "path": path } }, "server": false });
    qmp.execute("chardev-add", json!({ "id": wires, "backend": { "type": "socket", "data": socket } }))?;
    let far_end = accept(&listener, qemu)?;
    far_end.set_read_timeout(None)?;
    qmp.execute(
        "device_add",
        json!({ "driver": "usb-serial", "id": adapter, "chardev": wires, "serial": "RIG" }),
    )?;
    Ok(far_end)
}

fn accept(listener: &UnixListener, qemu: &mut Process) -> Result<UnixStream> {
    listener.set_nonblocking(true)?;
    let socket = wait_for("QEMU to connect", || match listener.accept() {
        Ok((socket, _)) => Ok(Some(socket)),
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            ensure!(qemu.0.try_wait()?.is_none(), "QEMU has ended");
            Ok(None)
        }
        Err(error) => Err(error.into()),
    })?;
    socket.set_read_timeout(Some(WAIT_TIMEOUT))?;
    Ok(socket)
}

fn drive(image: &Path, options: &str) -> String {
    format!("if=virtio,format=raw,{options},file={}", image.display().to_string().replace(',', ",,"))
}

fn read(folder: &TempDir, log: &str) -> String {
    String::from_utf8_lossy(&fs::read(folder.path().join(log)).unwrap_or_default()).into_owned()
}
