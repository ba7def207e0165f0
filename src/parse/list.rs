//! A list of indicators from anywhere: text, a hosts file, CSV, JSON, JSON Lines or a STIX bundle, told apart by content.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, ensure};

use super::{Envelope, Ioc, Row, RowError, ioc, read_rows};
use crate::model::{Family, Listing, Observable, RowStatus, Time};
use crate::parse::lines::{self, Line};
use crate::sys::text;

const MAX_LINE_BYTES: u64 = 4 << 20;
const ROW_ARRAYS: [&str; 7] = ["iocs", "indicators", "objects", "data", "values", "items", ""];

pub type Visitor<'a> = &'a mut dyn FnMut(Ioc) -> Result<Option<RowError>>;

pub fn read_list(bytes: impl Read, now: Time, visit: Visitor<'_>) -> Result<Envelope> {
    let (mut decoded, mut start) = (text::decoder(bytes)?, Vec::new());
    decoded.by_ref().take(64 << 10).read_to_end(&mut start)?;
    let opening = String::from_utf8_lossy(&start).trim_start().to_owned();
    ensure!(!opening.starts_with('<'), "it is HTML or XML, not a list");
    ensure!(
        !opening.contains('\0'),
        "it is not text; if it is compressed or a workbook, save it as text or CSV"
    );
    let text = BufReader::new(start.as_slice().chain(decoded));

    let first_line = serde_json::from_str::<Row<'_>>(opening.lines().next().unwrap_or_default());
    let is_array =
        opening.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with(['{', '"', ']']));
    let mut expires = false;
    let mut visit_row = |row: Row<'_>| {
        iocs_of(row, now, &mut expires).into_iter().try_fold(None, |flaw, ioc| Ok(flaw.or(visit(ioc)?)))
    };
    let envelope = if first_line.is_ok_and(|row| !ROW_ARRAYS.iter().any(|name| row.has(name))) {
        json_lines(text, &mut visit_row)?
    } else if is_array || opening.starts_with('{') {
        read_rows(text, &ROW_ARRAYS, visit_row)?
    } else {
        plain_lines(text, &opening, visit)?
    };
    Ok(Envelope { expires, ..envelope })
}

