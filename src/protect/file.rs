//! Parses a user's protection file. Any unreadable line is an error, because skipping the line would silently block a
//! value that the user wants protected.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::rule::{Entry, MAX_QUOTED_CHARS, NOT_AN_ENTRY, Rule};
use super::rule_set::{RuleSet, RuleSetBuilder};
use super::warninglist;
use crate::model::Observable;
use crate::parse::Ioc;
use crate::parse::list::{self, Format, Line, Options};
use crate::sys::text::{ensure_is_text, is_undecodable, printable, undecodable};

pub(super) const ENCODING_KEY: &str = "protect.encoding";

/// Parses the `text` of the file at `path`, which only messages and reasons use.
pub fn parse_file(path: &Path, text: &str) -> Result<RuleSet> {
    ensure_is_text(text, ENCODING_KEY).with_context(|| path.display().to_string())?;
    let mut rules = RuleSetBuilder::default();
    let listed_in = format!("listed in {}", path.file_name().unwrap_or_default().display());
    if let Some(values) = vendor_ranges(text).with_context(|| path.display().to_string())? {
        return Ok(published_rules(values, &listed_in));
    }
    if text.trim_start().starts_with('{') {
        warninglist::add_to(&mut rules, text, &listed_in).with_context(|| path.display().to_string())?;
        return Ok(rules.finish());
    }
    let mut invalid_line = None;
    let result = list::each_line(text, |number, line| {
        let reason = match line.note {
            Some(note) if !note.is_empty() => format!("{listed_in}: {note}"),
            _ => listed_in.clone(),
        };
        let entries = entries_on_line(&line).inspect_err(|_| invalid_line = Some(number))?;
        for entry in entries {
            rules.add(entry, &reason);
        }
        anyhow::Ok(())
    });
    result.with_context(|| match invalid_line {
        Some(number) => format!("{}:{number}", path.display()),
        None => path.display().to_string(),
    })?;
    Ok(rules.finish())
}

/// Returns `None` unless the text is the JSON in which a cloud vendor publishes its ranges.
fn vendor_ranges(text: &str) -> Result<Option<Vec<Observable>>> {
    let open = || Ok(Box::new(text.as_bytes()) as Box<dyn std::io::Read>);
    if !list::is_range_file(&open) {
        return Ok(None);
    }
    let mut rows: Vec<Ioc> = Vec::new();
    let options = Options { format: Some(Format::Ranges), ..Options::default() };
    if let Some(row) = list::read(&open, &options, &mut rows)?.rows.undecodable_sample_mut() {
        bail!("{}: {}", row.sample, undecodable(ENCODING_KEY));
    }
    Ok(Some(rows.into_iter().filter_map(|row| row.value).collect()))
}

/// Makes rules of the values that someone else publishes.
pub fn published_rules(values: impl IntoIterator<Item = Observable>, reason: &str) -> RuleSet {
    let mut rules = RuleSetBuilder::default();
    for value in values {
        // Anyone can rent a name beneath a platform's suffix, so only the suffix itself is protected.
        let is_suffix = super::is_public_suffix(&value.value);
        let entry = Entry::from(value);
        rules.add(if is_suffix { entry.without_subdomains() } else { entry }, reason);
    }
    rules.finish()
}

/// Reads the entries on one line. A value cell must be valid, but any other cell may be a remark.
fn entries_on_line(line: &Line<'_>) -> Result<Vec<Entry>> {
    ensure!(!line.values.is_empty(), "the row has no value");
    let further_values =
        line.other_cells.iter().filter(|cell| is_undecodable(cell) && list::begins_like_a_value(cell));
    if let Some(cell) = line.values.iter().chain(further_values).find(|cell| is_undecodable(cell)) {
        bail!("in `{}`, {}", printable(cell, MAX_QUOTED_CHARS), undecodable(ENCODING_KEY));
    }
    let mut entries = Vec::new();
    let words = line.values.iter().chain(&line.other_cells).flat_map(|cell| cell.split_whitespace());
    if let Some(message) = words.into_iter().find_map(super::mistyped_range) {
        anyhow::bail!(message);
    }
    for cell in &line.values {
        let in_cell = entries_in_cell(cell).with_context(|| {
            format!("`{}` is {NOT_AN_ENTRY}; a remark needs a # before it", printable(cell, MAX_QUOTED_CHARS))
        })?;
        entries.extend(in_cell);
    }
    for cell in &line.other_cells {
        if let Some(in_cell) = entries_in_cell(cell) {
            entries.extend(in_cell);
        }
    }
    // `192.0.2.0,/24` and `192.0.2.0 255.255.255.0` would protect one address, not the range that was meant.
    let has_prefix_cell = line.other_cells.iter().any(|cell| cell.starts_with('/'));
    let has_netmask = entries.iter().skip(1).flat_map(|entry| &entry.rules).any(is_netmask);
    ensure!(!has_prefix_cell && !has_netmask, "write a range as CIDR, such as 192.0.2.0/24");
    Ok(entries)
}

/// Reads a cell as one entry, or else as several entries with spaces between them.
fn entries_in_cell(cell: &str) -> Option<Vec<Entry>> {
    match Entry::parse(cell) {
        Some(entry) => Some(vec![entry]),
        None => cell.split_whitespace().map(Entry::parse).collect(),
    }
}

fn is_netmask(rule: &Rule) -> bool {
    matches!(rule, Rule::Network(network) if network.addr().to_string().starts_with("255."))
}
