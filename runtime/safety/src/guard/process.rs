//! The guard's own program.

use std::ffi::CString;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::ExitCode;
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getppid, setsid};

use super::bus::{self, Unit};
use super::message::{self, Buffer, Message};
use super::stop::{Progress, Stop};
use super::{PROCESS_NAME, init};
use crate::machine::{ActuatorSet, MAX_ACTUATORS};
use crate::safety::LAST_STOP_TIMEOUT;
use crate::{ActuatorId, RealTime, sys};

/// How long a killed runtime gets to finish a write that it is in, so that the stop comes after it.
const EXIT_TIMEOUT: Duration = Duration::from_millis(20);

struct Port {
    descriptor: OwnedFd,
    stop: Stop,
}

struct Guard<'a> {
    socket: BorrowedFd<'a>,
    runtime: Option<Pid>,
    timeout: Duration,
    ports: [Option<Port>; MAX_ACTUATORS],
    units: [Option<Unit>; MAX_ACTUATORS],
    moving: ActuatorSet,
}

/// Runs the guard until its runtime has ended. Standard input is the socket that the runtime gave it.
pub fn main() -> ExitCode {
    _ = CString::new(PROCESS_NAME).map(|name| prctl::set_name(&name));
    // This hides /proc/PID/exe from all but root, and with it from `pidof` and from a kill by the program's path.
    _ = prctl::set_dumpable(false);
    if let Some((name, arguments)) = init::arguments() {
        return init::run(name, arguments).unwrap_or_else(|error| {
            _ = writeln!(io::stderr(), "skillrt: process 1 cannot start the runtime: {error}");
            ExitCode::FAILURE
        });
    }
    let socket = io::stdin();
    match Guard::handshake(socket.as_fd()) {
        Ok(mut guard) => {
            let ending = guard.watch();
            // The ports are closed before the message, which can block and would then keep the next runtime from them.
            let (stops, silent_units) = guard.stop_everything();
            // An ordinary thread of the kernel may have to carry the stops on, and must not wait for this one's exit.
            sys::lower_priority();
            if !guard.moving.is_empty() {
                let outcome = match stops.iter().filter(|stop| **stop != Progress::Sent).count() {
                    0 if silent_units > 0 => {
                        format!(
                            "the guard sent the stops, and {silent_units} got no answer; check the machine"
                        )
                    }
                    0 if stops.is_empty() => {
                        "the guard holds none of those links, and sent no stop".to_owned()
                    }
                    0 => "the guard sent the stops".to_owned(),
                    unsent => format!(
                        "the guard could not send {unsent} of {} stops; check the machine",
                        stops.len()
                    ),
                };
                _ = writeln!(io::stderr(), "skillrt: the runtime {ending} while armed; {outcome}");
            }
            ExitCode::SUCCESS
        }
        Err(error) => {
            _ = writeln!(
                io::stderr(),
                "skillrt: only a runtime of the same version can start a guard: {error}"
            );
            ExitCode::FAILURE
        }
    }
}

