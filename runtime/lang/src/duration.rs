//! The one spelling of durations, for deadlines, timeouts, intervals and the ceiling.

use std::time::Duration;

use crate::program::Value;

/// Ten years. The bound keeps the sum of any duration and an instant from overflowing.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// Why a text is no duration. The message names the text and the cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a duration: {cure}")]
pub struct DurationError {
    text: String,
    cure: &'static str,
}

impl DurationError {
    pub(crate) fn cure(&self) -> &'static str {
        self.cure
    }
}

/// Each unit, with the nanoseconds in a billionth of it as a fraction. `ms` comes before `s`, which it ends with.
const UNITS: [(&str, u128, u128); 4] = [("ms", 1, 1000), ("s", 1, 1), ("min", 60, 1), ("h", 3600, 1)];

/// Reads seconds (`2`, `0.25`) or a number with the unit `ms`, `s`, `min` or `h` (`250ms`, `20min`). Zero is refused.
///
/// So is `m`: the reference runtime reads `5m` as five seconds, so taking it for five minutes would loosen a signed
/// skill.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    match parse_delay(text) {
        Ok(duration) if !duration.is_zero() => Ok(duration),
        Err(error) if !text.trim().starts_with('-') => Err(error),
        _ => Err(DurationError { text: text.trim().to_owned(), cure: "it must be more than zero" }),
    }
}

/// As [`parse_duration`], for a time to wait, which may be zero.
pub fn parse_delay(text: &str) -> Result<Duration, DurationError> {
    let text = text.trim();
    let refuse = |cure| DurationError { text: text.to_owned(), cure };
    let with_unit =
        UNITS.into_iter().find_map(|(unit, times, per)| Some((text.strip_suffix(unit)?, times, per)));
    let (number, times, per) = with_unit.unwrap_or((text, 1, 1));
    let number = number.trim_end();
    let (whole, fraction) = number.split_once('.').unwrap_or((number, "0"));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    if !is_digits(whole) || !is_digits(fraction) {
        return Err(refuse(match number {
            _ if number.contains(',') => "write decimals with a point, as in `0.25`, and no separators",
            _ if number.starts_with('-') => "it cannot be negative",
            _ => "write seconds (`2`, `0.25`) or use the unit `ms`, `s`, `min` or `h` (`250ms`, `20min`)",
        }));
    }
    // Decimals beyond the ninth are dropped, which can only shorten a limit.
    let billionths = format!("{whole}{fraction:0<9.9}").parse::<u128>().ok();
    let nanoseconds =
        billionths.and_then(|billionths| u64::try_from(billionths.checked_mul(times)? / per).ok());
    (nanoseconds.map(Duration::from_nanos).filter(|duration| *duration <= LONGEST))
        .ok_or_else(|| refuse("it must be less than ten years"))
}

/// Reads the `ms=` of `clock.sleep`: any number of 0 or more, with no unit.
pub fn parse_milliseconds(text: &str) -> Result<Duration, DurationError> {
    let duration = Value::from(text).number().and_then(|ms| Duration::try_from_secs_f64(ms / 1e3).ok());
    duration.filter(|duration| *duration <= LONGEST).ok_or_else(|| DurationError {
        text: text.to_owned(),
        cure: "give `ms=` a number of 0 or more, with no unit, or write it like `for=2s`",
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_seconds_and_units_exactly() {
        for (text, micros) in [
            ("2", 2_000_000),
            ("0.25", 250_000),
            ("250ms", 250_000),
            (" 1.5 s ", 1_500_000),
            ("0.3ms", 300),
            ("20min", 1_200_000_000),
            ("1.5 h", 5_400_000_000),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_micros(micros)), "{text}");
        }
    }

    #[test]
    fn s10_refuses_everything_else() {
        let too_long = "9".repeat(30);
        for text in [
            "", "0", "0ms", "-1", "5m", "1d", "1hs", "87601h", "2 mins", "0,5", "1e3", "1.", ".5", "+2",
            "2S", "inf", &too_long,
        ] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn names_a_decimal_comma() {
        assert!(parse_duration("0,5").unwrap_err().to_string().contains("with a point"));
    }
}
