use serde_json::json;

use super::Secrets;

#[test]
fn whatever_has_the_shape_of_a_secret_is_removed_unknown() {
    for (text, safe) in [
        (
            "GET https://me:p@ss@wms.local:8443/hook/T0?x=1 failed",
            "GET https://[removed]@wms.local:8443/[removed] failed",
        ),
        ("mqtt://plant:1883", "mqtt://plant:1883"),
        ("/orders?api_key=abc&page=2", "/orders?api_key=[removed]&page=2"),
        (r#"{"password": "a b", "x": 1}"#, r#"{"password": [removed], "x": 1}"#),
        ("sent Bearer abc.def", "sent Bearer [removed]"),
        ("a\n-----BEGIN PRIVATE KEY-----\nMC4C\n-----END PRIVATE KEY-----\nb", "a\n[removed]\nb"),
        ("-----BEGIN PRIVATE KEY-----\nMC4C, cut short", "[removed]"),
        ("$ base.drive speed=0.5", "$ base.drive speed=0.5"),
    ] {
        assert_eq!(Secrets::default().scrub(text.into()), safe);
    }
    let output = Secrets::default().scrub(json!({ "access_token": "abc", "order": "17" }));
    assert_eq!(output, json!({ "access_token": "[removed]", "order": "17" }));
}

#[test]
fn a_secret_of_the_settings_is_removed_from_its_place_and_from_everywhere_else() {
    let mut secrets = Secrets::default();
    let settings = json!({
        "_note": "the password is hunter2", "password": "hun\"ter2", "pin": { "passcode": 4711 },
        "authToken": "${WMS}", "keyFile": "robot.key", "headers": { "X-Id": "Basic c2VjcmV0" }, "baud": 9600,
    });
    let safe = json!({
        "password": "[removed]", "pin": { "passcode": "[removed]" },
        "authToken": "${WMS}", "keyFile": "robot.key", "headers": { "X-Id": "[removed]" }, "baud": 9600,
    });
    assert_eq!(secrets.take_settings(settings, &[("WMS".into(), "from-process".into())]), safe);
    let echoed = json!({ "c2VjcmV0": ["hun\\\"ter2, 4711, from-process"] });
    assert_eq!(secrets.scrub(echoed), json!({ "[removed]": ["[removed], [removed], [removed]"] }));
}
