//! Reading a file that people edit.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use skillrt_contracts::text::strip_bom;

use super::ConfigError;

pub(super) const MAX_BYTES: u64 = 4 << 20;

/// The file's text without its byte-order mark, or `None` if there is no such file.
pub(super) fn read_text(path: &Path) -> Result<Option<String>, ConfigError> {
    let fault = |cause: &str, cure: &str| ConfigError::new(path.display(), cause, cure);
    let mut text = String::new();
    match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text)) {
        Ok(length) if length as u64 > MAX_BYTES => {
            Err(fault("the file is larger than 4 MiB", "check that it is the right file"))
        }
        Ok(_) if !text.contains('\0') => Ok(Some(strip_bom(&text).to_owned())),
        // A dangling link is a file that has gone missing, which must not read as "no limits".
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        Err(error) if error.kind() != ErrorKind::InvalidData => {
            Err(fault(&format!("cannot read the file: {error}"), "make it a file that this user can read"))
        }
        _ => Err(fault("the file is not UTF-8 text", "save it with the encoding UTF-8")),
    }
}
