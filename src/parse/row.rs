//! Reads the fields of a JSON object one at a time, so that an invalid field does not affect the others.

use std::borrow::Cow;

use memchr::{memchr, memchr2};
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::{Extra, Time};

/// An extra field that nests deeper is dropped, because inside an event it could exceed the limits of JSON parsers.
const MAX_EXTRA_DEPTH: usize = 16;
/// Extra fields beyond this total are dropped, because parsed JSON can take a hundred times the memory of its text.
const MAX_EXTRA_BYTES: usize = 256 << 10;
const MAX_ID_BYTES: usize = 128;
/// The number of fields that a row has room for before its vector grows.
const USUAL_FIELD_COUNT: usize = 8;

/// A JSON string that borrows from the input unless the string has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Debug, PartialEq)]
struct Field<'a> {
    name: Cow<'a, str>,
    /// The value as unparsed JSON.
    json: &'a str,
}

/// A JSON object. Reading a field removes the field, so that the unknown fields remain for [`Row::into_extra`].
#[derive(Debug, Default, PartialEq)]
pub struct Row<'a> {
    fields: Vec<Field<'a>>,
}

impl<'a> Row<'a> {
    /// Parses the object at the start of `text`, and returns the object and its length in bytes.
    ///
    /// This fast path does half the work of `Deserialize`. It returns `None` for unusual or invalid input, and the
    /// caller then falls back to `Deserialize`.
    pub fn parse_prefix(text: &'a str) -> Option<(Self, usize)> {
        let mut fields = Vec::with_capacity(USUAL_FIELD_COUNT);
        let mut rest = text.strip_prefix('{')?;
        loop {
            let (quoted_name, after_name) = split_plain_string(rest.trim_ascii_start())?;
            let after_colon = after_name.trim_ascii_start().strip_prefix(':')?.trim_ascii_start();
            let (json, after_value) = split_plain_string(after_colon).or_else(|| split_value(after_colon))?;
            fields.push(Field { name: quoted_name[1..quoted_name.len() - 1].into(), json });
            rest = match after_value.trim_ascii_start().split_at_checked(1)? {
                (",", rest) => rest,
                ("}", rest) => return Some((Self { fields }, text.len() - rest.len())),
                _ => return None,
            };
        }
    }

    /// Takes a field as any type. A field that is null or has the wrong type counts as absent.
    pub fn take<T: Deserialize<'a>>(&mut self, name: &str) -> Option<T> {
        serde_json::from_str(self.take_json(name)?).ok()
    }

    pub fn has(&self, name: &str) -> bool {
        self.fields.iter().any(|field| field.name == name)
    }

    /// Returns the name and the unparsed JSON of each field that has not been taken.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &'a str)> {
        self.fields.iter().map(|field| (&*field.name, field.json))
    }

    /// Takes a string field. A blank string counts as absent.
    pub fn text(&mut self, name: &str) -> Option<Cow<'a, str>> {
        json_text(self.take_json(name)?)
    }

    pub fn string(&mut self, name: &str) -> Option<String> {
        self.text(name).map(Cow::into_owned)
    }

    /// Takes the first of the named fields that holds text, and trims the text.
    pub fn first_of(&mut self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| self.text(name)).map(|text| text.trim().to_owned())
    }

    /// Takes a string field and parses its text.
    pub fn parsed<T: std::str::FromStr>(&mut self, name: &str) -> Option<T> {
        self.text(name)?.trim().parse().ok()
    }

    pub fn time(&mut self, name: &str) -> Option<Time> {
        self.parsed(name)
    }

    /// Takes a number, which the service sometimes puts in quotes.
    pub fn number<T: std::str::FromStr>(&mut self, name: &str) -> Option<T> {
        self.take_json(name)?.trim_matches('"').parse().ok()
    }

    /// Takes an id, which may be a string or a number.
    pub fn id(&mut self, name: &str) -> Option<String> {
        let id = self.take_json(name).filter(|json| *json != "null")?.trim_matches('"');
        let is_valid = (1..=MAX_ID_BYTES).contains(&id.len())
            && id.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
        is_valid.then(|| id.into())
    }

    /// Takes an array as sorted, unique strings. `from_object` picks the string out of an item that is an object.
    pub fn names(
        &mut self,
        name: &str,
        from_object: impl Fn(Row<'a>) -> Option<String>,
    ) -> Option<Vec<String>> {
        let item_name = |item: &'a RawValue| match serde_json::from_str(item.get()) {
            Ok(text) => Some(text),
            Err(_) => from_object(serde_json::from_str(item.get()).ok()?),
        };
        let items: Vec<&RawValue> = self.take(name)?;
        let mut names: Vec<String> = items.into_iter().filter_map(item_name).collect();
        names.sort();
        names.dedup();
        Some(names)
    }

    /// Returns the length of the longest array field. In an envelope of unknown shape, that array holds the rows.
    pub fn longest_array(&self) -> Option<usize> {
        self.fields
            .iter()
            .filter_map(|field| serde_json::from_str::<Vec<&RawValue>>(field.json).ok())
            .map(|items| items.len())
            .max()
    }

    /// Returns the fields that have not been taken.
    pub fn into_extra(self) -> Extra {
        let mut extra = Extra::new();
        let mut bytes_left = MAX_EXTRA_BYTES;
        for Field { name, json } in self.fields {
            let size = name.len() + json.len();
            if size <= bytes_left
                && let Ok(value) = serde_json::from_str::<Value>(json)
                && !value.is_null()
                && can_round_trip(&value, MAX_EXTRA_DEPTH)
            {
                extra.insert(name.into_owned(), value);
                bytes_left -= size;
            }
        }
        extra
    }

    pub(super) fn take_json(&mut self, name: &str) -> Option<&'a str> {
        let index = self.fields.iter().position(|field| field.name == name)?;
        Some(self.fields.remove(index).json)
    }
}

