//! Shows a backfill's progress: as a bar on a terminal, and elsewhere as one line for every ten percent.

use std::sync::atomic::{AtomicU64, Ordering};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::sys::text::count;

pub struct ProgressDisplay {
    source_name: String,
    bar: ProgressBar,
    tenths_shown: AtomicU64,
}

impl ProgressDisplay {
    pub fn new(source_name: &str) -> Self {
        let style = ProgressStyle::with_template("{prefix} {bar:30} {percent}% {msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(100)
            .with_style(style)
            .with_prefix(source_name.to_owned())
            .with_finish(ProgressFinish::AndClear);
        let display = Self { source_name: source_name.into(), bar, tenths_shown: AtomicU64::new(0) };
        display.show_message("fetching");
        display
    }

    pub fn update(&self, fraction: f64, added: u64) {
        let percent = (fraction.clamp(0.0, 1.0) * 100.0) as u64;
        self.bar.set_position(percent);
        if !self.bar.is_hidden() {
            self.show_message(&count(added, "new record"));
            return;
        }
        let tenths = percent / 10;
        let shown_before = self.tenths_shown.fetch_max(tenths, Ordering::Relaxed);
        if tenths > shown_before {
            self.show_message(&format!("{percent}%, {}", count(added, "new record")));
        }
    }

    pub fn show_message(&self, message: &str) {
        if self.bar.is_hidden() {
            eprintln!("{}: {message}", self.source_name)
        } else {
            self.bar.set_message(message.to_owned())
        }
    }
}
