//! A progress bar, shown on a terminal once the work has proved long.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

const PATIENCE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Progress {
    bar: ProgressBar,
    started: Instant,
}

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{msg:24} {wide_bar} {percent:>3}%")
            .expect("a valid template");
        let bar = ProgressBar::hidden().with_style(style).with_finish(ProgressFinish::AndClear);
        Self { bar, started: Instant::now() }
    }

    pub fn stage(&self, name: impl Into<String>, steps: u64) {
        self.bar.set_position(0);
        self.bar.set_length(steps);
        self.bar.set_message(name.into());
    }

    pub fn advance(&self, steps: u64) {
        if self.bar.is_hidden() && self.started.elapsed() > PATIENCE {
            // This target draws nothing unless standard error is a terminal.
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.inc(steps);
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }
}
