//! ArcSight's Common Event Format.

use super::flat::{Field, Flat, matchable};
use super::{Level, class};
use crate::format::{VERSION, backslashed, one_line, shorten};
use crate::model::{Event, IndicatorType, Kind};

/// What `cs3` to `cs6`, `flexString1` and `flexString2` hold. `cs1` is always the name, and `cs2` the sources.
fn custom_fields(kind: Kind) -> &'static [Field] {
    match kind {
        Kind::Indicator => {
            &[Field::Type, Field::Confidence, Field::Active, Field::Tags, Field::Protected, Field::Previous]
        }
        Kind::Vulnerability => {
            &[Field::Kev, Field::Exploit, Field::Vendors, Field::Products, Field::Severity, Field::Previous]
        }
        Kind::Threat | Kind::Alert | Kind::Exposure => {
            &[Field::Key, Field::Type, Field::Status, Field::Tags, Field::Severity, Field::Previous]
        }
        Kind::Victim => {
            &[Field::Group, Field::Country, Field::Sector, Field::Status, Field::Key, Field::Previous]
        }
    }
}

pub fn render(event: &Event) -> String {
    let (flat, kind) = (Flat::new(event), event.record().kind());
    let mut pairs = Vec::new();
    let mut add =
        |key: &str, value: &str, longest| pairs.push(format!("{key}={}", escape(shorten(value, longest))));
    add("externalId", &event.id.to_string(), 40);
    add("rt", &event.time.millis().to_string(), 40);
    add("act", event.action.into(), 63);
    add("cat", kind.into(), 63);
    match matchable(event) {
        Some((IndicatorType::Ipv4, value)) => add("dst", value, 15),
        Some((IndicatorType::Ipv6, value)) => add("c6a3", value, 45),
        Some((IndicatorType::Domain, value)) => add("dhost", value, 1023),
        // A cut URL would match the wrong pages. It is whole in `cs1`.
        Some((IndicatorType::Url, value)) if value.len() <= 1023 => add("request", value, 1023),
        Some((IndicatorType::Email, value)) => add("suser", value, 1023),
        Some((kind, value)) if kind.family() == crate::model::Family::Hash => add("fileHash", value, 255),
        _ => {}
    }
    let text_slots = ["cs1", "cs2", "cs3", "cs4", "cs5", "cs6", "flexString1", "flexString2"];
    let texts =
        text_slots.into_iter().zip([Field::Name, Field::Sources].iter().chain(custom_fields(kind)).copied());
    let numbers =
        [("cn1", Field::Seq), ("cn2", Field::Customer), ("cfp1", Field::Score), ("cfp2", Field::Epss)];
    for (slot, field) in texts.chain(numbers) {
        if let Some(value) = flat.get(field) {
            add(&format!("{slot}Label"), field.into(), 63);
            add(slot, value, if slot.starts_with("cs") { 4000 } else { 1023 });
        }
    }
    let backfill = event.backfill.then_some("backfill");
    for (key, value) in
        [("reason", flat.get(Field::Cause).or(backfill)), ("msg", flat.get(Field::Description))]
    {
        value.into_iter().for_each(|value| add(key, value, 1023));
    }
    // The header holds only our own words, so it needs no escaping.
    let class = class(event);
    format!(
        "CEF:0|iocsync|iocsync|{VERSION}|{class}|{}|{}|{}",
        class.replace('-', " "),
        Level::of(event).out_of_ten(),
        pairs.join(" ")
    )
}

fn escape(value: &str) -> String {
    let escaped = backslashed(value.trim(), "=").replace('\n', r"\n").replace('\r', r"\r");
    one_line(&escaped).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded(500))]

        #[test]
        fn escaping_round_trips(value in "x[\\\\=|nr \n\ré]{0,12}x") {
            let escaped = escape(&value);
            let (mut read, mut chars) = (String::new(), escaped.chars());
            while let Some(c) = chars.next() {
                proptest::prop_assert!(!['=', '\n', '\r'].contains(&c));
                read.push(match (c == '\\').then(|| chars.next().unwrap()) {
                    Some('n') => '\n',
                    Some('r') => '\r',
                    other => other.unwrap_or(c),
                });
            }
            proptest::prop_assert_eq!(read, value);
        }
    }
}
