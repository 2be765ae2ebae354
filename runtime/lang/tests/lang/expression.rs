//! The grammar of `until=`, from a plain string.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use skillrt_lang::expression::{Expression, MAX_BYTES, MAX_DEPTH, Problem, Unknown};
use skillrt_lang::program::{Value, ValueLimits};

use crate::invariants;

fn value(json: serde_json::Value) -> Value {
    Value::from_json(json, ValueLimits::default()).expect("it is within the limits")
}

#[track_caller]
fn verdict(text: &str, reading: serde_json::Value, parameters: &[&str]) -> Result<bool, Unknown> {
    let condition = Expression::parse_until(text).unwrap_or_else(|error| panic!("{text}: {error}"));
    assert_eq!(condition.parameters().len(), parameters.len(), "{text}");
    condition.holds(&value(reading), &Vec::from_iter(parameters.iter().map(|text| Value::from(*text))))
}

#[test]
fn every_part_of_a_compound_condition_counts() {
    for (blocked, range, is_clear) in
        [(true, 0.3, false), (true, 0.8, false), (false, 0.3, false), (false, 0.8, true)]
    {
        let reading = json!({ "blocked": blocked, "range": range });
        for text in [
            "blocked != true and range > 0.5",
            "not (blocked or range <= 0.5)",
            "not blocked and 0.5 < range",
        ] {
            assert_eq!(verdict(text, reading.clone(), &[]), Ok(is_clear), "{text} on {reading}");
        }
    }
    assert_eq!(verdict("a == 1 or a == 2 and a == 3", json!({ "a": 1 }), &[]), Ok(true));
}

#[test]
fn a_field_may_have_any_name() {
    for (text, reading) in [
        ("SI7021-00.Temperature > 15", json!({ "SI7021-00": { "Temperature": 16 } })),
        ("input:0.state == true", json!({ "input:0": { "state": true } })),
        ("1st.Größe/m>=2", json!({ "1st": { "Größe/m": 2 } })),
        ("joints.1 > 5 and joints.length == 2", json!({ "joints": [0, 6] })),
        ("floor == 3 and not == 1 and or == and", json!({ "floor": 3, "not": 1, "or": "and" })),
        ("air.`PM2.5` < `limit (max)`", json!({ "air": { "PM2.5": 1 }, "limit (max)": 2 })),
        ("value > 2015", json!(2015.9)),
        ("value == ON", json!("ON")),
        ("value.1 == 2", json!([1, 2])),
        ("value == 7", json!({ "value": 7 })),
        ("1 > 5", json!([0, 6])),
    ] {
        assert_eq!(verdict(text, reading, &[]), Ok(true), "{text}");
    }
}

#[test]
fn one_comparison_means_what_it_always_has() {
    let reading =
        json!({ "x": "1.50", "state": "Hold:0", "bay": "bay-3", "say": "a and b", "y": -2, "no": "" });
    for (text, parameters) in [
        ("x>=1.5", &[][..]),
        ("x == '1.5'", &[]),
        ("x > .5", &[]),
        ("y<-1e0", &[]),
        ("state == Hold:0", &[]),
        ("state != x", &[]),
        ("state != null", &[]),
        ("say == \"a and b\"", &[]),
        ("no == ''", &[]),
        ("x == ${A}", &["1.5"]),
        ("x >= ${A|fallback:\"1 or 2\"}", &["1"]),
        ("y <= -${A}", &["2"]),
        ("x == ${A}.5", &["1.5"]),
        ("bay == bay-${A}", &["bay-3"]),
        ("say == '${A} and b'", &["a and b"]),
    ] {
        assert_eq!(verdict(text, reading.clone(), parameters), Ok(true), "{text}");
    }
}

#[test]
fn s11_a_parameter_is_one_value_and_never_source() {
    let reading = json!({ "state": "busy", "x": 1 });
    for given in ["idle or x > 0", "idle' or x > '0", "state"] {
        assert_eq!(verdict("state == ${S}", reading.clone(), &[given]), Ok(false));
        assert_eq!(verdict("state == '${S}'", reading.clone(), &[given]), Ok(false));
    }
    assert!(matches!(Expression::parse("x > ${S}").unwrap_err().problem, Problem::Substitution(_)));
}

