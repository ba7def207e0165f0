//! A JSON object whose fields are read one by one, so that a bad one spoils no other.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::{Extra, Time};

/// Deeper values are dropped: inside an event they could pass the depth that JSON parsers accept.
const MAX_EXTRA_DEPTH: usize = 16;

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Default)]
pub struct Row<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Row<'a> {
    /// Takes a field out. One that is null or of the wrong type counts as absent.
    pub fn take<T: Deserialize<'a>>(&mut self, name: &str) -> Option<T> {
        serde_json::from_str(self.raw(name)?).ok()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(key, _)| key == name)
    }

    pub fn text(&mut self, name: &str) -> Option<Cow<'a, str>> {
        self.take::<Text<'a>>(name).map(|text| text.0).filter(|text| !text.trim().is_empty())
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
            .filter_map(|(_, raw)| serde_json::from_str::<Vec<&RawValue>>(raw.get()).ok())
            .map(|items| items.len())
            .max()
    }

    /// The fields that nobody took.
    pub fn into_extra(self) -> Extra {
        let values = self
            .0
            .into_iter()
            .filter_map(|(name, raw)| Some((name.into_owned(), serde_json::from_str(raw.get()).ok()?)));
        values.filter(|(_, value): &(_, Value)| !value.is_null() && depth(value) <= MAX_EXTRA_DEPTH).collect()
    }

    fn raw(&mut self, name: &str) -> Option<&'a str> {
        Some(self.0.swap_remove(self.0.iter().position(|(key, _)| key == name)?).1.get())
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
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
        self.0.reserve(8);
        while let Some((Text(name), value)) = map.next_entry()? {
            self.0.push((name, value));
        }
        Ok(self)
    }
}
