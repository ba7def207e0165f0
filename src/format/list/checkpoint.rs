//! A Check Point custom intelligence feed. One empty field stops the whole file from loading.

use super::{BASIC, Format, List, Options, Output};
use crate::format::{csv_row, is_formula, one_line, shorten};
use crate::model::IndicatorType::{Domain, Ipv4, Md5, Sha1, Sha256, Url};
use crate::sys::sha256;

pub static FORMAT: Format = Format {
    name: "checkpoint",
    types: &[Ipv4, Domain, Url, Md5, Sha1, Sha256],
    detailed: true,
    most_entries: Some(2_000_000),
    cost: |value, _| usize::from(!is_formula(&value.value)),
    render,
    ..BASIC
};

fn render(list: &List, _: &Options, output: &mut Output) {
    output.line("#UNIQ-NAME,VALUE,TYPE,CONFIDENCE,SEVERITY,PRODUCT,COMMENT");
    for (value, entry) in &list.items {
        let range = value
            .network()
            .filter(|_| value.value.contains('/'))
            .map(|net| format!("{}-{}", net.network(), net.broadcast()));
        let (kind, product) = match value.kind {
            Ipv4 if range.is_some() => ("IP Range", "AB"),
            Ipv4 => ("IP", "AB"),
            Domain => ("Domain", "AV"),
            Url => ("URL", "AV"),
            Md5 => ("MD5", "AV"),
            Sha1 => ("SHA1", "AV"),
            _ => ("SHA256", "AV"),
        };
        let name = format!("ioc-{:.20}", sha256(value.key().as_bytes()));
        let grade =
            entry.record.indicator().and_then(|indicator| indicator.confidence).map_or("low", Into::into);
        let comment =
            one_line(entry.record.description().unwrap_or_default()).replace([',', ';', '"', '#'], " ");
        let comment =
            Some(shorten(comment.trim(), 200)).filter(|comment| !comment.is_empty()).unwrap_or("iocsync");
        output.line(csv_row([
            &name,
            range.as_ref().unwrap_or(&value.value),
            kind,
            grade,
            grade,
            product,
            comment,
        ]));
    }
}
