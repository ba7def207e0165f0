//! Renders an event in QRadar's Log Event Extended Format (LEEF).
//!
//! LEEF has no escapes, so a delimiter inside a value is replaced with a space.

use super::flat::{Field, FlatEvent};
use super::{Level, class, client_address, contacted_value, matchable_indicator};
use crate::format::{VERSION, one_line};
use crate::model::{Event, Family, Indicator, Record};

/// LEEF 1.0 allows only this delimiter. Any other needs LEEF 2.0, whose header declares it.
pub const DEFAULT_DELIMITER: char = '\t';
pub const SYSLOG_DELIMITER: char = '^';

pub fn render(event: &Event, delimiter: char) -> String {
    let class = class(event);
    let attributes = attributes(event, delimiter).join(&delimiter.to_string());
    if delimiter == DEFAULT_DELIMITER {
        format!("LEEF:1.0|iocsync|iocsync|{VERSION}|{class}|{attributes}")
    } else {
        format!("LEEF:2.0|iocsync|iocsync|{VERSION}|{class}|{delimiter}|{attributes}")
    }
}

/// Returns the event's `key=value` attributes.
fn attributes(event: &Event, delimiter: char) -> Vec<String> {
    let mut attributes = Vec::new();
    let mut add = |key: &str, value: &str| {
        attributes.push(format!("{key}={}", one_line(value).replace(delimiter, " ")));
    };
    add("externalId", &event.id.to_string());
    add("devTime", &event.time.millis().to_string());
    add("cat", event.record().kind().into());
    add("sev", &Level::of(event).out_of_ten().to_string());
    let mut value = matchable_indicator(event).map(Indicator::observable);
    if let Record::Sighting(sighting) = event.record() {
        value = contacted_value(sighting);
        if let Some(client) = client_address(sighting) {
            add("src", &client.to_string());
        }
    }
    if let Some(value) = value {
        match value.kind.family() {
            Family::Ip => add("dst", &value.value),
            Family::Url => add("url", &value.value),
            _ => {}
        }
    }
    let flat = FlatEvent::new(event);
    for field in Field::ALL.iter().filter(|field| !matches!(field, Field::Id | Field::Seq | Field::Time)) {
        if let Some(value) = flat.get(*field) {
            add(field.into(), value);
        }
    }
    attributes
}
