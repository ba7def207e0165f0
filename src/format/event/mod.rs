//! Defines the formats of stream sinks. Each format renders an event as one line that contains the event's id.

mod cef;
pub mod chat;
pub mod ecs;
mod flat;
mod leef;
mod level;
mod ocsf;
mod summary;
mod truncate;

use std::net::IpAddr;

use serde::Deserialize;

use self::flat::{Field, FlatEvent};
pub use self::level::Level;
pub use self::summary::facts;
pub use self::truncate::render_within;
use super::{csv_row, escape_controls};
use crate::model::{Action, Event, Family, Indicator, Observable, Sighting};

/// Most events fit in a buffer of this size, which saves growing it twice.
const TYPICAL_JSON_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, strum::EnumString, strum::VariantNames)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Format {
    #[default]
    #[serde(alias = "json")]
    #[strum(to_string = "jsonl", serialize = "json")]
    Jsonl,
    #[serde(alias = "cef-custom")]
    #[strum(to_string = "cef", serialize = "cef-custom")]
    Cef,
    Leef,
    Ecs,
    Ocsf,
    Csv,
}

#[cfg(test)]
crate::settings::schema::enum_schema!(Format);

impl Format {
    /// Renders the event as one line, without a line ending.
    pub fn render(self, event: &Event) -> String {
        match self {
            Self::Jsonl => json(event),
            Self::Cef => cef::render(event),
            Self::Leef => leef::render(event, leef::DEFAULT_DELIMITER),
            Self::Ecs => json(&ecs::Document::new(event, None)),
            Self::Ocsf => ocsf::render(event),
            Self::Csv => {
                let flat = FlatEvent::new(event);
                csv_row(Field::ALL.iter().map(|field| flat.get(*field).unwrap_or_default()))
            }
        }
    }

    /// Renders the event like [`Self::render`] but without tabs, because syslog relays rewrite them.
    pub fn render_for_syslog(self, event: &Event) -> String {
        if self == Self::Leef { leef::render(event, leef::SYSLOG_DELIMITER) } else { self.render(event) }
    }

    /// Returns the line that a file in this format begins with, if there is one.
    pub fn header(self) -> Option<String> {
        match self {
            Self::Csv => Some(csv_row(Field::ALL.iter().map(Into::into))),
            _ => None,
        }
    }

    pub fn is_json(self) -> bool {
        matches!(self, Self::Jsonl | Self::Ecs | Self::Ocsf)
    }
}

/// Serializes a value as compact JSON. This cannot fail for our types, because all their map keys are strings.
pub fn json(value: &impl serde::Serialize) -> String {
    let mut bytes = Vec::with_capacity(TYPICAL_JSON_BYTES);
    if serde_json::to_writer(&mut bytes, value).is_err() {
        return String::new();
    }
    escape_controls(String::from_utf8(bytes).unwrap_or_default())
}

/// Returns the event's class, such as `indicator-added`. The classes are a small fixed set that a SIEM can map.
pub fn class(event: &Event) -> String {
    let is_inactive = event.record().indicator().is_some_and(|indicator| !indicator.active);
    let prefix = if is_inactive && event.action != Action::Removed { "inactive-" } else { "" };
    format!("{prefix}{}-{}", event.record().kind(), event.action)
}

/// Returns the event's indicator if its value may go in the fields that SIEM rules match on.
///
/// An inactive indicator must not raise alerts, and an address field cannot hold a range.
fn matchable_indicator(event: &Event) -> Option<&Indicator> {
    let indicator = event.record().indicator()?;
    let is_range = indicator.kind.family() == Family::Ip && indicator.value.contains('/');
    if indicator.active && !is_range { Some(indicator) } else { None }
}

/// Returns the value that a sighting's client contacted, with its type.
fn contacted_value(sighting: &Sighting) -> Option<Observable> {
    let indicator = Observable::from_key(&sighting.indicator)?;
    Some(Observable { value: sighting.value.clone(), ..indicator })
}

/// Returns a sighting's client, unless the log gave its name or nothing.
fn client_address(sighting: &Sighting) -> Option<IpAddr> {
    sighting.client.as_ref()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::event;

    fn active_indicator(reason: &str) -> Event {
        event(json!({"indicator": {
            "type": "ipv4", "value": "192.0.2.1", "confidence": "high", "active": true, "reason": reason,
        }}))
    }

    fn inactive_indicator() -> Event {
        event(
            json!({"indicator": {"type": "ipv4", "value": "192.0.2.1", "confidence": "high", "active": false}}),
        )
    }

    #[test]
    fn a_long_event_loses_free_text_and_stays_valid() {
        let long = active_indicator(&"é\"\n".repeat(3000));
        let line = render_within(&long, 4096, |event| Format::Jsonl.render(event)).unwrap();
        assert!((4085..=4096).contains(&line.len()), "{}", line.len());
        let read: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(read["record"]["value"], "192.0.2.1");
        assert!(read["record"]["reason"].as_str().unwrap().ends_with('…'));
        assert_eq!(render_within(&long, 100, |event| Format::Jsonl.render(event)), None);

        let products: Vec<_> = (0..2000).map(|n| format!("product_{n}")).collect();
        let wide = event(
            json!({"vulnerability": {"cve_id": "CVE-2026-1", "affected_products": products, "description": "kept"}}),
        );
        assert!(render_within(&wide, 2048, |event| Format::Jsonl.render(event)).unwrap().contains("kept"));
    }

    #[test]
    fn only_an_active_indicator_fills_the_fields_that_rules_match() {
        for (format, field) in [(Format::Leef, "\tdst=192.0.2.1"), (Format::Ecs, r#""ip":"192.0.2.1""#)] {
            assert!(format.render(&active_indicator("c2")).contains(field), "{format:?}");
            assert!(!format.render(&inactive_indicator()).contains(field), "{format:?}");
        }
        let ocsf_expiry = |event: Event| {
            let document: Value = serde_json::from_str(&Format::Ocsf.render(&event)).unwrap();
            document["osint"][0]["expiration_time"].clone()
        };
        assert!(ocsf_expiry(active_indicator("c2")).is_null());
        assert!(ocsf_expiry(inactive_indicator()).is_number());
    }

    #[test]
    fn no_format_passes_on_a_character_that_can_disguise_a_value() {
        let hostile = "a\u{202e}b\u{2066}c\u{200f}d\u{9b}e\u{85}f\u{7f}g\u{2028}h";
        let victim = event(json!({"victim": {"name": hostile, "group": hostile, "website": hostile}}));
        for name in <Format as strum::VariantNames>::VARIANTS {
            let line = name.parse::<Format>().unwrap().render_for_syslog(&victim);
            assert!(!line.contains(crate::sys::text::is_control_or_bidi), "{name}: {line:?}");
        }
        let read: Value = serde_json::from_str(&Format::Jsonl.render(&victim)).unwrap();
        assert_eq!(read["record"]["name"], hostile);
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
