//! `iocsync explain`

use anyhow::Result;

use super::{Exit, Invocation, table};
use crate::daemon::load_protection;
use crate::inspect::{Explanation, Found};
use crate::model::Listing;

#[derive(clap::Args)]
pub struct Args {
    /// An address, range, name, URL or hash, defanged or not; a CVE id; or part of a victim's name
    value: String,
}

pub async fn run(args: Args, call: &Invocation) -> Result<Exit> {
    let config = call.config().await?;
    let (store, _scratch) = call.store_or_scratch(&config).await?;
    let now = call.clock.now();
    store.set_protection(
        load_protection(&config, store.read(move |store| store.allowances(now)).await?).await?,
    );
    let explanation = Explanation::read(&config, &store, &args.value).await?;

    let mut lines = vec![explanation.key.clone().unwrap_or(explanation.value.clone())];
    lines.extend(explanation.protected.iter().map(|reason| format!("  protected: {reason}")));
    lines.extend(explanation.holds.iter().map(|hold| format!("  {hold}")));
    if explanation.records.is_empty() {
        lines.push("  no source has reported it".into());
    }
    for found in &explanation.records {
        lines.push(String::new());
        lines.extend(story(found));
    }
    lines.extend([String::new(), "Sinks".into()]);
    let sinks = explanation.sinks.iter().map(|(name, presence)| {
        [format!("  {name}"), if presence.present { "yes" } else { "no" }.into(), presence.detail.clone()]
    });
    lines.extend(table(sinks));
    call.report(&explanation, lines)?;
    Ok(Exit::Well)
}

fn story(found: &Found) -> Vec<String> {
    let record = &found.entry.record;
    let mut lines = vec![format!("{} ({}, {})", record.title(), found.kind, found.standing)];
    lines.extend(
        found.listings.iter().map(|(source, listing)| format!("  {source} says: {}", claim(listing))),
    );
    if found.listings.is_empty() {
        lines.push(format!(
            "  from {}: {}",
            found.sources.join(", "),
            crate::format::event::facts(&found.entry)
        ));
        lines.extend(record.description().map(|text| format!("  {text}")));
    }
    lines.extend(
        found.history.iter().map(|event| format!("  {}  {}", event.time.with_seconds(), event.describe())),
    );
    lines
}

fn claim(listing: &Listing) -> String {
    let names = |label, names: &Option<Vec<String>>| {
        names.as_ref().filter(|names| !names.is_empty()).map(|names| format!("{label} {}", names.join(", ")))
    };
    let parts = [
        Some(listing.confidence.map_or("ungraded".into(), |confidence| format!("{confidence} confidence"))),
        listing.reason.as_ref().map(|reason| format!("\"{reason}\"")),
        listing.last_seen.map(|time| format!("last seen {}", time.with_seconds())),
        names("reported by", &listing.publishers),
        names("tags", &listing.tags),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}
