//! An argument that a tool declares as text gets the text as it was.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};
use skillrt_contracts::connector::{Call, Connector, ConnectorError, ToolSpec};
use skillrt_engine::RunRequest;

use crate::rig::*;

const PRINT: &str = "$ printer.label order=${O} -> R\nemit(text=\"${R}\")";

/// Echoes its arguments, of which `order` is text.
struct Printer;

#[async_trait]
impl Connector for Printer {
    fn class(&self) -> &str {
        "Printer"
    }

    async fn tools(&self) -> Result<Vec<ToolSpec>, ConnectorError> {
        Ok(Vec::new())
    }

    fn takes_text(&self, _: &str, argument: &str) -> bool {
        argument == "order"
    }

    async fn call(&self, call: Call<'_>) -> Result<Value, ConnectorError> {
        Ok(call.args.into())
    }
}

/// What the printer got, as JSON, with `given` as the input `O`.
async fn printed(headers: &str, body: &str, given: Value) -> String {
    let rig = Rig::with(|setup| {
        setup.connectors.add("printer", Arc::new(Printer));
        stored(setup, &[("child", "# Vars: O", PRINT)]);
    });
    let inputs = [("O".to_owned(), given)].into_iter().collect();
    let result = rig.request(RunRequest { inputs, ..RunRequest::new(skill(headers, body)) }).await.result;
    assert!(result.is_clean(), "{body}: {:?}", result.errors);
    result.transcript.concat()
}

fn by_way_of_a_variable() -> [String; 6] {
    let child =
        |inputs| format!("execute_skill(name=\"child\", {inputs}) -> C\nemit(text=\"${{C.outputs.text}}\")");
    [
        PRINT.to_owned(),
        PRINT.replace("${O}", "\"${O}\""),
        format!("$set COPY = ${{O}}\n{}", PRINT.replace("${O}", "${COPY}")),
        format!("$ printer.read order=${{O}} -> P\n{}", PRINT.replace("${O}", "${P.order}")),
        child("O=${O}"),
        child("inputs={\"O\": \"${O}\"}"),
    ]
}

#[tokio::test(start_paused = true)]
async fn text_arrives_as_it_was_by_every_way() {
    for text in
        ["007", "376130321109103421", "1.50", "1e3", "-0", "true", "null", "[1,  2.0]", "{\"a\": 1.0}"]
    {
        let expected = json!({ "order": text }).to_string();
        for body in by_way_of_a_variable() {
            assert_eq!(printed("# Vars: O", &body, text.into()).await, expected, "{body}");
        }
        assert_eq!(printed("", &PRINT.replace("${O}", text), Value::Null).await, expected);
        assert_eq!(
            printed(&format!("# Vars: D={text}"), &PRINT.replace("${O}", "${D}"), Value::Null).await,
            expected
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_json_number_keeps_its_digits() {
    for body in by_way_of_a_variable() {
        let got = printed("# Vars: O", &body, json!(376_130_321_109_103_421_u64)).await;
        assert_eq!(got, r#"{"order":"376130321109103421"}"#, "{body}");
    }
}

#[tokio::test(start_paused = true)]
async fn any_other_argument_is_still_typed_by_its_text() {
    assert_eq!(
        printed("# Vars: O", "$ printer.label n=${O} -> R\nemit(text=\"${R}\")", "007".into()).await,
        r#"{"n":7}"#
    );
}

#[tokio::test(start_paused = true)]
async fn inputs_that_are_no_object_do_not_leave_a_child_its_defaults() {
    let rig = Rig::with(|setup| stored(setup, &[("child", "# Vars: O=1", "emit(text=\"${O}\")")]));
    let outcome = rig.run("# Vars: O=007", "execute_skill(name=\"child\", inputs={\"O\": ${O}})").await;
    assert!(outcome.result.errors[0].message.contains("not a JSON object"), "{:?}", outcome.result.errors);
}