fn json_lines(
    mut text: impl BufRead,
    visit: &mut dyn FnMut(Row<'_>) -> Result<Option<RowError>>,
) -> Result<Envelope> {
    let (mut envelope, mut line) = (Envelope::default(), String::new());
    while let read @ 1.. = text.by_ref().take(MAX_LINE_BYTES).read_line(&mut line)? as u64 {
        ensure!(read < MAX_LINE_BYTES, "one of its lines is longer than 4 MiB");
        if !line.trim().is_empty() {
            let flaw = serde_json::from_str(&line)
                .map_or(Ok(Some(RowError::Invalid("not a JSON object"))), &mut *visit)?;
            envelope.rows.count(flaw, || line.clone());
        }
        line.clear();
    }
    envelope.rows.verify(None).map(|()| envelope)
}

fn plain_lines(text: impl BufRead, opening: &str, visit: Visitor<'_>) -> Result<Envelope> {
    let mut envelope = Envelope::default();
    lines::each_line(text, |line| {
        let flaw = iocs_on(&line).into_iter().try_fold(None, |flaw, ioc| anyhow::Ok(flaw.or(visit(ioc)?)))?;
        envelope.rows.count(flaw, || format!("line {}: {}", line.number, line.values.join(" ")));
        anyhow::Ok(())
    })?;
    // The service's own text feeds say how long they are, which shows when one is cut short.
    let announced =
        opening.lines().take(10).find_map(|line| line.strip_prefix("# Count: ")?.trim().parse().ok());
    envelope.rows.verify(announced).map(|()| envelope)
}

fn iocs_on(line: &Line<'_>) -> Vec<Ioc> {
    let column = |names: &[&str]| {
        line.columns
            .iter()
            .find(|(name, cell)| names.contains(name) && !cell.is_empty())
            .map(|(_, cell)| *cell)
    };
    let split = |cell: &str, part: fn(&str) -> &str| -> Vec<String> {
        cell.split('|')
            .map(|item| part(item.trim()).to_owned())
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect()
    };
    let listing = Listing {
        reason: line.note.filter(|note| !note.is_empty()).map(Into::into),
        first_seen: column(&["first_seen"]).and_then(|time| time.parse().ok()),
        last_seen: column(&["last_seen"]).and_then(|time| time.parse().ok()),
        source_count: column(&["source_count"]).and_then(|count| count.parse().ok()),
        tags: column(&["tags"]).map(|tags| split(tags, |tag| tag)),
        publishers: column(&["sources"])
            .map(|sources| split(sources, |source| source.rsplit_once(':').map_or(source, |(name, _)| name))),
        ..Listing::default()
    };
    // Without a header, only a line's first value counts: a second may be whoever reported it.
    let cells = match line.others.iter().find(|cell| Observable::detect(cell).is_some()) {
        Some(cell)
            if line
                .values
                .iter()
                .all(|first| Family::from_label(first).is_some() || first.parse::<u64>().is_ok()) =>
        {
            vec![*cell]
        }
        _ if line.values.is_empty() => vec![""],
        _ => line.values.clone(),
    };
    let texts = cells.into_iter().flat_map(|cell| match lines::address_range(cell) {
        Some(networks) => networks.iter().map(ToString::to_string).collect(),
        // In `192.0.2.0 /24` the first word is not the whole value.
        None => vec![
            cell.split_once(char::is_whitespace)
                .filter(|(_, rest)| !rest.trim_start().starts_with(['/', '.']))
                .map_or(cell, |(word, _)| word)
                .to_owned(),
        ],
    });
    share(&listing, texts.collect(), |text, listing| {
        detected(column(&["type"]), text, column(&["confidence"]), listing)
    })
}

/// Gives each of a row's values a copy of its listing, unless that would make a small row huge.
fn share(listing: &Listing, values: Vec<String>, read: impl Fn(&str, Listing) -> Ioc) -> Vec<Ioc> {
    let too_large = values.len() > 1 && listing.size_for(values.len()) as u64 > MAX_LINE_BYTES;
    let unreadable = |text: &str| Ioc {
        value: Observable::detect(text),
        verdict: RowStatus::Unreadable,
        flaw: Some(RowError::Invalid("over 4 MiB, counted once for each of its values")),
    };
    values.iter().map(|text| if too_large { unreadable(text) } else { read(text, listing.clone()) }).collect()
}

/// People label types in many ways, so a label counts only where it fits its value.
fn detected(label: Option<&str>, text: &str, grade: Option<&str>, listing: Listing) -> Ioc {
    let fits = |label: &&str| {
        Family::from_label(label).is_some_and(|family| Observable::parse(family, text).is_ok())
    };
    Ioc::new(label.filter(fits), text.trim_start_matches("*."), grade, listing)
}

fn iocs_of(mut row: Row<'_>, now: Time, expires: &mut bool) -> Vec<Ioc> {
    if !row.has("spec_version") && !row.has("created") || row.has("value") && !row.has("id") {
        return vec![plain_row(row)];
    }
    let Some(pattern) = row.string("pattern") else {
        // A bundle's other objects, its bare observables among them, are no indicators.
        return if row.text("id").is_some_and(|id| id.contains("--")) {
            Vec::new()
        } else {
            vec![plain_row(row)]
        };
    };
    let until = row.time("valid_until");
    *expires |= until > Some(now);
    let withdrawn = row.take("revoked") == Some(true) || until.is_some_and(|until| until <= now);
    let grade = match row.number::<u8>("confidence") {
        _ if withdrawn => Some("false_positive"),
        confidence => confidence.map(|confidence| {
            if confidence >= 70 {
                "high"
            } else if confidence >= 30 {
                "medium"
            } else {
                "low"
            }
        }),
    };
    let listing = Listing {
        reason: row.first_of(&["description", "name"]),
        tags: row.names("labels", |_| None),
        ..Listing::default()
    };
    match pattern_values(&pattern) {
        Some(values) => share(&listing, values, |value, listing| Ioc::new(None, value, grade, listing)),
        None => vec![Ioc { value: None, verdict: RowStatus::Unreadable, flaw: Some(RowError::UnknownType) }],
    }
}

fn plain_row(mut row: Row<'_>) -> Ioc {
    let value = row
        .first_of(&["value", "indicator", "ioc", "ip", "domain", "url", "hash", "address"])
        .unwrap_or_default();
    let (label, grade, listing) = ioc::describe(row);
    detected(label.as_deref(), &value, grade.as_deref(), listing)
}

/// The values of a pattern that is equalities joined by OR. Anything more exact would block more than it says.
fn pattern_values(pattern: &str) -> Option<Vec<String>> {
    static COMPARISON: std::sync::LazyLock<Option<regex_lite::Regex>> = std::sync::LazyLock::new(|| {
        let subject = r"(?:(?:ipv4-addr|ipv6-addr|domain-name|url|email-addr|x-cryptocurrency-wallet):value|file:hashes\.'?(?i:MD5|SHA-?(?:1|256|512))'?)";
        regex_lite::Regex::new(&format!(r"{subject}\s*=\s*'((?:[^'\\]|\\.)*)'")).ok()
    });
    let comparison = COMPARISON.as_ref()?;
    let only_alternatives =
        comparison.replace_all(pattern, "").replace("OR", "").chars().all(|c| "[]() ".contains(c));
    let values = comparison
        .captures_iter(pattern)
        .map(|found| found[1].replace(r"\\", "\0").replace('\\', "").replace('\0', r"\"));
    Some(values.collect::<Vec<_>>()).filter(|values| only_alternatives && !values.is_empty())
}
