//! A ransomware victim, in the keyed or the keyless shape, and the counts that reveal missing ones.

use serde::{Deserialize, Serialize};

use super::{Flaw, Row};
use crate::model::{Record, Victim, VictimStatus, country_code, stated};

pub fn victim(mut row: Row<'_>) -> Result<Record, Flaw> {
    let (name, group) = (["name", "victim", "victim_name"], ["group", "group_name"]);
    let mut first = |names: &[&str]| {
        names.iter().filter_map(|name| row.text(name)).next().map(|text| text.trim().to_owned())
    };
    let (name, group) = (first(&name), first(&group));
    let mut told = |name| stated(&row.text(name)?);
    let (country, sector, website, description) =
        (told("country"), told("sector"), told("website"), told("description"));
    let delisted =
        row.take("delisted").or_else(|| Some(row.text("status")?.eq_ignore_ascii_case("delisted")));
    let victim = Victim {
        id: row.id("id"),
        name,
        group,
        discovered: row.time("discovered"),
        country: country.map(|text| country_code(&text).map_or(text, Into::into)),
        sector,
        status: delisted.map(|delisted| if delisted { VictimStatus::Delisted } else { VictimStatus::Listed }),
        website,
        description,
        extra: row.into_extra(),
    };
    if victim.id.is_none() && victim.natural_id().is_none() {
        return Err(Flaw::Invalid("neither an id nor a group, name and time"));
    }
    Ok(Record::Victim(Box::new(victim)))
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Facets {
    pub groups: Vec<Facet>,
    #[serde(default)]
    pub sectors: Vec<Facet>,
    #[serde(default)]
    pub countries: Vec<Facet>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Facet {
    pub value: Option<String>,
    pub count: u64,
}
