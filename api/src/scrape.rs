//! Prometheus series that are written afresh from a process's state at each scrape, so that none
//! outlives the thing that it describes.

use std::collections::BTreeMap;

use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use quorate_policies::values::{ConfigName, Span, Timestamp, Weight};

/// The series of one scrape. Each name gets the prefix `quorate_`.
#[derive(Default)]
pub struct Scrape {
    families: BTreeMap<&'static str, MetricFamily>,
    /// While this is set, each new sample gets it as its `config` label.
    pub config: Option<ConfigName>,
}

/// The samples under one metric name.
pub struct Family<'a> {
    family: &'a mut MetricFamily,
    config: Option<&'a ConfigName>,
}

/// A value in Prometheus's base units.
pub struct Sample(f64);

impl Scrape {
    /// The gauge `name`, which is added if it is new.
    pub fn gauge(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, help, MetricType::GAUGE)
    }

    /// Adds a sample without labels of its own to the gauge `name`.
    pub fn set(&mut self, name: &'static str, help: &str, value: impl Into<Sample>) {
        self.gauge(name, help).set(&[], value);
    }

    /// The counter `name`, which is added if it is new.
    pub fn counter(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, help, MetricType::COUNTER)
    }

    fn family(&mut self, name: &'static str, help: &str, kind: MetricType) -> Family<'_> {
        let family = self.families.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("quorate_{name}"));
            family.set_help(help.to_owned());
            family.set_field_type(kind);
            family
        });
        let config = self.config.as_ref();
        Family { family, config }
    }

    /// Returns every metric that has a sample.
    pub fn into_families(self) -> Vec<MetricFamily> {
        let families = self.families.into_values();
        families
            .filter(|family| !family.get_metric().is_empty())
            .collect()
    }
}

impl Family<'_> {
    /// Adds the sample with these labels.
    pub fn set(&mut self, labels: &[(&str, &str)], value: impl Into<Sample>) {
        let config = self.config.map(|config| ("config", config.as_str()));
        let labels = config.iter().chain(labels).map(|&(name, value)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_owned());
            pair.set_value(value.to_owned());
            pair
        });
        let (mut metric, Sample(value)) = (Metric::from_label(labels.collect()), value.into());
        if self.family.get_field_type() == MetricType::COUNTER {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        }
        self.family.mut_metric().push(metric);
    }

    /// Adds the sample only if there is a value.
    pub fn set_some(&mut self, labels: &[(&str, &str)], value: Option<impl Into<Sample>>) {
        value.into_iter().for_each(|value| self.set(labels, value));
    }
}

macro_rules! samples {
    ($($kind:ty: |$value:ident| $sample:expr),* $(,)?) => {$(
        impl From<$kind> for Sample {
            fn from($value: $kind) -> Self {
                Self($sample)
            }
        }
    )*};
}

samples! {
    bool: |flag| flag.into(),
    f64: |number| number,
    u64: |count| count as f64,
    usize: |count| count as f64,
    Weight: |share| share.fraction(),
    Span: |span| span.duration().as_secs_f64(),
    Timestamp: |time| time.millis() as f64 / 1000.0,
}
