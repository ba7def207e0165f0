//! Finds the products that a CVE's description names.

use std::ops::Range;

use super::vocabulary::COMMON_WORDS;
use super::{Index, Spelling};
use crate::model::watchlist::words::{MAX_NAME_WORDS, runs, words};

const MAX_DESCRIPTION_WORDS: usize = 1000;
/// A description must name the vendor too, if the product's name is shorter than this.
const SHORTEST_DISTINCT_NAME: usize = 5;
/// The vendor must stand within this many words before a product whose name is an everyday word.
const WORDS_BEFORE: usize = 3;

pub struct Description<'a> {
    words: Vec<String>,
    /// Each run of a few words, joined, with its place.
    phrases: Vec<(String, Range<usize>)>,
    /// The keys of the vendors that the CVE has apart from its description.
    vendors: &'a [String],
}

impl<'a> Description<'a> {
    pub fn new(text: &str, vendors: &'a [String]) -> Self {
        let mut words = words(text);
        words.truncate(MAX_DESCRIPTION_WORDS);
        let phrases =
            runs(&words, MAX_NAME_WORDS / 2).map(|run| (words[run.clone()].concat(), run)).collect();
        Self { words, phrases, vendors }
    }

    fn names_vendor(&self, vendor: &String) -> bool {
        self.vendors.contains(vendor) || self.phrases.iter().any(|(phrase, _)| phrase == vendor)
    }

    /// Whether the phrase at this place means the product, and not something else with the same words.
    fn means(&self, spelling: &Spelling, phrase: &str, place: &Range<usize>) -> bool {
        let before = &self.words[place.start.saturating_sub(WORDS_BEFORE)..place.start];
        // A flaw in a program "for macOS" is not macOS's own.
        let is_platform = before.last().is_some_and(|word| word == "for" || word == "on");
        // `Windows Server` is another line of products than `Windows 11`.
        let is_other_line = spelling.name.is_numbered_line()
            && self.words.get(place.end).is_some_and(|word| word == "server");
        if is_platform || is_other_line {
            false
        } else if spelling.name.described().iter().all(|word| COMMON_WORDS.contains(&word.as_str())) {
            spelling.vendors.iter().any(|vendor| before.concat().contains(vendor))
        } else if phrase.len() < SHORTEST_DISTINCT_NAME {
            spelling.vendors.first().is_some_and(|vendor| self.names_vendor(vendor))
        } else {
            true
        }
    }
}

impl Index {
    /// A description may name a series, such as `SMA1000`, where the CPEs name only its models.
    pub(super) fn find_models(&self, description: &Description<'_>) -> Vec<usize> {
        let is_of_vendor = |spelling: &&Spelling| {
            description.vendors.is_empty()
                || spelling.vendors.iter().any(|vendor| description.vendors.contains(vendor))
        };
        let named =
            description.phrases.iter().flat_map(|(phrase, _)| self.spellings_at(self.by_model.get(phrase)));
        named.filter(is_of_vendor).map(|spelling| spelling.position).collect()
    }

    pub(super) fn find_described(&self, description: &Description<'_>) -> Vec<usize> {
        // A flaw in a plugin for WordPress is not WordPress's own.
        let is_about_plugin = description.words.iter().any(|word| word == "plugin" || word == "theme");
        let mut found = Vec::new();
        for (phrase, place) in &description.phrases {
            found.extend(self.by_vendor.get(phrase).into_iter().flatten().filter(|_| !is_about_plugin));
            for spelling in self.spellings_at(self.by_phrase.get(phrase)) {
                let is_host_of_plugin = is_about_plugin && spelling.vendors.contains(phrase);
                if !is_host_of_plugin && description.means(spelling, phrase, place) {
                    found.push(spelling.position);
                }
            }
        }
        found
    }
}
