//! Renders a list as local zones that Unbound's config can include.

use super::{DEFAULTS, Format, List, NAME_TYPES, Output, Rule, RuleVisitor, Subdomains, without_keys};
use crate::model::Direction;

pub static FORMAT: Format = Format {
    name: "unbound",
    direction: Direction::Outbound,
    types: NAME_TYPES,
    subdomains: Subdomains::WithExceptions,
    renderer: |_| without_keys(render),
    read: read_line,
    ..DEFAULTS
};

fn render(list: &List, output: &mut Output) {
    output.line("server:");
    for (name, covers_subdomains) in list.names.iter() {
        if covers_subdomains {
            output.line(format_args!("local-zone: \"{name}.\" always_nxdomain"));
        } else {
            // A name with local data has no other records, and its subdomains are resolved as usual.
            output.line(format_args!("local-data: \"{name}. TXT blocked\""));
        }
    }
    for name in &list.exceptions {
        output.line(format_args!("local-zone: \"{name}.\" always_transparent"));
    }
}

fn read_line(line: &str, visit: RuleVisitor<'_>) {
    match line.strip_prefix("local-zone: \"").and_then(|rest| rest.split_once(".\" ")) {
        Some((name, "always_nxdomain")) => visit(Rule::Subtree(name)),
        Some((name, _)) => visit(Rule::Exemption(name)),
        None => line
            .strip_prefix("local-data: \"")
            .and_then(|rest| rest.split_once(". "))
            .into_iter()
            .for_each(|(name, _)| visit(Rule::Exact(name))),
    }
}
