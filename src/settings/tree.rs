//! The config as one tree, merged from files and variables, in which every value remembers where it was set.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::{Error, Origin, Place};
use crate::sys::{atomic, text};

#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub enum Value {
    Text(String),
    Integer(i64),
    Float(f64),
    Boolean(bool),
    Array(Vec<Node>),
    Table(Vec<(String, Node)>),
    /// A variable's text, which takes whatever type its key has.
    Untyped(String),
}

impl Node {
    pub fn empty(origin: Origin) -> Self {
        Self { value: Value::Table(Vec::new()), place: Place { origin, key: String::new() } }
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = text::read(path).map_err(Error::new)?;
        let path: Arc<Path> = path.into();
        let origin = |offset: usize| Origin::File {
            path: path.clone(),
            line: 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count(),
        };
        // The parser's full error would quote the line, and the line may hold a key.
        let table = DeTable::parse(&text).map_err(|error| {
            let place =
                Place { origin: origin(error.span().map_or(0, |span| span.start)), key: String::new() };
            place.error(format!("not valid TOML: {}", error.message()))
        })?;
        Self::convert(Spanned::new(0..0, DeValue::Table(table.into_inner())), String::new(), &origin)
    }

    fn convert(
        value: Spanned<DeValue<'_>>,
        key: String,
        origin: &dyn Fn(usize) -> Origin,
    ) -> Result<Self, Error> {
        let place = Place { origin: origin(value.span().start), key };
        let too_large = || place.error("the number is out of range");
        let value = match value.into_inner() {
            DeValue::String(text) => Value::Text(text.into_owned()),
            DeValue::Datetime(time) => Value::Text(time.to_string()),
            DeValue::Boolean(flag) => Value::Boolean(flag),
            DeValue::Integer(n) => {
                Value::Integer(i64::from_str_radix(n.as_str(), n.radix()).map_err(|_| too_large())?)
            }
            DeValue::Float(n) => Value::Float(n.as_str().parse().map_err(|_| too_large())?),
            DeValue::Array(items) => Value::Array(
                items
                    .into_iter()
                    .map(|item| Self::convert(item, place.key.clone(), origin))
                    .collect::<Result<_, _>>()?,
            ),
            DeValue::Table(table) => {
                let entry = |(name, item): (Spanned<std::borrow::Cow<'_, str>>, _)| {
                    let name = name.into_inner().into_owned();
                    Self::convert(item, child_key(&place.key, &name), origin).map(|node| (name, node))
                };
                Value::Table(table.into_iter().map(entry).collect::<Result<_, _>>()?)
            }
        };
        Ok(Self { value, place })
    }

    /// Reads a variable's text as a TOML value, or as plain text if it is none.
    pub fn typed(self) -> Self {
        let Value::Untyped(text) = &self.value else { return self };
        let parsed = DeValue::parse(text).ok();
        parsed
            .and_then(|value| {
                Self::convert(value, self.place.key.clone(), &|_| self.place.origin.clone()).ok()
            })
            .unwrap_or_else(|| Self { value: Value::Text(text.clone()), place: self.place.clone() })
    }

    /// Adds an included file. Tables are merged and `[protect]` lists joined; anything else may be set once.
    pub fn merge(&mut self, other: Self) -> Result<(), Error> {
        match (&mut self.value, other.value) {
            (Value::Table(ours), Value::Table(theirs)) => {
                for (name, node) in theirs {
                    match ours.iter_mut().find(|(ours, _)| *ours == name) {
                        Some((_, existing)) => existing.merge(node)?,
                        None => ours.push((name, node)),
                    }
                }
            }
            (Value::Array(ours), Value::Array(theirs)) if self.place.key.starts_with("protect.") => {
                ours.extend(theirs)
            }
            _ => return Err(other.place.error(format!("already set at {}", self.place.origin))),
        }
        Ok(())
    }

    /// Sets the key at `path` from a variable or a flag.
    pub fn set(&mut self, path: &[String], origin: Origin, text: &str) -> Result<(), Error> {
        let Some((first, rest)) = path.split_first() else {
            *self = Self {
                value: Value::Untyped(text.into()),
                place: Place { origin, key: self.place.key.clone() },
            };
            return Ok(());
        };
        *self = self.clone().typed();
        let Value::Table(entries) = &mut self.value else {
            return Err(Place { origin, key: self.place.key.clone() }.error("is not a table"));
        };
        // A variable's name cannot hold a hyphen or keep its case.
        let found = entries.iter().position(|(key, _)| key.to_lowercase().replace('-', "_") == *first);
        let index = found.unwrap_or_else(|| {
            let place = Place { origin: origin.clone(), key: child_key(&self.place.key, first) };
            entries.push((first.clone(), Self { value: Value::Table(Vec::new()), place }));
            entries.len() - 1
        });
        entries[index].1.set(rest, origin, text)
    }

    pub fn take(&mut self, key: &str) -> Option<Self> {
        let Value::Table(entries) = &mut self.value else { return None };
        Some(entries.remove(entries.iter().position(|(name, _)| name == key)?).1)
    }

    /// Takes a key out of this table and reads it.
    pub fn take_as<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, Error> {
        self.take(key).map(Self::parse).transpose()
    }

    /// The place of a key in this table, or of the table if it lacks the key.
    pub fn place_of(&self, key: &str) -> Place {
        let Value::Table(entries) = &self.value else { return self.place.clone() };
        entries.iter().find(|(name, _)| name == key).map_or(&self.place, |(_, node)| &node.place).clone()
    }

    pub fn into_entries(self) -> Result<Vec<(String, Self)>, Error> {
        let node = self.typed();
        match node.value {
            Value::Table(entries) => Ok(entries),
            _ => Err(node.place.error("expected a table")),
        }
    }

    pub fn parse<T: DeserializeOwned>(self) -> Result<T, Error> {
        let place = self.place.clone();
        T::deserialize(self).map_err(|error| error.at(&place))
    }

    /// Reads a table, then has it check its keys against each other.
    pub fn parse_checked<T: DeserializeOwned + Check>(self) -> Result<T, Error> {
        let settings: T = self.clone().parse()?;
        settings.check().map_err(|InvalidKey(key, message)| self.place_of(key).error(message))?;
        Ok(settings)
    }

    /// Differs between two values that mean different things, wherever in their files they stand.
    pub fn digest(&self) -> String {
        let text = match &self.value {
            Value::Array(items) => items.iter().map(Self::digest).collect(),
            Value::Table(entries) => {
                entries.iter().map(|(key, node)| format!("{key}={}", node.digest())).collect()
            }
            scalar => format!("{scalar:?} in {}", self.folder().display()),
        };
        crate::sys::sha256(text.as_bytes())[..16].into()
    }

    /// What relative paths in this value are relative to.
    pub fn folder(&self) -> PathBuf {
        match &self.place.origin {
            Origin::File { path, .. } => atomic::folder_of(path).into(),
            Origin::Variable(_) | Origin::Flag(_) => std::env::current_dir().unwrap_or_else(|_| "/".into()),
        }
    }
}

/// Settings whose keys can be right alone and wrong together.
pub trait Check {
    fn check(&self) -> Result<(), InvalidKey> {
        Ok(())
    }
}

/// The key at fault, and what is wrong with it.
pub struct InvalidKey(pub &'static str, pub String);

pub fn require(holds: bool, key: &'static str, message: impl Into<String>) -> Result<(), InvalidKey> {
    if holds { Ok(()) } else { Err(InvalidKey(key, message.into())) }
}

fn child_key(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.into() } else { format!("{parent}.{name}") }
}
