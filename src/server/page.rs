//! The status page. It has no script and no link, and every piece of text passes through [`Html`], which escapes it.

use axum::Extension;
use axum::extract::Query;
use axum::http::header;
use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Caller, HttpError, Resource};
use crate::inspect::{Explanation, Status, ago};
use crate::model::{DAY, Event, Time, defang};
use crate::store::ChangeCounts;
use crate::sys::text::printable;

const STYLE: &str = include_str!("page.css");
const CHART_DAYS: u32 = 14;

/// Markup that is safe to send.
#[derive(Default)]
struct Html(String);

impl<T: AsRef<str>> From<T> for Html {
    fn from(text: T) -> Self {
        let text = printable(text.as_ref(), 600);
        Self(text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;"))
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

/// `opening` is a name with any attributes, all of them our own.
fn tag(opening: &str, content: impl Into<Html>) -> Html {
    Html(format!("<{opening}>{}</{}>", content.into().0, opening.split(' ').next().unwrap_or_default()))
}

fn section(opening: &str, heading: Html, parts: impl IntoIterator<Item = Html>) -> Html {
    tag(opening, [heading].into_iter().chain(parts).collect::<Html>())
}

fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [Html; N]>) -> Html {
    let row = |cell: &str, cells: [Html; N]| {
        tag("tr", cells.map(|content| tag(cell, content)).into_iter().collect::<Html>())
    };
    section("table", row("th", headings.map(Html::from)), rows.map(|cells| row("td", cells)))
}

fn state(word: &str, good: bool) -> Html {
    tag(if good { "span class=good" } else { "span class=bad" }, word)
}

#[derive(serde::Deserialize)]
pub struct Search {
    #[serde(default)]
    q: String,
}

pub async fn show(
    Extension(caller): Extension<Caller>,
    Query(Search { q }): Query<Search>,
) -> Result<impl IntoResponse, HttpError> {
    caller.may_have(Resource::Page)?;
    let (setup, store) = (&caller.site.setup, &caller.site.store);
    let status = Status::read(setup, store).await?;
    let first_day = status.time.floor(DAY) - DAY * (CHART_DAYS - 1);
    let (days, events) =
        store.read(move |store| Ok((store.daily_changes(first_day)?, store.latest(12)?))).await?;
    let explanation = if q.trim().is_empty() {
        None
    } else {
        Some(explanation(&Explanation::read(setup, store, &q).await?))
    };

    let sections = [
        verdict(&status),
        sources(&status),
        sinks(&status),
        credits(&status),
        chart(first_day, &days),
        latest(&events, status.time),
    ];
    let main = tag("main", explanation.into_iter().chain(sections).collect::<Html>()).0;
    let page = format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content=\"width=device-width, initial-scale=1\">\
         <title>iocsync</title><style>{STYLE}</style><header><h1>iocsync</h1><form><input type=search name=q aria-label=Value \
         placeholder=\"Address, name, hash or CVE\"><button>Explain</button></form></header>{main}</html>"
    );
    let style =
        BASE64_STANDARD.encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, STYLE.as_bytes()));
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{style}'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    );
    let fixed = [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    Ok((fixed, [(header::CONTENT_SECURITY_POLICY, policy)], axum::response::Html(page)))
}

fn verdict(status: &Status) -> Html {
    let heading = tag(
        "h2",
        if status.problems.is_empty() { state("All is well", true) } else { state("Needs attention", false) },
    );
    let notes = status.notes().into_iter().map(|note| tag("p class=quiet", defang(&note)));
    let time = tag("p class=quiet", format!("As of {}", status.time.with_seconds()));
    section(
        "section class=wide",
        heading,
        status.problems.iter().map(|problem| tag("p", problem)).chain(notes).chain([time]),
    )
}

fn sources(status: &Status) -> Html {
    let when = |time| Html::from(ago(time, status.server_time));
    let rows = status.sources.iter().map(|(name, source)| {
        [
            name.into(),
            state(source.state(), source.state() == "ok"),
            when(source.last_success),
            when(source.newest_record),
            when(source.next_poll),
        ]
    });
    section("section", tag("h2", "Sources"), [table(["Name", "State", "Polled", "Newest", "Next"], rows)])
}

