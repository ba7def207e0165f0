//! Sorts any number of items by key in a few megabytes, by spilling sorted runs to an unnamed file and merging them.

use std::cmp::Reverse;
use std::collections::binary_heap::{BinaryHeap, PeekMut};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::marker::PhantomData;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::SpooledTempFile;

use super::key::Key;
use crate::sys::locked;

const RUN_BYTES: usize = 4 << 20;
/// The runs stay in memory until they are larger than this.
const MEMORY_BYTES: usize = 1 << 20;
const READ_BUFFER_BYTES: usize = 64 << 10;
const WRITE_BUFFER_BYTES: usize = 256 << 10;
/// A batch ends at this many items, or at this size.
const BATCH_ITEMS: usize = 512;
const BATCH_BYTES: usize = 1 << 20;

/// A key's first bytes as a number. It decides nearly every comparison without a look at the rest.
fn prefix(key: &[u8]) -> u128 {
    let mut bytes = [0; 16];
    let length = key.len().min(bytes.len());
    bytes[..length].copy_from_slice(&key[..length]);
    u128::from_be_bytes(bytes)
}

/// Where an item lies in the run that is being filled.
struct Unsorted {
    prefix: u128,
    key: Range<u32>,
    /// The encoded item follows the key, and ends here.
    end: u32,
}

pub struct Sorter<T> {
    folder: PathBuf,
    bytes: Vec<u8>,
    unsorted: Vec<Unsorted>,
    file: BufWriter<SpooledTempFile>,
    runs: Vec<Range<u64>>,
    item: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Sorter<T> {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            bytes: Vec::new(),
            unsorted: Vec::new(),
            file: BufWriter::with_capacity(
                WRITE_BUFFER_BYTES,
                tempfile::spooled_tempfile_in(MEMORY_BYTES, folder),
            ),
            runs: Vec::new(),
            item: PhantomData,
        }
    }

    pub fn push(&mut self, key: &Key, item: &T) -> Result<()> {
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(key.as_bytes());
        let key_end = self.bytes.len() as u32;
        postcard::to_io(item, &mut self.bytes)?;
        let end = self.bytes.len() as u32;
        self.unsorted.push(Unsorted { prefix: prefix(key.as_bytes()), key: start..key_end, end });
        if self.bytes.len() + size_of_val(self.unsorted.as_slice()) >= RUN_BYTES {
            self.spill().with_context(|| cannot_sort_in(&self.folder))?;
        }
        Ok(())
    }

    /// Writes the run that is being filled. Each item is the two lengths, the key and the encoded item.
    fn spill(&mut self) -> io::Result<()> {
        let key = |item: &Unsorted| &self.bytes[item.key.start as usize..item.key.end as usize];
        let payload = |item: &Unsorted| &self.bytes[item.key.end as usize..item.end as usize];
        self.unsorted.sort_unstable_by(|first, second| {
            let by_bytes = || (key(first), payload(first)).cmp(&(key(second), payload(second)));
            first.prefix.cmp(&second.prefix).then_with(by_bytes)
        });
        let start = self.file.stream_position()?;
        for item in &self.unsorted {
            self.file.write_all(&(key(item).len() as u32).to_ne_bytes())?;
            self.file.write_all(&(payload(item).len() as u32).to_ne_bytes())?;
            self.file.write_all(&self.bytes[item.key.start as usize..item.end as usize])?;
        }
        self.runs.push(start..self.file.stream_position()?);
        self.bytes.clear();
        self.unsorted.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Sorted<T>> {
        self.spill().with_context(|| cannot_sort_in(&self.folder))?;
        let file = self.file.into_inner().map_err(io::IntoInnerError::into_error);
        let file = Arc::new(Mutex::new(file.with_context(|| cannot_sort_in(&self.folder))?));
        let mut sorted = Sorted { runs: Vec::new(), heads: BinaryHeap::new(), item: PhantomData };
        for unread in self.runs {
            let mut run = BufReader::with_capacity(READ_BUFFER_BYTES, Run { file: file.clone(), unread });
            let mut head = Head { run: sorted.runs.len(), ..Head::default() };
            if head.read_next(&mut run)? {
                sorted.heads.push(Reverse(Box::new(head)));
                sorted.runs.push(run);
            }
        }
        Ok(sorted)
    }
}

fn cannot_sort_in(folder: &Path) -> String {
    format!("cannot sort the feed in {}", folder.display())
}

/// One run in the file. All the runs share one descriptor.
struct Run {
    file: Arc<Mutex<SpooledTempFile>>,
    unread: Range<u64>,
}

