//! Bundles against their rules, with the exact words that a publisher reads.

use super::*;
use crate::{releases::SecretSource, values::Digest};

fn run(files: &[(&str, &str)]) -> (Result<Terms, Violations>, Vec<String>) {
    let content = |file: &FileEntry| files.iter().find(|(path, _)| *path == file.path.as_str());
    let mut read = Vec::new();
    let checked = check(&Listing::of(files).unwrap(), |file| {
        read.push(file.path.to_string());
        Ok(content(file).unwrap().1.into())
    });
    (checked, read)
}

fn failures(files: &[(&str, &str)]) -> Vec<String> {
    let violations = run(files).0.err().unwrap_or_default();
    violations.listed.iter().map(ToString::to_string).collect()
}

const SHOP: &str = r#"
[records.products]
files = "products/*.json"
key = "id"
unique = [["shelf?", "slot?"]]

[records.bundles]
files = "bundles.yaml"
at = "bundles/*"
references = { "items/*/product" = "products", "includes/*?" = "bundles" }
acyclic = ["includes/*"]
"#;
const SCHEMA_RULE: &str = "[[file]]\npath = 'app.*'\nschema = 'schemas/app.json'";

#[test]
fn without_rules_nothing_is_read() {
    assert_eq!(run(&[("app.json", "{")]), (Ok(Terms::default()), vec![]));
}

#[test]
fn only_ruled_files_are_read_each_once_and_a_bom_and_crlf_change_nothing() {
    let files = [
        ("quorate.toml", SHOP),
        ("products/a.json", "[{\"id\": 7},\n{\"id\": \"NO\"}]"),
        ("products/old/a.json", "{"),
        (
            "bundles.yaml",
            "bundles:\n  lunch:\n    items: [{product: '7'}, {product: NO}]\n",
        ),
    ];
    let saved = files.map(|(_, text)| format!("\u{feff}{}", text.replace('\n', "\r\n")));
    let saved: Vec<_> = files
        .iter()
        .zip(&saved)
        .map(|(file, text)| (file.0, &**text))
        .collect();
    for files in [&files[..], &saved] {
        let (checked, read) = run(files);
        checked.unwrap();
        assert_eq!(read, ["quorate.toml", "bundles.yaml", "products/a.json"]);
    }
}

