//! Reads a product's name, so that two spellings of it can be compared.

use super::vendor_key;
use super::vocabulary::EDITION_WORDS;
use crate::model::watchlist::words::{MAX_NAME_WORDS, words};

/// A product's name, split into its words and its release number.
#[derive(Clone, Default)]
pub struct Name {
    /// The words without numbers and editions.
    pub words: Vec<String>,
    /// The words up to the release number.
    pub phrase: Vec<String>,
    /// A number that is part of the name, such as 2019 in `Windows Server 2019`.
    pub number: Option<String>,
    pub is_server: bool,
}

impl Name {
    pub fn parse(text: &str) -> Self {
        let is_version =
            |word: &str| word.contains('.') && word.trim_start_matches('v').starts_with(char::is_numeric);
        let without_versions = Vec::from_iter(text.split(' ').filter(|word| !is_version(word))).join(" ");
        let mut name = Self::default();
        for mut word in words(&without_versions).into_iter().take(MAX_NAME_WORDS) {
            let mut number_start = word.find(char::is_numeric).unwrap_or(word.len());
            // A lone digit between letters is part of the word, or `log4j2` would match `log4net`.
            if number_start > 0 && word[number_start..].chars().nth(1).is_some_and(char::is_alphabetic) {
                word.truncate(word.trim_end_matches(char::is_numeric).len());
                number_start = word.len();
            }
            let (letters, rest) = word.split_at(number_start);
            if name.number.is_none() && (name.words.is_empty() || !letters.is_empty()) {
                name.phrase.push(word.clone());
            }
            if rest.is_empty() || name.words.is_empty() && letters.len() < 2 {
                name.words.push(word);
            } else if name.number.is_none() {
                name.words.extend((letters.len() > 1).then(|| letters.into()));
                name.number = Some(rest.chars().take_while(|c| c.is_numeric()).collect());
            }
        }
        // NVD has `junos` for `Junos OS`, but `chrome_os` is not `chrome`.
        if matches!(&name.words[..], [.., system, last] if system.ends_with("os") && last == "os") {
            name.words.pop();
        }
        name.is_server = name.words.iter().any(|word| word == "server");
        while name.words.len() > 1
            && name.words.pop_if(|word| EDITION_WORDS.contains(&word.as_str())).is_some()
        {}
        name
    }

    /// Returns the name as it is, and without the vendor if it begins with that.
    pub fn spellings(text: &str, is_vendor: impl Fn(&str) -> bool) -> Vec<Self> {
        let pieces = Vec::from_iter(text.split([' ', '_']).take(MAX_NAME_WORDS));
        let vendor_words =
            (1..pieces.len()).find(|count| is_vendor(&vendor_key(&pieces[..*count].join(" "))));
        let without_vendor = vendor_words.map(|count| Self::parse(&pieces[count..].join(" ")));
        std::iter::once(Self::parse(text))
            .chain(without_vendor)
            .filter(|name| !name.words.is_empty())
            .collect()
    }

    /// Returns the words that a description would have. It leaves the edition out, but `Windows Server` is not `Windows`.
    pub fn described(&self) -> &[String] {
        let is_needed = |word: &String| word == "server" || !EDITION_WORDS.contains(&word.as_str());
        self.phrase.iter().rposition(is_needed).map_or(&self.phrase, |last| &self.phrase[..=last])
    }

    /// Returns a text such as `sma1000`, if the name has a number that is too long for a version and is no year.
    pub fn model(&self) -> Option<String> {
        let is_year = |number: &str| number.len() == 4 && number.starts_with("20");
        let number = self.number.as_ref().filter(|number| number.len() >= 3 && !is_year(number))?;
        Some(self.words.concat() + number)
    }

    /// Whether this is a numbered product that is not a server, such as `Windows 10`.
    pub fn is_numbered_line(&self) -> bool {
        !self.is_server && self.number.is_some()
    }

    /// `Windows Server` matches `windows_server_2019`, but not `windows_10`. Two different release numbers never match.
    pub fn covers_release(&self, affected: &Self) -> bool {
        let has_other_number =
            self.number.as_ref().zip(affected.number.as_ref()).is_some_and(|(ours, its)| ours != its);
        let is_other_line = self.is_server && affected.is_numbered_line();
        !has_other_number && !is_other_line
    }
}