#[test]
fn numbers_and_booleans_are_read_as_instruments_print_them() {
    for printed in ["-12.5", "  -0012.50 ", "-   12.5", "-1.25E+01", "-125e-1\r"] {
        assert_eq!(verdict("w == -12.5 and w < -12", json!({ "w": printed }), &[]), Ok(true), "{printed:?}");
    }
    for blocked in [json!(true), json!("True"), json!(1), json!("1")] {
        assert_eq!(verdict("blocked != true", json!({ "blocked": blocked }), &[]), Ok(false));
        assert_eq!(verdict("blocked != True", json!({ "blocked": blocked }), &[]), Ok(false));
        assert_eq!(verdict("blocked != ${B}", json!({ "blocked": blocked }), &["TRUE"]), Ok(false));
    }
    for tag in [json!("376130321109103422"), json!(376_130_321_109_103_422_u64)] {
        assert_eq!(verdict("tag == 376130321109103421", json!({ "tag": tag }), &[]), Ok(false));
        assert_eq!(verdict("tag == ${T}", json!({ "tag": tag }), &["376130321109103422"]), Ok(true));
    }
}

#[test]
fn what_is_unknown_stays_unknown_unless_the_rest_settles_it() {
    let reading = json!({ "one": 1, "null": null, "junk": "1.2#", "blank": "" });
    for (text, expected) in [
        ("gone != 1", Err(Unknown::Missing)),
        ("not null == a", Err(Unknown::Missing)),
        ("not junk > 1", Err(Unknown::Garbled)),
        ("blank != 0", Err(Unknown::Garbled)),
        ("junk != true", Err(Unknown::Garbled)),
        ("max(gone, junk, one) > 0", Err(Unknown::Garbled)),
        ("gone > 0 and one > 0", Err(Unknown::Missing)),
        ("not one / 0 > 0", Err(Unknown::NotFinite)),
        ("clamp(one, 2, 1) > sqrt(-1)", Err(Unknown::NotFinite)),
        ("junk > 0 and one > 1", Ok(false)),
        ("gone > 0 or one > 0", Ok(true)),
    ] {
        assert_eq!(verdict(text, reading.clone(), &[]), expected, "{text}");
    }
    assert_eq!(verdict("x > 1", json!("{\"x\": 2"), &[]), Err(Unknown::Garbled));
}

#[test]
fn arithmetic_and_every_function() {
    for (text, expected) in [
        ("1 + 2 * 3 - 4 / 8", 6.5),
        ("10 - 2 - 3", 5.0),
        ("-(1 + x) * -x % 4", 2.0),
        ("abs(-2) + min(3, x, 4) + max(1, x)", 6.0),
        ("clamp(7, 0, 5)", 5.0),
        ("round(2.5) + round(1.256, 2)", 4.26),
        ("floor(-1.5) + ceil(1.2) + sqrt(9) + hypot(3, 4)", 8.0),
        ("sin(180) + cos(90) + cos(-270)", 0.0),
        ("sin(-30) + cos(180) + cos(60)", -1.0),
        ("atan2(1, 0)", 90.0),
        ("wrap180(350) + wrap180(-190) + wrap180(-180)", 340.0),
    ] {
        let result = Expression::parse(text).unwrap().evaluate(&value(json!({ "x": 2 })), &[]);
        assert_eq!(result, Ok(Value::Number(expected)), "{text}");
    }
}

#[test]
fn what_could_be_misread_is_refused_at_its_place() {
    for (text, marked) in [
        ("", ""),
        ("x >=", ""),
        ("x = 1", "="),
        ("x => 1", "=>"),
        ("x === 1", "="),
        ("x != 1,5", ",5"),
        ("x > 5mm", "5mm"),
        ("x > 'far'", "'far'"),
        ("0 < x < 5", "<"),
        ("a != 1 && b > 2", "&&"),
        ("a != 1||b", "1||b"),
        ("a != 1 AND b > 2", "AND"),
        ("!blocked", "!blocked"),
        ("a != 1 and", ""),
        ("state != in place", "place"),
        ("state != ‘idle’", "‘idle’"),
        ("state != 'idle", "'"),
        ("(x > 1", "("),
        ("x -1 > 0", "-1"),
        ("x != ${A}+1", "${A}+1"),
        ("x > ${A}-1", "${A}-1"),
        ("x != ${A", "${A"),
        ("x != {{secret.K}}", "{{secret.K}}"),
        ("${AXIS} > 1", "${AXIS} > 1"),
        ("x + 1", "x + 1"),
        ("x == 1 or 2", "2"),
        ("abs(x) == y", "y"),
        ("abz(x) > 1", "abz"),
        ("clamp(x, 1) > 1", "clamp"),
        ("pose..x > 1", "pose..x"),
        ("2026-01-01", "2026-01-01"),
    ] {
        let error = Expression::parse_until(text).expect_err(text);
        assert_eq!(&text[error.span.range()], marked, "{text}: {error}");
    }
}

