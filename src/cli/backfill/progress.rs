//! A bar on a terminal, and a plain line for each tenth elsewhere.

use std::sync::atomic::{AtomicU64, Ordering};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::sys::text::count;

pub struct Progress {
    name: String,
    bar: ProgressBar,
    tenths_shown: AtomicU64,
}

impl Progress {
    pub fn new(name: &str) -> Self {
        let style = ProgressStyle::with_template("{prefix} {bar:30} {percent}% {msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(100)
            .with_style(style)
            .with_prefix(name.to_owned())
            .with_finish(ProgressFinish::AndClear);
        let progress = Self { name: name.into(), bar, tenths_shown: AtomicU64::new(0) };
        progress.say("fetching");
        progress
    }

    pub fn show(&self, fraction: f64, added: u64) {
        let percent = (fraction.clamp(0.0, 1.0) * 100.0) as u64;
        self.bar.set_position(percent);
        if !self.bar.is_hidden()
            || self.tenths_shown.fetch_max(percent / 10, Ordering::Relaxed) < percent / 10
        {
            self.say(&format!(
                "{}{}",
                if self.bar.is_hidden() { format!("{percent}%, ") } else { String::new() },
                count(added, "new record")
            ));
        }
    }

    pub fn say(&self, message: &str) {
        if self.bar.is_hidden() {
            eprintln!("{}: {message}", self.name)
        } else {
            self.bar.set_message(message.to_owned())
        }
    }
}
