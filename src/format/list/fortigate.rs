//! Renders a list as a FortiGate external feed, within the limits of releases before 7.4.4.

use super::{ADDRESS_TYPES, DEFAULTS, Format, List, Output, is_web_url, placeholder, plain, without_keys};
use crate::model::IndicatorType::{Domain, Ipv4, Ipv6, Md5, Sha1, Sha256, Url};
use crate::model::Observable;

const MAX_URL_BYTES: usize = 4095;

pub static FORMAT: Format = Format {
    name: "fortigate",
    types: &[Ipv4, Ipv6, Domain, Url, Md5, Sha1, Sha256],
    default_types: Some(ADDRESS_TYPES),
    single_type: true,
    matches_requests: true,
    max_entries: Some(131_072),
    max_bytes: Some(10_000_000),
    keys: &["subdomains"],
    entry_count: |value| usize::from(value.kind != Url || can_hold_url(value)),
    renderer: |_| without_keys(render),
    ..DEFAULTS
};

fn can_hold_url(url: &Observable) -> bool {
    let has_wildcard = url.value.contains('*');
    is_web_url(url) && url.value.len() <= MAX_URL_BYTES && !has_wildcard
}

fn render(list: &List, output: &mut Output) {
    plain::write_values(list, output, |text| text);
    // Fortinet does not document what the device does with an empty file.
    placeholder::write_if_empty(list, output);
}
