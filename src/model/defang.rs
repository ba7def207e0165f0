//! Defangs and refangs values. A defanged value, such as `hxxp://bad[.]example`, cannot be clicked by accident.

use std::borrow::Cow;
use std::net::Ipv4Addr;

use super::{any_byte, has_real_suffix};

/// Each pair is a defanged spelling and the text that it stands for.
const DEFANGED_SEPARATORS: [(&str, &str); 13] = [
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
const DEFANGED_SCHEMES: [(&str, &str); 3] =
    [("hxxp://", "http://"), ("hxxps://", "https://"), ("fxp://", "ftp://")];

/// Rewrites the names, addresses and URLs in a text so that no program turns them into links.
pub fn defang(text: &str) -> String {
    text.split_inclusive(char::is_whitespace).map(defang_word).collect()
}

/// Defangs one word, unless it could be no link, as `9.0.99` and `S.p.A` could not. Punctuation at its end stays.
fn defang_word(word: &str) -> String {
    let is_host = |run: &str| {
        let run = run.trim_matches(['.', '-']);
        run.parse::<Ipv4Addr>().is_ok() || has_real_suffix(&run.to_lowercase())
    };
    let mut runs = word.split(|c: char| !c.is_alphanumeric() && !matches!(c, '.' | '-'));
    if !(word.contains("://") || word.contains("www.") || runs.any(is_host)) {
        return word.to_owned();
    }
    let body = word.trim_end_matches(|c: char| !c.is_alphanumeric());
    let punctuation = &word[body.len()..];
    body.replace("http://", "hxxp://").replace("https://", "hxxps://").replace('.', "[.]") + punctuation
}

/// Trims a value and undoes the common ways of defanging it.
pub fn refang(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text.trim_matches(is_invisible));
    // Few values have a bracket, so this test skips most of the searching.
    if any_byte(&text, |byte| matches!(byte, b'[' | b'(' | b'{')) {
        // One replacement can reveal another, as in `[[.]]`.
        while let Some((defanged, plain)) =
            DEFANGED_SEPARATORS.iter().find(|(defanged, _)| text.contains(defanged))
        {
            text = Cow::Owned(text.replace(defanged, plain));
        }
    }
    for (defanged, plain) in DEFANGED_SCHEMES {
        if text.get(..defanged.len()).is_some_and(|start| start.eq_ignore_ascii_case(defanged)) {
            text = Cow::Owned([plain, &text[defanged.len()..]].concat());
        }
    }
    text
}

/// Returns whether the character is whitespace, a byte order mark, a zero-width character or a direction mark.
fn is_invisible(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{feff}' | '\u{200b}'..='\u{200f}')
}

#[cfg(test)]
#[test]
fn only_what_could_be_a_link_is_defanged() {
    let plain = "Nordic Freight S.p.A runs Node.js 120.0.6099.109, e.g. 7.4.2F.";
    assert_eq!(defang(plain), plain);
    assert_eq!(
        defang("(BAD.com), 192.0.2.1:80 http://a.corp/ me@b.example."),
        "(BAD[.]com), 192[.]0[.]2[.]1:80 hxxp://a[.]corp/ me@b[.]example."
    );
}
