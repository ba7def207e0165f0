//! `iocsync report` sums up a period for someone who does not run iocsync.

use anyhow::Result;

use super::{Exit, Invocation, TimeArg, UsageError, table};
use crate::daemon::protection;
use crate::inspect::{Report, ReportPage, Status, compare_sources};
use crate::model::Clearance;
use crate::store::Store;

#[derive(clap::Args)]
pub struct Args {
    /// Begin with the day of this date or age, up to a year back
    #[arg(long, default_value = "30d", value_name = "WHEN")]
    since: TimeArg,
    /// Print text, or one HTML file with charts
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Html,
    Json,
}

pub async fn run(args: Args, invocation: Invocation) -> Result<Exit> {
    let config = invocation.config_in_force().await?;
    let now = invocation.clock.now();
    let since = args.since.resolve(now);
    anyhow::ensure!(since <= now, UsageError("--since is in the future".into()));
    let store = Store::existing_or_copy(&config.state_dir).await?;
    let setup = config.setup_with_tables(now).await;
    let status = Status::read(&setup, &store, now).await?;
    let protection = protection::in_force(&config, &store, now).await?;
    let report = store.read(move |store| {
        Report::read(
            &setup,
            store,
            &status,
            &compare_sources(&setup, store, &protection, now)?,
            &Clearance::ALL,
            since,
        )
    });
    let report = report.await?;
    let page = ReportPage::of(&report);
    let lines = match args.format {
        Format::Text => text(&page),
        Format::Html => page.html()?.lines().map(Into::into).collect(),
        Format::Json => Vec::new(),
    };
    let json = invocation.json || matches!(args.format, Format::Json);
    Invocation { json, ..invocation }.print(&report, lines)?;
    Ok(Exit::Success)
}

fn text(page: &ReportPage) -> Vec<String> {
    let mut lines = vec![page.title.clone(), String::new()];
    lines.extend(page.headline.iter().map(|(figure, label)| format!("{label}: {figure}")));
    for section in &page.sections {
        lines.extend([String::new(), section.title.to_uppercase()]);
        if !section.rows.is_empty() {
            let headings = Vec::from_iter(section.headings.iter().map(ToString::to_string));
            let rows = section.rows.iter().map(|row| row.iter().map(|cell| cell.text.clone()).collect());
            lines.extend(table(std::iter::once(headings).chain(rows)));
        }
        lines.extend(section.notes.iter().cloned());
    }
    lines.extend(page.credits.iter().map(|credit| format!("Data: {credit}")));
    lines
}
