//! The TRAFFIC and THREAT logs of PAN-OS. Their later columns name our own lists, so only fixed columns are read.

use super::{Facts, Finder, Format, Stamp, is_blocking_action, starts_like};

// These are positions from 0.
const TYPE: usize = 3;
const SUBTYPE: usize = 4;
const TIME: usize = 6;
const ORIGIN: usize = 7;
const DESTINATION: usize = 8;
const ACTION: usize = 30;
const URL_OR_FILE: usize = 31;
const FILE_DIGEST: usize = 43;

pub fn parse(text: &str, finder: &mut Finder<'_>) -> Option<Format> {
    let after_first = text.trim_start_matches(|c: char| c.is_ascii_digit());
    if !starts_like(after_first, ",9999/99/99 ") {
        return None;
    }
    let mut is_quoted = false;
    let cells = text.split(|c| {
        is_quoted ^= c == '"';
        c == ',' && !is_quoted
    });
    let cells: Vec<&str> = cells.take(FILE_DIGEST + 1).map(|cell| cell.trim_matches('"')).collect();
    let cell = |position| cells.get(position).copied().unwrap_or_default();
    if !matches!(cell(TYPE), "TRAFFIC" | "THREAT") {
        return None;
    }
    let facts = Facts {
        client: cell(ORIGIN),
        time: Stamp::Local { text: cell(TIME), format: "%Y/%m/%d %H:%M:%S" },
        blocked: is_blocking_action(cell(ACTION)),
        ..Facts::default()
    };
    if cell(TYPE) == "THREAT" {
        // A file's name, such as `invoice.zip`, is not a host.
        if matches!(cell(SUBTYPE), "url" | "spyware") || cell(URL_OR_FILE).contains('/') {
            finder.url(cell(URL_OR_FILE), &facts);
        }
        finder.hash(cell(FILE_DIGEST), &facts);
    }
    finder.connection(cell(ORIGIN), cell(DESTINATION), &facts);
    Some(Format::PanOs)
}
