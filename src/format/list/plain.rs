//! A value a line, and nothing else.

use super::{BASIC, Format, List, Output};
use crate::model::IndicatorType::{Domain, Ipv4, Ipv6};
use crate::model::Observable;

pub static FORMAT: Format = Format {
    name: "plain",
    usual_types: Some(&[Ipv4, Ipv6, Domain]),
    keys: &["subdomains"],
    render: |list, _, output| write(list, output, |value| &value.value),
    ..BASIC
};

/// `spell` gives the text of a value that is neither an address nor a name.
pub(super) fn write(list: &List, output: &mut Output, spell: fn(&Observable) -> &str) {
    list.all_networks().for_each(|network| output.line(Observable::from(network)));
    list.names.iter().for_each(|(name, _)| output.line(name));
    let mut others: Vec<&str> = list.others.iter().map(spell).collect();
    others.sort_unstable();
    others.dedup();
    others.into_iter().for_each(|value| output.line(value));
}
