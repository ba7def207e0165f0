//! Renders an event as a chat message, in which feed text cannot form a link, a mention or markup.

use super::facts;
use crate::model::{Event, Kind, Record, defang};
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
