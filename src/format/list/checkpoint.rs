//! Renders a list as a Check Point custom intelligence feed.
//!
//! One empty field stops the whole file from loading, so every field has a default.

use std::net::IpAddr;

use super::{DEFAULTS, Format, List, Output, Rule, RuleVisitor, read, without_keys};
use crate::format::{csv_row, is_formula, one_line, truncate_chars};
use crate::model::IndicatorType::{Domain, Ipv4, Md5, Sha1, Sha256, Url};
use crate::model::{Entry, Observable, networks_between};
use crate::sys::sha256;

const MAX_COMMENT_CHARS: usize = 200;
/// A row's unique name has this many digits of the hash of the indicator's key.
const NAME_HASH_DIGITS: usize = 20;
/// The `PRODUCT` column names the part of the gateway that enforces the row.
const ANTI_BOT: &str = "AB";
const ANTI_VIRUS: &str = "AV";

pub static FORMAT: Format = Format {
    name: "checkpoint",
    types: &[Ipv4, Domain, Url, Md5, Sha1, Sha256],
    detailed: true,
    max_entries: Some(2_000_000),
    // `csv_row` puts an apostrophe before a value that looks like a formula, so that value would match nothing.
    entry_count: |value| usize::from(!is_formula(&value.value)),
    renderer: |_| without_keys(render),
    read: read_line,
    ..DEFAULTS
};

fn render(list: &List, output: &mut Output) {
    output.line("#UNIQ-NAME,VALUE,TYPE,CONFIDENCE,SEVERITY,PRODUCT,COMMENT");
    for (value, entry) in &list.items {
        output.line(row(value, entry));
    }
}

fn row(value: &Observable, entry: &Entry) -> String {
    let unique_name = format!("ioc-{:.NAME_HASH_DIGITS$}", sha256(value.key().as_bytes()));
    let range = address_range(value);
    let text = range.as_ref().unwrap_or(&value.value);
    let type_name = match value.kind {
        Ipv4 if range.is_some() => "IP Range",
        Ipv4 => "IP",
        Domain => "Domain",
        Url => "URL",
        Md5 => "MD5",
        Sha1 => "SHA1",
        _ => "SHA256",
    };
    let confidence =
        entry.record.indicator().and_then(|indicator| indicator.confidence).map_or("low", Into::into);
    let severity = confidence;
    let product = if value.kind == Ipv4 { ANTI_BOT } else { ANTI_VIRUS };

    let description =
        one_line(entry.record.description().unwrap_or_default()).replace([',', ';', '"', '#'], " ");
    let comment = match truncate_chars(description.trim(), MAX_COMMENT_CHARS) {
        "" => "iocsync",
        comment => comment,
    };
    csv_row([&unique_name, text, type_name, confidence, severity, product, comment])
}

/// Writes a CIDR range as `first-last`. Returns `None` for a single address and for other types.
fn address_range(value: &Observable) -> Option<String> {
    if !value.value.contains('/') {
        return None;
    }
    let network = value.network()?;
    Some(format!("{}-{}", network.network(), network.broadcast()))
}

fn read_line(line: &str, visit: RuleVisitor<'_>) {
    let Some((_, cells)) = line.split_once(',').filter(|_| !line.starts_with('#')) else { return };
    let text = read::first_cell(cells);
    match address_range_ends(&text) {
        Some((first, last)) => {
            networks_between(first, last).for_each(|network| visit(Rule::Network(network)))
        }
        None => read::value(&text, visit),
    }
}

fn address_range_ends(text: &str) -> Option<(IpAddr, IpAddr)> {
    let (first, last) = text.split_once('-')?;
    Some((first.parse().ok()?, last.parse().ok()?))
}
