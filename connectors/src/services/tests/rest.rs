//! What a REST service receives, and what a skill makes of its answers.

use axum::Router;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::Redirect;
use axum::routing::get;
use serde_json::json;
use tokio::io::AsyncReadExt;

use super::*;

/// A service that answers with what it was sent.
async fn mirror(more: Value) -> Arc<dyn Connector> {
    let reflect = async |method: Method, uri: Uri, headers: HeaderMap, body: String| {
        let headers: Value =
            headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect();
        axum::Json(json!({ "line": format!("{method} {uri}"), "headers": headers, "body": body }))
    };
    let router = Router::new()
        .route("/v1/answers/moved", get(async || Redirect::temporary("/v1/elsewhere")))
        .route("/v1/answers/empty", get(async || StatusCode::NO_CONTENT))
        .route("/v1/answers/text", get(async || "plain"))
        .route("/v1/answers/refused", get(async || (StatusCode::CONFLICT, "door open")))
        .route("/v1/answers/gateway", get(async || StatusCode::GATEWAY_TIMEOUT))
        .fallback(reflect);
    start(&with(entry(&serve(router).await), more))
}

fn entry(url: &str) -> Value {
    json!({ "class": "RestConnector", "config": { "baseUrl": format!("{url}/v1/"), "endpoints": {
        "read": { "method": "GET", "path": "/axes/:axis?unit=mm" },
        "move": { "method": "PUT", "path": "/axes/{axis}:move" },
        "poke": { "method": "POST", "path": "/poke", "argsIn": "query" },
        "answer": { "method": "GET", "path": "/answers/{kind}" },
    } } })
}

#[tokio::test]
async fn arguments_go_to_the_path_and_then_to_the_query_or_the_body() {
    let connector = mirror(json!({})).await;
    for (tool, args, line, body) in [
        ("read", json!({ "axis": 2, "of": ["a", 1], "gone": null }), "GET /v1/axes/2?unit=mm&of=a%2C1", ""),
        ("move", json!({ "axis": "x", "to": 1.5 }), "PUT /v1/axes/x:move", r#"{"to":1.5}"#),
        ("poke", json!({ "on": true }), "POST /v1/poke?on=true", ""),
    ] {
        let seen = call(&*connector, tool, args).await.unwrap();
        assert_eq!((&seen["line"], &seen["body"]), (&json!(line), &json!(body)));
        assert!(seen["headers"].get("authorization").is_none());
    }
}

#[tokio::test]
async fn s11_an_argument_adds_no_segment_key_or_header() {
    let connector = mirror(json!({ "identityHeader": "x-author" })).await;
    let seen = call(&*connector, "read", json!({ "axis": "../a?b=c#%2e\\", "q": "x&unit=m" })).await.unwrap();
    assert_eq!(seen["line"], "GET /v1/axes/..%2Fa%3Fb%3Dc%23%252e%5C?unit=mm&q=x%26unit%3Dm");

    let refused =
        [json!(".."), json!("."), json!(""), json!(null), json!([1])].map(|axis| json!({ "axis": axis }));
    for args in refused.into_iter().chain([json!({ "axis": 1, "unit": "m" })]) {
        assert!(matches!(call(&*connector, "read", args).await, Err(ConnectorError::Invalid(_))));
    }
    let answer = call_as(&*connector, Some("ann\r\nx-admin: 1"), "poke", json!({})).await;
    assert!(matches!(answer, Err(ConnectorError::Invalid(_))));
}

#[tokio::test]
async fn the_token_and_the_author_travel_as_headers() {
    let bearer = mirror(json!({ "authTokenEnvVar": "API_TOKEN", "identityHeader": "X-Author" })).await;
    let headers = call_as(&*bearer, Some("ann"), "poke", json!({})).await.unwrap()["headers"].take();
    assert_eq!((&headers["authorization"], &headers["x-author"]), (&json!("Bearer t0ken"), &json!("ann")));

    let raw = mirror(json!({ "authToken": "k", "authHeader": "X-API-Key", "authScheme": "raw" })).await;
    assert_eq!(call(&*raw, "poke", json!({})).await.unwrap()["headers"]["x-api-key"], "k");
}

#[tokio::test]
async fn answers_are_sorted_by_what_is_known_of_their_effect() {
    let connector = mirror(json!({})).await;
    let answer = async |kind| call(&*connector, "answer", json!({ "kind": kind })).await;
    assert_eq!((answer("empty").await, answer("text").await), (Ok(Value::Null), Ok(json!("plain"))));
    assert_eq!(answer("refused").await, Err(ConnectorError::Rejected("HTTP 409 Conflict: door open".into())));
    assert!(answer("moved").await.unwrap_err().to_string().contains("redirects are not followed"));
    assert!(matches!(answer("gateway").await, Err(ConnectorError::Unanswered(_))));

    let port = listen().await.1;
    let unreachable = start(&entry(&format!("http://127.0.0.1:{port}")));
    let error = call(&*unreachable, "poke", json!({ "pin": 4711 })).await.unwrap_err();
    assert!(matches!(&error, ConnectorError::Unavailable(it) if !it.contains("pin")), "{error:?}");
}

#[tokio::test]
async fn a_dropped_call_closes_its_connection() {
    let (listener, port) = listen().await;
    let connector = start(&entry(&format!("http://127.0.0.1:{port}")));
    let receive = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.read_u8().await.map(|_| socket).unwrap()
    };
    let mut socket = tokio::select! {
        answer = call(&*connector, "poke", json!({})) => panic!("answered: {answer:?}"),
        socket = receive => socket,
    };
    let closed = tokio::time::timeout(Duration::from_secs(20), socket.read_to_end(&mut Vec::new())).await;
    assert!(closed.is_ok());
}
