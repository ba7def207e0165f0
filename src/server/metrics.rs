//! Serves `/metrics` in Prometheus's text format. A restart resets only the listeners' own counts.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use axum::Extension;
use axum::http::header;
use axum::response::IntoResponse;

use super::listener::Gate;
use super::{HttpError, RequestContext, Resource};
use crate::inspect::{Credits, LogHealth, Score, SinkHealth, SourceHealth, State, Status};
use crate::model::{ProblemKind, Time};

struct Metric<T> {
    /// The name without the prefix `iocsync_`.
    name: &'static str,
    help: &'static str,
    /// Returns `None` to leave the sample out.
    read: fn(&T) -> Option<u64>,
}

const fn metric<T>(name: &'static str, help: &'static str, read: fn(&T) -> Option<u64>) -> Metric<T> {
    Metric { name, help, read }
}

/// One thing that is measured, such as a source, with the labels that identify it.
struct Labelled<'a, T> {
    labels: String,
    subject: &'a T,
}

const STATUS_METRICS: &[Metric<Status>] = &[
    metric("problems", "Problems that need attention.", |status| Some(status.problems.len() as u64)),
    metric("store_up", "Whether the state can be written.", |status| {
        let is_about_the_store = |kind| {
            matches!(kind, ProblemKind::DiskFull | ProblemKind::StoreFailing | ProblemKind::StoreDamaged)
        };
        Some((!status.problems.iter().any(|problem| is_about_the_store(problem.kind))).into())
    }),
    metric("allowances", "Values allowed by hand.", |status| Some(status.allowances as u64)),
    metric("blocks", "Values blocked by hand.", |status| Some(status.blocks as u64)),
];

const CREDIT_METRICS: &[Metric<Credits>] = &[
    metric("credits_available", "Credits that may still be spent today.", |credits| {
        credits.available.map(u64::from)
    }),
    metric("credits_allowance", "Credits that may be spent in a day.", |credits| {
        credits.daily_limit.map(u64::from)
    }),
    metric("credits_spent", "Credits spent since the last reset.", |credits| {
        Some(credits.spent_today.into())
    }),
];

const SOURCE_METRICS: &[Metric<SourceHealth>] = &[
    metric("source_up", "Whether the last poll succeeded, and the next is not long overdue.", |source| {
        Some((source.error.is_none() && !source.state.is_down()).into())
    }),
    metric("source_last_success_timestamp_seconds", "When a poll last succeeded; 0 if none has.", |source| {
        Some(source.last_success.map_or(0, unix_seconds))
    }),
    metric("source_newest_record_timestamp_seconds", "The date of the newest record.", |source| {
        source.newest_record.map(unix_seconds)
    }),
    metric("source_interval_seconds", "The planned time between polls.", |source| {
        Some(source.interval_seconds)
    }),
    metric("source_waiting_for_credits", "Whether a due poll cannot be afforded.", |source| {
        Some(source.waiting_for_credits.into())
    }),
    metric("source_held_removals", "Removals that the guard holds.", |source| {
        Some(source.hold.as_ref().map_or(0, |hold| hold.removals))
    }),
    metric("source_held_additions", "Additions that the guard holds.", |source| {
        Some(source.hold.as_ref().map_or(0, |hold| hold.additions))
    }),
    metric("source_held_regrades", "Changes of a grade or of tags that the guard holds.", |source| {
        Some(source.hold.as_ref().map_or(0, |hold| hold.regrades))
    }),
    metric("source_entries", "Indicators that the source lists.", |source| source.entries),
    metric("source_last_change_timestamp_seconds", "When those last changed.", |source| {
        source.last_change.map(unix_seconds)
    }),
    metric("source_paused", "Whether the source has been paused.", |source| {
        Some(source.pause.is_some().into())
    }),
    metric("source_unused", "Whether no sink takes any of its entries.", |source| {
        Some(source.uptake.is_unused.into())
    }),
    metric("source_trial", "Whether the source is on trial.", |source| Some(source.trial.into())),
    metric("source_gaps", "Gaps not yet acknowledged.", |source| {
        Some(source.gaps.iter().filter(|gap| !gap.acknowledged).count() as u64)
    }),
    metric("source_rejected_rows", "Rows of the last poll that could not be read.", |source| {
        Some(source.rejected_rows)
    }),
];

