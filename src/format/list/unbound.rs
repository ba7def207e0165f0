//! Local zones for Unbound to include.

use super::{BASIC, Format, List, NAMES, Options, Output, Subdomains};

pub static FORMAT: Format =
    Format { name: "unbound", types: NAMES, subdomains: Subdomains::WithExceptions, render, ..BASIC };

fn render(list: &List, _: &Options, output: &mut Output) {
    output.line("server:");
    list.names
        .iter()
        .for_each(|(name, _)| output.line(format_args!("local-zone: \"{name}.\" always_nxdomain")));
    list.exceptions
        .iter()
        .for_each(|name| output.line(format_args!("local-zone: \"{name}.\" always_transparent")));
}
