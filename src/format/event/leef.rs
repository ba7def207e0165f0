//! QRadar's Log Event Extended Format. It has no escapes, so a delimiter in a value becomes a space.

use super::flat::{Field, Flat, matchable};
use super::{Level, class};
use crate::format::{VERSION, one_line};
use crate::model::{Event, IndicatorType};

pub fn render(event: &Event, delimiter: char) -> String {
    let flat = Flat::new(event);
    let (id, time, severity) =
        (event.id.to_string(), event.time.millis().to_string(), Level::of(event).out_of_ten().to_string());
    let mut pairs = vec![
        ("externalId", id.as_str()),
        ("devTime", &time),
        ("cat", event.record().kind().into()),
        ("sev", &severity),
    ];
    pairs.extend(match matchable(event) {
        Some((IndicatorType::Ipv4 | IndicatorType::Ipv6, value)) => Some(("dst", value)),
        Some((IndicatorType::Url, value)) => Some(("url", value)),
        _ => None,
    });
    let rest = Field::ALL.iter().filter(|field| !matches!(field, Field::Id | Field::Seq | Field::Time));
    pairs.extend(rest.filter_map(|field| Some((field.into(), flat.get(*field)?))));
    let pairs: Vec<_> = pairs
        .into_iter()
        .map(|(key, value)| format!("{key}={}", one_line(value).replace(delimiter, " ")))
        .collect();
    let (version, declared) =
        if delimiter == '\t' { ("1.0", String::new()) } else { ("2.0", format!("{delimiter}|")) };
    format!(
        "LEEF:{version}|iocsync|iocsync|{VERSION}|{}|{declared}{}",
        class(event),
        pairs.join(&delimiter.to_string())
    )
}
