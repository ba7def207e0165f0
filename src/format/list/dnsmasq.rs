//! Renders a list as `server=` lines for dnsmasq.
//!
//! dnsmasq rereads these from a `servers-file` on SIGHUP, whereas it never rereads `address=` lines.

use super::{DEFAULTS, Format, List, NAME_TYPES, Options, Output, Subdomains};

pub static FORMAT: Format =
    Format { name: "dnsmasq", types: NAME_TYPES, subdomains: Subdomains::WithExceptions, render, ..DEFAULTS };

fn render(list: &List, _: &Options, output: &mut Output) {
    for (name, _) in &list.names {
        output.line(format_args!("server=/{name}/"));
    }
    // `#` sends the name to the usual upstream servers.
    for name in &list.exceptions {
        output.line(format_args!("server=/{name}/#"));
    }
}
