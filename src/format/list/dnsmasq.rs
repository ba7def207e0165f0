//! Renders a list as `server=` lines for dnsmasq.
//!
//! dnsmasq rereads these from a `servers-file` on SIGHUP, whereas it never rereads `address=` lines.

use super::{DEFAULTS, Format, List, NAME_TYPES, Output, Rule, RuleVisitor, Subdomains, without_keys};
use crate::model::Direction;

const EXACT: &str = " # without its subdomains";

pub static FORMAT: Format = Format {
    name: "dnsmasq",
    direction: Direction::Outbound,
    types: NAME_TYPES,
    subdomains: Subdomains::WithExceptions,
    renderer: |_| without_keys(render),
    read: read_line,
    ..DEFAULTS
};

fn render(list: &List, output: &mut Output) {
    for (name, covers_subdomains) in list.names.iter() {
        if covers_subdomains {
            output.line(format_args!("server=/{name}/"));
        } else {
            output.line(format_args!("server=/{name}/{EXACT}\nserver=/*.{name}/#"));
        }
    }
    // `#` sends the name to the usual upstream servers.
    for name in &list.exceptions {
        output.line(format_args!("server=/{name}/#"));
    }
}

fn read_line(line: &str, visit: RuleVisitor<'_>) {
    match line.strip_prefix("server=/").and_then(|rest| rest.split_once('/')) {
        Some((name, "")) => visit(Rule::Subtree(name)),
        Some((name, EXACT)) => visit(Rule::Exact(name)),
        Some((name, _)) if !name.starts_with('*') => visit(Rule::Exemption(name)),
        _ => {}
    }
}
