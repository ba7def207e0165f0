//! Renders an event as a chat message, in which feed text cannot form a link, a mention or markup.

use super::{client_address, facts};
use crate::model::{Event, Kind, Record, Sighting, defang};
use crate::sys::text::printable;

const MAX_ACTION_CHARS: usize = 200;
const MAX_TITLE_CHARS: usize = 200;
const MAX_DESCRIPTION_CHARS: usize = 400;
/// Each of these characters has a meaning in at least one chat service.
const MARKUP_CHARS: &str = "<>@*`~|[]#&\\";
/// Unicode's full-width forms are at this distance from their ASCII characters.
const FULL_WIDTH_OFFSET: u32 = 0xfee0;

pub fn message(event: &Event) -> String {
    let record = event.record();
    if let Record::Sighting(sighting) = record {
        return sighting_message(sighting, &event.entry.sources);
    }
    let kind = match record.kind() {
        Kind::Victim => "ransomware claim",
        kind => kind.into(),
    };
    let action = match record {
        Record::Health(health) if health.problem.is_some() => format!("problem {}", health.state),
        Record::Health(health) => health.state.to_string(),
        Record::Audit(_) => "entry".into(),
        _ => neutralise(&printable(&event.describe(), MAX_ACTION_CHARS)),
    };
    let title = neutralise(&printable(record.title(), MAX_TITLE_CHARS));
    let mut text = format!("{kind} {action}: {title}");

    let facts = facts(&event.entry);
    if !facts.is_empty() && !record.kind().is_opt_in() {
        text += &format!(" ({})", neutralise(&facts));
    }
    if let Some(description) = record.description() {
        text += &format!("\n{}", neutralise(&printable(description, MAX_DESCRIPTION_CHARS)));
    }
    text
}

fn sighting_message(sighting: &Sighting, sources: &[String]) -> String {
    let neutral = Sighting {
        value: neutralise(&printable(&sighting.value, MAX_TITLE_CHARS)),
        // An address makes no link, and the reader will want to copy it.
        client: client_address(sighting)
            .map(|address| address.to_string())
            .or(sighting.client.as_deref().map(neutralise)),
        ..sighting.clone()
    };
    let indicator = neutralise(&printable(&sighting.indicator, MAX_TITLE_CHARS));
    let trial = if sighting.trial { ", on trial" } else { "" };
    let mut text = format!(
        "sighting: {}\nFrom {} to {}; {indicator} is listed by {}{trial}",
        neutral.sentence(),
        sighting.first_seen.to_rfc3339_seconds(),
        sighting.last_seen.to_rfc3339_seconds(),
        sources.join(", ")
    );
    if let Some(reason) = &sighting.reason {
        text += &format!("\n{}", neutralise(&printable(reason, MAX_DESCRIPTION_CHARS)));
    }
    text
}

/// Defangs links and disables markup. Chat services differ in their escapes, so look-alike characters are used instead.
fn neutralise(text: &str) -> String {
    defang(&text.chars().map(widen_if_markup).collect::<String>())
}

fn widen_if_markup(character: char) -> char {
    if !MARKUP_CHARS.contains(character) {
        return character;
    }
    char::from_u32(u32::from(character) + FULL_WIDTH_OFFSET).unwrap_or(character)
}

#[cfg(test)]
mod tests {
    #[test]
    fn feed_text_makes_no_link_or_mention() {
        let victim = serde_json::json!({"victim": {"name": "<!channel> @everyone", "group": "qilin", "description": "[pay](https://bad.example) 9.8"}});
        assert_eq!(
            super::message(&crate::testing::event(victim)),
            "ransomware claim added: ＜!channel＞ ＠everyone (group qilin)\n［pay］(hxxps://bad[.]example) 9.8"
        );
    }
}
