//! Values in ruled files that JSON has no equal for, and formats beyond ASCII.

use std::fs;

use quorate_bench::Cli;

use super::says;
use crate::QUORATE;

/// What `quorate validate` has against a file under `schema`, if anything.
async fn complaint(name: &str, text: &str, schema: &str) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    let rules = format!("[[file]]\npath = '{name}'\nschema = 'schema.json'");
    for (name, text) in [
        ("quorate.toml", &*rules),
        ("schema.json", schema),
        (name, text),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let args = ["validate", folder.path().to_str().unwrap()];
    let output = Cli::new(QUORATE).run(&args).await;
    (output.code != Some(0)).then_some(output.stderr)
}

#[tokio::test]
async fn yaml_that_rules_cannot_check_is_refused_with_its_line_and_what_to_write() {
    for (line, phrases) in [
        ("limit: .inf", ["`.inf`", "write a finite number"]),
        ("limit: .NaN", ["`.NaN`", "write a finite number"]),
        ("commit: 123e456", ["`123e456`", "put text in quotes"]),
        ("null: 1", ["a null key", "put it in quotes"]),
        ("~: 1", ["a null key", "put it in quotes"]),
        ("[a, b]: 1", ["list or map as a key", "in quotes"]),
        ("name: {{ name }}", ["list or map as a key", "`{{`"]),
        ("hosts: *.example.org", ["no anchor", "in quotes"]),
        ("icon: !!binary /w==", ["!!binary", "remove"]),
        ("first: 2", ["duplicate", "`first`"]),
    ] {
        let text = format!("first: 1\n{line}\n");
        let complaint = complaint("a.yaml", &text, "{}").await.expect(line);
        says(&complaint, &["a.yaml: ", "line 2"]);
        says(&complaint, &phrases);
        assert!(!complaint.contains("Option") && !complaint.contains("policy"));
    }
    let quoted = "commit: '123e456'\n'null': '.inf'\n";
    assert_eq!(complaint("a.yaml", quoted, "{}").await, None);
}

#[tokio::test]
async fn a_null_document_is_checked_and_a_blank_one_is_not() {
    let schema = r#"{"type": "object"}"#;
    for null in ["null", "~", "!!null ''"] {
        let text = format!("a: 1\n---\n# nothing\n---\n{null}\n---\nb: 2\n");
        let complaint = complaint("a.yaml", &text, schema).await.expect(null);
        says(&complaint, &["document 3: null is not of type"]);
        assert!(!complaint.contains("document 2"), "{complaint}");
    }
    let blanks = "\u{feff}---\r\na: 1\r\n---\r\n# nothing\r\n---\r\nb: 2\r\n---\r\n";
    assert_eq!(complaint("a.yaml", blanks, schema).await, None);
}

#[tokio::test]
async fn infinity_in_toml_does_not_pass_for_null() {
    let schema = r#"{"properties": {"limit": {"type": ["number", "null"]}}}"#;
    let complaint = complaint("a.toml", "limit = inf", schema).await.unwrap();
    says(&complaint, &[r#"field limit: "inf" is not of"#]);
}

#[tokio::test]
async fn international_addresses_and_host_names_are_checked() {
    for (format, good, bad) in [
        ("idn-email", "jörg@bücher.example", "no address"),
        ("idn-hostname", "bücher.example", "-bücher..example"),
    ] {
        let schema = format!(r#"{{"format": "{format}"}}"#);
        let [good, bad] = [good, bad].map(|text| format!("\"{text}\""));
        assert_eq!(complaint("a.json", &good, &schema).await, None);
        says(
            &complaint("a.json", &bad, &schema).await.unwrap(),
            &[format],
        );
    }
}