impl Read for Run {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = locked(&self.file);
        file.seek(SeekFrom::Start(self.unread.start))?;
        let read = (&mut *file).take(self.unread.end - self.unread.start).read(buffer)?;
        self.unread.start += read as u64;
        Ok(read)
    }
}

/// The next item of one run.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    prefix: u128,
    key: Vec<u8>,
    payload: Vec<u8>,
    run: usize,
}

impl Head {
    /// Returns whether the run had another item.
    fn read_next(&mut self, run: &mut BufReader<Run>) -> io::Result<bool> {
        if run.fill_buf()?.is_empty() {
            return Ok(false);
        }
        for part in [&mut self.key, &mut self.payload] {
            let mut length = [0; 4];
            run.read_exact(&mut length)?;
            part.resize(u32::from_ne_bytes(length) as usize, 0);
        }
        run.read_exact(&mut self.key)?;
        run.read_exact(&mut self.payload)?;
        self.prefix = prefix(&self.key);
        Ok(true)
    }
}

/// The items in the order of their keys.
pub struct Sorted<T> {
    runs: Vec<BufReader<Run>>,
    heads: BinaryHeap<Reverse<Box<Head>>>,
    item: PhantomData<T>,
}

impl<T: DeserializeOwned> Sorted<T> {
    /// Returns the next items, or `None` at the end. Items that share a key are made one by `join`.
    pub fn next_batch(&mut self, join: impl Fn(T, T) -> Result<T>) -> Result<Option<Vec<(Key, T)>>> {
        let mut batch = Vec::with_capacity(BATCH_ITEMS);
        let mut bytes = 0;
        while batch.len() < BATCH_ITEMS
            && bytes < BATCH_BYTES
            && let Some(Reverse(head)) = self.heads.peek()
        {
            let key = Key::from_bytes(&head.key);
            let item = self.pop(&mut bytes)?;
            let item = if self.is_next(&key) { self.join_rest(item, &key, &mut bytes, &join)? } else { item };
            batch.push((key, item));
        }
        Ok((!batch.is_empty()).then_some(batch))
    }

    fn join_rest(
        &mut self,
        first: T,
        key: &Key,
        bytes: &mut usize,
        join: impl Fn(T, T) -> Result<T>,
    ) -> Result<T> {
        // Each entry is the join of this many items. Joining only equal numbers keeps the cost at n log n when a join
        // takes as long as its result.
        let mut joins = vec![(1_usize, first)];
        while self.is_next(key) {
            let (mut count, mut item) = (1, self.pop(bytes)?);
            while let Some((_, earlier)) = joins.pop_if(|(earlier_count, _)| *earlier_count == count) {
                item = join(earlier, item)?;
                count *= 2;
            }
            joins.push((count, item));
        }
        let (_, last) = joins.pop().context("a key has no item")?;
        joins.into_iter().try_rfold(last, |later, (_, earlier)| join(earlier, later))
    }

    fn is_next(&self, key: &Key) -> bool {
        self.heads.peek().is_some_and(|least| least.0.key == key.as_bytes())
    }

    /// Takes the least item, and adds its size to `bytes`.
    fn pop(&mut self, bytes: &mut usize) -> Result<T> {
        let mut least = self.heads.peek_mut().context("no item is left")?;
        let Reverse(head) = &mut *least;
        let item = postcard::from_bytes(&head.payload)?;
        *bytes += head.payload.len();
        if !head.read_next(&mut self.runs[head.run])? {
            PeekMut::pop(least);
        }
        Ok(item)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn items_come_back_sorted_and_joined_across_runs_and_batches() {
        let folder = tempfile::tempdir().unwrap();
        let mut sorter = Sorter::new(folder.path());
        let mut expected: BTreeMap<Key, u32> = BTreeMap::new();
        let mut random = fastrand::Rng::with_seed(1);
        for number in 0..5000 {
            // Half of the keys differ only after their prefix.
            let stem = if random.bool() { "" } else { "a.name.that.is.longer.than.the.prefix." };
            let key = Key::from_text(&format!("domain:{stem}{}", random.u32(..1000))).unwrap();
            sorter.push(&key, &number).unwrap();
            *expected.entry(key).or_default() += number;
            if number % 700 == 0 {
                sorter.spill().unwrap();
            }
        }
        let mut sorted = sorter.finish().unwrap();
        let batches = std::iter::from_fn(|| sorted.next_batch(|sum, next| Ok(sum + next)).unwrap());
        let found: Vec<_> = batches.flatten().collect();
        assert_eq!(found, Vec::from_iter(expected));
    }
}