impl<'a> Guard<'a> {
    fn handshake(socket: BorrowedFd<'a>) -> io::Result<Self> {
        for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGTSTP] {
            sys::ignore_signal(signal);
        }
        // A parent outside this process's container has the id 0, which `kill` would take for the whole group.
        let runtime = Some(getppid()).filter(|parent| parent.as_raw() != 0);
        let mut buffer: Buffer = [0; _];
        let (Message::Hello { version: message::VERSION, timeout, priority }, _) =
            message::receive(socket, &mut buffer)?
        else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        // What is aimed at the runtime's process group or terminal must miss the guard.
        setsid()?;
        // A guard that is frozen wakes when the runtime dies. Otherwise it would send no stop, and keep the ports for ever.
        prctl::set_pdeathsig(Signal::SIGCONT)?;
        priority.map(RealTime::request);
        message::send(socket, &Message::Ready, None)?;
        Ok(Self {
            socket,
            runtime,
            timeout,
            ports: [const { None }; _],
            units: [const { None }; _],
            moving: ActuatorSet::default(),
        })
    }

    /// Follows the runtime until it can no longer drive, and says what became of it.
    fn watch(&mut self) -> &'static str {
        let mut buffer: Buffer = [0; _];
        loop {
            if !self.moving.is_empty() && !message::wait(self.socket, self.timeout) {
                self.kill_runtime();
                // It may have armed more as it was killed.
                while message::wait(self.socket, EXIT_TIMEOUT) && self.handle_message(&mut buffer).is_ok() {}
                return "froze, and was killed,";
            }
            if self.handle_message(&mut buffer).is_err() {
                return "died";
            }
        }
    }

    fn handle_message(&mut self, buffer: &mut Buffer) -> io::Result<()> {
        match message::receive(self.socket, buffer)? {
            (Message::Heartbeat { moving }, _) => self.moving = moving,
            (Message::Hold { actuator, stop }, Some(descriptor)) => {
                self.ports[actuator] = Some(Port { descriptor, stop: stop.into_owned() });
            }
            (Message::HoldUnit { actuator, stop }, port) => {
                self.units[actuator] = Some(Unit { port, stop: stop.into_owned() });
            }
            (Message::Release { actuator }, _ack) => {
                (self.ports[actuator], self.units[actuator]) = (None, None)
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
        Ok(())
    }

    fn kill_runtime(&self) {
        // Once the parent has changed, its old id may be another process's.
        if let Some(runtime) = self.runtime.filter(|runtime| getppid() == *runtime) {
            _ = kill(runtime, Signal::SIGKILL);
        }
    }

    /// Each bus has a thread, since its units are waited for (S4). Returns how far each stop got, and how many units have
    /// not answered theirs. The ports that are no bus are closed first, for the next runtime.
    fn stop_everything(&mut self) -> (Vec<Progress>, usize) {
        let units = std::mem::replace(&mut self.units, [const { None }; _]);
        let moving = units.iter().enumerate().filter(|(index, _)| self.moving.contains(ActuatorId(*index)));
        let mut moving: Vec<&Unit> = moving.filter_map(|(_, unit)| unit.as_ref()).collect();
        moving.sort_by_key(|unit| unit.stop.bus);
        let (mut stops, silent_units) = thread::scope(|scope| {
            let start = |bus| (bus, thread::Builder::new().spawn_scoped(scope, move || bus::stop_units(bus)));
            let buses: Vec<_> =
                moving.chunk_by(|one, other| one.stop.bus == other.stop.bus).map(start).collect();
            let stops = self.write_stops();
            self.close_ports();
            let finish = |(bus, thread): (&[&Unit], io::Result<ScopedJoinHandle<'_, usize>>)| match thread {
                Ok(thread) => thread.join().unwrap_or(bus.len()),
                Err(_) => bus::stop_units(bus),
            };
            (stops, buses.into_iter().map(finish).sum())
        });
        stops.extend(moving.iter().map(|_| Progress::Sent));
        units
            .iter()
            .flatten()
            .flat_map(|unit| &unit.port)
            .for_each(|port| sys::end_exclusive_mode(port.as_fd()));
        (stops, silent_units)
    }

    /// Writes to each port in turn, so that one that is full holds up no other (S4). Returns how far each stop got.
    fn write_stops(&mut self) -> Vec<Progress> {
        let started = Instant::now();
        let due =
            self.ports.iter_mut().enumerate().filter(|(index, _)| self.moving.contains(ActuatorId(*index)));
        let mut ports: Vec<&mut Port> = due.filter_map(|(_, port)| port.as_mut()).collect();
        ports.sort_by_key(|port| port.stop.can_block());
        let mut stops = vec![Progress::Unfinished; ports.len()];
        loop {
            for (port, progress) in
                ports.iter_mut().zip(&mut stops).filter(|(_, it)| **it == Progress::Unfinished)
            {
                *progress = port.stop.advance(port.descriptor.as_fd());
            }
            if !stops.contains(&Progress::Unfinished) || started.elapsed() > LAST_STOP_TIMEOUT {
                return stops;
            }
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// A terminal can stay exclusive after its opener's death, which would keep the next runtime out.
    fn close_ports(&mut self) {
        for port in self.ports.iter_mut().filter_map(Option::take) {
            sys::end_exclusive_mode(port.descriptor.as_fd());
        }
    }
}
