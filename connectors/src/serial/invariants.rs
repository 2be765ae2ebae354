//! What holds for anything that a device says, and for any argument. A property test and the fuzzer both come here.

use std::sync::LazyLock;

use serde_json::{Value, json};
use skillrt_contracts::connector::Args;

use super::SerialConfig;
use super::lines::{Line, Splitter};
use super::reply;

const LINE_LIMIT: usize = 48;

static DEVICE: LazyLock<SerialConfig> = LazyLock::new(|| {
    let tools = json!({
        "drive": { "send": "DRIVE {x}\n", "expect": "^OK", "error": "^ERR|FAULT",
                   "args": { "x": { "type": "number", "minimum": -1, "maximum": 1 } } },
        "say": { "send": "{\"say\":\"{x}\"}\n", "expect": "^POS (?<x>\\S+)(?: (?<y>\\S+))?",
                 "args": { "x": { "type": "string" } } },
    });
    serde_json::from_value(json!({ "path": "/dev/null", "reserved": "!", "tools": tools }))
        .expect("the entry is valid")
});

/// Takes `bytes` as a device's output, and then each of its lines as an argument to send back.
pub fn serial(bytes: &[u8]) {
    let mut splitter = Splitter::new(LINE_LIMIT, "");
    let lines: Vec<_> = bytes.iter().chain(b"\n").filter_map(|byte| splitter.push(*byte)).collect();
    let sent: Vec<_> = bytes.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty()).collect();
    assert_eq!(lines.len(), sent.len());
    for (line, sent) in lines.iter().zip(sent) {
        assert_eq!(line.text, String::from_utf8_lossy(&sent[..sent.len().min(LINE_LIMIT)]));
        assert_eq!(line.cut_at.is_some(), sent.len() > LINE_LIMIT);
        assert!(bytes[line.position as usize..].starts_with(sent));
        check_reply(&Line { cut_at: None, ..line.clone() });
        check_argument(line.text.as_str().into());
    }
    check_argument(serde_json::from_slice(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into()));
}

/// An error wins over an answer, and a result holds only what the device said.
fn check_reply(whole: &Line) {
    let judge = |tool: &str| {
        let awaits = DEVICE.tools[tool].awaits();
        awaits.patterns()[0]
            .judge(whole, 0)
            .map(|_| reply::result(awaits.patterns(), std::slice::from_ref(whole)))
    };
    let line =
        if whole.text.starts_with('>') { whole.text.trim_start_matches(['>', ' ']) } else { &whole.text };
    let is_error = line.starts_with("ERR") || line.contains("FAULT");
    let expected = if is_error { Some(None) } else { line.starts_with("OK").then(|| Some(line.into())) };
    assert_eq!(judge("drive").map(Result::ok), expected);
    if let Some(reading) = judge("say") {
        let reading = reading.expect("this tool has no error");
        assert!(line.starts_with(&format!("POS {}", reading["x"].as_str().expect("a field is text"))));
    }
}

/// S11: what is sent is one line, with a number inside its limits or a string inside its quotes.
fn check_argument(value: Value) {
    let args = Args::from_iter([("x".to_owned(), value)]);
    let encode = |tool: &str| String::from_utf8(DEVICE.encode(&DEVICE.tools[tool], &args).ok()?).ok();
    if let Some(line) = encode("drive") {
        let number = line.strip_prefix("DRIVE ").and_then(|rest| rest.strip_suffix('\n')).unwrap_or("?");
        assert!(number.bytes().all(|byte| b"-.0123456789".contains(&byte)), "{line:?}");
        assert!(number.parse().is_ok_and(|speed: f64| speed.abs() <= 1.0), "{line:?}");
    }
    if let Some(line) = encode("say") {
        assert!(!line.trim_end_matches('\n').contains(|letter: char| letter.is_control() || letter == '!'));
        let message: Args = serde_json::from_str(&line).expect("the line is still JSON");
        assert!(message.len() == 1 && (message["say"] == args["x"] || !args["x"].is_string()), "{line:?}");
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default()
    })]

    #[test]
    fn s11_any_reply_is_judged_and_any_argument_stays_data(
        text in r#"(OK|ERR|FAULT|POS |[> \r\n"\\!\x00é]|-?[01]?\.[0-9]{1,30}(e-?[0-9]{1,3})?|NaN){0,12}"#,
    ) {
        serial(text.as_bytes());
    }
}
