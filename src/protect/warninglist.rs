//! Reads a MISP warninglist, in any of its match modes, as protection entries.

use anyhow::{Context, Result};
use regex_lite::RegexBuilder;
use serde::Deserialize;

use super::rule::{Entry, MAX_QUOTED_CHARS, Pattern, Rule};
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
            let entry = self.parse_entry(text.trim(), &families);
            entry.with_context(|| {
                format!("entry {} of `list` cannot be read: {}", index + 1, printable(text, MAX_QUOTED_CHARS))
            })
        })
    }

    fn parse_entry(&self, text: &str, families: &[Family]) -> Option<Entry> {
        if text.is_empty() {
            return None;
        }
        match self.mode {
            Mode::Cidr => Some(Rule::Network(parse_network(text)?).into()),
            Mode::Hostname => match Entry::parse(text) {
                Some(entry) => Some(entry),
                None => Some(Rule::Subtree(normalise_name(text)?).into()),
            },
            Mode::String if text.starts_with('.') => Entry::parse(text),
            Mode::String => match Entry::parse(text) {
                Some(entry) => Some(entry.without_subdomains()),
                // Warninglists also hold types that no indicator has, such as ssdeep. Such an entry is not an error.
                None => Some(Rule::Value(text.to_lowercase()).into()),
            },
            Mode::Substring => pattern_entry(&regex_lite::escape(text), "i", families),
            Mode::Regex => {
                // MISP writes a regex as PHP does: `/source/flags`.
                let delimited = text.strip_prefix('/').and_then(|rest| rest.rsplit_once('/'));
                let (source, flags) = delimited.unwrap_or((text, ""));
                pattern_entry(source, flags, families)
            }
        }
    }

    /// Returns the families that attribute types such as `ip-dst|port` and `target-email` refer to.
    fn families(&self) -> Vec<Family> {
        self.matching_attributes
            .iter()
            .flat_map(|attribute| attribute.split(['|', '-']))
            .map(|word| if matches!(word, "uri" | "link") { "url" } else { word })
            .filter_map(Family::from_label)
            .collect()
    }
}

fn pattern_entry(source: &str, flags: &str, families: &[Family]) -> Option<Entry> {
    let ignores_case = flags.contains('i');
    let regex = RegexBuilder::new(source).case_insensitive(ignores_case).build().ok()?;
    let pattern = Pattern { regex, ignores_case, families: families.to_vec() };
    Some(Rule::Pattern(pattern).into())
}
