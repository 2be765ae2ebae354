//! Ollama and webhooks.

use std::sync::Mutex;

use axum::http::{HeaderMap, StatusCode, Uri};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::json;
use skillrt_contracts::agent::{AgentConnector, Delivery};

use super::*;
use crate::conformance::{Example, Kit};
use crate::{Ollama, Webhook};

async fn ollama() -> Ollama {
    let generate = async |Json(request): Json<Value>| match request["prompt"].as_str() {
        Some("missing") => Err((StatusCode::NOT_FOUND, r#"{"error":"model not found"}"#)),
        Some("odd") => Ok(Json(json!([]))),
        _ => Ok(Json(json!({ "response": request.to_string() }))),
    };
    let tags = async || Json(json!({ "models": [{ "name": "bolt:1b" }] }));
    let url = serve(Router::new().route("/api/generate", post(generate)).route("/api/tags", get(tags))).await;
    Ollama::new(&json!({ "_why": "a comment", "baseUrl": url, "defaultModelTag": "bolt:1b" }), &context())
        .unwrap()
}

#[tokio::test]
async fn ollama_passes_the_conformance_kit() {
    let sent = r#"{"model":"bolt:1b","prompt":"hi","stream":false,"options":{"num_predict":12}}"#;
    let ollama = ollama().await;
    let report = Kit::new(&ollama)
        .answers(
            Example::new("prompt", json!({ "prompt": "hi", "maxTokens": "12", "model": "x" })),
            json!(sent),
        )
        .fails(Example::new("prompt", json!({ "prompt": "missing" })))
        .fails(Example::new("prompt", json!({ "prompt": "hi", "maxTokens": -1 })))
        .run()
        .await;
    assert!(report.passed(), "{report}");
    assert_eq!(ollama.models().await, Ok(vec!["bolt:1b".to_owned()]));
    let odd = call(&ollama, "llm", json!({ "prompt": "odd" })).await;
    assert!(matches!(odd, Err(ConnectorError::Unanswered(_))));
}

#[tokio::test]
async fn a_webhook_posts_a_signed_delivery_and_wakes_where_it_can() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = Arc::clone(&seen);
    let receive = move |uri: Uri, headers: HeaderMap, body: String| async move {
        record.lock().unwrap().push((uri.to_string(), headers["x-signature"].clone(), body));
        Json(json!({ "ts": "17.2" }))
    };
    let url = serve(Router::new().fallback(receive)).await;
    let agents = json!({
        "ann": { "url": format!("{url}/mail"), "wakeUrl": format!("{url}/wake") }, "bo": { "url": format!("{url}/mail") },
    });
    let webhook = Webhook::new(&json!({ "agents": agents, "hmacSecret": "key" }), &context()).unwrap();
    let meta = r#""meta":{"dispatch_id":"d","sent_at":1,"origin":{"skill_name":"s","trigger_kind":"cron"}}"#;
    let delivery: Delivery =
        serde_json::from_str(&format!(r#"{{"kind":"augment","content":"jam",{meta}}}"#)).unwrap();

    assert_eq!(webhook.deliver("ann", &delivery).await.unwrap().delivery_id.as_deref(), Some("17.2"));
    assert!(webhook.wake("ann@desk", &delivery).await.unwrap().woken);
    assert!(!webhook.wake("bo@desk", &delivery).await.unwrap().woken);
    assert!(!webhook.reaches("cy") && webhook.deliver("cy", &delivery).await.is_err());

    let seen = seen.lock().unwrap();
    assert_eq!(seen.iter().map(|(path, ..)| path).collect::<Vec<_>>(), ["/mail", "/wake", "/mail"]);
    assert_eq!(seen[0].2, format!(r#"{{"kind":"augment","content":"jam",{meta},"agent_id":"ann"}}"#));
    // From `openssl dgst -sha256 -hmac key`.
    assert_eq!(seen[0].1, "sha256=2bfb0127569478c1ba160f709c65569904327b1cea3c8aed2a0c676f7018f14c");
}
