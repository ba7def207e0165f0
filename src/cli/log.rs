//! Logs to stderr: as text, as JSON, or with the priority prefixes that the journal reads.

use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

#[derive(Clone, Copy, clap::Args)]
pub struct Options {
    /// How much to log: error, warn, info, debug [default: info for `run`, warn otherwise]
    #[arg(long, global = true, env = "IOCSYNC_LOG", value_name = "LEVEL")]
    log_level: Option<LevelFilter>,
    /// How to write logs [default: journal under systemd, text otherwise]
    #[arg(long, global = true, env = "IOCSYNC_LOG_FORMAT", value_name = "FORMAT")]
    log_format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Journal,
}

impl Options {
    pub fn start(self, is_daemon: bool) {
        // Only our own events pass: a library's could hold a header.
        let level = self.log_level.unwrap_or(if is_daemon { LevelFilter::INFO } else { LevelFilter::WARN });
        let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let layer = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_ansi(colour)
            .with_target(false);
        let layer = match self.format() {
            Format::Text if is_daemon => layer.boxed(),
            Format::Text => layer.without_time().boxed(),
            Format::Json => layer.json().flatten_event(true).boxed(),
            Format::Journal => layer.event_format(Journal).boxed(),
        };
        tracing_subscriber::registry().with(layer).with(Targets::new().with_target("iocsync", level)).init();
    }

    /// The error that ends the program.
    pub fn fatal(self, message: &str) {
        if self.format() == Format::Text {
            eprintln!("iocsync: {message}")
        } else {
            tracing::error!("{message}")
        }
    }

    fn format(self) -> Format {
        self.log_format.unwrap_or(if stderr_is_the_journal() { Format::Journal } else { Format::Text })
    }
}

/// The variable is inherited by shells too, so it counts only if it names our own stderr.
fn stderr_is_the_journal() -> bool {
    let stderr = std::io::stderr()
        .as_fd()
        .try_clone_to_owned()
        .and_then(|stderr| std::fs::File::from(stderr).metadata());
    stderr.is_ok_and(|stderr| {
        std::env::var("JOURNAL_STREAM") == Ok(format!("{}:{}", stderr.dev(), stderr.ino()))
    })
}

struct Journal;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N>
    for Journal
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> std::fmt::Result {
        let priority = match *event.metadata().level() {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        write!(writer, "<{priority}>")?;
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}
