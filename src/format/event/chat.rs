//! A sentence for a chat room, in which feed text can make no link, no mention and no markup.

use super::facts;
use crate::model::{Event, Record, defang};
use crate::sys::text::printable;

pub fn message(event: &Event) -> String {
    let (record, facts) = (event.record(), facts(&event.entry));
    let kind =
        if let Record::Victim(_) = record { "ransomware claim".into() } else { record.kind().to_string() };
    let mut text = format!(
        "{kind} {}: {}",
        inert(&printable(&event.describe(), 200)),
        inert(&printable(record.title(), 200))
    );
    if !facts.is_empty() {
        text += &format!(" ({})", inert(&facts));
    }
    if let Some(description) = record.description() {
        text += &format!("\n{}", inert(&printable(description, 400)));
    }
    text
}

/// Chat services differ in their escapes, so characters with a meaning give way to ones that look alike.
fn inert(text: &str) -> String {
    // The full-width forms lie at a fixed distance from ASCII.
    let alike =
        |c: char| char::from_u32(u32::from(c) + 0xfee0).filter(|_| "<>@*`~|[]#&\\".contains(c)).unwrap_or(c);
    defang(&text.chars().map(alike).collect::<String>())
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
