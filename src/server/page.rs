//! Serves the status page at `/`. The page has no scripts and no links, and all its text is escaped by [`Html`].

use aws_lc_rs::digest;
use axum::Extension;
use axum::extract::Query;
use axum::http::header;
use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::html::{Html, container, element, table};
use super::{HttpError, RequestContext, Resource};
use crate::inspect::{Explanation, Status, relative_time};
use crate::model::{ChangeCounts, DAY, Event, Time, defang};
use crate::sys::text::printable;

const STYLE: &str = include_str!("page.css");
const MAX_EVENTS_SHOWN: usize = 12;
const MAX_DESCRIPTION_CHARS: usize = 140;

const CHART_DAYS: u32 = 14;
// The chart's sizes are in the units of its `viewBox`.
const CHART_HEIGHT: f64 = 100.0;
const BAR_WIDTH: u64 = 8;
const BAR_MARGIN: u64 = 1;
const DAY_WIDTH: u64 = BAR_WIDTH + 2 * BAR_MARGIN;

#[derive(serde::Deserialize)]
pub struct Search {
    #[serde(default, rename = "q")]
    text: String,
}

pub async fn serve(
    Extension(request): Extension<RequestContext>,
    Query(search): Query<Search>,
) -> Result<impl IntoResponse, HttpError> {
    request.authorize(Resource::StatusPage)?;
    let setup = &request.state.setup;
    let store = &request.state.store;
    let status = Status::read(setup, store, request.state.clock.now()).await?;
    let first_day = status.time.floor(DAY) - DAY * (CHART_DAYS - 1);
    let (days, events) = store
        .read(move |store| {
            Ok((store.journal().daily_changes(first_day)?, store.journal().latest(MAX_EVENTS_SHOWN)?))
        })
        .await?;

    let mut sections = Vec::new();
    if !search.text.trim().is_empty() {
        let explanation =
            Explanation::read(setup, store, request.state.protection.current(), &search.text, status.time)
                .await?;
        sections.push(explanation_section(&explanation));
    }
    sections.extend([
        problems_section(&status),
        sources_section(&status),
        sinks_section(&status),
        credits_section(&status),
        chart_section(first_day, &days),
        latest_changes_section(&events, status.time),
    ]);
    let main = container("main", sections);
    let page = format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content=\"width=device-width, initial-scale=1\">\
         <title>iocsync</title><style>{STYLE}</style><header><h1>iocsync</h1><form><input type=search name=q aria-label=Value \
         placeholder=\"Address, name, hash or CVE\"><button>Explain</button></form></header>{main}</html>"
    );
    let headers = [
        (header::CACHE_CONTROL, "no-store".to_owned()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".to_owned()),
        (header::REFERRER_POLICY, "no-referrer".to_owned()),
        (header::CONTENT_SECURITY_POLICY, content_security_policy()),
    ];
    Ok((headers, axum::response::Html(page)))
}