const SCORE_METRICS: &[Metric<Score>] = &[
    metric("source_ipv4_addresses", "IPv4 addresses that the source covers.", |score| {
        Some(score.ipv4_addresses)
    }),
    metric("source_ipv6_networks", "IPv6 /48 networks that the source covers.", |score| {
        Some(score.ipv6_networks)
    }),
    metric("source_unique_entries", "Entries that no other source has.", |score| Some(score.unique_entries)),
    metric("source_largest_overlap_entries", "The most entries that one other source has too.", |score| {
        Some(score.largest_overlap.as_ref().map_or(0, |overlap| overlap.entries))
    }),
    metric("source_listed_first", "Values that it listed before another source, in 30 days.", |score| {
        Some(score.listed_first)
    }),
    metric("source_listed_later", "Values that it listed after another source, in 30 days.", |score| {
        Some(score.listed_later)
    }),
    metric("source_added_entries", "Entries added in 30 days.", |score| Some(score.added)),
    metric("source_removed_entries", "Entries removed in 30 days.", |score| Some(score.removed)),
    metric("source_protected_entries", "Entries that are protected, wholly or in part.", |score| {
        Some(score.protected_entries)
    }),
    metric("source_allowances_caused", "Allowances in force for values that it listed.", |score| {
        Some(score.allowances_caused)
    }),
    metric("source_hits", "Contacts with its entries in 30 days.", |score| score.hits),
    metric("source_probes", "Blocked contacts from its addresses in 30 days.", |score| score.probes),
    metric("source_unique_hits", "Those contacts that matched no other source.", |score| score.unique_hits),
    metric(
        "source_firewall_packets",
        "Packets that the nftables sinks have matched to its entries.",
        |score| score.packets,
    ),
];

const LOG_METRICS: &[Metric<LogHealth>] = &[
    metric("log_up", "Whether the log can be read, is understood, and is not silent.", |log| {
        Some((!log.state.is_down()).into())
    }),
    metric("log_lines_total", "Lines read.", |log| Some(log.status.lines)),
    metric("log_unrecognised_lines_total", "Lines with no known format and no value.", |log| {
        Some(log.status.unrecognised_lines)
    }),
    metric("log_dropped_lines_total", "Lines that were too long or came too fast.", |log| {
        Some(log.status.dropped_lines)
    }),
    metric("log_refused_total", "Datagrams and connections that were refused.", |log| {
        Some(log.status.refused)
    }),
    metric("log_hits_total", "Contacts with an indicator.", |log| Some(log.status.hits)),
    metric("log_probes_total", "Contacts from an indicator's address that were blocked.", |log| {
        Some(log.status.probes)
    }),
    metric("log_evicted_contacts_total", "Contacts that were forgotten early.", |log| {
        Some(log.status.evicted_contacts)
    }),
    metric("log_last_line_timestamp_seconds", "When the last line was read.", |log| {
        log.status.last_line.map(unix_seconds)
    }),
];

const SINK_METRICS: &[Metric<SinkHealth>] = &[
    metric("sink_up", "Whether the sink works, as far as can be seen.", |sink| {
        Some((sink.status.error.is_none() && !sink.state.is_down()).into())
    }),
    metric("sink_unconfirmed", "Whether it cannot be seen that the sink works.", |sink| {
        Some((sink.state == State::Unconfirmed).into())
    }),
    metric("sink_silent_clients", "Clients that have missed their usual fetches.", |sink| {
        Some(sink.clients.iter().filter(|client| client.state == State::Silent).count() as u64)
    }),
    metric("sink_lag_changes", "Changes that the sink has yet to look at.", |sink| Some(sink.lag)),
    metric("sink_lag_since_timestamp_seconds", "When the oldest of those was made.", |sink| {
        sink.lag_since.map(unix_seconds)
    }),
    metric("sink_delivered_events_total", "Events delivered.", |sink| Some(sink.status.delivered)),
    metric("sink_held", "Whether the guard holds the sink.", |sink| Some(sink.hold.is_some().into())),
    metric("sink_paused", "Whether the sink has been paused.", |sink| Some(sink.pause.is_some().into())),
    metric("sink_refused_events", "Events set aside.", |sink| Some(sink.refused)),
    metric(
        "list_repairs_total",
        "Times that the list was found not to be in force, and was put back.",
        |sink| sink.is_list.then(|| sink.status.repair.as_ref().map_or(0, |repair| repair.count)),
    ),
    metric("firewall_inbound_packets_total", "Packets from listed addresses.", |sink| {
        sink.packets.map(|packets| packets.inbound)
    }),
    metric("firewall_outbound_packets_total", "Packets to listed addresses.", |sink| {
        sink.packets.map(|packets| packets.outbound)
    }),
    metric("list_entries", "Entries in the published list.", |sink| {
        sink.list.as_ref().map(|list| list.counts.entries)
    }),
    metric("list_cut_entries", "Indicators that the cap left out.", |sink| {
        sink.list.as_ref().map(|list| list.counts.cut)
    }),
];

