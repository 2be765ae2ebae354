//! A scripted device at the far end of a pseudo-terminal, which records what arrives and when.

use std::fs::{File, Permissions};
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout};
use nix::pty;
use nix::sys::stat::Mode;
use nix::sys::termios::{self, SetArg};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{observe_for, poll, simulate_delay};

/// How a healthy motor answers the requests of [`Device::entry`].
pub(crate) fn motor(line: &str) -> Option<String> {
    let reply = match line.split(' ').next()? {
        "STOP" => "STOPPED\n",
        "DRIVE" | "SAY" => "OK\n",
        "POS?" => "POS 1.5\n",
        _ => return None,
    };
    Some(reply.to_owned())
}

/// One line that reached the device, without its ending.
#[derive(Clone, Debug)]
pub(crate) struct Line {
    pub text: String,
    pub at: Instant,
}

/// A device behind a symlink, as in /dev/serial/by-id.
pub(crate) struct Device {
    folder: TempDir,
    shared: Arc<Shared>,
    /// Carries received bytes to the script, which has its own thread so that it may sleep.
    script: mpsc::Sender<u8>,
    cable: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    far_end: Mutex<Option<Arc<File>>>,
    received: Mutex<Vec<(Instant, u8)>>,
    stalled: AtomicBool,
}

impl Device {
    /// A device that answers as [`motor`] does.
    pub(crate) fn motor() -> Self {
        Self::answering(motor)
    }

    /// A device that gives each line, ended by CR or LF, to `script`, and sends what that returns.
    pub(crate) fn answering(mut script: impl FnMut(&str) -> Option<String> + Send + 'static) -> Self {
        let mut line = Vec::new();
        Self::bytewise(move |byte| match byte {
            b'\r' | b'\n' if line.is_empty() => None,
            b'\r' | b'\n' => script(&String::from_utf8_lossy(&std::mem::take(&mut line))),
            _ => {
                line.push(byte);
                None
            }
        })
    }

    /// A device that gives each byte to `script`, and sends what that returns.
    pub(crate) fn bytewise(script: impl FnMut(u8) -> Option<String> + Send + 'static) -> Self {
        let (sender, bytes) = mpsc::channel();
        let shared = Arc::new(Shared::default());
        let replying = Arc::clone(&shared);
        thread::spawn(move || {
            bytes.iter().filter_map(script).for_each(|reply| replying.send(reply.as_bytes()))
        });
        let folder = TempDir::new().unwrap();
        std::fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        let mut device = Self { folder, shared, script: sender, cable: None };
        device.plug_in();
        device
    }

    /// The path for connectors.json.
    pub(crate) fn path(&self) -> PathBuf {
        self.folder.path().join("port")
    }

    /// A `SerialConnector` entry with `drive speed=`, `label text=` and `position`, and a generous stop budget.
    pub(crate) fn entry(&self) -> Value {
        json!({ "class": "SerialConnector", "config": {
            "path": self.path(),
            "onAbort": { "send": "STOP\n", "expect": "^STOPPED" },
            "stopBudgetMs": 1000,
            "tools": {
                "drive": { "send": "DRIVE {speed}\n", "expect": "^OK", "error": "^ERR",
                           "args": { "speed": { "type": "number", "minimum": -1, "maximum": 1 } } },
                "label": { "send": "SAY {text}\n", "expect": "^OK", "args": { "text": { "type": "string" } } },
                "position": { "send": "POS?\n", "expect": "^POS (?<x>\\S+)", "readOnly": true },
            },
        } })
    }

    /// Sends bytes that nobody asked for.
    pub(crate) fn send(&self, bytes: impl AsRef<[u8]>) {
        self.shared.send(bytes.as_ref());
    }

    /// Stops or resumes reading, so that the host's output backs up.
    pub(crate) fn stall(&self, stalled: bool) {
        self.shared.stalled.store(stalled, SeqCst);
    }

    /// Hangs up, and removes the path.
    pub(crate) fn unplug(&mut self) {
        if let Some(cable) = self.cable.take() {
            std::fs::remove_file(self.path()).unwrap();
            self.shared.far_end.lock().unwrap().take();
            cable.join().unwrap();
        }
    }

    /// Puts a new pseudo-terminal behind the same path.
    pub(crate) fn plug_in(&mut self) {
        self.unplug();
        let (far_end, near_end) = pseudo_terminal(&self.path());
        let far_end = Arc::new(far_end);
        *self.shared.far_end.lock().unwrap() = Some(far_end);
        let (shared, script) = (Arc::clone(&self.shared), self.script.clone());
        self.cable = Some(thread::spawn(move || {
            // While this is open, the far end does not hang up between one host and the next.
            let _near_end = near_end;
            while let Some(bytes) = shared.receive(Duration::from_millis(20)) {
                bytes.into_iter().for_each(|byte| script.send(byte).expect("the script has not panicked"));
            }
        }));
    }

