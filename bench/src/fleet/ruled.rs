//! The memory that it takes to check one large file against a schema, keys and references.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};

use super::{
    crowd::PLAN,
    large::{Figures, command},
};
use crate::{CONFIG, Fleet};

const RULES: &str = r#"
file = [{ path = "items.*", schema = "schema.json" }]
records.items = { files = "items.*", at = "items/*", key = "id", references = { next = "items" } }
"#;
const SCHEMA: &str = r#"{"required": ["items"], "properties": {"items": {"items": {
    "required": ["id", "price"], "properties": {"price": {"type": "integer", "minimum": 0}}}}}}"#;

/// One way to write a list of records. In `record`, `#` stands for its number.
struct Layout {
    figure: &'static str,
    file: &'static str,
    opening: &'static str,
    record: &'static str,
    between: &'static str,
    closing: &'static str,
}

const LAYOUTS: [Layout; 4] = [
    Layout {
        figure: "memory to check JSON, times its size",
        file: "items.json",
        opening: r#"{"items":["#,
        record: r#"{"id":"p#","price":#,"tags":["hot","new"],"next":"p#"}"#,
        between: ",",
        closing: "]}",
    },
    Layout {
        figure: "memory to check YAML, times its size",
        file: "items.yaml",
        opening: "items:\n",
        record: "- id: p#\n  price: #\n  tags: [hot, new]\n  next: p#",
        between: "\n",
        closing: "\n",
    },
    Layout {
        figure: "memory to check TOML, times its size",
        file: "items.toml",
        opening: "",
        record: "[[items]]\nid = 'p#'\nprice = #\ntags = ['hot', 'new']\nnext = 'p#'",
        between: "\n",
        closing: "\n",
    },
    Layout {
        figure: "memory to check TOML that is one inline list, times its size",
        file: "items.toml",
        opening: "items = [\n",
        record: "{ id = 'p#', price = #, tags = ['hot', 'new'], next = 'p#' }",
        between: ",\n",
        closing: "]\n",
    },
];

impl Layout {
    fn text(&self, bytes: usize) -> String {
        let mut text = self.opening.to_owned() + &self.record.replace('#', "0");
        for number in 1.. {
            if text.len() >= bytes {
                break;
            }
            text += self.between;
            text += &self.record.replace('#', &number.to_string());
        }
        text + self.closing
    }
}

pub async fn measure(quorate: &Path, flags: &[&str], bytes: usize) -> Result<Figures> {
    let fleet = Fleet::start(quorate, flags).await;
    let (plan, mut figures) = (fleet.file("plan.toml", PLAN), Figures::new());
    let bundle = |layout: &Layout, bytes| {
        let data = (layout.file, &*layout.text(bytes));
        fleet.bundle(&[("quorate.toml", RULES), ("schema.json", SCHEMA), data])
    };
    let (least, report) = (bundle(&LAYOUTS[0], 0), fleet.path("peak"));
    let least = peak_bytes(quorate, &least, &report).await?;
    for layout in &LAYOUTS {
        let peak = peak_bytes(quorate, &bundle(layout, bytes), &report).await?;
        figures.push((layout.figure, (peak - least) / bytes as f64));
    }
    let resident = || fleet.serve.process.resident_kib() as f64 / 1024.0;
    let (folder, before) = (bundle(&LAYOUTS[0], bytes), resident());
    let publish = ["publish", CONFIG, &folder, "--plan", &plan];
    figures.extend([
        ("publish as JSON, ms", command(&fleet.cli, &publish).await?),
        ("the registry's memory before, MiB", before),
    ]);
    // The allocator gives memory back a moment after it is freed.
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    figures.push(("the registry's memory 3 s after, MiB", resident()));
    Ok(figures)
}

/// The peak of `quorate validate` or of its child, whichever is greater, as GNU time reports it.
async fn peak_bytes(quorate: &Path, folder: &str, report: &str) -> Result<f64> {
    let mut timed = tokio::process::Command::new("time");
    timed.args(["--format=%M", "--output", report]).arg(quorate);
    let output = timed.args(["validate", folder]).output().await;
    let output = output.context("cannot run GNU time: install the package `time`")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "validate failed: {complaint}");
    Ok(fs::read_to_string(report)?.trim().parse::<f64>()? * 1024.0)
}
