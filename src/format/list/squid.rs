//! A file for a `dstdomain` ACL. Squid dies on a name that another entry covers, and warns of an empty list.

use super::{BASIC, Format, List, NAMES, Options, Output, PLACEHOLDER_NAME, Subdomains};

pub static FORMAT: Format = Format {
    name: "squid",
    types: NAMES,
    subdomains: Subdomains::OrExactly,
    // A word that begins with a hyphen is a flag.
    cost: |value, _| usize::from(!value.value.starts_with('-')),
    render,
    ..BASIC
};

fn render(list: &List, _: &Options, output: &mut Output) {
    for (name, covers_subdomains) in &list.names {
        output.line(format_args!("{}{name}", if *covers_subdomains { "." } else { "" }));
    }
    if list.is_empty() {
        output.line(PLACEHOLDER_NAME);
    }
}
