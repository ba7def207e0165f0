//! A PAN-OS external dynamic list. The device ignores an empty one and goes on enforcing the old entries.

use super::{ADDRESSES, BASIC, Format, List, Options, Output, PLACEHOLDER_NAME, is_web_url, plain};
use crate::model::IndicatorType::{Domain, Ipv4, Ipv6, Url};
use crate::model::Observable;

pub static FORMAT: Format = Format {
    name: "panos",
    types: &[Ipv4, Ipv6, Domain, Url],
    usual_types: Some(ADDRESSES),
    one_type: true,
    most_entries: Some(50_000),
    keys: &["subdomains"],
    cost,
    render,
    ..BASIC
};

fn cost(value: &Observable, _: &Options) -> usize {
    let text = value.without_scheme();
    let plain_host = || !text.split('/').next().unwrap_or_default().contains([':', '@']);
    usize::from(
        value.kind != Url
            || is_web_url(value) && text.len() <= 254 && !text.contains(['*', '^']) && plain_host(),
    )
}

fn render(list: &List, _: &Options, output: &mut Output) {
    plain::write(list, output, Observable::without_scheme);
    placeholder(list, output);
}

/// One harmless entry of the list's type, if it has no other.
pub(super) fn placeholder(list: &List, output: &mut Output) {
    match list.types.first().filter(|_| list.is_empty()) {
        None => {}
        Some(Ipv4) => output.line("192.0.2.0"),
        Some(Ipv6) => output.line("2001:db8::"),
        Some(Domain) => output.line(PLACEHOLDER_NAME),
        Some(Url) => output.line(format_args!("{PLACEHOLDER_NAME}/")),
        Some(hash) => output.line("0".repeat(hash.hex_digits().unwrap_or(0))),
    }
}
