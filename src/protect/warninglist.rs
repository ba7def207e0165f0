//! MISP warninglists, in each of their match modes.

use anyhow::{Context, Result};
use regex_lite::RegexBuilder;
use serde::Deserialize;

use super::rule::{Entry, Pattern, Rule};
use crate::model::{Family, normalise_name, parse_network};
use crate::sys::text::printable;

#[derive(Deserialize)]
pub struct Warninglist {
    pub name: Option<String>,
    #[serde(rename = "type", default)]
    mode: Mode,
    list: Vec<String>,
    #[serde(default)]
    matching_attributes: Vec<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    #[default]
    String,
    Substring,
    Hostname,
    Cidr,
    Regex,
}

impl Warninglist {
    pub fn entries(&self) -> impl Iterator<Item = Result<Entry>> {
        let families = self.families();
        self.list.iter().enumerate().map(move |(index, text)| {
            let entry = self.entry(text.trim(), &families);
            entry.with_context(|| {
                format!("entry {} of `list` cannot be read: {}", index + 1, printable(text, 80))
            })
        })
    }

    fn entry(&self, text: &str, families: &[Family]) -> Option<Entry> {
        let pattern = |source: &str, ignore_case| {
            let regex = RegexBuilder::new(source).case_insensitive(ignore_case).build().ok()?;
            Some(Entry(vec![Rule::Pattern(Pattern { regex, families: families.to_vec() })]))
        };
        match self.mode {
            _ if text.is_empty() => None,
            Mode::Cidr => Some(Entry(vec![Rule::Network(parse_network(text)?)])),
            Mode::Hostname => {
                Entry::parse(text).or_else(|| Some(Entry(vec![Rule::Subtree(normalise_name(text)?)])))
            }
            Mode::String if text.starts_with('.') => Entry::parse(text),
            // These lists also hold types that no indicator has, such as ssdeep.
            Mode::String => Some(
                Entry::parse(text)
                    .map_or_else(|| Entry(vec![Rule::Value(text.to_lowercase())]), Entry::exact),
            ),
            Mode::Substring => pattern(&regex_lite::escape(text), true),
            // MISP writes them as PHP does, between slashes.
            Mode::Regex => match text.strip_prefix('/').and_then(|rest| rest.rsplit_once('/')) {
                Some((source, flags)) => pattern(source, flags.contains('i')),
                None => pattern(text, false),
            },
        }
    }

    /// The families behind attribute types such as `ip-dst|port` and `target-email`.
    fn families(&self) -> Vec<Family> {
        let words = self.matching_attributes.iter().flat_map(|attribute| attribute.split(['|', '-']));
        words
            .filter_map(|word| Family::from_label(if matches!(word, "uri" | "link") { "url" } else { word }))
            .collect()
    }
}
