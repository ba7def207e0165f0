//! The command line: a file for each command. Results go to stdout, and logs to stderr.

mod allow;
mod api;
mod approve;
mod backfill;
mod backup;
mod check;
mod demo;
mod dry_run;
mod explain;
mod export;
mod health;
mod init;
mod log;
mod manual;
mod once;
mod replay;
mod status;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::{Parser, Subcommand};

use crate::api::Key;
use crate::config::{Config, Location};
use crate::daemon::control::{self, Answer, Request};
use crate::model::{Period, Time};
use crate::settings::{self, Usage};
use crate::store::{Store, lock};
use crate::sys::clock::{self, Clock};
use crate::sys::{blocking, memory, text};

const EXIT_STATUS: &str =
    "Exit status: 0 all is well; 1 something failed or needs a person; 2 usage; 78 bad config.";

/// Keeps firewalls, resolvers and SIEMs true to a threat-intelligence API.
#[derive(Parser)]
#[command(name = "iocsync", version, after_help = EXIT_STATUS, max_term_width = 100)]
struct Cli {
    /// The config file [default: iocsync/iocsync.toml in the XDG config folder, then in /etc]
    #[arg(long, short, global = true, env = "IOCSYNC_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    log: log::Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Do the whole job against a built-in simulator, with no key and no network
    Demo(demo::Args),
    /// Write a starter config
    Init(init::Args),
    /// Validate the config and the files that it names
    Check(check::Args),
    /// Run the daemon
    Run,
    /// Poll every source as credits allow, let every sink catch up, and exit
    Once(once::Args),
    /// Fetch history, resumably
    Backfill(backfill::Args),
    /// Show health, credits, gaps and lag
    Status,
    /// Exit 0 if the daemon is running, for a container's health check
    Health,
    /// Tell who reported a value, and why each output does or does not have it
    Explain(explain::Args),
    /// Unblock a value now
    Allow(allow::Args),
    /// Release a source's held changes, and acknowledge its gaps
    Approve(approve::Args),
    /// Deliver to a stream sink again
    Replay(replay::Args),
    /// Print the live records in any format
    Export(export::Args),
    /// Call any endpoint with our credentials, retries and ledger
    Api(api::Args),
    /// Copy the state to a file, also while the daemon runs
    Backup(backup::Backup),
    /// Replace the state with a backup
    Restore(backup::Restore),
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Manual(manual::Args),
}

/// Whether a command that ran to its end leaves anything for a person.
#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Success,
    NeedsAttention,
}

impl Exit {
    fn success_if(well: bool) -> Self {
        if well { Self::Success } else { Self::NeedsAttention }
    }
}

pub fn main() -> ExitCode {
    memory::configure();
    let cli = Cli::parse();
    cli.log.start(matches!(cli.command, Command::Run));
    let result = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .context("cannot start")
        .and_then(|runtime| {
            let result = runtime.block_on(dispatch(
                cli.command,
                Invocation { path: cli.config, json: cli.json, clock: clock::system() },
            ));
            // A merge in progress is simply left uncommitted.
            runtime.shutdown_timeout(Duration::from_secs(1));
            result
        });
    let error = match result {
        Ok(Exit::Success) => return ExitCode::SUCCESS,
        Ok(Exit::NeedsAttention) => return ExitCode::FAILURE,
        Err(error) => error,
    };
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    cli.log.fatal(&format!("{error:#}"));
    ExitCode::from(if error.is::<settings::Error>() {
        78
    } else if error.is::<Usage>() {
        2
    } else {
        1
    })
}

async fn dispatch(command: Command, call: Invocation) -> Result<Exit> {
    match command {
        Command::Demo(args) => demo::run(args, &call).await,
        Command::Init(args) => blocking(move || init::run(args, &call)).await,
        Command::Check(args) => check::run(args, &call).await,
        Command::Run => {
            crate::daemon::run(call.runnable_config().await?, call.clock).await.map(|()| Exit::Success)
        }
        Command::Once(args) => once::run(args, &call).await,
        Command::Backfill(args) => backfill::run(args, &call).await,
        Command::Status => status::run(&call).await,
        Command::Health => health::run(&call).await,
        Command::Explain(args) => explain::run(args, &call).await,
        Command::Allow(args) => allow::run(args, &call).await,
        Command::Approve(args) => approve::run(args, &call).await,
        Command::Replay(args) => replay::run(args, &call).await,
        Command::Export(args) => export::run(args, &call).await,
        Command::Api(args) => api::run(args, &call).await,
        Command::Backup(args) => backup::backup(args, &call).await,
        Command::Restore(args) => backup::restore(args, &call).await,
        Command::Manual(args) => blocking(move || manual::run(&args)).await,
    }
}

