//! Reads a MISP warninglist, in any of its match modes, as protection entries.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::file::ENCODING_KEY;
use super::patterns::PatternsBuilder;
use super::rule::{Entry, MAX_QUOTED_CHARS, NOT_AN_ENTRY, Rule};
use super::rule_set::RuleSetBuilder;
use crate::model::{Family, normalise_name, parse_network};
use crate::sys::text::{is_undecodable, line_of_undecodable, printable, undecodable};

#[derive(Deserialize)]
struct Warninglist {
    name: Option<String>,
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

/// Adds the entries of the warninglist in `text`. Their reason begins with `listed_in`.
pub fn add_to(rules: &mut RuleSetBuilder, text: &str, listed_in: &str) -> Result<()> {
    let warninglist: Warninglist = serde_json::from_str(text).context("not a MISP warninglist")?;
    let reason = match &warninglist.name {
        Some(name) => format!("{listed_in}: {name}"),
        None => listed_in.into(),
    };
    let mut patterns = PatternsBuilder::default();
    for (index, entry) in warninglist.list.iter().enumerate() {
        let line = || line_of_undecodable(text.as_bytes(), entry);
        ensure!(!is_undecodable(entry), "line {}: {}", line(), undecodable(ENCODING_KEY));
        let parsed = warninglist.mode.parse(entry.trim(), &mut patterns).with_context(|| {
            format!("entry {} of `list` cannot be read: {}", index + 1, printable(entry, MAX_QUOTED_CHARS))
        })?;
        if let Some(entry) = parsed {
            rules.add(entry, &reason);
        }
    }
    if matches!(warninglist.mode, Mode::Substring | Mode::Regex) {
        rules.set_patterns(patterns.finish(warninglist.families())?, warninglist.list.len(), text, &reason);
    }
    Ok(())
}

impl Mode {
    /// Returns an entry, or adds a pattern and returns `None`.
    fn parse(self, text: &str, patterns: &mut PatternsBuilder) -> Result<Option<Entry>> {
        ensure!(!text.is_empty(), "it is empty");
        let entry = match self {
            Self::Cidr => parse_network(text).map(|network| Rule::Network(network).into()),
            Self::Hostname => {
                Entry::parse(text).or_else(|| Some(Rule::Subtree(normalise_name(text)?).into()))
            }
            Self::String if text.starts_with('.') => Entry::parse(text),
            Self::String => match Entry::parse(text) {
                Some(entry) => Some(entry.without_subdomains()),
                // Warninglists also hold types that no indicator has, such as ssdeep. Such an entry is not an error.
                None => Some(Rule::Value(text.to_lowercase()).into()),
            },
            Self::Substring => {
                patterns.add_substring(text);
                return Ok(None);
            }
            Self::Regex => {
                // MISP writes a regex as PHP does: `/source/flags`.
                let delimited = text.strip_prefix('/').and_then(|rest| rest.rsplit_once('/'));
                let (source, flags) = delimited.unwrap_or((text, ""));
                patterns.add_expression(source, flags.contains('i'))?;
                return Ok(None);
            }
        };
        entry.context(NOT_AN_ENTRY).map(Some)
    }
}

impl Warninglist {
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
