//! The figures of a run: medians over its rounds, as a table and as a chart.

use std::fmt::{self, Write};

use clap::ValueEnum;
use serde::Serialize;

use super::workload::{Contender, Workload, name};
use crate::harness::median;

#[derive(Serialize)]
pub struct Report {
    pub missing: Vec<Contender>,
    pub rows: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    pub workload: Workload,
    pub contender: Contender,
    pub median: Sample,
    /// The median over the rounds of its CPU per request, as a multiple of the first contender's.
    pub against_first: f64,
    pub peak_mib: f64,
    pub rounds: Vec<Sample>,
}

/// The figures of one proxy at one workload. Times are in microseconds for each request.
#[derive(Serialize)]
pub struct Sample {
    pub cpu: f64,
    pub requests_per_second: f64,
    pub p50: Option<f64>,
    pub p99: Option<f64>,
}

impl Sample {
    pub fn median(rounds: &[Self]) -> Self {
        let median = |figure: fn(&Self) -> Option<f64>| {
            let figures: Vec<_> = rounds.iter().filter_map(figure).collect();
            (!figures.is_empty()).then(|| median(figures))
        };
        Self {
            cpu: median(|round| Some(round.cpu)).unwrap_or_default(),
            requests_per_second: median(|round| Some(round.requests_per_second))
                .unwrap_or_default(),
            p50: median(|round| round.p50),
            p99: median(|round| round.p99),
        }
    }
}

impl Report {
    fn workloads(&self) -> impl Iterator<Item = &[Row]> {
        self.rows
            .chunk_by(|one, next| one.workload == next.workload)
    }

    /// Bars of CPU per request, each workload to its own scale.
    pub fn chart(&self) -> Result<String, fmt::Error> {
        const COLUMNS: usize = 3;
        const WIDTH: usize = 300;
        const HEIGHT: usize = 130;
        const LONGEST_BAR: f64 = 170.0;
        let is_proxy = |row: &Row| Contender::value_variants().contains(&row.contender);
        let is_busy = |row: &Row| !row.workload.is_paced() && !row.workload.is_idle();
        let compared = |rows: &&[Row]| rows.iter().all(is_proxy) && is_busy(&rows[0]);
        let panels: Vec<_> = self.workloads().filter(compared).collect();
        let (width, height) = (
            COLUMNS * WIDTH,
            40 + panels.len().div_ceil(COLUMNS) * HEIGHT,
        );
        let mut svg = format!(
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' \
             font-family='sans-serif' font-size='12'>\n\
             <rect width='100%' height='100%' fill='white'/>\n\
             <text x='10' y='22' font-size='15'>CPU microseconds per request (less is better)</text>\n"
        );
        for (at, rows) in panels.iter().enumerate() {
            let (x, y) = (10 + at % COLUMNS * WIDTH, 52 + at / COLUMNS * HEIGHT);
            let title = name(rows[0].workload);
            writeln!(svg, "<g transform='translate({x} {y})'>")?;
            writeln!(svg, "<text font-weight='bold'>{title}</text>")?;
            let most = rows.iter().map(|row| row.median.cpu).fold(1.0, f64::max);
            for (line, row) in rows.iter().enumerate() {
                let (y, cpu, label) = (20 + 19 * line, row.median.cpu, name(row.contender));
                let bar = LONGEST_BAR * cpu / most;
                let colour = match row.contender {
                    Contender::Quorate => "#0b63ce",
                    _ => "#a8b1bb",
                };
                writeln!(
                    svg,
                    "<text y='{y}'>{label}</text>\
                     <rect x='60' y='{}' width='{bar:.0}' height='14' fill='{colour}'/>\
                     <text x='{:.0}' y='{y}'>{cpu:.1}</text>",
                    y - 11,
                    bar + 65.0
                )?;
            }
            svg += "</g>\n";
        }
        Ok(svg + "</svg>\n")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "workload     contender   CPU µs  × first   req/s   p50 µs   p99 µs  peak MiB"
        )?;
        let whole = |figure: Option<f64>| figure.map_or("-".to_owned(), |n| format!("{n:.0}"));
        for rows in self.workloads() {
            for row @ Row { median, .. } in rows {
                writeln!(
                    f,
                    "{:<12} {:<9} {:>8.2} {:>8.2} {:>7.0} {:>8} {:>8} {:>9.0}",
                    name(row.workload),
                    name(row.contender),
                    median.cpu,
                    row.against_first,
                    median.requests_per_second,
                    whole(median.p50),
                    whole(median.p99),
                    row.peak_mib
                )?;
            }
        }
        let mut missing = self.missing.iter();
        missing.try_for_each(|peer| writeln!(f, "missing: {}", name(peer)))
    }
}
