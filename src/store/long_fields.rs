//! Keeps each long field once. A MISP event may give hundreds of tags, or a page of text, to thousands of values.
//!
//! Such a field is in the table `long_fields`, and wherever it is used there is only a reference: a text that begins
//! with [`MARK`], or a list of that one text.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_128;

use super::column::Packed;
use super::db::Db;

pub const MARK: &str = "\0long:";
const DIGEST_DIGITS: usize = 32;
const MAX_SHORT_BYTES: usize = 400;
/// Each of these selects every column that may have a reference.
const USES: [&str; 4] = [
    "SELECT rows FROM listing_chunks",
    "SELECT rows FROM indicator_chunks",
    "SELECT listing FROM part_rows",
    "SELECT listing FROM trial_entries",
];

pub trait Field: Serialize + DeserializeOwned {
    fn texts(&self) -> &[String];

    fn of_text(text: String) -> Self;

    fn digest_in_reference(&self) -> Option<&str> {
        self.texts().first()?.strip_prefix(MARK)
    }

    /// Replaces the field with a reference if it is long, or if a feed has made it look like a reference.
    fn stow(&mut self, db: Db<'_>) -> Result<()> {
        let bytes: usize = self.texts().iter().map(|text| text.len() + 1).sum();
        if bytes > MAX_SHORT_BYTES || self.digest_in_reference().is_some() {
            let value = postcard::to_stdvec(self)?;
            let digest = format!("{:0DIGEST_DIGITS$x}", xxh3_128(&value));
            if db.value::<bool>("SELECT 1 FROM long_fields WHERE digest = ?", [&digest])?.is_none() {
                db.run("INSERT INTO long_fields VALUES (?, ?)", (&digest, value))?;
            }
            *self = Self::of_text(format!("{MARK}{digest}"));
        }
        Ok(())
    }

    /// Undoes [`Self::stow`].
    fn fetch(&mut self, db: Db<'_>) -> Result<()> {
        if let Some(digest) = self.digest_in_reference() {
            let stored =
                db.value::<Packed<Self>>("SELECT value FROM long_fields WHERE digest = ?", [digest])?;
            *self = stored.context("the store refers to a long field that it does not have")?.0;
        }
        Ok(())
    }
}

impl Field for String {
    fn texts(&self) -> &[String] {
        std::slice::from_ref(self)
    }

    fn of_text(text: String) -> Self {
        text
    }
}

impl Field for Vec<String> {
    fn texts(&self) -> &[String] {
        self
    }

    fn of_text(text: String) -> Self {
        vec![text]
    }
}

/// Deletes the fields that nothing refers to. This reads most of the store, unless there is no long field.
pub fn delete_unused(db: Db<'_>) -> Result<()> {
    let mut unused = BTreeSet::<Vec<u8>>::from_iter(db.all(
        "SELECT CAST(digest AS BLOB) FROM long_fields",
        [],
        |row| row.get(0),
    )?);
    let finder = memchr::memmem::Finder::new(MARK);
    for sql in USES {
        db.each(sql, [], &mut |row| {
            let bytes = row.get_ref(0)?.as_blob()?;
            for digest in
                finder.find_iter(bytes).filter_map(|start| bytes[start + MARK.len()..].get(..DIGEST_DIGITS))
            {
                unused.remove(digest);
            }
            Ok(if unused.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
    }
    unused
        .iter()
        .try_for_each(|digest| db.run("DELETE FROM long_fields WHERE digest = CAST(? AS TEXT)", [digest]))
}
