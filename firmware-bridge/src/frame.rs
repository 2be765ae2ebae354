//! Frames on the wire: a zero, the COBS encoding of `version, message, CRC-32C`, and a zero.
//!
//! The leading zero ends whatever came before, so a frame is understood even after half of another.

use crc::{CRC_32_ISCSI, Crc, NoTable};
use serde::{Deserialize, Serialize};

/// The version of the messages, which is the first byte of every frame but [`HALT`].
pub const VERSION: u8 = 1;

/// The most bytes that a frame takes on the wire.
pub const MAX_FRAME: usize = 255;

/// The stop that needs no state: it makes the outputs safe and ends the session, whatever the epoch.
///
/// These bytes are the same in every version, for good.
pub const HALT: &[u8] = b"\x00\x0a\xffHALT\x9c\x1f\xea\x60\x00";

const HALT_CONTENT: &[u8] = b"\xffHALT";
/// Two delimiters and, below 254 bytes of content, one byte of COBS.
const FRAMING: usize = 3;
const CRC_BYTES: usize = 4;
const CRC: Crc<u32, NoTable> = Crc::<u32, NoTable>::new(&CRC_32_ISCSI);

/// An encoded frame, delimiters included.
pub type Frame = heapless::Vec<u8, MAX_FRAME>;

/// The message does not fit in [`MAX_FRAME`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLarge;

/// Encodes one message as a frame.
pub fn encode(message: &impl Serialize) -> Result<Frame, TooLarge> {
    let mut content = [VERSION; MAX_FRAME - FRAMING];
    let room = content.len() - CRC_BYTES;
    let end = 1 + postcard::to_slice(message, &mut content[1..room]).map_err(|_| TooLarge)?.len();
    let crc = CRC.checksum(&content[..end]);
    content[end..end + CRC_BYTES].copy_from_slice(&crc.to_le_bytes());

    let mut frame = Frame::from_array([0; MAX_FRAME]);
    let encoded = cobs::try_encode(&content[..end + CRC_BYTES], &mut frame[1..]).map_err(|_| TooLarge)?;
    frame.truncate(encoded + 2);
    Ok(frame)
}

/// What a frame with a good CRC holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Received<T> {
    /// A message of this version.
    Message(T),
    /// [`HALT`].
    Halt,
    /// A frame of another version, which this one cannot read.
    OtherVersion(u8),
}

/// Gathers bytes into frames. A frame that is damaged or too long is dropped whole.
#[derive(Clone, Debug, Default)]
pub struct Deframer {
    buffer: heapless::Vec<u8, { MAX_FRAME - 2 }>,
    state: State,
}

#[derive(Clone, Debug, Default, PartialEq)]
enum State {
    #[default]
    Filling,
    /// The frame outgrew the buffer. Its tail might decode as a command, so it is skipped to the next zero.
    Skipping,
    /// The buffer holds the last frame, which the message handed out still borrows.
    Delivered,
}

impl Deframer {
    /// Takes one byte, and returns the frame that it completes, if any.
    pub fn push<'a, T: Deserialize<'a>>(&'a mut self, byte: u8) -> Option<Received<T>> {
        if self.state == State::Delivered {
            self.buffer.clear();
            self.state = State::Filling;
        }
        if byte != 0 {
            if self.buffer.push(byte).is_err() {
                self.state = State::Skipping;
            }
            return None;
        }
        match core::mem::replace(&mut self.state, State::Delivered) {
            State::Filling => decode(&mut self.buffer),
            State::Skipping | State::Delivered => None,
        }
    }
}

fn decode<'a, T: Deserialize<'a>>(encoded: &'a mut [u8]) -> Option<Received<T>> {
    let length = cobs::decode_in_place(encoded).ok()?;
    let (content, crc) = encoded[..length].split_last_chunk::<CRC_BYTES>()?;
    if CRC.checksum(content) != u32::from_le_bytes(*crc) {
        return None;
    }
    match content {
        HALT_CONTENT => Some(Received::Halt),
        [VERSION, message @ ..] => match postcard::take_from_bytes(message) {
            Ok((message, [])) => Some(Received::Message(message)),
            _ => None,
        },
        [version, ..] => Some(Received::OtherVersion(*version)),
        [] => None,
    }
}