const LISTENER_METRICS: &[Metric<Gate>] = &[
    metric("server_refused_total", "Requests and connections from outside allow_from.", |gate| {
        Some(gate.refused_for_address.load(Ordering::Relaxed))
    }),
    metric(
        "server_unauthorized_total",
        "Requests with a wrong credential or TSIG key, or DNS requests that lacked one.",
        |gate| Some(gate.refused_for_key.load(Ordering::Relaxed)),
    ),
    metric(
        "server_closed_connections_total",
        "Connections that were closed because a limit was reached.",
        |gate| Some(gate.closed_for_room.load(Ordering::Relaxed)),
    ),
];

fn unix_seconds(time: Time) -> u64 {
    time.seconds().unsigned_abs()
}

pub async fn serve(Extension(request): Extension<RequestContext>) -> Result<impl IntoResponse, HttpError> {
    request.authorize(Resource::Metrics)?;
    let status = Status::read(&request.state.setup, &request.state.store, request.state.clock.now()).await?;
    let scores = super::ScoreCache::comparison(&request.state).await?.scores(&request.state).await?;
    let mut text = String::new();
    write_metrics(&mut text, STATUS_METRICS, &without_labels(Some(&status)));
    write_metrics(&mut text, CREDIT_METRICS, &without_labels(status.credits.as_ref()));
    write_metrics(&mut text, SOURCE_METRICS, &labelled_by_name("source", &status.sources));
    write_metrics(&mut text, SCORE_METRICS, &labelled_by_name("source", &scores));
    write_metrics(&mut text, LOG_METRICS, &labelled_by_name("log", &status.logs));
    write_metrics(&mut text, SINK_METRICS, &labelled_by_name("sink", &status.sinks));
    let shared = &request.state.shared;
    let listeners = [("http", &shared.http_gate), ("dns", &shared.dns_gate)]
        .map(|(name, subject)| Labelled { labels: format!("{{listener=\"{name}\"}}"), subject });
    write_metrics(&mut text, LISTENER_METRICS, &listeners);
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

fn without_labels<T>(subject: Option<&T>) -> Vec<Labelled<'_, T>> {
    match subject {
        Some(subject) => vec![Labelled { labels: String::new(), subject }],
        None => Vec::new(),
    }
}

/// The config allows only plain characters in a name, so the names need no escaping.
fn labelled_by_name<'a, T>(label: &str, subjects: &'a BTreeMap<String, T>) -> Vec<Labelled<'a, T>> {
    subjects
        .iter()
        .map(|(name, subject)| Labelled { labels: format!("{{{label}=\"{name}\"}}"), subject })
        .collect()
}

fn write_metrics<T>(text: &mut String, metrics: &[Metric<T>], subjects: &[Labelled<'_, T>]) {
    for Metric { name, help, read } in metrics {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        text.push_str(&format!("# HELP iocsync_{name} {help}\n# TYPE iocsync_{name} {kind}\n"));
        for Labelled { labels, subject } in subjects {
            if let Some(value) = read(subject) {
                text.push_str(&format!("iocsync_{name}{labels} {value}\n"));
            }
        }
    }
}
