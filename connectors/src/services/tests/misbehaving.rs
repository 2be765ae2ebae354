//! A far end that hangs, dies, floods or talks nonsense fails one call, and the next call works.

use axum::Router;
use axum::body::Body;
use axum::response::IntoResponse;
use axum::routing::post;
use serde_json::json;
use tokio::time::timeout;

use super::rig::http_mcp_entry;
use super::*;

/// A server that takes one request at a time. Each tool is a way to go wrong.
const SERVER: &str = r#"
answer() { printf '{"jsonrpc":"2.0","id":%s,"result":{"content":[{"type":"text","text":"%s"}]}}\n' "$id" "$1"; }
echo "a banner that is not JSON"
while read -r line; do
  [[ $line =~ \"id\":([0-9]+) ]] && id=${BASH_REMATCH[1]} || continue
  case $line in
    *'"hang"'*) sleep 600 ;;
    *'"die"'*) echo "out of memory" >&2; exit 3 ;;
    *'"chatter"'*) yes '{"jsonrpc":"2.0","method":"notifications/progress"}' ;;
    *'"endless"'*) cat /dev/zero ;;
    *'"nonsense"'*) echo "{\"id\":$id}" ;;
    *'"environment"'*) answer "$(compgen -e | xargs)" ;;
    *'"spawn"'*) sleep 600 & answer $! ;;
    *) answer fine ;;
  esac
done"#;

fn shell_server() -> Value {
    let config =
        json!({ "command": "bash", "args": ["-c", SERVER], "framing": "newline", "env": { "CELL": "7" } });
    json!({ "class": "RemoteMcpConnector", "config": config })
}

async fn assert_unanswered(connector: &dyn Connector, tool: &str, phrase: &str) {
    let answer = call(connector, tool, json!({})).await;
    assert!(
        matches!(&answer, Err(ConnectorError::Unanswered(it)) if it.contains(phrase)),
        "{tool}: {answer:?}"
    );
    assert_eq!(call(connector, "echo", json!({})).await, Ok(json!("fine")), "after {tool}");
}

#[tokio::test]
async fn a_child_that_dies_floods_or_talks_nonsense_fails_one_call() {
    let connector = start(&shell_server());
    assert_unanswered(&*connector, "die", "out of memory").await;
    assert_unanswered(&*connector, "chatter", "answer no request").await;
    assert_unanswered(&*connector, "endless", "limit of 65536 bytes").await;
    assert_unanswered(&*connector, "nonsense", "neither a result nor an error").await;
}

#[tokio::test]
async fn a_child_that_hangs_is_replaced() {
    let connector = start(&shell_server());
    connector.open().await.unwrap();
    assert!(timeout(Duration::from_millis(200), call(&*connector, "hang", json!({}))).await.is_err());
    assert_eq!(call(&*connector, "echo", json!({})).await, Ok(json!("fine")));
}

#[tokio::test]
async fn a_child_has_the_proxy_and_its_own_variables_but_none_of_the_runtimes_credentials() {
    let names = call(&*start(&shell_server()), "environment", json!({})).await.unwrap().to_string();
    assert!(
        names.contains("HTTPS_PROXY") && names.contains("CELL") && !names.contains("SKILLSCRIPT"),
        "{names}"
    );
}

#[tokio::test]
async fn closing_ends_the_childs_whole_group() {
    let connector = start(&shell_server());
    let grandchild = call(&*connector, "spawn", json!({})).await.unwrap();
    let is_alive = || std::fs::read(format!("/proc/{grandchild}/cmdline")).is_ok_and(|line| !line.is_empty());
    until("the grandchild to start", is_alive).await;
    connector.close().await;
    until("the grandchild to die", || !is_alive()).await;
}

#[tokio::test]
async fn a_child_that_cannot_start_says_why() {
    for (config, phrase) in [
        (json!({ "command": "/no/such/server" }), "cannot start /no/such/server"),
        (json!({ "args": ["-c", "echo 'bad token' >&2; exit 1"] }), "bad token"),
        (
            json!({ "args": ["-c", "sleep 600"], "framing": "lsp", "initTimeoutMs": 50 }),
            r#""framing": "newline""#,
        ),
    ] {
        let answer = call(&*start(&with(shell_server(), config)), "echo", json!({})).await;
        assert!(matches!(&answer, Err(ConnectorError::Unavailable(it)) if it.contains(phrase)), "{answer:?}");
    }
}

#[tokio::test]
async fn an_http_server_that_floods_or_talks_nonsense_fails_one_call() {
    let answer = async |axum::Json(request): axum::Json<Value>| {
        let endless =
            || Body::from_stream(futures_util::stream::repeat_with(|| Ok::<_, String>(vec![b'x'; 4096])));
        let events = [("content-type", "text/event-stream")];
        let fine = json!({ "content": [{ "type": "text", "text": "fine" }] });
        match request["params"]["name"].as_str() {
            Some("endless") => endless().into_response(),
            Some("endless_event") => (events, endless()).into_response(),
            Some("cut_short") => (events, "data: {}\n\n").into_response(),
            Some("nonsense") => "<html>".into_response(),
            Some("wrong_id") => axum::Json(json!({ "id": 999, "result": fine })).into_response(),
            _ => axum::Json(json!({ "id": request["id"], "result": fine })).into_response(),
        }
    };
    let connector = start(&http_mcp_entry(&serve(Router::new().route("/mcp", post(answer))).await));
    assert_unanswered(&*connector, "endless", "limit of 65536 bytes").await;
    assert_unanswered(&*connector, "endless_event", "limit of 65536 bytes").await;
    assert_unanswered(&*connector, "cut_short", "no answer").await;
    assert_unanswered(&*connector, "nonsense", "not a JSON-RPC answer").await;
    assert_unanswered(&*connector, "wrong_id", "not a JSON-RPC answer").await;
}
