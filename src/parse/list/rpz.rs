//! Reads a response policy zone.

use std::io::BufRead;
use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;

use super::rows::{FeedRow, RowReader};
use crate::parse::lines::Lines;
use crate::parse::{RowError, RowStats};

const RECORD_TYPES: [&str; 7] = ["SOA", "NS", "CNAME", "A", "AAAA", "TXT", "MX"];
/// These triggers match a name server or the client, and not what the client asks for.
const OTHER_TRIGGERS: [&str; 3] = [".rpz-nsdname", ".rpz-nsip", ".rpz-client-ip"];

/// Whether the line can only be from a zone file.
pub fn is_zone_line(line: &str) -> bool {
    line.starts_with("$TTL")
        || line.starts_with("$ORIGIN")
        || Record::parse(line).is_some_and(|record| match record.kind {
            "SOA" => true,
            "CNAME" => matches!(record.data, "." | "*.") || record.data.starts_with("rpz-"),
            _ => false,
        })
}

struct Record<'a> {
    /// This is `None` if the record has the owner of the record before it.
    owner: Option<&'a str>,
    kind: &'static str,
    data: &'a str,
}

impl<'a> Record<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let is_ttl_or_class =
            |word: &&str| word.starts_with(|c: char| c.is_ascii_digit()) || word.eq_ignore_ascii_case("IN");
        let record_type = |word: &str| RECORD_TYPES.into_iter().find(|kind| word.eq_ignore_ascii_case(kind));
        let mut words = line.split_whitespace().peekable();
        // An indented word with a dot in it is an owner all the same.
        let owner = words.next_if(|word| !line.starts_with(char::is_whitespace) || word.contains('.'));
        let mut words = words.skip_while(is_ttl_or_class);
        Some(Self { owner, kind: record_type(words.next()?)?, data: words.next()? })
    }
}

/// What the lines so far say about the names in the next. Each name is in lower case, without its last dot.
#[derive(Default)]
struct Zone {
    origin: String,
    /// The zone's own name, which is no part of a trigger.
    apex: Option<String>,
    owner: String,
}

pub fn read(lines: &mut Lines<impl BufRead>, reader: &mut RowReader<'_>, stats: &mut RowStats) -> Result<()> {
    let mut zone = Zone::default();
    let mut is_in_parentheses = false;
    let mut text = String::new();
    while lines.read(&mut text)? {
        let line = text.split(';').next().unwrap_or_default().trim_end();
        let continues_record = is_in_parentheses;
        is_in_parentheses = (is_in_parentheses || line.contains('(')) && !line.contains(')');
        if continues_record || line.trim().is_empty() || line.trim_start().starts_with('#') {
            continue;
        }
        if let Some(row) = zone.read_line(line).transpose() {
            reader.read(row, None, stats, || format!("line {}: {line}", lines.number))?;
        }
    }
    anyhow::ensure!(!is_in_parentheses, "it opens a parenthesis that it does not close");
    Ok(())
}

impl Zone {
    fn read_line(&mut self, line: &str) -> Result<Option<FeedRow<'static>>, RowError> {
        if let Some(origin) = line.trim_start().strip_prefix("$ORIGIN") {
            self.origin = self.full_name(origin.trim());
            return Ok(None);
        }
        if line.trim_start().starts_with("$TTL") {
            return Ok(None);
        }
        let record = Record::parse(line).ok_or(RowError::Invalid("not a record of a zone"))?;
        if let Some(owner) = record.owner {
            self.owner = self.full_name(owner);
        }
        if record.kind == "SOA" {
            self.apex = Some(self.owner.clone());
        }
        let apex = self.apex.as_ref().unwrap_or(&self.origin);
        if self.owner == *apex || !matches!(record.kind, "CNAME" | "A" | "AAAA") {
            return Ok(None);
        }
        let trigger = self.owner.strip_suffix(&format!(".{apex}")).unwrap_or(&self.owner);
        let target = record.data.trim_end_matches('.').to_ascii_lowercase();
        // The older way to write an exception is a CNAME to the name itself.
        let is_exception = target == "rpz-passthru" || target == trigger;
        if target == "rpz-tcp-only" || is_exception && trigger.starts_with("*.") {
            return Err(RowError::Ignored("an RPZ rule that blocks nothing"));
        }
        if OTHER_TRIGGERS.iter().any(|suffix| trigger.ends_with(suffix)) {
            return Err(RowError::Ignored("an RPZ rule for a name server or a client"));
        }
        let value = match trigger.strip_suffix(".rpz-ip") {
            Some(labels) => network(labels).ok_or(RowError::Invalid("not a range of addresses"))?.to_string(),
            None => trigger.into(),
        };
        Ok(Some(FeedRow { cells: vec![value.into()], is_exception, ..FeedRow::default() }))
    }

    fn full_name(&self, name: &str) -> String {
        let name = name.to_ascii_lowercase();
        match name.strip_suffix('.') {
            Some(absolute) => absolute.into(),
            None if name == "@" => self.origin.clone(),
            None if self.origin.is_empty() => name,
            None => format!("{name}.{}", self.origin),
        }
    }
}

/// Reads a prefix length and the parts of an address in reverse order. In IPv6, `zz` stands for `::`.
fn network(labels: &str) -> Option<IpNet> {
    let (prefix_length, reversed) = labels.split_once('.')?;
    let parts: Vec<&str> = reversed.rsplit('.').collect();
    let as_ipv6 = || parts.join(":").replace(":zz", "zz").replace("zz:", "zz").replace("zz", "::").parse();
    let address: IpAddr = parts.join(".").parse().or_else(|_| as_ipv6()).ok()?;
    IpNet::new(address, prefix_length.parse().ok()?).ok()
}
