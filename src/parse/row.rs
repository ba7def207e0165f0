//! A JSON object whose fields are read one by one, so that a bad one spoils no other.

use std::borrow::Cow;

use memchr::{memchr, memchr2};
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::{Extra, Time};

/// Deeper values are dropped: inside an event they could pass the depth that JSON parsers accept.
const MAX_EXTRA_DEPTH: usize = 16;
/// Fields that would take a row's extras beyond this are dropped: parsed, they can take a hundred times the room.
const MAX_EXTRA_BYTES: usize = 256 << 10;

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Debug, Default, PartialEq)]
pub struct Row<'a>(Vec<(Cow<'a, str>, &'a str)>);

impl<'a> Row<'a> {
    /// Splits the object that `text` begins with, and gives its length. This is half the work of
    /// `Deserialize`, to which it leaves what is unusual or wrong.
    pub fn split(text: &'a str) -> Option<(Self, usize)> {
        let (mut row, mut rest) = (Self(Vec::with_capacity(8)), text.strip_prefix('{')?);
        loop {
            let (name, after) = plain_string(rest.trim_ascii_start())?;
            let after = after.trim_ascii_start().strip_prefix(':')?.trim_ascii_start();
            let (value, after) = plain_string(after).or_else(|| any_value(after))?;
            row.0.push((name[1..name.len() - 1].into(), value));
            rest = match after.trim_ascii_start().split_at_checked(1)? {
                (",", rest) => rest,
                ("}", rest) => return Some((row, text.len() - rest.len())),
                _ => return None,
            };
        }
    }

    /// Takes a field out. One that is null or of the wrong type counts as absent.
    pub fn take<T: Deserialize<'a>>(&mut self, name: &str) -> Option<T> {
        serde_json::from_str(self.raw(name)?).ok()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(key, _)| key == name)
    }

    pub fn text(&mut self, name: &str) -> Option<Cow<'a, str>> {
        let raw = self.raw(name)?;
        let text = match raw.strip_prefix('"')?.strip_suffix('"')? {
            plain if memchr(b'\\', plain.as_bytes()).is_none() => plain.into(),
            _ => serde_json::from_str::<Text<'a>>(raw).ok()?.0,
        };
        Some(text).filter(|text| !text.trim_start().is_empty())
    }

    pub fn string(&mut self, name: &str) -> Option<String> {
        self.text(name).map(Cow::into_owned)
    }

    /// The first of these fields that holds text.
    pub fn first_of(&mut self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| self.text(name)).map(|text| text.trim().to_owned())
    }

    pub fn parsed<T: std::str::FromStr>(&mut self, name: &str) -> Option<T> {
        self.text(name)?.trim().parse().ok()
    }

    pub fn time(&mut self, name: &str) -> Option<Time> {
        self.parsed(name)
    }

    /// A number, which the service sometimes puts in quotes.
    pub fn number<T: std::str::FromStr>(&mut self, name: &str) -> Option<T> {
        self.raw(name)?.trim_matches('"').parse().ok()
    }

    /// An id, whether it comes as text or as a number.
    pub fn id(&mut self, name: &str) -> Option<String> {
        let id = self.raw(name).filter(|raw| *raw != "null")?.trim_matches('"');
        let plain = (1..=128).contains(&id.len())
            && id.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
        plain.then(|| id.into())
    }

    /// The items of an array, sorted. Text is taken as it is, and `from_object` picks the text out of an object.
    pub fn names(
        &mut self,
        name: &str,
        from_object: impl Fn(Row<'a>) -> Option<String>,
    ) -> Option<Vec<String>> {
        let item = |raw: &'a RawValue| {
            serde_json::from_str(raw.get())
                .ok()
                .or_else(|| from_object(serde_json::from_str(raw.get()).ok()?))
        };
        let mut names: Vec<String> =
            self.take::<Vec<&RawValue>>(name)?.into_iter().filter_map(item).collect();
        names.sort();
        names.dedup();
        Some(names)
    }

    /// The length of its longest array: in an envelope of unknown shape, the rows.
    pub fn longest_array(&self) -> Option<usize> {
        self.0
            .iter()
            .filter_map(|(_, raw)| serde_json::from_str::<Vec<&RawValue>>(raw).ok())
            .map(|items| items.len())
            .max()
    }

    /// The fields that nobody took.
    pub fn into_extra(self) -> Extra {
        let (mut extra, mut room) = (Extra::new(), MAX_EXTRA_BYTES);
        for (name, raw) in self.0 {
            if let Some(left) = room.checked_sub(name.len() + raw.len())
                && let Ok(value) = serde_json::from_str::<Value>(raw)
                && !value.is_null()
                && reads_back(&value, MAX_EXTRA_DEPTH)
            {
                extra.insert(name.into_owned(), value);
                room = left;
            }
        }
        extra
    }

    fn raw(&mut self, name: &str) -> Option<&'a str> {
        Some(self.0.swap_remove(self.0.iter().position(|(key, _)| key == name)?).1)
    }
}

/// A string without escapes or control characters, with its quotes, and what follows it.
fn plain_string(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_prefix('"')?.as_bytes();
    let length = memchr2(b'"', b'\\', inside).filter(|length| inside[*length] == b'"')?;
    let least = inside[..length].iter().fold(b' ', |least, byte| least.min(*byte));
    (least == b' ').then(|| text.split_at(length + 2))
}

fn any_value(text: &str) -> Option<(&str, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    values.next()?.ok().map(|_| text.split_at(values.byte_offset()))
}

/// Whether it nests no deeper than `depth`, and has none of the keys that serde_json takes for its own markers.
fn reads_back(value: &Value, depth: usize) -> bool {
    let inner = |value| reads_back(value, depth - 1);
    match value {
        Value::Array(items) => depth > 0 && items.iter().all(inner),
        Value::Object(fields) => {
            depth > 0 && fields.iter().all(|(key, value)| !key.starts_with("$serde_json::") && inner(value))
        }
        _ => true,
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Row<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Row::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Row<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Text(name), value)) = map.next_entry::<_, &RawValue>()? {
            self.0.push((name, value.get()));
        }
        Ok(self)
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(5000))]

    #[test]
    fn splitting_agrees_with_the_parser(
        text in r#"\{( ?"[aé]?" ?: ?("(a|é|\}|\\"|\\|\n){0,2}"|-?1|null|\[1,\{\}\]|\[) ?,){0,2}"b":(1|"c")[}, ]{1,2}"#
    ) {
        let parsed = serde_json::Deserializer::from_str(&text).into_iter::<Row<'_>>().next().and_then(Result::ok);
        proptest::prop_assert_eq!(Row::split(&text).map(|(row, _)| row), parsed);
    }
}
