//! Defines the record for an organisation that is named on a ransomware leak site.
//!
//! Criminals write the text of these records, so it must never be trusted.

use serde::{Deserialize, Serialize};
use strum::Display;

use super::record::fill;
use super::{Extra, Previous, Time};

/// The service puts these in a field that has no value.
const PLACEHOLDERS: [&str; 6] = ["", "n/a", "not found", "unknown", "none", "null"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum VictimStatus {
    Listed,
    /// The post can no longer be reached, which does not show that a ransom was paid.
    Delisted,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Victim {
    pub id: Option<String>,
    pub name: Option<String>,
    pub group: Option<String>,
    pub discovered: Option<Time>,
    pub country: Option<String>,
    pub sector: Option<String>,
    pub status: Option<VictimStatus>,
    pub website: Option<String>,
    pub description: Option<String>,
    /// Whether the victim's details have been fetched into `extra`. A change to `extra` alone would cause no event.
    pub enriched: Option<bool>,
    #[serde(default, skip_serializing_if = "Extra::is_empty")]
    pub extra: Extra,
}

impl Victim {
    /// Builds an id from the group, the time of discovery and the name, for a row that has no id.
    pub fn natural_id(&self) -> Option<String> {
        let group = self.group.as_ref()?.to_lowercase();
        let name = self.name.as_ref()?.to_lowercase();
        Some(format!("{group}\n{}\n{name}", self.discovered?))
    }

    /// Fills the fields that this reply left out from the stored record.
    pub fn fill_missing_from(&mut self, known: &Self) {
        fill!(self, known: id, name, group, discovered, country, sector, status, website, description, enriched);
    }

    /// Adds the old value of each material field that differs in `after` to `previous`.
    pub(super) fn compare(&self, after: &Self, previous: &mut Previous) {
        previous.note("name", &self.name, &after.name);
        previous.note("group", &self.group, &after.group);
        previous.note("country", &self.country, &after.country);
        previous.note("enriched", &self.enriched, &after.enriched);
        previous.note("sector", &self.sector, &after.sector);
        let status = |victim: &Self| victim.status.unwrap_or(VictimStatus::Listed);
        previous.note("status", &status(self), &status(after));
    }
}

/// Returns the trimmed text, or `None` if it is a placeholder such as `n/a`.
pub fn unless_placeholder(text: &str) -> Option<String> {
    let text = text.trim();
    let is_placeholder = PLACEHOLDERS.iter().any(|placeholder| text.eq_ignore_ascii_case(placeholder));
    if is_placeholder { None } else { Some(text.to_owned()) }
}

/// Returns the ISO 3166 two-letter code for a code or an English name.
pub fn country_code(text: &str) -> Option<&'static str> {
    let letters: String = text.chars().filter(|c| c.is_alphabetic()).flat_map(char::to_lowercase).collect();
    match letters.as_str() {
        "uk" => Some("GB"),
        "uae" => Some("AE"),
        "ivorycoast" | "côtedivoire" => Some("CI"),
        "kosovo" | "xk" => Some("XK"),
        name => name.parse::<celes::Country>().ok().map(|country| country.alpha2),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn countries_are_read_by_code_or_name() {
        for (text, code) in [
            ("de", "DE"),
            ("Germany", "DE"),
            ("United States", "US"),
            ("USA", "US"),
            ("United Kingdom", "GB"),
            ("UK", "GB"),
            ("South Korea", "KR"),
            ("Czech Republic", "CZ"),
            ("Turkey", "TR"),
            ("Taiwan", "TW"),
            ("Netherlands", "NL"),
            ("United Arab Emirates", "AE"),
            ("Vietnam", "VN"),
            ("Russia", "RU"),
        ] {
            assert_eq!(country_code(text), Some(code), "{text}");
        }
        assert_eq!(country_code("Atlantis"), None);
    }
}
