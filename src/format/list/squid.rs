//! Renders a list as a file for Squid's `dstdomain` ACL.
//!
//! Squid fails to start if one entry covers another, and it warns about an empty list.

use super::{
    DEFAULTS, Format, List, NAME_TYPES, Output, Rule, RuleVisitor, Subdomains, placeholder, read,
    without_keys,
};
use crate::model::Direction;

pub static FORMAT: Format = Format {
    name: "squid",
    direction: Direction::Outbound,
    types: NAME_TYPES,
    subdomains: Subdomains::WithExactFallback,
    // Squid reads a word that begins with a hyphen as a flag.
    entry_count: |value| usize::from(!value.value.starts_with('-')),
    renderer: |_| without_keys(render),
    read: read_line,
    ..DEFAULTS
};

fn render(list: &List, output: &mut Output) {
    for (name, covers_subdomains) in list.names.iter() {
        let prefix = if covers_subdomains { "." } else { "" };
        output.line(format_args!("{prefix}{name}"));
    }
    placeholder::write_if_empty(list, output);
}

fn read_line(line: &str, visit: RuleVisitor<'_>) {
    match line.strip_prefix('.') {
        Some(name) => visit(Rule::Subtree(name)),
        None => read::value(line, visit),
    }
}
