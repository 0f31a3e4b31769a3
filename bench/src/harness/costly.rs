//! Bundles whose rules are too costly to check, and a way to publish them all the same.

use serde_json::{Map, Value, json};

use super::{CONFIG, Fleet};

const RULES: &str = "[[file]]\npath = 'data.json'\nschema = 'schema.json'";

/// A schema of 40 levels, each of which applies the next one twice. At the bottom is `leaf`.
pub fn doubling_schema(keyword: &str, leaf: Value) -> String {
    let level = |number: u32| {
        let next = json!({ "$ref": format!("#/$defs/{}", number + 1) });
        (number.to_string(), json!({ keyword: [next, next] }))
    };
    let mut levels: Map<_, _> = (0..40).map(level).collect();
    levels.insert("40".to_owned(), leaf);
    json!({ "$ref": "#/$defs/0", "$defs": levels }).to_string()
}

/// Writes a bundle whose rules check `data` against `schema`.
pub fn ruled(fleet: &Fleet, schema: &str, data: &str) -> String {
    fleet.bundle(&[
        ("quorate.toml", RULES),
        ("schema.json", schema),
        ("data.json", data),
        ("app.json", r#"{"marker": "ruled"}"#),
    ])
}

/// Writes a bundle whose value fails at the bottom of a doubling schema. Each failure holds a copy of
/// that long value, so memory runs out before time does, even in a debug build.
pub fn hungry_bundle(fleet: &Fleet) -> String {
    let long_text = json!("x".repeat(50_000)).to_string();
    ruled(fleet, &doubling_schema("anyOf", json!(false)), &long_text)
}

/// Publishes a [`ruled`] folder through the API, as a client that has not checked the rules itself.
/// It returns the status and the body of the answer.
pub async fn publish_unchecked(fleet: &Fleet, folder: &str) -> (u16, String) {
    let mut files = Vec::new();
    for path in ["app.json", "data.json", "quorate.toml", "schema.json"] {
        let content = std::fs::read(format!("{folder}/{path}")).expect("a file of the bundle");
        let hash = quorate_policies::values::Digest::of(&content);
        files.push(json!({ "path": path, "hash": hash, "length": content.len() }));
        let url = format!("/v1/configs/{CONFIG}/files/{hash}");
        let upload = fleet.cli.api(reqwest::Method::PUT, &url).body(content);
        assert_eq!(upload.send().await.expect("an answer").status(), 204);
    }
    let url = format!("/v1/configs/{CONFIG}/releases");
    let publish = fleet.cli.api(reqwest::Method::POST, &url);
    let answer = publish
        .json(&json!({ "files": files }))
        .send()
        .await
        .expect("an answer");
    (
        answer.status().as_u16(),
        answer.text().await.expect("a body"),
    )
}
