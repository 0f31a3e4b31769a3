//! Progress on stderr. It is drawn only on a terminal, and cleared when it is dropped.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub fn bytes(verb: &'static str, total: u64) -> ProgressBar {
    let template = "{msg} {wide_bar} {binary_bytes} of {binary_total_bytes}";
    styled(ProgressBar::new(total), template).with_message(verb)
}

pub fn spinner(message: &'static str) -> ProgressBar {
    let spinner = styled(ProgressBar::new_spinner(), "{spinner} {wide_msg}").with_message(message);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

fn styled(bar: ProgressBar, template: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is well formed");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
