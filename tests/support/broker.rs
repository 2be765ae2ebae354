//! A real Mosquitto or NATS on a free loopback port.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{Client, Process, free_port, wait_until};

/// A broker that keeps nothing across a restart.
pub(crate) struct Broker {
    pub port: u16,
    /// The port of the listener that `Broker::guarded` describes.
    pub guarded_port: u16,
    /// The best version of MQTT that it speaks.
    pub protocol: &'static str,
    command: [&'static str; 3],
    process: Option<Process>,
    folder: TempDir,
}

impl Broker {
    /// A broker that lets anyone in.
    pub(crate) fn start() -> Self {
        Self::guarded(|_| String::new())
    }

    /// A broker with a second listener, set up by the lines that `settings` returns.
    ///
    /// `settings` is given the broker's folder, for its password, certificate and ACL files. The first listener
    /// still lets the test's own clients in.
    pub(crate) fn guarded(settings: impl FnOnce(&Path) -> String) -> Self {
        let (port, guarded_port, folder) = (free_port(), free_port(), TempDir::new().unwrap());
        // Without `user`, a broker that root starts becomes a user who cannot read the folder.
        let config = format!(
            "user root\nper_listener_settings true\nset_tcp_nodelay true\n\
             listener {port} 127.0.0.1\nallow_anonymous true\nlistener {guarded_port} 127.0.0.1\n{}\n",
            settings(folder.path())
        );
        std::fs::write(folder.path().join("mosquitto.conf"), config).unwrap();
        let command = ["mosquitto", "-c", "mosquitto.conf"];
        let mut broker = Self { port, guarded_port, protocol: "5", command, process: None, folder };
        broker.restart();
        broker
    }

    /// The MQTT listener of NATS, which lets anyone in, and hangs up on version 5.
    pub(crate) fn nats() -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let config = format!(
            "server_name: test\nlisten: \"127.0.0.1:{}\"\nmax_payload: 8MB\n\
             jetstream {{ store_dir: store }}\nmqtt {{ listen: \"127.0.0.1:{port}\" }}\n",
            free_port()
        );
        std::fs::write(folder.path().join("nats.conf"), config).unwrap();
        let command = ["nats-server", "-c", "nats.conf"];
        let mut broker = Self { port, guarded_port: port, protocol: "3.1.1", command, process: None, folder };
        broker.restart();
        broker
    }

    /// Finds a broker, or one of its tools.
    pub(crate) fn program(name: &str) -> PathBuf {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = std::env::split_paths(&path).chain(["/usr/sbin", "/usr/local/sbin"].map(PathBuf::from));
        let found = folders.map(|folder| folder.join(name)).find(|file| file.is_file());
        found.unwrap_or_else(|| panic!("{name} is not installed; `cargo xtask test` obtains it"))
    }

    pub(crate) fn url(&self) -> String {
        format!("mqtt://127.0.0.1:{}", self.port)
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A client that records every message on `filter`.
    pub(crate) fn watch(&self, filter: &str) -> Client {
        Client::answering(self.port, filter, |_| None)
    }

    /// What the broker has logged since it last started.
    pub(crate) fn log(&self) -> String {
        self.process.as_ref().map(Process::stderr).unwrap_or_default()
    }

    pub(crate) fn kill(&mut self) {
        self.process = None;
    }

    /// Kills the broker if it runs, and starts it on the same ports.
    pub(crate) fn restart(&mut self) {
        self.kill();
        let _ = std::fs::remove_dir_all(self.folder().join("store"));
        let mut command = Command::new(Self::program(self.command[0]));
        let mut process = Process::spawn(command.args(&self.command[1..]).current_dir(&self.folder));
        wait_until("the broker to listen", || {
            assert!(!process.has_exited(), "the broker exited");
            TcpStream::connect(("127.0.0.1", self.guarded_port)).is_ok()
        });
        self.process = Some(process);
    }
}
