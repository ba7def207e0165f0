//! Serves `/metrics` in Prometheus's text format. A restart resets only the listeners' own counts.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use axum::Extension;
use axum::http::header;
use axum::response::IntoResponse;

use super::listener::Gate;
use super::{HttpError, RequestContext, Resource};
use crate::inspect::{Credits, LogHealth, Score, SinkHealth, SourceHealth, Status};
use crate::model::{ProblemKind, Time};

struct Metric<T> {
    /// The name without the prefix `iocsync_`.
    name: &'static str,
    help: &'static str,
    /// Returns `None` to leave the sample out.
    read: fn(&T) -> Option<u64>,
}

/// One thing that is measured, such as a source, with the labels that identify it.
struct Labelled<'a, T> {
    labels: String,
    subject: &'a T,
}

const STATUS_METRICS: &[Metric<Status>] = &[
    Metric {
        name: "problems",
        help: "Problems that need attention.",
        read: |status| Some(status.problems.len() as u64),
    },
    Metric {
        name: "store_up",
        help: "Whether the state can be written.",
        read: |status| {
            let is_about_the_store = |kind| matches!(kind, ProblemKind::DiskFull | ProblemKind::StoreFailing);
            Some((!status.problems.iter().any(|problem| is_about_the_store(problem.kind))).into())
        },
    },
    Metric {
        name: "allowances",
        help: "Values allowed by hand.",
        read: |status| Some(status.allowances as u64),
    },
    Metric { name: "blocks", help: "Values blocked by hand.", read: |status| Some(status.blocks as u64) },
];

const CREDIT_METRICS: &[Metric<Credits>] = &[
    Metric {
        name: "credits_available",
        help: "Credits that may still be spent today.",
        read: |credits| credits.available.map(u64::from),
    },
    Metric {
        name: "credits_allowance",
        help: "Credits that may be spent in a day.",
        read: |credits| credits.daily_limit.map(u64::from),
    },
    Metric {
        name: "credits_spent",
        help: "Credits spent since the last reset.",
        read: |credits| Some(credits.spent_today.into()),
    },
];

const SOURCE_METRICS: &[Metric<SourceHealth>] = &[
    Metric {
        name: "source_up",
        help: "Whether the last poll succeeded.",
        read: |source| Some(source.error.is_none().into()),
    },
    Metric {
        name: "source_last_success_timestamp_seconds",
        help: "When a poll last succeeded; 0 if none has.",
        read: |source| Some(source.last_success.map_or(0, unix_seconds)),
    },
    Metric {
        name: "source_newest_record_timestamp_seconds",
        help: "The date of the newest record.",
        read: |source| source.newest_record.map(unix_seconds),
    },
    Metric {
        name: "source_interval_seconds",
        help: "The planned time between polls.",
        read: |source| Some(source.interval_seconds),
    },
    Metric {
        name: "source_waiting_for_credits",
        help: "Whether a due poll cannot be afforded.",
        read: |source| Some(source.waiting_for_credits.into()),
    },
    Metric {
        name: "source_held_removals",
        help: "Removals that the guard holds.",
        read: |source| Some(source.hold.as_ref().map_or(0, |hold| hold.removals)),
    },
    Metric {
        name: "source_held_additions",
        help: "Additions that the guard holds.",
        read: |source| Some(source.hold.as_ref().map_or(0, |hold| hold.additions)),
    },
    Metric {
        name: "source_held_regrades",
        help: "Changes of a grade or of tags that the guard holds.",
        read: |source| Some(source.hold.as_ref().map_or(0, |hold| hold.regrades)),
    },
    Metric {
        name: "source_entries",
        help: "Indicators that the source lists.",
        read: |source| source.entries,
    },
    Metric {
        name: "source_last_change_timestamp_seconds",
        help: "When those last changed.",
        read: |source| source.last_change.map(unix_seconds),
    },
    Metric {
        name: "source_paused",
        help: "Whether the source has been paused.",
        read: |source| Some(source.pause.is_some().into()),
    },
    Metric {
        name: "source_trial",
        help: "Whether the source is on trial.",
        read: |source| Some(source.trial.into()),
    },
    Metric {
        name: "source_gaps",
        help: "Gaps not yet acknowledged.",
        read: |source| Some(source.gaps.iter().filter(|gap| !gap.acknowledged).count() as u64),
    },
    Metric {
        name: "source_rejected_rows",
        help: "Rows of the last poll that could not be read.",
        read: |source| Some(source.rejected_rows),
    },
];

const SCORE_METRICS: &[Metric<Score>] = &[
    Metric {
        name: "source_ipv4_addresses",
        help: "IPv4 addresses that the source covers.",
        read: |score| Some(score.ipv4_addresses),
    },
    Metric {
        name: "source_ipv6_networks",
        help: "IPv6 /48 networks that the source covers.",
        read: |score| Some(score.ipv6_networks),
    },
    Metric {
        name: "source_unique_entries",
        help: "Entries that no other source has.",
        read: |score| Some(score.unique_entries),
    },
    Metric {
        name: "source_largest_overlap_entries",
        help: "The most entries that one other source has too.",
        read: |score| Some(score.largest_overlap.as_ref().map_or(0, |overlap| overlap.entries)),
    },
    Metric {
        name: "source_listed_first",
        help: "Values that it listed before another source, in 30 days.",
        read: |score| Some(score.listed_first),
    },
    Metric {
        name: "source_listed_later",
        help: "Values that it listed after another source, in 30 days.",
        read: |score| Some(score.listed_later),
    },
    Metric {
        name: "source_added_entries",
        help: "Entries added in 30 days.",
        read: |score| Some(score.added),
    },
    Metric {
        name: "source_removed_entries",
        help: "Entries removed in 30 days.",
        read: |score| Some(score.removed),
    },
    Metric {
        name: "source_protected_entries",
        help: "Entries that are protected, wholly or in part.",
        read: |score| Some(score.protected_entries),
    },
    Metric {
        name: "source_allowances_caused",
        help: "Allowances in force for values that it listed.",
        read: |score| Some(score.allowances_caused),
    },
    Metric { name: "source_hits", help: "Contacts with its entries in 30 days.", read: |score| score.hits },
    Metric {
        name: "source_unique_hits",
        help: "Those contacts that matched no other source.",
        read: |score| score.unique_hits,
    },
    Metric {
        name: "source_firewall_packets",
        help: "Packets that the nftables sinks have matched to its entries.",
        read: |score| score.packets,
    },
];

