//! How `sim set` and `sim show` reach a running robot, or running devices: a socket in the home, with one line of JSON each way.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use serde::Serialize;
use serde::de::DeserializeOwned;

const READ_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_LINE_BYTES: u64 = 1 << 20;

/// The socket of the robot that was started with this `--name`.
pub(super) fn path(home: &Path, name: &str) -> PathBuf {
    home.join(format!("sim.{}.sock", name.replace('/', "+")))
}

/// A socket that is being served. Dropping it removes it.
pub(super) struct Server(PathBuf);

impl Server {
    /// Replaces the socket of a robot that was killed, and fails if that robot still runs.
    pub(super) fn start<Q: DeserializeOwned, A: Serialize>(
        path: PathBuf,
        answer: impl Fn(Q) -> A + Send + 'static,
    ) -> io::Result<Self> {
        let is_socket = fs::symlink_metadata(&path).is_ok_and(|file| file.file_type().is_socket());
        if is_socket && UnixStream::connect(&path).is_err() {
            fs::remove_file(&path)?;
        }
        let listener = UnixListener::bind(&path)?;
        let answer = move |client: UnixStream| send(&client, &answer(receive(&client)?));
        let serve = move || listener.incoming().for_each(|client| drop(client.and_then(&answer)));
        thread::Builder::new().name("sim-socket".into()).spawn(serve)?;
        Ok(Self(path))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Has the simulation at `path` make `changes`, and returns how it is afterwards.
pub(super) fn ask<A: DeserializeOwned>(path: &Path, changes: &impl Serialize) -> io::Result<A> {
    let robot = UnixStream::connect(path)?;
    send(&robot, changes)?;
    receive(&robot)
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    writeln!(stream, "{}", serde_json::to_string(message)?)
}

fn receive<T: DeserializeOwned>(stream: &UnixStream) -> io::Result<T> {
    stream.set_read_timeout(Some(READ_TIMEOUT))?;
    let mut line = String::new();
    BufReader::new(stream.take(MAX_LINE_BYTES)).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
