use super::*;

fn schemas(schema: &Value) -> ArgSchemas {
    config::read(json!({ "x": schema })).unwrap()
}

fn accept(schema: &Value, given: Value) -> Result<Value, String> {
    let accepted = schemas(schema).accept(&Args::from_iter([("x".to_owned(), given)]));
    accepted.map(|args| args["x"].clone()).map_err(|error| error.to_string())
}

#[test]
fn text_takes_the_declared_type() {
    for (kind, given, wanted) in [
        ("number", json!("0.5"), json!(0.5)),
        ("number", json!(" -1e-3 "), json!(-0.001)),
        ("number", json!(-0.0), json!(0)),
        ("integer", json!("9007199254740993"), json!(9_007_199_254_740_993_i64)),
        ("integer", json!(3.0), json!(3)),
        ("boolean", json!("false"), json!(false)),
        ("string", json!(7.0), json!("7")),
        ("array", json!("[1]"), json!([1])),
    ] {
        assert_eq!(accept(&json!({ "type": kind }), given), Ok(wanted));
    }
}

#[test]
fn s11_only_a_finite_number_is_a_number() {
    let number = json!({ "type": "number" });
    for given in ["NaN", "inf", "-Infinity", "1e999", "", " ", "0,5", "0x10", "1\nSTOP", "1 2"] {
        assert!(accept(&number, json!(given)).is_err(), "{given:?}");
    }
    for given in [json!(null), json!(true), json!([1])] {
        assert!(accept(&number, given).is_err());
    }
    assert!(accept(&json!({ "type": "integer" }), json!(1.5)).is_err());
}

#[test]
fn s11_a_value_past_a_limit_is_refused_and_one_on_it_is_not() {
    for (schema, inside, outside, rule) in [
        (json!({ "type": "number", "minimum": -1 }), json!(-1), json!(-1.001), "at least -1"),
        (json!({ "type": "number", "maximum": 1 }), json!(1), json!("1.5"), "at most 1"),
        (json!({ "type": "number", "exclusiveMinimum": 0 }), json!(0.1), json!(0), "above 0"),
        (json!({ "type": "number", "exclusiveMaximum": 1 }), json!(0.9), json!(1), "below 1"),
        (json!({ "type": "number", "enum": [1.0, 2] }), json!(1), json!(3), "one of"),
        (json!({ "type": "string", "maxLength": 2 }), json!("éé"), json!("abc"), "at most 2 characters"),
        (json!({ "type": "string", "pattern": "^[XY]$" }), json!("X"), json!("X\n"), "matches"),
        (
            json!({ "type": "array", "items": { "type": "number", "maximum": 1 } }),
            json!([1]),
            json!([2]),
            "item",
        ),
    ] {
        assert_eq!(accept(&schema, inside.clone()), Ok(inside));
        assert!(accept(&schema, outside.clone()).unwrap_err().contains(rule));
        let tool = schemas(&schema).describe("tool", None, false);
        assert!(check_argument(&tool, "x", &outside).unwrap_err().contains(rule), "lint agrees");
    }
}

#[test]
fn an_argument_is_required_unless_it_has_a_default() {
    let with_default = schemas(&json!({ "type": "number", "default": 2 }));
    assert_eq!(with_default.accept(&Args::new()).unwrap()["x"], 2);
    let error = schemas(&json!({ "type": "number" })).accept(&Args::new()).unwrap_err();
    assert_eq!(error.to_string(), "argument `x` is missing");
}

#[test]
fn s11_an_unknown_argument_is_refused() {
    let given = Args::from_iter([("y".to_owned(), json!(1))]);
    let error = schemas(&json!({ "type": "number", "default": 2 })).accept(&given).unwrap_err();
    assert_eq!(error.to_string(), "unknown argument \"y\"; this tool takes `x`");
}

#[test]
fn s10_a_schema_that_contradicts_itself_is_refused() {
    for (schema, path) in [
        (json!({ "type": "string", "maximum": 1 }), "args.x.type"),
        (json!({ "type": "number", "minimum": 2, "maximum": 1 }), "args.x.minimum"),
        (json!({ "type": "number", "maximum": 1, "default": 2 }), "args.x.default"),
        (json!({ "type": "number", "enum": ["fast"] }), "args.x.enum"),
    ] {
        assert_eq!(schemas(&schema).check().unwrap_err().path.join("."), path);
    }
}