const LOG_METRICS: &[Metric<LogHealth>] = &[
    Metric {
        name: "log_up",
        help: "Whether the log can be read.",
        read: |log| Some(log.0.error.is_none().into()),
    },
    Metric { name: "log_lines_total", help: "Lines read.", read: |log| Some(log.0.lines) },
    Metric {
        name: "log_unrecognised_lines_total",
        help: "Lines with no known format and no value.",
        read: |log| Some(log.0.unrecognised_lines),
    },
    Metric {
        name: "log_dropped_lines_total",
        help: "Lines that were too long or came too fast.",
        read: |log| Some(log.0.dropped_lines),
    },
    Metric {
        name: "log_refused_total",
        help: "Datagrams and connections that were refused.",
        read: |log| Some(log.0.refused),
    },
    Metric { name: "log_hits_total", help: "Contacts with an indicator.", read: |log| Some(log.0.hits) },
    Metric {
        name: "log_dropped_hits_total",
        help: "Hits for whose sighting there was no room.",
        read: |log| Some(log.0.dropped_hits),
    },
    Metric {
        name: "log_evicted_contacts_total",
        help: "Contacts that were forgotten early.",
        read: |log| Some(log.0.evicted_contacts),
    },
    Metric {
        name: "log_last_line_timestamp_seconds",
        help: "When the last line was read.",
        read: |log| log.0.last_line.map(unix_seconds),
    },
];

const SINK_METRICS: &[Metric<SinkHealth>] = &[
    Metric {
        name: "sink_up",
        help: "Whether the last delivery succeeded.",
        read: |sink| Some(sink.status.error.is_none().into()),
    },
    Metric {
        name: "sink_lag_changes",
        help: "Changes that the sink has yet to look at.",
        read: |sink| Some(sink.lag),
    },
    Metric {
        name: "sink_lag_since_timestamp_seconds",
        help: "When the oldest of those was made.",
        read: |sink| sink.lag_since.map(unix_seconds),
    },
    Metric {
        name: "sink_delivered_events_total",
        help: "Events delivered.",
        read: |sink| Some(sink.status.delivered),
    },
    Metric {
        name: "sink_held",
        help: "Whether the guard holds the sink.",
        read: |sink| Some(sink.hold.is_some().into()),
    },
    Metric {
        name: "sink_paused",
        help: "Whether the sink has been paused.",
        read: |sink| Some(sink.pause.is_some().into()),
    },
    Metric { name: "sink_refused_events", help: "Events set aside.", read: |sink| Some(sink.refused) },
    Metric {
        name: "list_repairs_total",
        help: "Times that the list was found not to be in force, and was put back.",
        read: |sink| sink.is_list.then(|| sink.status.repair.as_ref().map_or(0, |repair| repair.count)),
    },
    Metric {
        name: "firewall_inbound_packets_total",
        help: "Packets from listed addresses.",
        read: |sink| sink.packets.map(|packets| packets.inbound),
    },
    Metric {
        name: "firewall_outbound_packets_total",
        help: "Packets to listed addresses.",
        read: |sink| sink.packets.map(|packets| packets.outbound),
    },
    Metric {
        name: "list_entries",
        help: "Entries in the published list.",
        read: |sink| sink.list.as_ref().map(|list| list.counts.entries),
    },
    Metric {
        name: "list_cut_entries",
        help: "Indicators that the cap left out.",
        read: |sink| sink.list.as_ref().map(|list| list.counts.cut),
    },
];

const LISTENER_METRICS: &[Metric<Gate>] = &[
    Metric {
        name: "server_refused_total",
        help: "Requests and connections from outside allow_from.",
        read: |gate| Some(gate.refused_for_address.load(Ordering::Relaxed)),
    },
    Metric {
        name: "server_unauthorized_total",
        help: "Requests with a wrong credential or TSIG key, or DNS requests that lacked one.",
        read: |gate| Some(gate.refused_for_key.load(Ordering::Relaxed)),
    },
    Metric {
        name: "server_closed_connections_total",
        help: "Connections that were closed because a limit was reached.",
        read: |gate| Some(gate.closed_for_room.load(Ordering::Relaxed)),
    },
];

fn unix_seconds(time: Time) -> u64 {
    time.seconds().unsigned_abs()
}

pub async fn serve(Extension(request): Extension<RequestContext>) -> Result<impl IntoResponse, HttpError> {
    request.authorize(Resource::Metrics)?;
    let status = Status::read(&request.state.setup, &request.state.store, request.state.clock.now()).await?;
    let scores = request.state.score_cache.scores(&request.state).await?;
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
