//! A hosts file, which Pi-hole and AdGuard Home also read.

use super::{BASIC, Format, List, NAMES, Options, Output};

pub static FORMAT: Format = Format { name: "hosts", types: NAMES, render, ..BASIC };

fn render(list: &List, _: &Options, output: &mut Output) {
    list.names.iter().for_each(|(name, _)| output.line(format_args!("0.0.0.0 {name}")));
}
