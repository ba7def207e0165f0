//! Renders a list as a hosts file, which Pi-hole and AdGuard Home also read.

use super::{DEFAULTS, Format, List, NAME_TYPES, Output, Rule, RuleVisitor, without_keys};
use crate::model::Direction;

pub static FORMAT: Format = Format {
    name: "hosts",
    direction: Direction::Outbound,
    types: NAME_TYPES,
    renderer: |_| without_keys(render),
    read: read_line,
    ..DEFAULTS
};

fn render(list: &List, output: &mut Output) {
    for (name, _) in list.names.iter() {
        output.line(format_args!("0.0.0.0 {name}"));
    }
}

fn read_line(line: &str, visit: RuleVisitor<'_>) {
    if let Some(name) = line.strip_prefix("0.0.0.0 ") {
        visit(Rule::Exact(name));
    }
}
