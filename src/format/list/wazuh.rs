//! A CDB list. It knows only the IPv4 prefixes /16, /24 and /32, so other ranges are spelt out, and never widened.

use std::collections::BTreeMap;

use ipnet::IpNet;

use super::{BASIC, Format, List, Options, Output};
use crate::model::Observable;

/// A range that would take more than 256 keys is skipped.
const MOST_BITS: u8 = 8;

pub static FORMAT: Format =
    Format { name: "wazuh", detailed: true, cost: |value, _| keys(value).len(), render, ..BASIC };

fn keys(value: &Observable) -> Vec<String> {
    let Some(network) = value.network() else {
        return if value.value.contains('"') { Vec::new() } else { vec![value.value.clone()] };
    };
    let prefix =
        if network.addr().is_ipv4() { network.prefix_len().next_multiple_of(8).max(16) } else { 128 };
    let key = |piece: IpNet| match piece {
        IpNet::V4(piece) if prefix < 32 => {
            piece.addr().octets()[..usize::from(prefix / 8)].iter().map(|octet| format!("{octet}.")).collect()
        }
        _ => piece.addr().to_string(),
    };
    let pieces = network.subnets(prefix).ok().filter(|_| prefix - network.prefix_len() <= MOST_BITS);
    pieces.into_iter().flatten().map(key).collect()
}

fn render(list: &List, _: &Options, output: &mut Output) {
    // Keys must be unique, and ranges may overlap.
    let mut lines = BTreeMap::new();
    for (value, entry) in &list.items {
        let confidence = entry.record.indicator().and_then(|indicator| indicator.confidence);
        for key in keys(value) {
            let best = lines.entry(key).or_insert(confidence);
            *best = confidence.max(*best);
        }
    }
    for (key, confidence) in lines {
        let quote = if key.contains(':') { "\"" } else { "" };
        output.line(format_args!("{quote}{key}{quote}:{}", confidence.map_or("", Into::into)));
    }
}
