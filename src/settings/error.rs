//! Describes what is invalid in a config, and where. No message quotes a value, because any value might be a secret.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::de::{self, Expected, Unexpected};

/// A name is suggested only if its Jaro-Winkler similarity to the given name is above this.
const SUGGESTION_THRESHOLD: f64 = 0.75;
/// A part of a key that is longer than this is no valid name, and may be a secret.
const MAX_SHOWN_KEY_BYTES: usize = 64;

/// The file, environment variable or command-line flag that set a value.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    File { path: Arc<Path>, line: usize },
    Variable(String),
    Flag(&'static str),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(f, "{}:{line}", path.display()),
            Self::Variable(name) => write!(f, "${name}"),
            Self::Flag(name) => f.write_str(name),
        }
    }
}

/// Where a value was set, and under which key.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub origin: Origin,
    /// The dotted key, such as `sinks.siem.address`.
    pub key: String,
}

impl Place {
    pub fn error(&self, message: impl fmt::Display) -> Error {
        Error::new(message).at(self)
    }
}

#[derive(Debug)]
pub struct Error {
    problem: Problem,
    place: Option<Place>,
}

#[derive(Debug)]
enum Problem {
    Message(String),
    Unknown { noun: &'static str, given: String, valid: Vec<&'static str> },
}

impl Error {
    pub fn new(message: impl fmt::Display) -> Self {
        Self { problem: Problem::Message(format!("{message:#}")), place: None }
    }

    pub fn unknown(noun: &'static str, given: &str, valid: &[&'static str]) -> Self {
        Self { problem: Problem::Unknown { noun, given: given.into(), valid: valid.to_vec() }, place: None }
    }

    /// Sets the place of the error, unless the error already has a more exact place.
    pub fn at(mut self, place: &Place) -> Self {
        self.place.get_or_insert_with(|| place.clone());
        self
    }

    /// Adds `keys` to the suggestions of an unknown-key error in `table`. serde does not know of the keys that the
    /// caller took out of the table before parsing.
    pub fn with_extra_keys(mut self, table: &Place, keys: &[&'static str]) -> Self {
        if let Problem::Unknown { noun: "key", given, valid } = &mut self.problem
            && let Some(place) = &self.place
            && place.key.strip_suffix(given.as_str()).map(|key| key.trim_end_matches('.')) == Some(&table.key)
        {
            valid.extend(keys);
        }
        self
    }
}

/// Returns the candidate that `given` is most likely a misspelling of.
pub fn nearest<'a>(given: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given = given.to_lowercase();
    let scored = candidates.into_iter().map(|candidate| (strsim::jaro_winkler(&given, candidate), candidate));
    scored
        .filter(|(score, _)| *score > SUGGESTION_THRESHOLD)
        .max_by(|(left, _), (right, _)| left.total_cmp(right))
        .map(|(_, candidate)| candidate)
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Place { origin, key }) = &self.place {
            write!(f, "{origin}: ")?;
            if !key.is_empty() {
                write!(f, "{}: ", redact_secrets(key))?;
            }
        }
        match &self.problem {
            Problem::Message(message) => f.write_str(message),
            Problem::Unknown { noun, given, valid } => match nearest(given, valid.iter().copied()) {
                Some(nearest) => write!(f, "unknown {noun}; did you mean `{nearest}`?"),
                None => write!(f, "unknown {noun}; expected one of {}", valid.join(", ")),
            },
        }
    }
}

/// Hides any part of a dotted key that looks like an API key pasted in the wrong place.
fn redact_secrets(key: &str) -> String {
    let may_be_secret = |part: &str| part.starts_with("tc_") || part.len() > MAX_SHOWN_KEY_BYTES;
    let parts: Vec<_> = key.split('.').map(|part| if may_be_secret(part) { "…" } else { part }).collect();
    parts.join(".")
}

impl std::error::Error for Error {}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message)
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Bool(_) => "true or false",
            Unexpected::Signed(_) | Unexpected::Unsigned(_) | Unexpected::Float(_) => "a number",
            Unexpected::Seq => "an array",
            Unexpected::Map => "a table",
            _ => "a string",
        };
        Self::new(format!("expected {}, found {found}", describe_expected(expected)))
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::new(format!("expected {}", describe_expected(expected)))
    }

    fn unknown_variant(given: &str, valid: &'static [&'static str]) -> Self {
        Self::unknown("value", given, valid)
    }

    fn unknown_field(given: &str, valid: &'static [&'static str]) -> Self {
        Self::unknown("key", given, valid)
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new(format!("`{field}` is missing"))
    }
}

/// Translates serde's names for Rust types into the terms of a config file.
fn describe_expected(expected: &dyn Expected) -> String {
    match expected.to_string().as_str() {
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number, not negative or huge".into(),
        "f64" => "a number".into(),
        "a sequence" => "an array, such as [\"a\", \"b\"]".into(),
        "a boolean" => "true or false".into(),
        "a string" => "a string in quotes".into(),
        other if other.starts_with("a nonzero") => "a whole number above 0".into(),
        other if other.starts_with("struct") || other == "a map" => "a table".into(),
        other => other.into(),
    }
}

/// An invalid command-line argument that can be detected only after the config is loaded.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);
