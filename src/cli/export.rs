//! `iocsync export`

use std::io::{BufWriter, Write};

use anyhow::Result;
use strum::VariantNames;
use uuid::Uuid;

use super::{Exit, Invocation, Usage};
use crate::config::Config;
use crate::daemon::Engine;
use crate::format::stix::{Publisher, Tlp};
use crate::format::{event, list};
use crate::model::{Event, Filter, Kind, Time};
use crate::settings::{Node, Origin};
use crate::sink;
use crate::store::Reader;

#[derive(clap::Args)]
pub struct Args {
    /// A list format (plain, nftables, rpz, …), an event format (jsonl, cef, leef, ecs, ocsf) or stix.
    /// csv is the lookup table of indicators, or event rows if the filter admits none
    #[arg(long, short, required_unless_present = "sink")]
    format: Option<String>,
    /// Take the filter and the other keys of this sink
    #[arg(long, value_name = "NAME")]
    sink: Option<String>,
    /// A filter as in the config, such as '{ types = ["domain"] }'
    #[arg(long, value_name = "TOML")]
    filter: Option<String>,
    /// Any key of a blocklist sink, such as zone=rpz.example or max_entries=1000
    #[arg(long = "with", value_name = "KEY=VALUE")]
    keys: Vec<String>,
}

pub async fn run(args: Args, call: &Invocation) -> Result<Exit> {
    let (config, now) = (call.config().await?, call.clock.now());
    let base = args.sink.as_ref().map(|name| Config::named(&config.sinks, "sink", name)).transpose()?;
    let usage = |error: crate::settings::Error| Usage(error.to_string());
    let mut table = base
        .filter(|sink| sink.plugin.as_list().is_some())
        .map_or(Node::empty(Origin::Flag("export")), |sink| sink.table.clone());
    let mut set =
        |flag, key: &str, text: &str| table.set(&[key.into()], Origin::Flag(flag), text).map_err(usage);
    set("export", "type", "blocklist")?;
    args.format.iter().try_for_each(|format| set("--format", "format", format))?;
    args.filter.iter().try_for_each(|filter| set("--filter", "filter", filter))?;
    for pair in &args.keys {
        let (key, value) = pair.split_once('=').ok_or_else(|| Usage("--with takes KEY=VALUE".into()))?;
        set("--with", key, value)?;
    }
    let filter: Option<Filter> = table.clone().take_as("filter").map_err(usage)?;
    let filter = filter.or(base.map(|sink| sink.filter.clone())).unwrap_or_default();

    let store = call.store(&config).await?;
    let format = args
        .format
        .as_deref()
        .unwrap_or(if base.is_some_and(|sink| sink.plugin.as_list().is_some()) { "plain" } else { "jsonl" });
    if list::Format::named(format).is_some() && (format != "csv" || filter.can_admit(Kind::Indicator)) {
        let settings =
            sink::Settings::parse(args.sink.as_deref().unwrap_or("iocsync"), table).map_err(usage)?;
        let protection = Engine::assemble(config.clone(), &store, &store).await?.protect().await?;
        store
            .read(move |store| {
                settings.plugin.as_list().map_or(Ok(()), |list| print_list(list, store, &protection, now))
            })
            .await?;
    } else if format == "stix" {
        store.read(move |store| print_bundle(store, &filter, now)).await?;
    } else {
        let names = list::FORMATS
            .iter()
            .map(|format| format.name)
            .chain(event::Format::VARIANTS.iter().copied().filter(|name| *name != "csv"));
        let unknown = || {
            Usage(format!("unknown format; expected one of {}, stix", names.collect::<Vec<_>>().join(", ")))
        };
        let format = format.parse().map_err(|_| unknown())?;
        store.read(move |store| print_events(store, &filter, format, now)).await?;
    }
    Ok(Exit::Success)
}

fn print_list(
    list: &sink::blocklist::Blocklist,
    store: &Reader<'_>,
    protection: &crate::protect::Protection,
    now: Time,
) -> Result<()> {
    let (selected, counts) = list.select(store, protection)?;
    let output = list.render(&selected, now.seconds() as u32);
    let mut out = std::io::stdout().lock();
    // Files that belong together are told apart as `head` does it.
    for (name, bytes) in &output.companions {
        writeln!(out, "# ==> {name} <==")?;
        out.write_all(bytes)?;
    }
    if !output.companions.is_empty() {
        writeln!(out, "# ==> rules <==")?;
    }
    out.write_all(&output.main)?;
    if counts.cut + counts.skipped > 0 {
        tracing::warn!("{counts}");
    }
    Ok(out.flush()?)
}

/// Visits each live record inside the filter as an `added` event that no journal has.
fn each_event(
    store: &Reader<'_>,
    filter: &Filter,
    now: Time,
    mut visit: impl FnMut(Event) -> Result<()>,
) -> Result<()> {
    let seq = store.head()?;
    store.each_record(|key, entry, created| {
        if !filter.admits(&entry) {
            return Ok(());
        }
        visit(Event {
            seq,
            addressed: true,
            created,
            version: now.max(created),
            ..Event::added(key, entry, now)
        })
    })
}

fn print_events(store: &Reader<'_>, filter: &Filter, format: event::Format, now: Time) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    format.header().map(|header| writeln!(out, "{header}")).transpose()?;
    each_event(store, filter, now, |event| Ok(writeln!(out, "{}", format.render(&event))?))?;
    Ok(out.flush()?)
}

/// Written as it is read, so that its size does not matter.
fn print_bundle(store: &Reader<'_>, filter: &Filter, now: Time) -> Result<()> {
    let (mut out, publisher) =
        (BufWriter::new(std::io::stdout().lock()), Publisher::new(None, Tlp::default()));
    let preamble = publisher.preamble().map(|object| event::json(&object)).join(",\n");
    write!(out, "{{\"type\":\"bundle\",\"id\":\"bundle--{}\",\"objects\":[\n{preamble}", Uuid::new_v4())?;
    let mut shared = std::collections::HashSet::new();
    each_event(store, filter, now, |event| {
        let mut objects = publisher
            .objects(&[event])
            .into_iter()
            .filter(|object| !object.is_timeless() || shared.insert(object.id.clone()));
        Ok(objects.try_for_each(|object| write!(out, ",\n{}", event::json(&object)))?)
    })?;
    writeln!(out, "\n]}}")?;
    Ok(out.flush()?)
}