/// Returns the text of a JSON string, unless the string is blank.
pub(super) fn json_text(json: &str) -> Option<Cow<'_, str>> {
    let unquoted = json.strip_prefix('"')?.strip_suffix('"')?;
    let has_escapes = memchr(b'\\', unquoted.as_bytes()).is_some();
    let text = if has_escapes { serde_json::from_str::<Text<'_>>(json).ok()?.0 } else { unquoted.into() };
    if text.trim_start().is_empty() { None } else { Some(text) }
}

/// Splits `text` after its leading JSON string, provided that the string has no escapes or control characters.
fn split_plain_string(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_prefix('"')?.as_bytes();
    let length = memchr2(b'"', b'\\', inside).filter(|length| inside[*length] == b'"')?;
    // Control characters sort below the space. The compiler can vectorise a fold, which never exits early.
    let lowest_byte = inside[..length].iter().fold(b' ', |lowest, byte| lowest.min(*byte));
    let length_with_quotes = length + 2;
    (lowest_byte == b' ').then(|| text.split_at(length_with_quotes))
}

/// Splits `text` after its leading JSON value.
fn split_value(text: &str) -> Option<(&str, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    Some(text.split_at(values.byte_offset()))
}

/// Checks that `value` can be stored and parsed again. The value must nest no deeper than `max_depth`, and must have
/// none of the keys that serde_json reserves for itself.
fn can_round_trip(value: &Value, max_depth: usize) -> bool {
    let check_child = |child| can_round_trip(child, max_depth - 1);
    match value {
        Value::Array(items) => max_depth > 0 && items.iter().all(check_child),
        Value::Object(fields) => {
            max_depth > 0
                && fields.iter().all(|(key, child)| !key.starts_with("$serde_json::") && check_child(child))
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
            self.fields.push(Field { name, json: value.get() });
        }
        Ok(self)
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(5000))]

    #[test]
    fn the_fast_path_agrees_with_serde(
        text in r#"\{( ?"[aé]?" ?: ?("(a|é|\}|\\"|\\|\n){0,2}"|-?1|null|\[1,\{\}\]|\[) ?,){0,2}"b":(1|"c")[}, ]{1,2}"#
    ) {
        let parsed = serde_json::Deserializer::from_str(&text).into_iter::<Row<'_>>().next().and_then(Result::ok);
        proptest::prop_assert_eq!(Row::parse_prefix(&text).map(|(row, _)| row), parsed);
    }
}
