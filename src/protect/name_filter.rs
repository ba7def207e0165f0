//! A Bloom filter of names. Nearly every name in a feed is unprotected, and this says so without a search.

use xxhash_rust::xxh3::xxh3_64;

/// With two bits set for each name, about one other name in 200 passes.
const BITS_PER_NAME: usize = 24;

#[derive(Default)]
pub struct NameFilter(Vec<u64>);

impl NameFilter {
    pub fn new<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Self {
        let mut filter = Self(vec![0; (names.clone().count() * BITS_PER_NAME).div_ceil(64)]);
        for name in names {
            let (word, bits) = filter.place_of(name);
            filter.0[word] |= bits;
        }
        filter
    }

    pub fn may_have(&self, name: &str) -> bool {
        !self.0.is_empty() && {
            let (word, bits) = self.place_of(name);
            self.0[word] & bits == bits
        }
    }

    /// Both bits are in one word, so a test reads memory once.
    fn place_of(&self, name: &str) -> (usize, u64) {
        let hash = xxh3_64(name.as_bytes());
        ((((hash >> 32) * self.0.len() as u64) >> 32) as usize, 1 << (hash % 64) | 1 << (hash / 64 % 64))
    }
}
