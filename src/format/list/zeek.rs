//! Renders a list as an input file for Zeek's Intelligence Framework.
//!
//! Zeek keeps an item whose line has left the file. `packaging/iocsync.zeek` removes such items.

use super::{DEFAULTS, Format, List, Output, RuleVisitor, read, without_keys};
use crate::format::one_line;
use crate::model::IndicatorType::{Domain, Email, Ipv4, Ipv6, Md5, Sha1, Sha256, Url};

pub static FORMAT: Format = Format {
    name: "zeek",
    types: &[Ipv4, Ipv6, Domain, Url, Email, Md5, Sha1, Sha256],
    detailed: true,
    matches_requests: true,
    // Zeek does not read a line that begins with `#` as data.
    entry_count: |value| usize::from(!value.without_scheme().starts_with('#')),
    renderer: |_| without_keys(render),
    read: read_line,
    ..DEFAULTS
};

fn render(list: &List, output: &mut Output) {
    output.line("#fields\tindicator\tindicator_type\tmeta.source\tmeta.desc");
    for (value, entry) in &list.items {
        let intel_type = match value.kind {
            Ipv4 | Ipv6 if value.value.contains('/') => "SUBNET",
            Ipv4 | Ipv6 => "ADDR",
            Domain => "DOMAIN",
            Url => "URL",
            Email => "EMAIL",
            _ => "FILE_HASH",
        };
        let description = escape_field(entry.record.description().unwrap_or_default());
        output.line(format_args!(
            "{}\tIntel::{intel_type}\t{}\t{description}",
            escape_field(value.without_scheme()),
            entry.sources.join("+")
        ));
    }
}

/// Escapes one field. Zeek reads `\xNN` as a byte, and `-` as an unset field.
fn escape_field(text: &str) -> String {
    match one_line(text).trim() {
        "" => "-".into(),
        text => text.replace('\\', r"\x5c"),
    }
}

fn read_line(line: &str, visit: RuleVisitor<'_>) {
    if let Some((indicator, _)) = line.split_once('\t').filter(|_| !line.starts_with('#')) {
        read::value(&indicator.replace(r"\x5c", "\\"), visit);
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(500))]

    #[test]
    fn a_field_reads_back_and_stays_one_field(text in r"a(\\|x5c|x0a|\t|\n|é){0,10}a") {
        let escaped = escape_field(&text);
        proptest::prop_assert!(!escaped.replace(r"\x5c", "").contains(['\\', '\t', '\n']));
        proptest::prop_assert_eq!(escaped.replace(r"\x5c", r"\"), one_line(&text));
    }
}