/// What every command is given.
struct Invocation {
    path: Option<PathBuf>,
    json: bool,
    clock: Clock,
}

impl Invocation {
    async fn config(&self) -> Result<Arc<Config>> {
        let path = self.path.clone();
        Ok(Arc::new(blocking(move || Config::load(&Location::find(path)?)).await?))
    }

    /// The config, once the key and the protection files are known to be readable.
    async fn runnable_config(&self) -> Result<Arc<Config>> {
        let config = self.config().await?;
        crate::daemon::load_protection(&config).await?;
        let folder = config.state_dir.clone();
        // A running daemon has the key, perhaps from a credential that we cannot see.
        if !blocking(move || lock::holder(&folder)).await.is_some_and(|holder| holder.is_daemon()) {
            require_key(&config).await?;
        }
        Ok(config)
    }

    /// The store, for a command that has nothing to do without one.
    async fn store(&self, config: &Config) -> Result<Store> {
        let store = Store::existing(&config.state_dir, self.clock.clone()).await?;
        store.with_context(|| {
            format!(
                "nothing has run in {} yet; start with `iocsync once` or `iocsync run`",
                config.state_dir.display()
            )
        })
    }

    /// The store, or an empty one that lasts as long as the folder returned with it.
    async fn store_or_scratch(&self, config: &Config) -> Result<(Store, Option<tempfile::TempDir>)> {
        if let Some(store) = Store::existing(&config.state_dir, self.clock.clone()).await? {
            return Ok((store, None));
        }
        let folder = blocking(tempfile::tempdir).await.context("cannot make a temporary folder")?;
        Ok((Store::create(folder.path(), self.clock.clone()).await?, Some(folder)))
    }

    async fn execute(&self, config: &Arc<Config>, command: &'static str, request: Request) -> Result<Answer> {
        control::execute(config, &self.clock, command, request).await
    }

    /// Prints `value` as JSON if that was asked for, and `lines` if not.
    fn report(&self, value: &impl serde::Serialize, lines: impl IntoIterator<Item = String>) -> Result<()> {
        self.report_to(&mut std::io::stdout(), value, lines)
    }

    /// Like [`Self::report`], but to stderr if a sink's events have stdout.
    fn report_delivery(
        &self,
        config: &Config,
        value: &impl serde::Serialize,
        lines: impl IntoIterator<Item = String>,
    ) -> Result<()> {
        let taken = config
            .sinks
            .values()
            .filter_map(|sink| sink.output())
            .any(|path| path == "-" || path == "/dev/stdout");
        if taken { self.report_to(&mut std::io::stderr(), value, lines) } else { self.report(value, lines) }
    }

    fn report_to(
        &self,
        out: &mut dyn Write,
        value: &impl serde::Serialize,
        lines: impl IntoIterator<Item = String>,
    ) -> Result<()> {
        if self.json {
            return Ok(writeln!(out, "{}", serde_json::to_string_pretty(value)?)?);
        }
        // Much of this is text from a feed, which must not reach the terminal as control codes.
        let safe = |line: String| {
            format!(
                "{}{}",
                &line[..line.len() - line.trim_start_matches(' ').len()],
                text::printable(&line, 2000)
            )
        };
        Ok(lines.into_iter().try_for_each(|line| writeln!(out, "{}", safe(line)))?)
    }
}

async fn require_key(config: &Config) -> Result<(), settings::Error> {
    match config.api.as_ref().filter(|_| config.needs_key()) {
        Some(api) => Key::read(api).await.map(drop).map_err(settings::Error::new),
        None => Ok(()),
    }
}

/// A date, a time, or a length of time before now.
#[derive(Clone, Debug)]
struct When {
    text: String,
    meaning: Result<Time, Period>,
}

impl When {
    fn resolve(&self, now: Time) -> Time {
        self.meaning.unwrap_or_else(|period| now - period.0)
    }
}

impl std::str::FromStr for When {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let meaning = text.parse().map(Ok).or_else(|_| text.parse().map(Err));
        Ok(Self {
            text: text.into(),
            meaning: meaning
                .map_err(|_| "expected a date, a time or an age: 2026-09-01, 2026-09-01T12:00:00Z or 90d")?,
        })
    }
}

/// Rows of cells as lines, with the columns aligned.
fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = rows.into_iter().collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        row.iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect::<String>()
            .trim_end()
            .to_owned()
    };
    rows.iter().map(line).collect()
}
