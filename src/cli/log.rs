//! Sets up logging to stderr: as text, as JSON, or with the priority prefixes that journald reads.

use std::fs::File;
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

// These are the priorities of syslog(3).
const LOG_ERR: u8 = 3;
const LOG_WARNING: u8 = 4;
const LOG_INFO: u8 = 6;
const LOG_DEBUG: u8 = 7;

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

/// The daemon logs more by default than a command does, and its text lines carry the time.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Daemon,
    Command,
}

impl Options {
    pub fn start(self, mode: Mode) {
        let default_level = match mode {
            Mode::Daemon => LevelFilter::INFO,
            Mode::Command => LevelFilter::WARN,
        };
        let level = self.log_level.unwrap_or(default_level);
        let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let layer = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_ansi(colour)
            .with_target(false);
        let layer = match self.format() {
            Format::Text if mode == Mode::Daemon => layer.boxed(),
            Format::Text => layer.without_time().boxed(),
            Format::Json => layer.json().flatten_event(true).boxed(),
            Format::Journal => layer.event_format(JournaldFormatter).boxed(),
        };
        // Libraries are not logged, since their messages could include a header with a secret.
        let own_messages = Targets::new().with_target("iocsync", level);
        let own_messages = own_messages.with_target("progress", self.log_level.unwrap_or(LevelFilter::INFO));
        tracing_subscriber::registry().with(layer).with(own_messages).init();
    }

    /// Prints the error that ends the program.
    pub fn print_fatal_error(self, message: &str) {
        if self.format() == Format::Text {
            eprintln!("iocsync: {message}")
        } else {
            tracing::error!("{message}")
        }
    }

    fn format(self) -> Format {
        self.log_format.unwrap_or(if stderr_is_journald() { Format::Journal } else { Format::Text })
    }
}

/// Shells inherit `JOURNAL_STREAM` too, so the variable counts only if it names this process's stderr.
fn stderr_is_journald() -> bool {
    let Ok(descriptor) = std::io::stderr().as_fd().try_clone_to_owned() else { return false };
    let Ok(stderr) = File::from(descriptor).metadata() else { return false };
    std::env::var("JOURNAL_STREAM") == Ok(format!("{}:{}", stderr.dev(), stderr.ino()))
}

/// Starts each line with its priority, such as `<4>`.
struct JournaldFormatter;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N>
    for JournaldFormatter
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> std::fmt::Result {
        let priority = match *event.metadata().level() {
            Level::ERROR => LOG_ERR,
            Level::WARN => LOG_WARNING,
            Level::INFO => LOG_INFO,
            _ => LOG_DEBUG,
        };
        write!(writer, "<{priority}>")?;
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}
