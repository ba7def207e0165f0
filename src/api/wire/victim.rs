//! Parses ransomware victims, and the facet counts that reveal which victims are missing.

use serde::{Deserialize, Serialize};

use crate::model::{Record, Victim, VictimStatus, country_code, unless_placeholder};
use crate::parse::{Row, RowError};

/// Parses a row from either the keyed or the keyless endpoint, which name some fields differently.
pub fn victim(mut row: Row<'_>) -> Result<Record, RowError> {
    let name = row.first_of(&["name", "victim", "victim_name"]);
    let group = row.first_of(&["group", "group_name"]);
    let mut stated = |field| unless_placeholder(&row.text(field)?);
    let country = stated("country");
    let sector = stated("sector");
    let website = stated("website");
    let description = stated("description");
    let delisted =
        row.take("delisted").or_else(|| Some(row.text("status")?.eq_ignore_ascii_case("delisted")));
    let victim = Victim {
        id: row.id("id"),
        name,
        group,
        discovered: row.time("discovered").or_else(|| row.time("date")),
        country: country.map(|text| country_code(&text).map_or(text, Into::into)),
        sector,
        status: delisted.map(|delisted| if delisted { VictimStatus::Delisted } else { VictimStatus::Listed }),
        website,
        description,
        enriched: None,
        extra: row.into_extra(),
    };
    if victim.id.is_none() && victim.natural_id().is_none() {
        return Err(RowError::Invalid("neither an id nor a group, name and time"));
    }
    Ok(Record::Victim(Box::new(victim)))
}

/// The number of victims for each group, sector and country.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Facets {
    pub groups: Vec<Facet>,
    #[serde(default)]
    pub sectors: Vec<Facet>,
    #[serde(default)]
    pub countries: Vec<Facet>,
}

/// The number of victims that have one value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Facet {
    pub value: Option<String>,
    pub count: u64,
}
