//! Renders a list as a hosts file, which Pi-hole and AdGuard Home also read.

use super::{DEFAULTS, Format, List, NAME_TYPES, Options, Output};

pub static FORMAT: Format = Format { name: "hosts", types: NAME_TYPES, render, ..DEFAULTS };

fn render(list: &List, _: &Options, output: &mut Output) {
    for (name, _) in &list.names {
        output.line(format_args!("0.0.0.0 {name}"));
    }
}
