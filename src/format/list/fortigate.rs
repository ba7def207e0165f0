//! A FortiGate external feed, within the limits of releases before 7.4.4.

use super::{ADDRESSES, BASIC, Format, is_web_url, panos, plain};
use crate::model::IndicatorType::{Domain, Ipv4, Ipv6, Md5, Sha1, Sha256, Url};

pub static FORMAT: Format = Format {
    name: "fortigate",
    types: &[Ipv4, Ipv6, Domain, Url, Md5, Sha1, Sha256],
    usual_types: Some(ADDRESSES),
    one_type: true,
    most_entries: Some(131_072),
    most_bytes: Some(10_000_000),
    keys: &["subdomains"],
    cost: |value, _| {
        usize::from(
            value.kind != Url || is_web_url(value) && value.value.len() < 4096 && !value.value.contains('*'),
        )
    },
    render: |list, _, output| {
        plain::write(list, output, |value| &value.value);
        // What the device does with an empty file is not documented.
        panos::placeholder(list, output);
    },
    ..BASIC
};
