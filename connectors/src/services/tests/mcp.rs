//! Both MCP connectors against the official SDK's server.

use std::sync::Mutex;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::IntoResponse;
use rmcp::transport::StreamableHttpServerConfig;
use serde_json::json;

use super::rig::{Rig, Transport, http_mcp_entry};
use super::*;

#[tokio::test]
async fn tools_are_listed_across_pages_with_the_operators_word_over_the_servers() {
    for transport in [Transport::HttpMcp, Transport::StdioMcp] {
        let entry =
            with(Rig::default().entry(transport).await, json!({ "tools": { "jam": { "readOnly": false } } }));
        let connector = start(&entry);
        let tools = connector.tools().await.unwrap();
        assert_eq!((tools.len(), &tools[5].input_schema), (6, &Some(json!({ "type": "object" }))));
        assert_eq!(["echo", "jam", "drive"].map(|tool| connector.is_read_only(tool)), [true, false, false]);
        assert_eq!(call(&*connector, "jam", json!({})).await, Err(ConnectorError::Rejected("jammed".into())));
    }
}

#[tokio::test]
async fn a_dropped_call_is_cancelled_at_the_server() {
    for transport in [Transport::HttpMcp, Transport::StdioMcp] {
        let rig = Rig::default();
        let connector = start(&rig.entry(transport).await);
        tokio::select! {
            answer = call(&*connector, "sleep", json!({ "ms": 600_000 })) => panic!("answered: {answer:?}"),
            () = rig.until("sleep", 1) => {}
        }
        rig.until("cancelled", 1).await;
        assert_eq!(call(&*connector, "echo", json!({ "n": 1 })).await, Ok(json!({ "n": 1 })));
    }
}

#[tokio::test]
async fn old_and_new_revisions_work_with_and_without_sessions() {
    let without_sessions = || StreamableHttpServerConfig::default().with_legacy_session_mode(false);
    for revision in ["2024-11-05", "2025-06-18", "2026-07-28"] {
        for config in [StreamableHttpServerConfig::default(), without_sessions().with_json_response(true)] {
            let entry = with(Rig::default().http_mcp(config).await, json!({ "protocolVersion": revision }));
            assert_eq!(
                call(&*start(&entry), "echo", json!({ "n": 1 })).await,
                Ok(json!({ "n": 1 })),
                "{revision}"
            );
        }
    }
}

#[tokio::test]
async fn a_server_with_no_handshake_is_spoken_to_without_one() {
    for (status, code) in [(StatusCode::NOT_FOUND, -32601), (StatusCode::BAD_REQUEST, -32020)] {
        let config = StreamableHttpServerConfig::default().with_stateless_protocol_metadata_required(true);
        let refuse_handshake = move |request: Request, next: Next| async move {
            if request.headers()["mcp-method"] != "initialize" {
                return next.run(request).await;
            }
            let refusal = json!({ "jsonrpc": "2.0", "id": 0, "error": { "code": code, "message": "no" } });
            (status, axum::Json(refusal)).into_response()
        };
        let url = serve(Rig::default().mcp_router(config).layer(middleware::from_fn(refuse_handshake))).await;
        assert_eq!(
            call(&*start(&http_mcp_entry(&url)), "echo", json!({ "n": 1 })).await,
            Ok(json!({ "n": 1 }))
        );
    }
}

#[tokio::test]
async fn each_author_has_a_session_which_is_renewed_when_the_server_forgets_it() {
    let (rig, seen) = (Rig::default(), Arc::new(Mutex::new(Vec::new())));
    let record = Arc::clone(&seen);
    let watch = move |request: Request, next: Next| {
        let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap().to_owned());
        let mut seen = record.lock().unwrap();
        let is_call = header("mcp-method").as_deref() == Some("tools/call");
        seen.extend(is_call.then(|| (header("x-author").unwrap(), header("mcp-session-id").unwrap())));
        let forgets = is_call && seen.len() == 3;
        async move { if forgets { StatusCode::NOT_FOUND.into_response() } else { next.run(request).await } }
    };
    let url = serve(rig.mcp_router(Default::default()).layer(middleware::from_fn(watch))).await;
    let connector = start(&with(http_mcp_entry(&url), json!({ "identityHeader": "X-Author" })));
    for author in ["ann", "bo", "ann"] {
        call_as(&*connector, Some(author), "echo", json!({})).await.unwrap();
    }

    let (authors, sessions): (Vec<_>, Vec<_>) = seen.lock().unwrap().iter().cloned().unzip();
    assert_eq!(authors, ["ann", "bo", "ann", "ann"]);
    assert_eq!(sessions.iter().map(|id| *id == sessions[0]).collect::<Vec<_>>(), [true, false, true, false]);
    assert_eq!(rig.count("echo"), 3);
}