fn sinks(status: &Status) -> Html {
    let rows = status.sinks.iter().map(|(name, sink)| {
        [name.into(), state(sink.state(), sink.status.error.is_none()), sink.summary().into()]
    });
    section("section", tag("h2", "Sinks"), [table(["Name", "State", "Content"], rows)])
}

fn credits(status: &Status) -> Html {
    let Some(credits) = &status.credits else { return Html::default() };
    let meter = credits
        .available
        .zip(credits.allowance)
        .map(|(left, all)| tag(&format!("meter value={left} max={all}"), ""));
    section("section", tag("h2", "Credits"), [tag("p", credits.summary())].into_iter().chain(meter))
}

fn chart(first_day: Time, days: &[(Time, ChangeCounts)]) -> Html {
    let parts = |tally: &ChangeCounts| {
        [("added", tally.added), ("updated", tally.updated), ("removed", tally.removed)]
    };
    let busiest =
        days.iter().map(|(_, tally)| tally.added + tally.updated + tally.removed).max().unwrap_or(0).max(1);
    let bars = days.iter().flat_map(|(day, tally)| {
        let (x, mut top) = (day.since(first_day).as_secs() / DAY.as_secs() * 10 + 1, 100.0);
        parts(tally).map(|(class, count)| {
            let height = count as f64 * 100.0 / busiest as f64;
            top -= height;
            tag(
                &format!("rect class={class} x={x} y={top:.1} width=8 height={height:.1}"),
                tag("title", format!("{:.10}: {tally}", day.with_seconds())),
            )
        })
    });
    let svg = tag(
        &format!(
            "svg viewBox=\"0 0 {} 100\" preserveAspectRatio=none role=img aria-label=\"Changes per day\"",
            CHART_DAYS * 10
        ),
        bars.collect::<Html>(),
    );
    let legend = parts(&ChangeCounts::default())
        .map(|(class, _)| Html(tag(&format!("span class={class}"), format!("■ {class}")).0 + " "));
    let scale = Html::from(format!("over {CHART_DAYS} days; the busiest had {busiest}"));
    section(
        "section",
        tag("h2", "Changes per day"),
        [svg, tag("p class=quiet", legend.into_iter().chain([scale]).collect::<Html>())],
    )
}

fn latest(events: &[Event], now: Time) -> Html {
    let rows = events.iter().map(|event| {
        let description =
            tag("p class=quiet", printable(&defang(event.record().description().unwrap_or_default()), 140));
        let record = [defang(event.record().title()).into(), description].into_iter().collect();
        [
            ago(Some(event.time), now).into(),
            tag(&format!("span class={}", event.action), defang(&event.describe())),
            record,
        ]
    });
    section("section class=wide", tag("h2", "Latest changes"), [table(["When", "Change", "Record"], rows)])
}

fn explanation(explanation: &Explanation) -> Html {
    let story = explanation
        .story()
        .into_iter()
        .map(|line| tag(if line.starts_with(' ') { "p class=quiet" } else { "p" }, defang(&line)));
    let rows = explanation.sinks.iter().map(|(name, presence)| {
        [name.into(), if presence.present { "yes" } else { "no" }.into(), defang(&presence.detail).into()]
    });
    section(
        "section class=wide",
        tag("h2", defang(&explanation.value)),
        story.chain([table(["Sink", "Has it", "Why"], rows)]),
    )
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(500))]

    #[test]
    fn text_reads_back_from_an_element_and_from_an_attribute(text in r#"a([<>&"'é]|amp;|#60;|]]){0,10}a"#) {
        let Html(escaped) = Html::from(&text);
        let markup = format!("<p title=\"{escaped}\">{escaped}</p>");
        let document = roxmltree::Document::parse(&markup).unwrap();
        let element = document.root_element();
        proptest::prop_assert_eq!([element.text(), element.attribute("title")], [Some(text.as_str()); 2]);
    }
}
