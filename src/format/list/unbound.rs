//! Renders a list as local zones that Unbound's config can include.

use super::{DEFAULTS, Format, List, NAME_TYPES, Options, Output, Subdomains};

pub static FORMAT: Format =
    Format { name: "unbound", types: NAME_TYPES, subdomains: Subdomains::WithExceptions, render, ..DEFAULTS };

fn render(list: &List, _: &Options, output: &mut Output) {
    output.line("server:");
    for (name, _) in &list.names {
        output.line(format_args!("local-zone: \"{name}.\" always_nxdomain"));
    }
    for name in &list.exceptions {
        output.line(format_args!("local-zone: \"{name}.\" always_transparent"));
    }
}
