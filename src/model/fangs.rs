//! Making a hostile value unclickable, and undoing that.

use std::borrow::Cow;

use super::any_byte;

/// The text with its names, addresses and URLs in a form that nothing turns into a link.
pub fn defang(text: &str) -> String {
    let word = |word: &str| {
        let is_number = word.trim_matches(|c: char| !c.is_ascii_digit()).parse::<f64>().is_ok()
            && !word.contains(char::is_alphabetic);
        let (inner, end) = word.split_at(word.trim_end_matches(|c: char| !c.is_alphanumeric()).len());
        if is_number {
            word.to_owned()
        } else {
            inner.replace("http://", "hxxp://").replace("https://", "hxxps://").replace('.', "[.]") + end
        }
    };
    text.split_inclusive(char::is_whitespace).map(word).collect()
}

/// Trims a value and undoes the usual ways of making it unclickable.
pub fn refang(text: &str) -> Cow<'_, str> {
    const FANGS: [(&str, &str); 13] = [
        ("[.]", "."),
        ("(.)", "."),
        ("{.}", "."),
        ("[dot]", "."),
        ("(dot)", "."),
        ("[DOT]", "."),
        ("[:]", ":"),
        ("[://]", "://"),
        ("[/]", "/"),
        ("[@]", "@"),
        ("[at]", "@"),
        ("(at)", "@"),
        ("[AT]", "@"),
    ];
    let invisible = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'..='\u{200f}');
    let mut text = Cow::Borrowed(text.trim_matches(invisible));
    if any_byte(&text, |byte| matches!(byte, b'[' | b'(' | b'{')) {
        while let Some((fanged, plain)) = FANGS.iter().find(|(fanged, _)| text.contains(fanged)) {
            text = Cow::Owned(text.replace(fanged, plain));
        }
    }
    for (fanged, plain) in [("hxxp://", "http://"), ("hxxps://", "https://"), ("fxp://", "ftp://")] {
        if text.get(..fanged.len()).is_some_and(|start| start.eq_ignore_ascii_case(fanged)) {
            text = Cow::Owned([plain, &text[fanged.len()..]].concat());
        }
    }
    text
}
