//! `file_read` and `file_write`. The disk is only ever waited for on another thread, and a FIFO on none.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use nix::errno::Errno;
use skillrt_lang::program::{Effect, Template, Value};
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;

use super::past_limit;
use super::path::{Access, OpenError, Opened, PathPolicy};
use super::read::{into_text, limit_behind, read_at_most};
use crate::Policy;
use crate::frame::Frame;
use crate::halt::{Failure, Halt, OP_ERROR};
use crate::op_log::abridged;

/// How soon a write looks again for a reader of its FIFO, of which the kernel gives no notice.
const FIFO_RETRY: Duration = Duration::from_millis(10);

impl Frame<'_, '_> {
    pub(super) async fn file_read(
        &mut self,
        effect: &Effect,
        path: &Template,
        encoding: Option<&Template>,
    ) -> Result<Value, Halt> {
        let setup = self.session.setup;
        let path = self.evaluator().text(path)?;
        let (as_base64, limit) = match self.optional_text(encoding)?.as_deref() {
            None | Some("utf8") => (false, setup.limits.value_bytes),
            Some("base64") => (true, setup.limits.value_bytes / 4 * 3),
            Some(other) => {
                let message = format!("`file_read` knows the encodings `utf8` and `base64`, not `{other}`");
                return Err(Failure::new(OP_ERROR, message).refused());
            }
        };
        if let Some(stand_in) = &setup.stand_in {
            return self.ask_stand_in(&**stand_in, effect, "file_read", [("path", path.into())]).await;
        }
        match self.window(&effect.timeout)?.wait("file_read", read(&setup.policy, &path, limit)).await? {
            Ok(bytes) if as_base64 => Ok(base64::engine::general_purpose::STANDARD.encode(bytes).into()),
            Ok(bytes) => {
                let text = into_text(bytes).map_err(|limit| past_limit(limit, &path))?;
                Ok(setup.environment.mask(&[]).text(text).into())
            }
            Err(OpenError::Io(error)) if let Some(limit) = limit_behind(&error, setup.limits.value_bytes) => {
                Err(past_limit(limit, &path))
            }
            Err(error) => Err(halt("read", &path, &error)),
        }
    }

    pub(super) async fn file_write(
        &mut self,
        effect: &Effect,
        path: &Template,
        content: &Template,
    ) -> Result<(), Halt> {
        let (path, content) = (self.evaluator().text(path)?, self.evaluator().text(content)?);
        let setup = self.session.setup;
        if let Some(stand_in) = &setup.stand_in {
            let args = [("path", path.as_str().into()), ("content", content.as_str().into())];
            self.ask_stand_in(&**stand_in, effect, "file_write", args).await?;
        } else {
            let writing = write(&setup.policy, &path, content.as_bytes());
            let written = self.window(&effect.timeout)?.wait("file_write", writing).await;
            self.session
                .issued("file_write", "file_write", written)?
                .map_err(|error| halt("write", &path, &error))?;
        }
        self.emit(format!("[file_write] wrote {} bytes to {path}", content.len()))
    }
}

fn halt(verb: &str, path: &str, error: &OpenError) -> Halt {
    let message = format!("cannot {verb} `{}`: {error}", abridged(path));
    match error {
        OpenError::Io(_) => Failure::new(OP_ERROR, message).failed(),
        _ => Failure::new("FilePathNotAllowedError", message).refused(),
    }
}

async fn open(policy: &Policy, path: &str, access: Access) -> Result<Opened, OpenError> {
    let paths =
        PathPolicy { allowed: policy.fs_allowlist.clone(), protected: policy.protected_paths.clone() };
    let path = PathBuf::from(path);
    tokio::task::spawn_blocking(move || paths.open(&path, access)).await.map_err(io::Error::from)?
}

async fn read(policy: &Policy, path: &str, limit: usize) -> Result<Vec<u8>, OpenError> {
    Ok(match open(policy, path, Access::Read).await? {
        Opened::Regular(file) => read_at_most(File::from_std(file), limit).await?,
        Opened::Fifo(fifo) => read_at_most(pipe::Receiver::from_file(fifo)?, limit).await?,
    })
}

async fn write(policy: &Policy, path: &str, content: &[u8]) -> Result<(), OpenError> {
    loop {
        match open(policy, path, Access::Write).await {
            Err(OpenError::Io(error)) if error.raw_os_error() == Some(Errno::ENXIO as i32) => {
                tokio::time::sleep(FIFO_RETRY).await;
            }
            Err(error) => return Err(error),
            Ok(Opened::Fifo(fifo)) => return Ok(pipe::Sender::from_file(fifo)?.write_all(content).await?),
            Ok(Opened::Regular(file)) => {
                let mut file = File::from_std(file);
                file.write_all(content).await?;
                return Ok(file.flush().await?);
            }
        }
    }
}
