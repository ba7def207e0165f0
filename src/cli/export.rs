//! `iocsync export` prints the live records as a list, as events or as a STIX bundle.

use std::collections::HashSet;
use std::io::{BufWriter, Write};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use strum::VariantNames;
use uuid::Uuid;

use super::filter_flag::{self, Included};
use super::{Exit, Invocation, TimeArg, UsageError};
use crate::config::Config;
use crate::daemon::protection;
use crate::format::stix::{Publisher, StixTlp};
use crate::format::{event, list};
use crate::model::{Action, Event, Filter, Kind, Range, Standing, Time};
use crate::protect::Protection;
use crate::settings::{self, Node, Origin};
use crate::sink::blocklist::Blocklist;
use crate::sink::{self, Output};
use crate::store::{KeyedEntry, Reader};

#[derive(clap::Args)]
pub struct Args {
    /// A list format (plain, nftables, rpz, …), an event format (jsonl, cef, cef-custom, leef, ecs, ocsf) or stix.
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
    /// Only records dated at or after this: a date, a time or an age such as 7d
    #[arg(long, value_name = "WHEN")]
    since: Option<TimeArg>,
    /// Only records dated before this
    #[arg(long, value_name = "WHEN")]
    until: Option<TimeArg>,
    /// Also print these indicators, as inactive. A removed one is printed while the journal has its removal
    #[arg(long, value_delimiter = ',', value_name = "WHICH")]
    include: Vec<Included>,
}

