//! What holds for anything that a broker says. A property test and the fuzzer both come here.

use bytes::BytesMut;

use super::Protocol;
use super::packets::{Codec, Incoming};

const LARGEST_PAYLOAD: usize = 64;

/// The packets are the same however the network cuts the bytes up, and none carries more than the limit.
pub fn mqtt(bytes: &[u8]) {
    for protocol in [Protocol::V5, Protocol::V311] {
        assert_eq!(packets(protocol, bytes, 3), packets(protocol, bytes, usize::MAX));
    }
}

fn packets(protocol: Protocol, bytes: &[u8], chunk: usize) -> Vec<String> {
    let (mut codec, mut input, mut seen) =
        (Codec::new(protocol, LARGEST_PAYLOAD), BytesMut::new(), Vec::new());
    for chunk in bytes.chunks(chunk) {
        input.extend_from_slice(chunk);
        loop {
            let before = input.len();
            match codec.decode(&mut input) {
                Ok(None) => break,
                Ok(Some(packet)) => {
                    assert!(input.len() < before, "a packet was made of nothing");
                    if let Incoming::Publish { payload: Ok(payload), .. } = &packet {
                        assert!(payload.len() <= LARGEST_PAYLOAD);
                    }
                    seen.push(format!("{packet:?}"));
                }
                Err(reason) => return [seen, vec![reason.to_string()]].concat(),
            }
        }
    }
    seen
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default()
    })]

    #[test]
    fn any_packet_is_read_the_same_in_pieces(first: u8, body in proptest::collection::vec(0..6_u8, 0..100)) {
        mqtt(&[&[first, body.len() as u8][..], &body].concat());
    }
}