/// The policy allows only the page's own style sheet and its search form.
fn content_security_policy() -> String {
    let style_hash = BASE64_STANDARD.encode(digest::digest(&digest::SHA256, STYLE.as_bytes()));
    format!(
        "default-src 'none'; style-src 'sha256-{style_hash}'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    )
}

fn good(text: &str) -> Html {
    element("span class=good", text)
}

fn bad(text: &str) -> Html {
    element("span class=bad", text)
}

fn quiet_paragraph(content: impl Into<Html>) -> Html {
    element("p class=quiet", content)
}

fn problems_section(status: &Status) -> Html {
    let heading = if status.problems.is_empty() { good(&status.headline()) } else { bad(&status.headline()) };
    let mut parts = vec![element("h2", heading)];
    for problem in &status.problems {
        parts.push(element("p", problem.to_string()));
        parts.push(quiet_paragraph(problem.advice(status.time)));
    }
    parts.extend(status.notes().iter().map(|note| quiet_paragraph(defang(note))));
    parts.push(quiet_paragraph(format!("As of {}", status.time.to_rfc3339_seconds())));
    container("section class=wide", parts)
}

fn sources_section(status: &Status) -> Html {
    let time_cell = |time| Html::from(relative_time(time, status.server_time));
    let rows = status.sources.iter().map(|(name, source)| {
        let state = source.state();
        [
            name.into(),
            if state == "ok" { good(state) } else { bad(state) },
            time_cell(source.last_success),
            time_cell(source.newest_record),
            time_cell(source.next_poll),
        ]
    });
    container(
        "section",
        [element("h2", "Sources"), table(["Name", "State", "Polled", "Newest", "Next"], rows)],
    )
}

fn sinks_section(status: &Status) -> Html {
    let rows = status.sinks.iter().map(|(name, sink)| {
        let state = if sink.state() == "ok" { good(sink.state()) } else { bad(sink.state()) };
        [name.into(), state, sink.summary().into()]
    });
    container("section", [element("h2", "Sinks"), table(["Name", "State", "Content"], rows)])
}

fn credits_section(status: &Status) -> Html {
    let Some(credits) = &status.credits else { return Html::default() };
    let mut parts = vec![element("h2", "Credits"), element("p", credits.summary())];
    if let (Some(available), Some(limit)) = (credits.available, credits.daily_limit) {
        parts.push(element(&format!("meter value={available} max={limit}"), ""));
    }
    container("section", parts)
}

/// One coloured part of a bar in the chart.
struct Segment {
    /// The name is both the CSS class and the label in the legend.
    name: &'static str,
    count: fn(&ChangeCounts) -> u64,
}

/// The segments are stacked from the bottom up.
const SEGMENTS: [Segment; 3] = [
    Segment { name: "added", count: |counts| counts.added },
    Segment { name: "updated", count: |counts| counts.updated },
    Segment { name: "removed", count: |counts| counts.removed },
];

fn chart_section(first_day: Time, days: &[(Time, ChangeCounts)]) -> Html {
    let totals = days.iter().map(|(_, counts)| counts.added + counts.updated + counts.removed);
    let busiest = totals.max().unwrap_or(0);
    let bars = days.iter().map(|(day, counts)| chart_bar(first_day, *day, counts, busiest.max(1)));
    let width = u64::from(CHART_DAYS) * DAY_WIDTH;
    let svg_tag = format!(
        "svg viewBox=\"0 0 {width} {CHART_HEIGHT}\" preserveAspectRatio=none role=img aria-label=\"Changes per day\""
    );

    let mut legend = Vec::new();
    for Segment { name, .. } in SEGMENTS {
        legend.push(element(&format!("span class={name}"), format!("■ {name}")));
        legend.push(Html::space());
    }
    legend.push(format!("over {CHART_DAYS} days; the busiest had {busiest}").into());
    let legend = quiet_paragraph(Html::from_iter(legend));
    container("section", [element("h2", "Changes per day"), container(&svg_tag, bars), legend])
}

/// Draws one day's bar. A day with `busiest` changes fills the height of the chart.
fn chart_bar(first_day: Time, day: Time, counts: &ChangeCounts, busiest: u64) -> Html {
    let day_index = day.since(first_day).as_secs() / DAY.as_secs();
    let left = day_index * DAY_WIDTH + BAR_MARGIN;
    // The first ten characters of a timestamp are its date.
    let tooltip = format!("{:.10}: {counts}", day.to_rfc3339_seconds());
    let mut top = CHART_HEIGHT;
    let mut rectangles = Vec::new();
    for Segment { name, count } in SEGMENTS {
        let height = count(counts) as f64 * CHART_HEIGHT / busiest as f64;
        top -= height;
        let start_tag = format!("rect class={name} x={left} y={top:.1} width={BAR_WIDTH} height={height:.1}");
        rectangles.push(element(&start_tag, element("title", &tooltip)));
    }
    Html::from_iter(rectangles)
}

fn latest_changes_section(events: &[Event], now: Time) -> Html {
    let rows = events.iter().map(|event| {
        let when = Html::from(relative_time(Some(event.time), now));
        let change = element(&format!("span class={}", event.action), defang(&event.describe()));
        let title = Html::from(defang(event.record().title()));
        let description = defang(event.record().description().unwrap_or_default());
        let description = quiet_paragraph(printable(&description, MAX_DESCRIPTION_CHARS));
        [when, change, Html::from_iter([title, description])]
    });
    container(
        "section class=wide",
        [element("h2", "Latest changes"), table(["When", "Change", "Record"], rows)],
    )
}

fn explanation_section(explanation: &Explanation) -> Html {
    let mut parts =
        vec![element("h2", defang(&explanation.value)), element("p", defang(&explanation.headline()))];
    for line in explanation.describe() {
        let is_detail = line.starts_with(' ');
        let text = defang(&line);
        parts.push(if is_detail { quiet_paragraph(text) } else { element("p", text) });
    }
    let rows = explanation.sinks.iter().map(|(name, presence)| {
        let present = if presence.present { "yes" } else { "no" };
        [name.into(), present.into(), defang(&presence.detail).into()]
    });
    parts.push(table(["Sink", "Has it", "Why"], rows));
    container("section class=wide", parts)
}