/// Says which records become events.
struct Selection {
    filter: Filter,
    /// A record without a date of its own counts from when it was first stored.
    dates: Range,
    other_standings: Vec<Standing>,
    now: Time,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit> {
    let config = invocation.config().await?;
    let now = invocation.clock.now();
    let base_sink = match &args.sink {
        Some(name) => Some(Config::find_by_name(&config.sinks, "sink", name)?),
        None => None,
    };
    let base_list = base_sink.filter(|sink| sink.type_name.is_list());
    let table = blocklist_table(&args, base_list)?;
    let filter = args.filter.as_deref().map(|text| filter_flag::parse(text, Some(&config))).transpose()?;
    let filter: Option<Filter> = filter.or(table.clone().take_as("filter").map_err(usage_error)?);
    let filter = filter.or(base_sink.map(|sink| sink.filter.clone())).unwrap_or_default();
    let [since, until] = [&args.since, &args.until].map(|time| time.as_ref().map(|time| time.resolve(now)));
    ensure!(
        since.zip(until).is_none_or(|(since, until)| since < until),
        UsageError("--since must be earlier than --until".into())
    );
    let dates = Range::new(since.unwrap_or(Time::EPOCH), until.unwrap_or(Time::MAX));
    let needs_events = args.since.is_some() || args.until.is_some() || !args.include.is_empty();
    let other_standings = args.include.iter().map(|included| included.standing()).collect();
    let selection = Selection { filter, dates, other_standings, now };
    let store = invocation.store(&config).await?;
    let default_format = if base_list.is_some() { "plain" } else { "jsonl" };
    let format = args.format.as_deref().unwrap_or(default_format);
    let prints_list = is_list_format(format, &selection.filter) && (format != "csv" || !needs_events);
    if prints_list {
        ensure!(
            !needs_events,
            UsageError("--since, --until and --include need an event format or stix".into())
        );
        let name = args.sink.as_deref().unwrap_or("iocsync");
        let settings = match base_list.filter(|sink| sink.type_name == sink::Type::Nftables) {
            Some(firewall) => {
                let is_unchanged = format == "plain" && args.filter.is_none() && args.keys.is_empty();
                ensure!(
                    is_unchanged,
                    UsageError("an nftables sink is exported only as its own plain list".into())
                );
                firewall.clone()
            }
            None => {
                let mut settings = sink::Settings::parse(name, table).map_err(usage_error)?;
                if let Output::List(list) = &mut settings.output
                    && let Some(list) = Arc::get_mut(list)
                {
                    config.complete_list(list);
                }
                settings
            }
        };
        let Output::List(list) = settings.output.clone() else { bail!(unknown_format_error()) };
        // The flags may choose protection that the config does not. That is no edit of any sink, so it is never held.
        let mut config = Config::clone(&config);
        config.sinks.0.insert(name.into(), settings);
        let is_as_configured = base_list.is_some() && args.keys.is_empty();
        let protection = protection::in_force_apart_from(
            &Arc::new(config),
            &store,
            now,
            (!is_as_configured).then_some(name),
        )
        .await?;
        store.read(move |store| print_list(&list, store, &protection, now)).await?;
    } else if format == "stix" {
        store.read(move |store| print_bundle(store, &selection)).await?;
    } else {
        let format = format.parse().map_err(|_| unknown_format_error())?;
        store.read(move |store| print_events(store, &selection, format)).await?;
    }
    Ok(Exit::Success)
}

/// Builds the config table of a blocklist sink: the keys of `base_list`, overridden by the flags.
fn blocklist_table(args: &Args, base_list: Option<&sink::Settings>) -> Result<Node, UsageError> {
    let mut table = match base_list {
        Some(sink) => sink.table.clone(),
        None => Node::empty(Origin::Flag("export")),
    };
    let mut set =
        |flag, key: &str, text: &str| table.set(&[key.into()], Origin::Flag(flag), text).map_err(usage_error);
    set("export", "type", "blocklist")?;
    if let Some(format) = &args.format {
        set("--format", "format", format)?;
    }
    if let Some(filter) = &args.filter {
        set("--filter", "filter", filter)?;
    }
    for pair in &args.keys {
        let (key, value) = pair.split_once('=').ok_or_else(|| UsageError("--with takes KEY=VALUE".into()))?;
        set("--with", key, value)?;
    }
    Ok(table)
}

/// `csv` names both a list format and an event format. It means the list unless the filter excludes indicators.
fn is_list_format(format: &str, filter: &Filter) -> bool {
    if format == "csv" { filter.can_admit(Kind::Indicator) } else { list::Format::named(format).is_some() }
}

fn usage_error(error: settings::Error) -> UsageError {
    UsageError(error.to_string())
}

fn unknown_format_error() -> UsageError {
    let mut names: Vec<_> = list::FORMATS.iter().map(|format| format.name).collect();
    names.extend(event::Format::VARIANTS.iter().copied().filter(|name| *name != "csv"));
    UsageError(format!("unknown format; expected one of {}, stix", names.join(", ")))
}

fn print_list(list: &Blocklist, store: &Reader<'_>, protection: &Protection, now: Time) -> Result<()> {
    let (selected, counts) = list.select(store, protection, &list.list_state(store, now)?)?;
    let mut output = list.render(&selected, now.seconds() as u32);
    // The scopes of a firewall's addresses are only for iocsync itself.
    output.companions.retain(|_| !list.format.has_scopes);
    let mut out = std::io::stdout().lock();
    // When a list has several files, each gets a heading in the style of `head`.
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

/// Visits each selected record as an event. These events are not in the journal.
fn each_event(
    store: &Reader<'_>,
    selection: &Selection,
    mut visit: impl FnMut(Event) -> Result<()>,
) -> Result<()> {
    let Selection { filter, dates, other_standings, now } = selection;
    let seq = store.journal().head()?;
    let mut offer = |event: Event| {
        let is_dated_within = dates.contains(event.record().date().unwrap_or(event.created).max(Time::EPOCH));
        if !is_dated_within || !filter.admits(&event.entry) {
            return Ok(());
        }
        visit(Event { seq, addressed: true, matched: filter.watchlist_matches(&event.entry), ..event })
    };
    let containers = store.containers_for(filter)?;
    store.each_record(|KeyedEntry { key, mut entry, created }| {
        if let Some(containers) = &containers {
            entry = containers.complete(entry);
        }
        offer(Event { created, version: created.max(*now), ..Event::added(key, entry, *now) })
    })?;
    let mut others = Vec::new();
    store.indicators().each_value(other_standings, &mut |value| others.push(value.clone()))?;
    for value in others {
        let Some(state) = store.indicators().get(&value)? else { continue };
        let (key, standing) = (value.key(), state.standing);
        let last_event = store.journal().history(&key)?.into_iter().max_by_key(|event| event.seq);
        match last_event.filter(|event| event.action == Action::Removed) {
            Some(removal) => offer(removal)?,
            None if standing == Standing::Historical => {
                let event = state
                    .into_entry(value)
                    .map(|entry| Event { backfill: true, ..Event::added(key, entry, *now) });
                event.into_iter().try_for_each(&mut offer)?;
            }
            // Its removal is older than the journal.
            None => {}
        }
    }
    Ok(())
}

fn print_events(store: &Reader<'_>, selection: &Selection, format: event::Format) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    if let Some(header) = format.header() {
        writeln!(out, "{header}")?;
    }
    each_event(store, selection, |event| Ok(writeln!(out, "{}", format.render(&event))?))?;
    Ok(out.flush()?)
}

/// Writes each object as its record is read, so that the bundle need not fit in memory.
fn print_bundle(store: &Reader<'_>, selection: &Selection) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    let publisher = Publisher::new(None, StixTlp::default());
    let preamble = publisher.preamble().map(|object| event::json(&object)).join(",\n");
    write!(out, "{{\"type\":\"bundle\",\"id\":\"bundle--{}\",\"objects\":[\n{preamble}", Uuid::new_v4())?;
    // Several records can share a timeless object, and the bundle must hold it only once.
    let mut shared_ids = HashSet::new();
    each_event(store, selection, |event| {
        for object in publisher.objects(&[event]) {
            let is_repeat = object.is_shared() && !shared_ids.insert(object.id.clone());
            if !is_repeat {
                write!(out, ",\n{}", event::json(&object))?;
            }
        }
        Ok(())
    })?;
    writeln!(out, "\n]}}")?;
    Ok(out.flush()?)
}
