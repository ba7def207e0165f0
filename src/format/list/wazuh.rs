//! Renders a list as a Wazuh CDB list.
//!
//! The only prefixes that this format can write are IPv4's /16 and /24. Any other range is expanded into several keys.
//! It is never widened, because that would match addresses that no source lists.

use std::collections::BTreeMap;

use ipnet::IpNet;

use super::{DEFAULTS, Format, List, Output, Rule, RuleVisitor, read, without_keys};
use crate::model::{Family, Observable, parse_network};

/// A range is skipped if it would expand into more than 2^8 = 256 keys.
const MAX_EXPANDED_BITS: u8 = 8;

pub static FORMAT: Format = Format {
    name: "wazuh",
    detailed: true,
    entry_count: |value| lookup_keys(value).len(),
    renderer: |_| without_keys(render),
    read: read_line,
    ..DEFAULTS
};

/// Returns the keys that match the value. There are none if the format cannot hold the value.
fn lookup_keys(value: &Observable) -> Vec<String> {
    match value.network() {
        Some(network) => network_keys(network),
        // A key may need quotes around it, and there is no escape for a quote.
        None if value.value.contains('"') => Vec::new(),
        // Look-ups are case-sensitive. Sysmon writes hashes in upper case, and Wazuh's own modules in lower case.
        None if value.kind.family() == Family::Hash && value.value.contains(char::is_alphabetic) => {
            vec![value.value.clone(), value.value.to_ascii_uppercase()]
        }
        None => vec![value.value.clone()],
    }
}

fn network_keys(network: IpNet) -> Vec<String> {
    let key_prefix_len = match network {
        IpNet::V4(_) => network.prefix_len().next_multiple_of(8).max(16),
        IpNet::V6(_) => network.max_prefix_len(),
    };
    if key_prefix_len - network.prefix_len() > MAX_EXPANDED_BITS {
        return Vec::new();
    }
    let Ok(subnets) = network.subnets(key_prefix_len) else { return Vec::new() };
    subnets.map(subnet_key).collect()
}

/// Writes a single address in full, and a /16 or /24 as its leading octets, such as `192.0.2.`.
fn subnet_key(subnet: IpNet) -> String {
    match subnet {
        IpNet::V4(subnet) if subnet.prefix_len() < subnet.max_prefix_len() => {
            let octet_count = usize::from(subnet.prefix_len() / 8);
            subnet.addr().octets()[..octet_count].iter().map(|octet| format!("{octet}.")).collect()
        }
        _ => subnet.addr().to_string(),
    }
}

fn render(list: &List, output: &mut Output) {
    // Keys must be unique but ranges may overlap, so each key gets the highest confidence of its indicators.
    let mut confidence_by_key = BTreeMap::new();
    for (value, entry) in &list.items {
        let confidence = entry.record.indicator().and_then(|indicator| indicator.confidence);
        for key in lookup_keys(value) {
            let highest = confidence_by_key.entry(key).or_insert(confidence);
            *highest = confidence.max(*highest);
        }
    }
    for (key, confidence) in confidence_by_key {
        let quote = if key.contains(':') { "\"" } else { "" };
        output.line(format_args!("{quote}{key}{quote}:{}", confidence.map_or("", Into::into)));
    }
}

fn read_line(line: &str, visit: RuleVisitor<'_>) {
    let Some((key, _)) = line.rsplit_once(':') else { return };
    let key = key.trim_matches('"');
    // A key such as `192.0.2.` is a /24.
    let range = match key.matches('.').count() {
        2 => parse_network(&format!("{key}0.0/16")),
        3 => parse_network(&format!("{key}0/24")),
        _ => None,
    };
    match range.filter(|_| key.ends_with('.')) {
        Some(range) => visit(Rule::Network(range)),
        None if is_upper_case_hash(key) => {}
        None => read::value(key, visit),
    }
}

/// Such a key repeats the one in lower case.
fn is_upper_case_hash(key: &str) -> bool {
    key.contains(char::is_uppercase)
        && Observable::detect(key).is_some_and(|value| value.kind.family() == Family::Hash)
}