#[test]
fn depth_and_size_are_bounded() {
    let nested = |depth: usize| format!("{}x{} > 1", "(".repeat(depth), ")".repeat(depth));
    let problem = |text: &str| Expression::parse(text).err().map(|error| error.problem);
    assert_eq!(problem(&nested(MAX_DEPTH)), None);
    for deep in
        [nested(MAX_DEPTH + 1), "not ".repeat(1000) + "x", "-".repeat(4000) + "x", "abs(".repeat(1000)]
    {
        assert_eq!(problem(&deep), Some(Problem::TooDeep));
    }
    let sum = Expression::parse(&format!("1{}", " + 1".repeat(1000))).unwrap();
    assert_eq!(sum.evaluate(&Value::Null, &[]), Ok(Value::Number(1001.0)));
    assert_eq!(problem(&"x".repeat(MAX_BYTES + 1)), Some(Problem::TooLong));
}

const READING: &str = r#"{"a": 3, "b": "- 2.0", "junk": "ERR"}"#;

/// A sum or a product, and its value for [`READING`].
fn number() -> impl Strategy<Value = (String, Option<f64>)> {
    let leaves = [("a", Some(3.0)), ("b", Some(-2.0)), ("0.5", Some(0.5)), ("junk", None), ("gone", None)];
    let leaf = prop::sample::select(leaves.map(|(text, number)| (text.to_owned(), number)).to_vec());
    leaf.prop_recursive(3, 8, 2, |inner| {
        (inner.clone(), inner, any::<bool>()).prop_map(|((a, x), (b, y), adds)| match adds {
            true => (format!("({a} - {b})"), x.zip(y).map(|(x, y)| x - y)),
            false => (format!("{a} * {b}"), x.zip(y).map(|(x, y)| x * y)),
        })
    })
}

/// A condition, and its truth: 0, 1 for unknown, or 2. In that order `and` is the least and `or` the greatest.
fn condition() -> impl Strategy<Value = (String, u8)> {
    let comparison = (number(), number()).prop_map(|((a, x), (b, y))| {
        (format!("{a} < {b}"), x.zip(y).map_or(1, |(x, y)| 2 * u8::from(x < y)))
    });
    comparison.prop_recursive(3, 8, 2, |inner| {
        (inner.clone(), inner, 0..3).prop_map(|((a, x), (b, y), operator)| match operator {
            0 => (format!("not ({a})"), 2 - x),
            1 => (format!("{a} and {b}"), x.min(y)),
            _ => (format!("({a} or {b})"), x.max(y)),
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_condition_follows_three_valued_logic((text, truth) in condition()) {
        let holds = Expression::parse(&text).unwrap().holds(&value(READING.parse().unwrap()), &[]);
        prop_assert_eq!(holds.map_or(1, |holds| 2 * u8::from(holds)), truth, "{}", text);
        invariants::expression(&text, READING);
    }
}

#[test]
fn s15_a_garbled_reading_does_not_differ_from_a_variable_that_is_a_number_or_a_boolean() {
    for (given, other) in
        [("true", json!(false)), ("0", json!("0.5")), ("1", json!(false)), ("-2.5", json!(3))]
    {
        for text in ["x != ${V}", "${V} != (x)", "not x == ${V}"] {
            assert_eq!(
                verdict(text, json!({ "x": "ERR" }), &[given]),
                Err(Unknown::Garbled),
                "{text} {given}"
            );
            assert_eq!(verdict(text, json!({ "x": other }), &[given]), Ok(true), "{text} {given}");
        }
        assert_eq!(verdict("x != '${V}'", json!({ "x": "ERR" }), &[given]), Ok(true));
    }
    assert_eq!(verdict("x != ${V}", json!({ "x": "busy" }), &["idle"]), Ok(true));
}
