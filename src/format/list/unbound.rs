//! Renders a list as local zones that Unbound's config can include.

use super::{DEFAULTS, Format, List, NAME_TYPES, Output, Rule, RuleVisitor, Subdomains, without_keys};

pub static FORMAT: Format = Format {
    name: "unbound",
    types: NAME_TYPES,
    subdomains: Subdomains::WithExceptions,
    renderer: |_| without_keys(render),
    read: read_line,
    ..DEFAULTS
};

fn render(list: &List, output: &mut Output) {
    output.line("server:");
    for (name, _) in list.names.iter() {
        output.line(format_args!("local-zone: \"{name}.\" always_nxdomain"));
    }
    for name in &list.exceptions {
        output.line(format_args!("local-zone: \"{name}.\" always_transparent"));
    }
}

fn read_line(line: &str, visit: RuleVisitor<'_>) {
    match line.strip_prefix("local-zone: \"").and_then(|rest| rest.split_once(".\" ")) {
        Some((name, "always_nxdomain")) => visit(Rule::Subtree(name)),
        Some((name, _)) => visit(Rule::Exemption(name)),
        None => {}
    }
}
