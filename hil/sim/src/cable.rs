//! A serial cable that a test can cut, delay or damage, frame by frame.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use firmware_bridge::frame::MAX_FRAME;
use nix::sys::termios::{self, BaudRate, SetArg};

use crate::pty::{self, Inbox, Pty, Worker};

/// A direction along the cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// From the host.
    ToDevice,
    /// From the device.
    ToHost,
}

type Tap = Box<dyn FnMut(Way, Vec<u8>) -> Vec<u8> + Send>;

/// Joins a new pseudo-terminal to a bridge device's port. Dropping it is like pulling a USB plug.
pub struct Cable {
    path: PathBuf,
    relay: Worker<Order>,
}

enum Order {
    Tap(Tap),
    Inject(Way, Vec<u8>),
}

impl Cable {
    /// Plugs into the device at `port`, at 115,200 baud, and carries everything unchanged.
    pub fn plug_into(port: &Path) -> io::Result<Self> {
        let (pty, device) = (Pty::open()?, pty::open_raw(port)?);
        let mut settings = termios::tcgetattr(&device)?;
        termios::cfsetspeed(&mut settings, BaudRate::B115200)?;
        termios::tcsetattr(&device, SetArg::TCSANOW, &settings)?;
        let path = pty.path.clone();
        Ok(Self { path, relay: Worker::spawn("cable", move |inbox| relay(&pty, &device, &inbox))? })
    }

    /// The port that the host opens.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Shows every later frame to `tap`, with both its delimiters, and carries the bytes that it returns instead.
    pub fn tap(&self, tap: impl FnMut(Way, Vec<u8>) -> Vec<u8> + Send + 'static) {
        self.relay.order(Order::Tap(Box::new(tap)));
    }

    /// Delivers bytes that the far end did not send, or sent long ago. They bypass the tap.
    pub fn inject(&self, way: Way, bytes: Vec<u8>) {
        self.relay.order(Order::Inject(way, bytes));
    }
}

fn relay(host: &Pty, device: &OwnedFd, inbox: &Inbox<Order>) -> io::Result<()> {
    let mut tap: Tap = Box::new(|_, frame| frame);
    let (mut from_host, mut from_device) = (Vec::new(), Vec::new());
    let end = |way| if way == Way::ToDevice { device } else { &host.device };
    while let Some(orders) = inbox.wait(&[host.device.as_fd(), device.as_fd()], None)? {
        for order in orders {
            match order {
                Order::Tap(new) => tap = new,
                Order::Inject(way, bytes) => pty::send(end(way), &bytes),
            }
        }
        let arrivals = [
            (Way::ToDevice, host.read()?, &mut from_host),
            (Way::ToHost, pty::read(device)?, &mut from_device),
        ];
        for (way, bytes, partial) in arrivals {
            for byte in bytes {
                partial.push(byte);
                if (byte == 0 && partial.len() > 2) || partial.len() > MAX_FRAME {
                    pty::send(end(way), &tap(way, std::mem::take(partial)));
                }
            }
        }
    }
    Ok(())
}
