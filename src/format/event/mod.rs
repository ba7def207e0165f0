//! The formats of stream sinks. Each puts an event on one line that holds its id.

mod cef;
pub mod chat;
pub mod ecs;
mod flat;
mod leef;
mod ocsf;

use serde::Deserialize;

pub use self::flat::facts;
use self::flat::{Field, Flat};
use super::{csv_row, shorten};
use crate::model::{Action, Confidence, Event, Record, Severity};

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, strum::EnumString, strum::VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Format {
    #[default]
    #[serde(alias = "json")]
    #[strum(to_string = "jsonl", serialize = "json")]
    Jsonl,
    Cef,
    Leef,
    Ecs,
    Ocsf,
    Csv,
}

impl Format {
    /// The line, without its ending.
    pub fn render(self, event: &Event) -> String {
        match self {
            Self::Jsonl => json(event),
            Self::Cef => cef::render(event),
            Self::Leef => leef::render(event, '\t'),
            Self::Ecs => json(&ecs::Document::new(event, None)),
            Self::Ocsf => json(&ocsf::Inventory::new(event)),
            Self::Csv => {
                let flat = Flat::new(event);
                csv_row(Field::ALL.iter().map(|field| flat.get(*field).unwrap_or_default()))
            }
        }
    }

    /// The same without tabs, which syslog relays rewrite.
    pub fn render_for_syslog(self, event: &Event) -> String {
        if self == Self::Leef { leef::render(event, '^') } else { self.render(event) }
    }

    /// The first line of a file.
    pub fn header(self) -> Option<String> {
        (self == Self::Csv).then(|| csv_row(Field::ALL.iter().map(Into::into)))
    }

    pub fn is_json(self) -> bool {
        matches!(self, Self::Jsonl | Self::Ecs | Self::Ocsf)
    }
}

/// Our types have text keys alone, so they always serialize.
pub fn json(value: &impl serde::Serialize) -> String {
    // Room for a usual event, which would otherwise be moved twice as it grew.
    let mut bytes = Vec::with_capacity(512);
    serde_json::to_writer(&mut bytes, value)
        .ok()
        .and_then(|()| String::from_utf8(bytes).ok())
        .unwrap_or_default()
}

/// Renders an event in at most `bytes`, giving up its least important parts first. `None` if even that is too long.
pub fn fit(event: &Event, bytes: usize, render: impl Fn(&Event) -> String) -> Option<String> {
    let fitting = |event: &Event| Some(render(event)).filter(|line| line.len() <= bytes);
    if let Some(line) = fitting(event) {
        return Some(line);
    }
    let mut event = event.clone();
    let (text, extra) = event.entry.record.expendable();
    let text = text.take().unwrap_or_default();
    extra.clear();
    for keep in [20, 3, 0] {
        if fitting(&event).is_none() {
            event.entry.record.truncate_lists(keep);
            event.previous.truncate_lists(keep);
        }
    }
    let with_text = |characters: usize| {
        let (mut event, kept) = (event.clone(), shorten(&text, characters));
        let mark = if kept.len() < text.len() { "…" } else { "" };
        *event.entry.record.expendable().0 = (!kept.is_empty()).then(|| format!("{kept}{mark}"));
        fitting(&event)
    };
    let lengths: Vec<usize> = (0..=text.chars().count().min(bytes)).collect();
    with_text(lengths.partition_point(|characters| with_text(*characters).is_some()).checked_sub(1)?)
}

/// How much attention an event deserves. Only an active indicator is above [`Level::Info`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Info,
    Low,
    Medium,
    High,
    Critical,
}

