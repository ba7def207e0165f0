//! Renders a list with one value on each line.

use super::{DEFAULTS, Format, Identity, List, Output, Renderer, placeholder, with_keys};
use crate::model::IndicatorType::{Domain, Ipv4, Ipv6};
use crate::model::NetworkText;

pub static FORMAT: Format = Format {
    name: "plain",
    default_types: Some(&[Ipv4, Ipv6, Domain]),
    keys: &["subdomains", "placeholder"],
    renderer: with_keys::<Keys>,
    #[cfg(test)]
    describe: crate::settings::schema::Table::of::<Keys>,
    ..DEFAULTS
};

#[derive(Debug, serde::Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Keys {
    /// Gives an empty `plain` list one harmless entry, for a device that ignores empty lists.
    #[cfg_attr(test, schemars(extend("default" = false)))]
    placeholder: Option<bool>,
}

impl Renderer for Keys {
    fn render(&self, list: &List, _: &Identity, output: &mut Output) {
        write_values(list, output, |text| text);
        if self.placeholder == Some(true) {
            placeholder::write_if_empty(list, output);
        }
    }
}

/// Writes the addresses, then the names, then the other values. `text_of` gives the text of each of those others.
pub(super) fn write_values(list: &List, output: &mut Output, text_of: fn(&str) -> &str) {
    for network in list.all_networks() {
        output.line(NetworkText(network));
    }
    for (name, _) in list.names.iter() {
        output.line_of(&[name]);
    }
    let others = || list.others.iter().map(|(text, _)| text_of(text));
    if others().is_sorted_by(|first, second| first < second) {
        return others().for_each(|text| output.line_of(&[text]));
    }
    // Two values can have the same text, such as URLs that differ only in a scheme that `text_of` drops.
    let mut others = Vec::from_iter(others());
    others.sort_unstable();
    others.dedup();
    others.into_iter().for_each(|text| output.line_of(&[text]));
}
