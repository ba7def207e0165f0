//! `/metrics`, in Prometheus's text format. Every figure is read from the store, so none resets with the process.

use axum::Extension;
use axum::http::header;
use axum::response::IntoResponse;

use super::{Caller, HttpError, Resource};
use crate::inspect::{Credits, SinkHealth, SourceHealth, Status};
use crate::model::Time;

/// A name after `iocsync_`, its help, and how to read it.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<u64>);

fn seconds(time: Option<Time>) -> Option<u64> {
    time.map(|time| time.seconds().unsigned_abs())
}

const CREDITS: [Metric<Credits>; 3] = [
    ("credits_available", "Credits that may still be spent today.", |credits| {
        credits.available.map(Into::into)
    }),
    ("credits_allowance", "Credits that may be spent in a day.", |credits| credits.allowance.map(Into::into)),
    ("credits_spent", "Credits spent since the last reset.", |credits| Some(credits.spent_today.into())),
];

const SOURCES: [Metric<SourceHealth>; 9] = [
    ("source_up", "Whether the last poll succeeded.", |source| Some(source.error.is_none().into())),
    ("source_last_success_timestamp_seconds", "When a poll last succeeded; 0 if none has.", |source| {
        seconds(source.last_success).or(Some(0))
    }),
    ("source_newest_record_timestamp_seconds", "The date of the newest record.", |source| {
        seconds(source.newest_record)
    }),
    ("source_interval_seconds", "The planned time between polls.", |source| Some(source.interval_seconds)),
    ("source_waiting_for_credits", "Whether a due poll cannot be afforded.", |source| {
        Some(source.waiting_for_credits.into())
    }),
    ("source_held_removals", "Removals that the guard holds.", |source| {
        Some(source.hold.as_ref().map_or(0, |hold| hold.removals))
    }),
    ("source_held_additions", "Additions that the guard holds.", |source| {
        Some(source.hold.as_ref().map_or(0, |hold| hold.additions))
    }),
    ("source_gaps", "Gaps not yet acknowledged.", |source| {
        Some(source.gaps.iter().filter(|gap| !gap.acknowledged).count() as u64)
    }),
    ("source_rejected_rows", "Rows of the last poll that could not be read.", |source| {
        Some(source.rejected_rows)
    }),
];

const SINKS: [Metric<SinkHealth>; 7] = [
    ("sink_up", "Whether the last delivery succeeded.", |sink| Some(sink.status.error.is_none().into())),
    ("sink_lag_changes", "Changes that the sink has yet to look at.", |sink| Some(sink.lag)),
    ("sink_lag_since_timestamp_seconds", "When the oldest of those was made.", |sink| {
        seconds(sink.lag_since)
    }),
    ("sink_delivered_events_total", "Events delivered.", |sink| Some(sink.status.delivered)),
    ("sink_refused_events", "Events set aside.", |sink| Some(sink.refused)),
    ("list_entries", "Entries in the published list.", |sink| Some(sink.list.as_ref()?.counts.entries)),
    ("list_cut_entries", "Indicators that the cap left out.", |sink| Some(sink.list.as_ref()?.counts.cut)),
];

pub async fn show(Extension(caller): Extension<Caller>) -> Result<impl IntoResponse, HttpError> {
    caller.may_have(Resource::Metrics)?;
    let status = Status::read(&caller.site.setup, &caller.site.store).await?;
    let problems: Metric<Status> =
        ("problems", "Things that need a person.", |status| Some(status.problems.len() as u64));
    // Names are checked to be plain, so they need no escaping.
    let text = [
        families(&[problems], vec![(String::new(), &status)]),
        families(&CREDITS, status.credits.iter().map(|credits| (String::new(), credits)).collect()),
        families(
            &SOURCES,
            status.sources.iter().map(|(name, source)| (format!("{{source=\"{name}\"}}"), source)).collect(),
        ),
        families(
            &SINKS,
            status.sinks.iter().map(|(name, sink)| (format!("{{sink=\"{name}\"}}"), sink)).collect(),
        ),
    ];
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.concat()))
}

fn families<T>(metrics: &[Metric<T>], subjects: Vec<(String, &T)>) -> String {
    let family = |(name, help, read): &Metric<T>| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let samples = subjects
            .iter()
            .filter_map(|(labels, subject)| Some(format!("iocsync_{name}{labels} {}\n", read(subject)?)));
        format!("# HELP iocsync_{name} {help}\n# TYPE iocsync_{name} {kind}\n{}", samples.collect::<String>())
    };
    metrics.iter().map(family).collect()
}
