//! `server=` lines, which dnsmasq reads again on SIGHUP from a `servers-file`; it never rereads `address=` lines.

use super::{BASIC, Format, List, NAMES, Options, Output, Subdomains};

pub static FORMAT: Format =
    Format { name: "dnsmasq", types: NAMES, subdomains: Subdomains::WithExceptions, render, ..BASIC };

fn render(list: &List, _: &Options, output: &mut Output) {
    list.names.iter().for_each(|(name, _)| output.line(format_args!("server=/{name}/")));
    list.exceptions.iter().for_each(|name| output.line(format_args!("server=/{name}/#")));
}
