//! Finds the values in the text of one cell.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use crate::model::{Family, IndicatorType, Observable, any_byte, has_real_suffix, networks_between, refang};
use crate::sys::text::is_undecodable;

/// These end the names of files, and are not top-level domains.
const FILE_EXTENSIONS: [&str; 30] = [
    "exe", "dll", "sys", "scr", "msi", "bat", "cmd", "ps1", "vbs", "js", "jar", "hta", "lnk", "elf", "bin",
    "apk", "doc", "docx", "docm", "xls", "xlsx", "xlsm", "pdf", "rtf", "txt", "rar", "7z", "iso", "php",
    "tmp",
];

/// Parses an address range, written `first-last`, into CIDR networks.
pub fn address_range(text: &str) -> Option<Vec<IpNet>> {
    if !any_byte(text, |byte| byte == b'-' || !byte.is_ascii()) {
        return None;
    }
    let (first, last) = text.split_once(['-', '–'])?;
    let first = address(first)?;
    // In `192.0.2.10-20`, the end has only its last octet.
    let shortened = || match (first, last.trim().parse()) {
        (IpAddr::V4(first), Ok(octet)) => {
            let [a, b, c, _] = first.octets();
            Some([a, b, c, octet].into())
        }
        _ => None,
    };
    let networks: Vec<IpNet> = networks_between(first, address(last).or_else(shortened)?).collect();
    if networks.is_empty() { None } else { Some(networks) }
}

pub fn address(text: &str) -> Option<IpAddr> {
    refang(text).parse().ok()
}

/// Returns the prefix length of a netmask such as `255.255.255.0`.
pub fn netmask_length(text: &str) -> Option<u8> {
    let mask = text.parse::<Ipv4Addr>().ok().filter(|mask| mask.octets()[0] == u8::MAX)?;
    ipnet::ipv4_mask_to_prefix(mask).ok()
}

/// Joins an address and a prefix length or netmask, if the address is the first of that network. Otherwise the length
/// only describes the network that a host is in.
pub fn network_at(address_text: &str, length: &str) -> Option<IpNet> {
    let length = netmask_length(length).or_else(|| length.trim_start_matches('/').parse().ok())?;
    IpNet::new(address(address_text)?, length).ok().filter(|network| *network == network.trunc())
}

/// Drops the `*.` or `.` that stands for a name's subdomains.
pub fn without_wildcard(text: &str) -> &str {
    text.strip_prefix("*.").or_else(|| text.strip_prefix('.')).unwrap_or(text)
}

/// Parses a value whose type is not given.
///
/// An undecodable value gives a stand-in, which must never be listed. Without one, its line could be taken for a
/// title, or another column for the one with the values.
pub fn detect(text: &str) -> Option<Observable> {
    if is_undecodable(text) {
        return ["", "x"]
            .iter()
            .find_map(|letter| detect(&text.replace(char::REPLACEMENT_CHARACTER, letter)));
    }
    Observable::detect(without_wildcard(text)).filter(|value| !is_file_name(value))
}

fn is_file_name(value: &Observable) -> bool {
    value.kind == IndicatorType::Domain
        && value.value.rsplit_once('.').is_some_and(|(_, last_label)| FILE_EXTENSIONS.contains(&last_label))
}

pub fn is_value(cell: &str) -> bool {
    detect(cell).is_some() || address_range(cell).is_some()
}

/// Returns the family of a cell that surely holds values. A name counts only under a real top-level domain, so a
/// malware family such as `win.qakbot` does not.
pub fn certain_family(cell: &str) -> Option<Family> {
    if address_range(cell).is_some() {
        return Some(Family::Ip);
    }
    let value = detect(cell).or_else(|| detect(several_values(cell)?.first()?))?;

    (value.kind != IndicatorType::Domain || has_real_suffix(&value.value)).then(|| value.kind.family())
}

/// Splits a cell that holds several values, such as a file's three hashes.
pub fn several_values(cell: &str) -> Option<Vec<&str>> {
    let is_separator = |c: char| matches!(c, ',' | ';' | '|' | '\n');
    if !any_byte(cell, |byte| is_separator(byte.into()) || byte == b' ') || cell.contains("://") {
        return None;
    }
    let pieces: Vec<&str> =
        cell.split(|c: char| is_separator(c) || c == ' ').filter(|piece| !piece.is_empty()).collect();
    // After a space, a second address or name is a remark on the first.
    let is_acceptable =
        |value: Observable| value.kind.family() == Family::Hash || cell.contains(is_separator);
    let are_values = pieces.len() > 1 && pieces.iter().all(|piece| detect(piece).is_some_and(is_acceptable));
    are_values.then_some(pieces)
}

/// Returns the first word of a cell, unless the rest continues the value, as in `192.0.2.0 /24`.
pub fn without_remark(cell: &str) -> &str {
    match cell.split_once(char::is_whitespace) {
        // In `a.example/#from elsewhere`, the `#` may begin either a fragment or a comment.
        Some((word, _)) if word.contains('#') && !word.contains("://") => cell,
        // The byte between two addresses may be the dash of a range.
        Some((word, rest)) if ends_undecodable_range(rest) && address(word).is_some() => cell,
        Some((word, rest)) if !rest.trim_start().starts_with(['/', '.']) => word,
        _ => cell,
    }
}

fn ends_undecodable_range(text: &str) -> bool {
    text.trim_start().strip_prefix(char::REPLACEMENT_CHARACTER).and_then(address).is_some()
}

/// Whether a URL leads to a report on another of the row's values, as `https://lookup.example/ip/192.0.2.1` does.
pub fn is_report_on(url: &Observable, other: &Observable) -> bool {
    let path = url.without_scheme().split_once('/').map_or("", |(_, path)| path);
    path.contains(&other.value) && url.inner_host().as_ref() != Some(other)
}

/// Whether `other` is a name that the URL's host is neither at nor beneath, apart from a leading `www.`.
pub fn is_unrelated_name(url: &Observable, other: &Observable) -> bool {
    let host = url.inner_host().filter(|host| host.kind == IndicatorType::Domain);
    other.kind == IndicatorType::Domain
        && host.is_some_and(|host| !host.value.ends_with(other.value.trim_start_matches("www.")))
}