    /// Every byte received so far.
    pub(crate) fn bytes(&self) -> Vec<u8> {
        self.shared.received.lock().unwrap().iter().map(|(_, byte)| *byte).collect()
    }

    /// Every whole line received so far, with its time.
    pub(crate) fn timed_lines(&self) -> Vec<Line> {
        let is_ending = |(_, byte): &(Instant, u8)| b"\r\n".contains(byte);
        let to_line = |chunk: &[(Instant, u8)]| {
            let (ending, text) =
                chunk.split_last().filter(|(last, text)| is_ending(last) && !text.is_empty())?;
            let text: Vec<u8> = text.iter().map(|(_, byte)| *byte).collect();
            Some(Line { text: String::from_utf8_lossy(&text).into_owned(), at: ending.0 })
        };
        self.shared.received.lock().unwrap().split_inclusive(is_ending).filter_map(to_line).collect()
    }

    /// Every whole line received so far.
    pub(crate) fn lines(&self) -> Vec<String> {
        self.timed_lines().into_iter().map(|line| line.text).collect()
    }

    /// Waits until lines that start with each of `starts` have arrived in that order, and returns the last.
    #[track_caller]
    pub(crate) fn wait_for(&self, starts: &[&str]) -> Line {
        let found = poll(|| {
            let mut lines = self.timed_lines().into_iter();
            let found = starts.iter().map(|start| lines.find(|line| line.text.starts_with(start)));
            found.collect::<Option<Vec<_>>>()?.pop()
        });
        let Some(line) = found else { panic!("waited for {starts:?}, but received {:?}", self.lines()) };
        line
    }

    /// Waits until the device has received just `expected`. Only a stop or a keepalive that is repeated counts once.
    #[track_caller]
    pub(crate) fn assert_received(&self, expected: &[&str]) {
        let distinct = || {
            let mut lines = self.lines();
            lines.dedup_by(|line, last| line == last && ["STOP", "PING"].contains(&line.as_str()));
            lines
        };
        poll(|| (distinct().len() >= expected.len()).then_some(()));
        observe_for(Duration::from_millis(50));
        assert_eq!(distinct(), expected);
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        self.shared.far_end.lock().unwrap().take();
    }
}

impl Shared {
    fn far_end(&self) -> Option<Arc<File>> {
        self.far_end.lock().unwrap().clone()
    }

    fn send(&self, bytes: &[u8]) {
        if let Some(far_end) = self.far_end() {
            far_end.as_ref().write_all(bytes).unwrap();
        }
    }

    /// Records and returns what arrives within `limit`, or returns `None` once the device is unplugged.
    fn receive(&self, limit: Duration) -> Option<Vec<u8>> {
        let far_end = self.far_end()?;
        let mut readable = [PollFd::new(far_end.as_fd(), PollFlags::POLLIN)];
        if nix::poll::poll(&mut readable, PollTimeout::try_from(limit).unwrap()) != Ok(1) {
            return Some(Vec::new());
        }
        if self.stalled.load(SeqCst) {
            simulate_delay(limit);
            return Some(Vec::new());
        }
        let mut buffer = [0; 4096];
        let count = far_end.as_ref().read(&mut buffer).unwrap();
        let now = Instant::now();
        self.received.lock().unwrap().extend(buffer[..count].iter().map(|byte| (now, *byte)));
        Some(buffer[..count].to_vec())
    }
}

/// Opens a raw pseudo-terminal that any user may open through `link`, and returns its far and near ends.
fn pseudo_terminal(link: &Path) -> (File, File) {
    let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let far_end = pty::posix_openpt(flags).unwrap();
    pty::unlockpt(&far_end).unwrap();
    let name = pty::ptsname_r(&far_end).unwrap();
    let near_end = nix::fcntl::open(name.as_str(), flags, Mode::empty()).unwrap();
    let mut settings = termios::tcgetattr(&near_end).unwrap();
    termios::cfmakeraw(&mut settings);
    termios::tcsetattr(&near_end, SetArg::TCSANOW, &settings).unwrap();
    std::fs::set_permissions(&name, Permissions::from_mode(0o666)).unwrap();
    symlink(name, link).unwrap();
    (OwnedFd::from(far_end).into(), near_end.into())
}
