//! An organisation named on a ransomware leak site. Its text is written by criminals.

use serde::{Deserialize, Serialize};
use strum::Display;

use super::record::fill;
use super::{Extra, Previous, Time};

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
    /// Set once its detail has been fetched into `extra`, so that sinks hear of it.
    pub enriched: Option<bool>,
    #[serde(default, skip_serializing_if = "Extra::is_empty")]
    pub extra: Extra,
}

impl Victim {
    /// What identifies a row that has no id.
    pub fn natural_id(&self) -> Option<String> {
        let (group, name) = (self.group.as_ref()?.to_lowercase(), self.name.as_ref()?.to_lowercase());
        Some(format!("{group}\n{}\n{name}", self.discovered?))
    }

    pub fn keep_known(&mut self, known: &Self) {
        fill!(self, known: id, name, group, discovered, country, sector, status, website, description, enriched);
    }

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

/// The text, unless it is one of the service's ways of saying nothing.
pub fn stated(text: &str) -> Option<String> {
    let text = text.trim();
    let placeholder =
        ["", "n/a", "not found", "unknown", "none", "null"].iter().any(|p| text.eq_ignore_ascii_case(p));
    (!placeholder).then(|| text.to_owned())
}

/// The ISO 3166 two-letter code for a code or an English name.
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
