//! What holds for any bytes at all. A property test and the fuzzer both call this.

use firmware_bridge::frame::{self, Deframer, HALT, Received};
use firmware_bridge::message::{Report, Request};
use firmware_bridge::{COUNTER_START, Device, Machine};
use serde::ser::{Serialize, SerializeTuple, Serializer};

use crate::bench::Probe;

/// Any content, which goes into a frame with a good CRC. Left to chance, no frame would get past the CRC.
struct Content<'a>(&'a [u8]);

impl Serialize for Content<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut tuple = serializer.serialize_tuple(self.0.len())?;
        self.0.iter().try_for_each(|byte| tuple.serialize_element(byte))?;
        tuple.end()
    }
}

/// Plays `script` to a device and to a host's deframer. Each step is a kind, a length and that many bytes.
///
/// The device moves only under a lease that is short enough, obeys only what is within its limits, answers only in
/// whole frames, and is stopped by [`HALT`] or by silence whatever came before.
pub(crate) fn frames(mut script: &[u8]) {
    let longest = u32::from(Probe::DESCRIPTION.max_lease_ms) * 1000;
    // The counter is moved on to where it wraps only by a step, so that sessions can have short ids.
    let mut counter = 0_u32;
    let mut device = Device::new(Probe::default(), 0, counter);
    let mut host = Deframer::default();
    let answer = &mut |frame: &[u8]| {
        let mut deframer = Deframer::default();
        assert!(
            frame.iter().any(|&byte| matches!(deframer.push::<Report>(byte), Some(Received::Message(_))))
        );
    };
    while let [kind, length, rest @ ..] = script {
        let (content, after) = rest.split_at(rest.len().min((*length).into()));
        script = after;
        let bytes = match kind % 8 {
            0 => content.to_vec(),
            1 => HALT.to_vec(),
            _ => frame::encode(&Content(content)).map_or(Vec::new(), |frame| frame.to_vec()),
        };
        let wait = if *kind == u8::MAX { COUNTER_START / 2 } else { u32::from(kind / 8).pow(4) };
        counter = counter.wrapping_add(wait);
        device.machine().button = kind % 8 == 2;
        device.machine().braking = kind % 8 == 3;
        device.receive(&bytes, counter, answer);

        if device.machine().moving.is_some() {
            assert!(device.lease_left().is_some_and(|left| (1..=longest.into()).contains(&left.as_micros())));
            assert!(bytes != HALT && !device.machine().button);
        }
        assert!(device.machine().obeyed.drain(..).all(|to| (0.0..=1e6).contains(&to) && to.fract() == 0.0));
        for &byte in &bytes {
            if let Some(Received::Message(report)) = host.push::<Report>(byte) {
                assert!(frame::encode(&report).is_ok(), "{report:?} arrived, and does not fit in a frame");
            }
        }
    }
    // Whatever is left half-read, the next frame is understood.
    let ping = frame::encode(&Request::Ping { id: 1 }).expect("a ping fits");
    let heard = ping.iter().filter_map(|&byte| host.push::<Request>(byte)).last();
    assert_eq!(heard, Some(Received::Message(Request::Ping { id: 1 })));
    device.poll(counter.wrapping_add(longest), answer);
    assert_eq!(device.machine().moving, None);
}
