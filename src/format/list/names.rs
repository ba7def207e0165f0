//! Holds a list's domain names in one buffer. A string for each would take twice the memory.

#[derive(Debug, Default)]
pub struct Names {
    text: String,
    entries: Vec<NameEntry>,
}

#[derive(Clone, Copy, Debug)]
struct NameEntry {
    start: u32,
    length: u16,
    covers_subdomains: bool,
}

impl NameEntry {
    fn name(self, text: &str) -> &str {
        &text[self.start as usize..][..self.length.into()]
    }
}

impl Names {
    pub fn push(&mut self, name: &str, covers_subdomains: bool) {
        self.entries.push(NameEntry {
            start: self.text.len() as u32,
            length: name.len() as u16,
            covers_subdomains,
        });
        self.text += name;
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Returns each name, and whether its entry also covers its subdomains.
    pub fn iter(&self) -> impl Iterator<Item = (&str, bool)> {
        self.entries.iter().map(|entry| (entry.name(&self.text), entry.covers_subdomains))
    }

    pub fn sort(&mut self) {
        self.entries.sort_unstable_by_key(|entry| (entry.name(&self.text), entry.covers_subdomains));
    }

    /// Returns whether the name's entry covers its subdomains, or `None` if it has no entry. The names must be sorted.
    pub fn find(&self, name: &str) -> Option<bool> {
        let index = self.entries.binary_search_by(|entry| entry.name(&self.text).cmp(name)).ok()?;
        Some(self.entries[index].covers_subdomains)
    }

    /// Removes the names that pass the test, which is given the names as they were before.
    pub fn remove_where(&mut self, test: impl Fn(&Self, &str) -> bool) {
        let mut is_removed = Vec::from_iter(self.iter().map(|(name, _)| test(self, name))).into_iter();
        self.entries.retain(|_| is_removed.next() != Some(true));
    }
}
