//! Records and events to bytes. Nothing here does I/O, and no text from a feed ever becomes syntax.

pub mod event;
#[cfg(test)]
mod golden;
pub mod list;
pub mod stix;

use std::borrow::Cow;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The text on one line, with a space for each control character.
pub fn one_line(text: &str) -> Cow<'_, str> {
    let breaks = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    if text.contains(breaks) { text.replace(breaks, " ").into() } else { text.into() }
}

/// At most `characters` of the text.
pub fn shorten(text: &str, characters: usize) -> &str {
    text.char_indices().nth(characters).map_or(text, |(end, _)| &text[..end])
}

/// The text with a backslash before each backslash, and before each of `specials`.
pub fn backslashed(text: &str, specials: &str) -> String {
    text.chars()
        .flat_map(|c| (c == '\\' || specials.contains(c)).then_some('\\').into_iter().chain([c]))
        .collect()
}

/// One CSV row without its line ending. A cell that a spreadsheet would run as a formula gets an apostrophe.
pub fn csv_row<'a>(cells: impl IntoIterator<Item = &'a str>) -> String {
    let cell = |text: &str| {
        let text = one_line(text);
        let guard = if is_formula(&text) { "'" } else { "" };
        // Some locales split on semicolons, which would start a new cell.
        if text.contains([',', '"', ';']) {
            format!("\"{guard}{}\"", text.replace('"', "\"\""))
        } else {
            format!("{guard}{text}")
        }
    };
    cells.into_iter().map(cell).collect::<Vec<_>>().join(",")
}

pub fn is_formula(text: &str) -> bool {
    text.trim_start().starts_with(['=', '+', '-', '@'])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(500))]

        #[test]
        fn backslashed_text_reads_back_and_cannot_end_its_quotes(text in r#"[\\"'\]aé]{0,12}"#, specials in r#"'|"\]"#) {
            let escaped = backslashed(&text, &specials);
            let (mut read, mut chars) = (String::new(), escaped.chars());
            while let Some(c) = chars.next() {
                prop_assert!(!specials.contains(c));
                read.push(if c == '\\' { chars.next().unwrap() } else { c });
            }
            prop_assert_eq!(read, text);
        }

        #[test]
        fn csv_cells_read_back_and_are_never_formulas(cells in prop::collection::vec("[-=+@\",;' \t\r\naé]{0,8}", 2..5)) {
            let row = csv_row(cells.iter().map(String::as_str));
            let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(row.as_bytes());
            let rows: Vec<_> = reader.records().map(Result::unwrap).collect();
            prop_assert_eq!((rows.len(), rows[0].len()), (1, cells.len()));
            for (read, written) in rows[0].iter().zip(&cells) {
                prop_assert!(!is_formula(read));
                let written = one_line(written);
                prop_assert_eq!(if is_formula(&written) { &read[1..] } else { read }, written);
            }
        }
    }
}
