//! Holds a list's values in one buffer. A string for each would take twice the memory.

/// Texts of up to 64 KiB, each with a small tag.
#[derive(Debug)]
pub struct Texts<Tag> {
    buffer: String,
    entries: Vec<Entry<Tag>>,
}

/// Domain names, each with whether its entry also covers its subdomains.
pub type Names = Texts<bool>;

#[derive(Clone, Copy, Debug)]
struct Entry<Tag> {
    start: u32,
    length: u16,
    tag: Tag,
}

impl<Tag> Entry<Tag> {
    fn text<'a>(&self, buffer: &'a str) -> &'a str {
        &buffer[self.start as usize..][..self.length.into()]
    }
}

impl<Tag> Default for Texts<Tag> {
    fn default() -> Self {
        Self { buffer: String::new(), entries: Vec::new() }
    }
}

impl<Tag: Copy + Ord> Texts<Tag> {
    pub fn push(&mut self, text: &str, tag: Tag) {
        self.entries.push(Entry { start: self.buffer.len() as u32, length: text.len() as u16, tag });
        self.buffer += text;
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Tag)> {
        self.entries.iter().map(|entry| (entry.text(&self.buffer), entry.tag))
    }

    pub fn sort(&mut self) {
        self.entries.sort_unstable_by_key(|entry| (entry.text(&self.buffer), entry.tag));
    }

    /// Sorts by the tag and then by the text, and drops repeats.
    pub fn group_by_tag(&mut self) {
        self.entries.sort_unstable_by_key(|entry| (entry.tag, entry.text(&self.buffer)));
        self.entries.dedup_by_key(|entry| (entry.tag, entry.text(&self.buffer)));
    }

    /// Returns a text's tag, or `None` if it has no entry. Call [`Self::sort`] first.
    pub fn find(&self, text: &str) -> Option<Tag> {
        let index = self.entries.binary_search_by(|entry| entry.text(&self.buffer).cmp(text)).ok()?;
        Some(self.entries[index].tag)
    }

    /// Removes the texts that pass the test, which is given the texts as they were before.
    pub fn remove_where(&mut self, test: impl Fn(&Self, &str) -> bool) {
        let mut is_removed = Vec::from_iter(self.iter().map(|(text, _)| test(self, text))).into_iter();
        self.entries.retain(|_| is_removed.next() != Some(true));
    }
}
