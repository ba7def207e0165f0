//! Tells a list from a message that was sent in its place, such as `feeds.example is temporarily unavailable`.

use crate::parse::list::ShortRow;

/// These words make a sentence, or tell of an outage. A remark on an indicator, such as `ssh brute force`, lacks them.
const MESSAGE_WORDS: [&str; 28] = [
    "is",
    "are",
    "was",
    "has",
    "have",
    "will",
    "not",
    "cannot",
    "could",
    "please",
    "sorry",
    "your",
    "unavailable",
    "unreachable",
    "down",
    "offline",
    "error",
    "failed",
    "maintenance",
    "moved",
    "expired",
    "denied",
    "exceeded",
    "forbidden",
    "unauthorized",
    "timeout",
    "temporarily",
    "later",
];

/// Whether the rows of a short text feed that begin with a value are lines of a message.
pub fn is_prose(rows: &[ShortRow], is_remote: bool) -> bool {
    let is_sentence = |row: &ShortRow| {
        let words: Vec<String> = row
            .remark
            .split_whitespace()
            .map(|word| word.trim_matches(|c: char| c.is_ascii_punctuation()).to_lowercase())
            .filter(|word| !word.is_empty() && word.chars().all(char::is_alphabetic))
            .collect();
        let has_status_code = row.remark.split(|c: char| !c.is_ascii_digit()).any(is_error_status);
        // A message may be in any language, and some languages put no spaces between their words.
        let may_be_message = words.len() >= 3 || has_status_code || !row.remark.is_ascii();
        words.iter().any(|word| MESSAGE_WORDS.contains(&word.as_str()))
            || is_remote && !row.is_address && may_be_message
    };
    !rows.is_empty() && rows.iter().all(is_sentence)
}

fn is_error_status(digits: &str) -> bool {
    matches!(digits.parse(), Ok(400..=404 | 429 | 500..=504))
}

#[cfg(test)]
#[test]
fn a_sentence_is_prose_and_a_remark_is_not() {
    for (is_address, remark, if_remote, if_local) in [
        (false, "is temporarily unavailable", true, true),
        (false, "unavailable.", true, true),
        (false, "ist vorübergehend nicht erreichbar", true, false),
        (false, "- 503", true, false),
        (false, "维护中", true, false),
        (true, "has exceeded its quota", true, true),
        (true, "ssh brute force", false, false),
        (false, "phishing", false, false),
        (false, "", false, false),
    ] {
        let rows = [ShortRow { is_address, remark: remark.into(), line: String::new() }];
        assert_eq!((is_prose(&rows, true), is_prose(&rows, false)), (if_remote, if_local), "{remark}");
    }
}
