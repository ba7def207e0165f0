//! Renders a list as a PAN-OS external dynamic list.

use super::{ADDRESS_TYPES, DEFAULTS, Format, List, Output, is_web_url, placeholder, plain, without_keys};
use crate::model::IndicatorType::{Domain, Ipv4, Ipv6, Url};
use crate::model::Observable;

/// The limit applies to a URL without its scheme.
const MAX_URL_BYTES: usize = 254;

pub static FORMAT: Format = Format {
    name: "panos",
    types: &[Ipv4, Ipv6, Domain, Url],
    default_types: Some(ADDRESS_TYPES),
    single_type: true,
    matches_requests: true,
    max_entries: Some(50_000),
    keys: &["subdomains"],
    entry_count: |value| usize::from(value.kind != Url || can_hold_url(value)),
    renderer: |_| without_keys(render),
    ..DEFAULTS
};

fn can_hold_url(url: &Observable) -> bool {
    let text = url.without_scheme();
    let authority = text.split('/').next().unwrap_or_default();
    let has_port = authority.contains(':');
    let has_wildcard = text.contains(['*', '^']);
    is_web_url(url) && text.len() <= MAX_URL_BYTES && !has_wildcard && !has_port
}

fn render(list: &List, output: &mut Output) {
    plain::write_values(list, output, |url| url.split_once("://").map_or(url, |(_, rest)| rest));
    // The device ignores an empty list and keeps enforcing the old entries.
    placeholder::write_if_empty(list, output);
}
