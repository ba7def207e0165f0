//! Writes numbers, times and outside text for the templates.

use askama::Template;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::inspect::{State, relative_time};
use crate::model::{Observable, Record, Region, Subject, Time, defang};
use crate::sys::text::printable;

const MAX_TEXT_CHARS: usize = 300;

/// Prepares an indicator, or text from a feed, so that it is not followed by accident if someone copies it.
pub fn outside(text: &str) -> String {
    defang(&printable(text, MAX_TEXT_CHARS))
}

/// Prepares outside text that is no indicator, such as a company's name.
pub fn name(text: &str) -> String {
    printable(text, MAX_TEXT_CHARS)
}

/// Returns a record's title. An indicator's is defanged.
pub fn title(record: &Record) -> String {
    if record.indicator().is_some() { outside(record.title()) } else { name(record.title()) }
}

/// Returns what a key stands for, such as `bad.example` for `domain:bad.example`, or `AS64496` for `asn:64496`.
pub fn value_of(key: &str) -> String {
    match (Observable::from_key(key), Region::parse(key)) {
        (Some(value), _) => value.value,
        (_, Some(Ok(region))) => region.to_string(),
        _ => key.trim_start_matches("sink:").trim_start_matches(':').into(),
    }
}

pub fn encoded(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// `key` is a record's key, or any value.
pub fn lookup_link(key: &str) -> String {
    format!("/?q={}", encoded(&value_of(key)))
}

pub fn link_to(subject: &Subject) -> String {
    match subject {
        Subject::Source(name) => format!("/feeds/{}", encoded(name)),
        Subject::Sink(name) => format!("/outputs#{}", encoded(name)),
        _ => "/".into(),
    }
}

pub fn machine_link(site: Option<&str>, client: &str) -> String {
    let parts = site.into_iter().chain([client]).map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC));
    parts.fold("/machines".into(), |link, part| format!("{link}/{part}")).replace("%2E", ".")
}

/// Begins the text with a capital letter, and ends it with a full stop.
pub fn sentence(text: &str) -> String {
    let mut characters = text.chars();
    let mut sentence = String::from_iter(
        characters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(characters),
    );
    if !sentence.ends_with(['.', '?']) {
        sentence.push('.');
    }
    sentence
}

/// Writes a number with commas between its thousands.
pub fn number(number: impl ToString) -> String {
    let mut text = number.to_string();
    for position in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(position, ',');
    }
    text
}

pub fn number_if_any(figure: Option<u64>) -> String {
    figure.map_or("-".into(), number)
}

/// A time as its distance from now, with the exact time as a tooltip.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<time datetime="{{ exact }}" title="{{ exact }}">{{ relative }}</time>"#
)]
pub struct When {
    exact: String,
    relative: String,
}

pub fn when(time: &Time, now: &Time) -> When {
    When { exact: time.to_rfc3339_seconds(), relative: relative_time(Some(*time), *now) }
}

/// A message, with the parts between its backticks set as code.
#[derive(Template)]
#[template(path = "message.html")]
pub struct Message {
    parts: Vec<Part>,
}

enum Part {
    Text(String),
    Code(String),
    Link { label: &'static str, page: String },
}

/// Outside text may be in the message, so it gets no links.
pub fn with_code(message: &str) -> Message {
    let part = |(index, text): (usize, &str)| {
        if index % 2 == 0 { Part::Text(text.into()) } else { Part::Code(text.into()) }
    };
    Message { parts: message.split('`').enumerate().map(part).collect() }
}

/// Like [`with_code`], for our own advice. A command that the console can do becomes a link to where it does that.
pub fn advice_as_written(message: &str) -> Message {
    let mut parts = Vec::new();
    for part in with_code(message).parts {
        let link = if let Part::Code(command) = &part { link_for(command) } else { None };
        if let (Some(_), Some(Part::Text(before))) = (&link, parts.last_mut())
            && let Some(start) = before.strip_suffix("run ")
        {
            *before = format!("{start}use ");
        }
        parts.push(link.unwrap_or(part));
    }
    Message { parts }
}

pub fn advice(message: &str) -> Message {
    advice_as_written(&sentence(message))
}

fn link_for(command: &str) -> Option<Part> {
    let action = |kind, target| format!("/actions/{kind}?target={}", encoded(target));
    let (label, page) = match Vec::from_iter(command.strip_prefix("iocsync ")?.split(' '))[..] {
        ["allow" | "block", "--list"] => ("what is allowed or blocked by hand", "/lookup".into()),
        ["approve", target] | ["approve", target, "--dry-run"] => ("Approve", action("approve", target)),
        ["resume", target] => ("Resume", action("resume", target)),
        ["allow", value] if Observable::detect(value).is_some() => ("Allow", action("allow", value)),
        ["explain", value] => ("its look-up", lookup_link(value)),
        ["allow", _] => ("Allow in its look-up", "/lookup".into()),
        ["status"] => ("the overview", "/".into()),
        _ => return None,
    };
    Some(Part::Link { label, page })
}

/// Returns a number that is higher the more a state needs the operator.
pub fn urgency(state: State) -> u8 {
    match state {
        State::Ok => 0,
        State::Unconfirmed | State::OnTrial => 1,
        _ if state.is_down() => 3,
        _ => 2,
    }
}

/// Returns the CSS class for the state of a source, a sink, a client or a log.
pub fn tone(state: &State) -> &'static str {
    ["good", "plain", "warn", "bad"][usize::from(urgency(*state))]
}

#[cfg(test)]
#[test]
fn thousands_are_set_apart() {
    assert_eq!([0, 999, 1000, 123_456, 1_234_567].map(number), ["0", "999", "1,000", "123,456", "1,234,567"]);
}
