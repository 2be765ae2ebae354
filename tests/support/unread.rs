//! Commands whose output nobody reads.

use std::io::Write;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::{Home, wait_for};

/// A pipe that takes no more, and its reader.
pub(crate) fn full_pipe() -> (std::io::PipeReader, std::io::PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    while writer.write(&[b'x'; 4096]).is_ok() {}
    fcntl(&writer, FcntlArg::F_SETFL(OFlag::empty())).unwrap();
    (reader, writer)
}

/// A child whose output goes to a pipe. It is killed when this is dropped.
pub(crate) struct Unread(pub(crate) std::process::Child);

impl Unread {
    pub(crate) fn spawn(home: &Home, args: &[&str], pipe: &std::io::PipeWriter) -> Self {
        Self(
            home.command(args)
                .stdout(pipe.try_clone().unwrap())
                .stderr(pipe.try_clone().unwrap())
                .spawn()
                .unwrap(),
        )
    }

    #[track_caller]
    pub(crate) fn exit_code(mut self) -> Option<i32> {
        wait_for("the process to exit", || self.0.try_wait().unwrap()).code()
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