impl Level {
    pub fn of(event: &Event) -> Self {
        match event.record() {
            _ if event.action == Action::Removed => Self::Info,
            Record::Indicator(indicator) if !indicator.active => Self::Info,
            Record::Indicator(indicator) => match indicator.confidence {
                Some(Confidence::High) => Self::High,
                Some(Confidence::Medium) => Self::Medium,
                _ => Self::Low,
            },
            Record::Vulnerability(cve) if cve.is_kev() => Self::Critical,
            Record::Vulnerability(cve) => match cve.severity() {
                Some(Severity::Critical) => Self::Critical,
                Some(Severity::High) => Self::High,
                Some(Severity::Medium) => Self::Medium,
                _ => Self::Low,
            },
            Record::Victim(_) => Self::Medium,
            Record::Alert(_) | Record::Exposure(_) => Self::Medium,
            Record::Threat(threat) => {
                if threat.score_in_tens() >= Some(7) {
                    Self::Medium
                } else {
                    Self::Low
                }
            }
        }
    }

    /// On CEF's and LEEF's scale.
    fn out_of_ten(self) -> u8 {
        [1, 3, 5, 8, 10][self as usize]
    }
}

/// Such as `indicator-added`: a small fixed set, for SIEMs that map events by class.
pub fn class(event: &Event) -> String {
    let inactive = event.action != Action::Removed
        && event.record().indicator().is_some_and(|indicator| !indicator.active);
    format!("{}{}-{}", if inactive { "inactive-" } else { "" }, event.record().kind(), event.action)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::event;

    fn indicator(active: bool, reason: &str) -> Event {
        event(
            json!({"indicator": {"type": "ipv4", "value": "192.0.2.1", "confidence": "high", "active": active, "reason": reason}}),
        )
    }

    #[test]
    fn a_long_event_loses_free_text_and_stays_valid() {
        let long = indicator(true, &"é\"\n".repeat(3000));
        let line = fit(&long, 4096, |event| Format::Jsonl.render(event)).unwrap();
        assert!((4085..=4096).contains(&line.len()), "{}", line.len());
        let read: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(read["record"]["value"], "192.0.2.1");
        assert!(read["record"]["reason"].as_str().unwrap().ends_with('…'));
        assert_eq!(fit(&long, 100, |event| Format::Jsonl.render(event)), None);

        let products: Vec<_> = (0..2000).map(|n| format!("product_{n}")).collect();
        let wide = event(
            json!({"vulnerability": {"cve_id": "CVE-2026-1", "affected_products": products, "description": "kept"}}),
        );
        assert!(fit(&wide, 2048, |event| Format::Jsonl.render(event)).unwrap().contains("kept"));
    }

    #[test]
    fn only_an_active_indicator_fills_the_fields_that_rules_match() {
        for (format, field) in [
            (Format::Cef, " dst=192.0.2.1"),
            (Format::Leef, "\tdst=192.0.2.1"),
            (Format::Ecs, r#""ip":"192.0.2.1""#),
        ] {
            assert!(format.render(&indicator(true, "c2")).contains(field), "{format:?}");
            assert!(!format.render(&indicator(false, "c2")).contains(field), "{format:?}");
        }
        let expiry = |active| {
            serde_json::from_str::<Value>(&Format::Ocsf.render(&indicator(active, "c2"))).unwrap()["osint"][0]
                ["expiration_time"]
                .clone()
        };
        assert!(expiry(true).is_null() && expiry(false).is_number());
    }

    #[test]
    fn hostile_text_adds_no_line_and_no_leef_attribute() {
        let hostile = "x\nsev=10\tsrc=192.0.2.66^dst=192.0.2.66\r|\\";
        let victim = event(json!({"victim": {"name": hostile, "group": hostile, "description": hostile}}));
        for name in <Format as strum::VariantNames>::VARIANTS {
            let line = name.parse::<Format>().unwrap().render(&victim);
            assert!(!line.contains(['\n', '\r']) && line.contains(&victim.id.to_string()), "{name}: {line}");
        }
        for (line, delimiter) in
            [(Format::Leef.render(&victim), '\t'), (Format::Leef.render_for_syslog(&victim), '^')]
        {
            let attributes = line.split_once("externalId=").unwrap().1.split(delimiter).skip(1);
            let keys: Vec<_> = attributes.map(|pair| pair.split_once('=').unwrap().0).collect();
            assert_eq!(
                keys,
                ["devTime", "cat", "sev", "action", "kind", "key", "name", "sources", "group", "description"]
            );
        }
    }
}
