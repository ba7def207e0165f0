//! The names that a filter compares with a record's, so that `check` can find those that are misspelt.

use super::Filter;
use super::conditions::{same_name, same_product, same_vendor, tag_is};
use crate::model::Record;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum NamedValue {
    Vendors,
    Products,
    Groups,
    Sectors,
    Tags,
}

impl NamedValue {
    pub fn in_filter(self, filter: &Filter) -> impl Iterator<Item = &String> {
        let values = filter.tables().filter_map(move |table| match self {
            Self::Vendors => table.vendors.as_ref(),
            Self::Products => table.products.as_ref(),
            Self::Groups => table.groups.as_ref(),
            Self::Sectors => table.sectors.as_ref(),
            Self::Tags => table.tags.as_ref(),
        });
        values.flatten()
    }

    pub fn in_record(self, record: &Record) -> &[String] {
        match (self, record) {
            (Self::Vendors, Record::Vulnerability(cve)) => cve.vendors(),
            (Self::Products, Record::Vulnerability(cve)) => cve.products(),
            (Self::Groups, Record::Victim(victim)) => victim.group.as_slice(),
            (Self::Sectors, Record::Victim(victim)) => victim.sector.as_slice(),
            (Self::Tags, Record::Indicator(indicator)) => &indicator.tags,
            _ => &[],
        }
    }

    /// Whether a filter that has `wanted` takes a record that has `known`.
    pub fn matches(self, known: &str, wanted: &str) -> bool {
        match self {
            Self::Vendors => same_vendor(known, wanted),
            Self::Products => same_product(known, wanted),
            Self::Groups | Self::Sectors => same_name(known, wanted),
            Self::Tags => tag_is(known, wanted),
        }
    }
}
