//! Reads a value as people paste it from a mail, a chat, a log or a firewall.

use ipnet::IpNet;

use crate::model::{Observable, refang};
use crate::parse::list::address_range;

/// Each pair is the text before a value and the text after it.
const WRAPPERS: [(&str, &str); 11] = [
    ("\"", "\""),
    ("'", "'"),
    ("`", "`"),
    ("“", "”"),
    ("‘", "’"),
    ("<", ">"),
    ("(", ")"),
    ("[", "]"),
    ("{", "}"),
    ("**", "**"),
    ("||", "^"),
];
const TRAILING_PUNCTUATION: [char; 5] = [',', ';', '.', ':', '!'];

/// A value that the operator asks about.
#[derive(Clone, Debug)]
pub struct Question {
    /// For a `first-last` range, this is the narrowest CIDR range around it.
    pub value: Observable,
    /// The CIDR ranges that a `first-last` range is made of, if there are several.
    pub pieces: Vec<IpNet>,
    /// The value as it is shown.
    pub text: String,
    /// Whether the text was a URL without its scheme, so that any scheme may be meant.
    pub lacks_scheme: bool,
}

impl Question {
    /// Returns the ways to read the text, from the most literal on. Only a URL can end in punctuation, and so have two.
    pub fn readings(text: &str) -> Vec<Self> {
        let unwrapped = unwrap(&refang(text));
        let trimmed = unwrapped.trim_end_matches(TRAILING_PUNCTUATION);
        let mut readings: Vec<Self> =
            [unwrapped.as_str(), trimmed].into_iter().filter_map(Self::read).collect();
        // In `192.0.2.0/24,` only the comma makes a URL of a range.
        if matches!(&readings[..], [literal, trimmed] if literal.value.kind != trimmed.value.kind && literal.lacks_scheme)
        {
            readings.remove(0);
        }
        readings.dedup_by(|second, first| first.value == second.value);
        readings
    }

    /// Returns the most literal reading.
    pub fn parse(text: &str) -> Option<Self> {
        Self::readings(text).into_iter().next()
    }

    pub fn about(value: Observable) -> Self {
        Self { text: value.value.clone(), value, pieces: Vec::new(), lacks_scheme: false }
    }

    fn read(text: &str) -> Option<Self> {
        match address_range(text).as_deref() {
            Some([range]) => return Some(Self::about((*range).into())),
            Some(pieces @ [first, .., last]) => {
                let around = std::iter::successors(Some(*first), IpNet::supernet)
                    .find(|wider| wider.contains(last))?;
                let text = format!("{}-{}", first.network(), last.broadcast());
                return Some(Self { value: around.into(), pieces: pieces.into(), text, lacks_scheme: false });
            }
            _ => {}
        }
        // A record's key, such as `domain:a.example`, is accepted too.
        let from_key =
            Observable::from_key(text).and_then(|key| Observable::parse(key.kind.family(), &key.value).ok());
        let value =
            from_key.or_else(|| Observable::detect(text.trim_start_matches("*.").trim_start_matches('.')))?;
        Some(Self {
            lacks_scheme: value.without_scheme() != value.value && !text.contains("://"),
            ..Self::about(value)
        })
    }
}

/// Takes off quotes and brackets, and any punctuation that follows them.
fn unwrap(text: &str) -> String {
    let mut text = text.trim();
    loop {
        let bare = text.trim_end_matches(TRAILING_PUNCTUATION);
        match WRAPPERS.iter().find_map(|(before, after)| bare.strip_prefix(before)?.strip_suffix(after)) {
            Some(inner) => text = inner.trim(),
            None => return text.into(),
        }
    }
}

#[cfg(test)]
#[test]
fn a_pasted_value_is_read_without_its_wrapping() {
    for (pasted, expected) in [
        ("\"evil.example\"", "evil.example"),
        ("evil[.]example,", "evil.example"),
        ("(“evil.example”).", "evil.example"),
        ("*.evil.example", "evil.example"),
        ("||evil.example^", "evil.example"),
        ("<hxxps://evil.example/>", "https://evil.example/"),
        ("[2001:db8::1]", "2001:db8::1"),
        ("2001:db8::", "2001:db8::"),
        ("192.0.2.0/24,", "192.0.2.0/24"),
        ("192.0.2.0-192.0.2.255", "192.0.2.0/24"),
        ("192.0.2.1 - 192.0.2.9", "192.0.2.1-192.0.2.9"),
    ] {
        assert_eq!(Question::parse(pasted).expect(pasted).text, expected);
    }
    for unreadable in ["192.0.2.300", "evil example", "\"\"", "192.0.2.1 192.0.2.2"] {
        assert!(Question::parse(unreadable).is_none(), "{unreadable}");
    }
}