#[test]
fn all_failures_are_listed_with_file_record_field_and_target() {
    let bundles = "bundles:
  lunch: {items: [{product: tea}, {product: soup}], includes: [dinner]}
  dinner: {items: [{prodcut: tea}], includes: [lunch]}
  snack: {items: [], includes: lunch}";
    let found = failures(&[
        ("quorate.toml", SHOP),
        (
            "products/a.json",
            r#"[{"id": "tea", "shelf": 1, "slot": 2}, {"shelf": 1}]"#,
        ),
        (
            "products/b.json",
            r#"[{"id": "tea"}, {"id": "pie", "shelf": 1.0, "slot": 2}]"#,
        ),
        ("bundles.yaml", bundles),
    ]);
    let expected = [
        "bundles.yaml, record dinner, field items/0/product: it is missing",
        "bundles.yaml, record snack, field includes/*: it is missing",
        "products/a.json, record 1, field id: it is missing",
        r#"products/b.json, record tea, field id: "tea" is already used in products/a.json, at 0"#,
        r#"products/b.json, record pie, field shelf with slot: "1" with "2" is already used in products/a.json, at 0"#,
        r#"bundles.yaml, record lunch, field items/1/product: "soup" is not a key of products (products/*.json)"#,
        "bundles.yaml, record lunch, field includes/0: it closes a cycle: dinner → lunch → dinner",
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for line in expected {
        assert!(
            found.iter().any(|other| other == line),
            "{line} in {found:#?}"
        );
    }
}

#[test]
fn a_misspelt_key_makes_no_reference_dangle() {
    let found = failures(&[
        ("quorate.toml", SHOP),
        ("products/a.json", r#"[{"ID": "tea"}]"#),
        (
            "bundles.yaml",
            "bundles: {lunch: {items: [{product: tea}]}}",
        ),
    ]);
    assert_eq!(
        found,
        ["products/a.json, record 0, field id: it is missing"]
    );
}

#[test]
fn a_file_that_does_not_parse_makes_no_reference_dangle() {
    let found = failures(&[
        ("quorate.toml", SHOP),
        ("products/a.json", r#"[{"id": "tea", "id": "pie"}]"#),
        (
            "bundles.yaml",
            "bundles: {lunch: {items: [{product: tea}]}}",
        ),
    ]);
    assert_eq!(
        found,
        [r#"products/a.json: duplicate key "id" at line 1 column 19"#]
    );
}

#[test]
fn records_without_a_key_go_by_their_name_or_their_file() {
    let rules = "records.items = { files = 'items/*', references = { page = 'pages' } }
        records.pages = { files = 'pages/*', at = '' }";
    let found = failures(&[
        ("quorate.toml", rules),
        ("pages/a.json", "{}"),
        ("items/1.yaml", "100: {page: pages/a.json}"),
        ("items/2.yaml", "100: {page: pages/b.json}"),
        ("items/3.yaml", "[{page: pages/a.json}]"),
        ("items/4.yaml", "[{page: pages/a.json}]"),
    ]);
    let expected = [
        r#"items/2.yaml, record 100: "100" is already used in items/1.yaml, at 100"#,
        r#"items/2.yaml, record 100, field page: "pages/b.json" is not the name, index or file of a record in pages (pages/*)"#,
    ];
    assert_eq!(found, expected);
}

#[test]
fn yaml_merges_and_keeps_quoted_values_as_text() {
    let yaml = "base: &base {zip: '0123', on: 'true'}\nsite: {<<: *base, land: no, port: 80}";
    let site = r#"{"zip": "0123", "on": "true", "land": "no", "port": 80}"#;
    let schema =
        format!(r#"{{"required": ["site"], "properties": {{"site": {{"const": {site}}}}}}}"#);
    let files = [
        ("quorate.toml", SCHEMA_RULE),
        ("schemas/app.json", &schema),
        ("app.yaml", yaml),
    ];
    assert_eq!(failures(&files), [""; 0]);
}

#[test]
fn a_long_chain_is_followed_and_a_flood_of_failures_is_counted() {
    let rules = "[records.n]\nfiles = 'n.json'\nreferences = { '' = 'n' }\nacyclic = ['']";
    let check_links = |next: fn(u32) -> u32| {
        let links: Vec<_> = (0..30_000).map(next).collect();
        let files = [("quorate.toml", rules), ("n.json", &format!("{links:?}"))];
        run(&files).0.unwrap_err()
    };
    let ring = check_links(|node| (node + 1) % 30_000);
    assert_eq!(ring.listed.len(), 1);
    assert!(ring.listed[0].message.ends_with("6 → 7 → … → 0"));
    let loops = check_links(|node| node);
    assert_eq!((loops.listed.len(), loops.more), (1000, 29_000));
}

#[test]
fn one_schema_judges_json_yaml_and_toml_through_refs_in_the_bundle() {
    for id in ["", r#""$id": "https://example.com/v1/app.json","#] {
        let schema = r#""required": ["ports"], "additionalProperties": false, "properties": {
            "since": {"type": "string", "format": "date"},
            "ports": {"items": {"$ref": "shared%20parts/port.yaml#/$defs/port"}}}"#;
        let found = failures(&[
            ("quorate.toml", SCHEMA_RULE),
            ("schemas/app.json", &format!("{{{id}{schema}}}")),
            (
                "schemas/shared parts/port.yaml",
                "$defs: {port: {properties: {n: {maximum: 65535}}}}",
            ),
            ("app.JSON", r#"{"ports": [{"n": 80}, {"n": 70000}]}"#),
            ("app.toml", "since = 2027-01-02\nports = []\nprots = 1"),
            ("app.yml", "ports: []\n---\nsince: 2027-01-02\n"),
        ]);
        let expected = [
            "app.JSON, record ports/1, field n: 70000 is greater than the maximum of 65535",
            "app.toml: Additional properties are not allowed ('prots' was unexpected)",
            r#"app.yml, record document 2: "ports" is a required property"#,
        ];
        assert_eq!(found, expected);
    }
}

#[test]
fn a_schema_judges_a_parsed_file_as_it_judges_plain_json() {
    let values = [
        r#"[1, 1.0]"#,
        r#"[0, -0.0]"#,
        r#"[-1, 18446744073709551615, 18446744073709551614, "1", [1], [[1]], null, true]"#,
        r#"[{"b": [2], "a": 1}, {"a": 1.0, "b": [2]}]"#,
        r#"{"b": [2], "": "", "a": 1}"#,
        r#"{"b": [2], "a": 1}"#,
        r#"{"b": [2, 3], "é": 1}"#,
        r#""text""#,
    ];
    for schema in [
        r#"{"uniqueItems": true}"#,
        r#"{"enum": ["text", [1.0, 1], {"a": 1, "b": [2]}]}"#,
        r#"{"propertyNames": {"minLength": 1, "pattern": "^[a-z]"}, "required": ["a"]}"#,
        r#"{"items": {"type": "integer", "minimum": 0}, "maxProperties": 2}"#,
        r#"{"$schema": "http://json-schema.org/draft-07/schema#", "items": [{}], "additionalItems": false}"#,
    ] {
        let plain = jsonschema::validator_for(&serde_json::from_str(schema).unwrap()).unwrap();
        for text in values {
            let value: serde_json::Value = serde_json::from_str(text).unwrap();
            let files = [
                ("quorate.toml", SCHEMA_RULE),
                ("schemas/app.json", schema),
                ("app.json", text),
            ];
            let expected = plain.iter_errors(&value).count();
            assert_eq!(failures(&files).len(), expected, "{schema} on {text}");
        }
    }
}

#[test]
fn a_large_map_may_not_repeat_a_key_either() {
    let entries = String::from_iter((0..100).map(|key| format!("\"{key}\": 0,")));
    let rules = "file = [{ path = 'a.json', format = 'json' }]";
    for (last, failing) in [(3, 1), (50, 1), (100, 0)] {
        let text = format!("{{{entries} \"{last}\": 1}}");
        let found = failures(&[("quorate.toml", rules), ("a.json", &text)]);
        assert_eq!(found.len(), failing, "{found:?}");
    }
}

#[test]
fn a_ref_never_leaves_the_bundle() {
    for target in [
        "../../other.json",
        "file:///other.json",
        "http://127.0.0.1:1/other.json",
    ] {
        let found = failures(&[
            ("quorate.toml", SCHEMA_RULE),
            ("schemas/app.json", &format!(r#"{{"$ref": "{target}"}}"#)),
            ("other.json", "{}"),
            ("app.json", "{}"),
        ]);
        assert!(
            found[0].contains("may only name a file of the bundle"),
            "{found:?}"
        );
    }
}

#[test]
fn an_empty_or_exploding_yaml_file_fails() {
    let level = |n: u32| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(9));
    let bomb = format!("l0: &l0 [x]\n{}", (1..12).map(level).collect::<String>());
    for (text, code) in [
        ("# nothing\n", ViolationCode::SchemaMismatch),
        (&bomb, ViolationCode::Syntax),
    ] {
        let files = [
            ("quorate.toml", SCHEMA_RULE),
            (
                "schemas/app.json",
                r##"{"type": "object", "allOf": [{"$ref": "#"}]}"##,
            ),
            ("app.yaml", text),
        ];
        assert_eq!(run(&files).0.unwrap_err().listed[0].code, code);
    }
}

#[test]
fn rules_that_could_not_be_applied_are_refused() {
    for (rules, words) in [
        ("\r\n", "it is empty"),
        ("schema_version\u{a0}= 3", "retype '\\u{a0}'"),
        (
            "schema_versoin = 3",
            "line 1, key schema_versoin: unknown field",
        ),
        ("min_program_version = 'new'", "key min_program_version"),
        ("[[file]]\npath = 'ap.json'", "ap.json: no file matches"),
        (
            "[[file]]\npath = 'app.json'\nneeds = ['b']",
            "app.json: it needs b",
        ),
        (
            "[[file]]\npath = 'app.json'\nschema = '../s.json'",
            "inside the bundle",
        ),
        (
            "[[file]]\npath = 'app.json'\nschema = 's.json'",
            "s.json: this schema is not in",
        ),
        (
            "[records.a]\nfiles = 'app.json'\nat = 'itmes/*'",
            "field itmes: [records.a] finds no",
        ),
        (
            "[records.a]\nfiles = '*'\nreferences = { x = 'b' }",
            "there is no [records.b]",
        ),
        (
            "[records.a]\nfiles = '*'\nacyclic = ['x']",
            "list x in `references`",
        ),
        (
            "[records.a]\nfiles = '*'\nunique = [[]]",
            "a combination takes",
        ),
        ("[secrets.db]\nversion = '1'", "either `file` or `env`"),
        (
            "[secrets.db]\nfile = '/run/../x'\nversion = '1'",
            "without '..'",
        ),
        (
            "[secrets.'../db']\nenv = 'DB'\nversion = '1'",
            "name it with",
        ),
    ] {
        let found = failures(&[("quorate.toml", rules), ("app.json", "{}")]);
        assert!(found.concat().contains(words), "{rules}: {found:?}");
    }
    assert!(failures(&[("Quorate.toml", "")])[0].contains("lower case"));
}

#[test]
fn terms_follow_rules_and_schemas_and_not_content() {
    let rules = "schema_version = 3\nmin_program_version = '2.4.0'
        validator = { name = 'lint', version = '7' }
        secrets.db = { env = 'DB_PASSWORD', version = '2' }\n";
    let rules = format!("{rules}{SCHEMA_RULE}\nneeds = ['logo.png']");
    let terms = |schema, app| {
        let files = [
            ("quorate.toml", &*rules),
            ("schemas/app.json", schema),
            ("app.json", app),
            ("logo.png", ""),
        ];
        run(&files).0.unwrap()
    };
    let first = terms("{}", "1");
    let listed = format!("{}  schemas/app.json\n", Digest::of(b"{}").hex());
    assert_eq!(
        first.schema,
        Some(Schema {
            version: 3,
            digest: Digest::of(listed.as_bytes())
        })
    );
    assert_eq!(
        first.min_program_version,
        Some(semver::Version::new(2, 4, 0))
    );
    assert!(first.validator.to_string().starts_with("lint@7 "));
    assert_eq!(
        first.secrets["db"].source,
        SecretSource::Env("DB_PASSWORD".to_owned())
    );
    assert_eq!(
        first.dependencies[&"app.json".parse().unwrap()][0].as_str(),
        "logo.png"
    );
    assert_eq!(terms("{}", "2"), first);
    assert_ne!(terms("true", "1").validator, first.validator);
}
