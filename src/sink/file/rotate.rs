//! Renames a full file to `NAME.000042-2026-12-25`. The sequence number keeps the files in order even if the clock jumps.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::model::Time;
use crate::sys::atomic;

const NUMBER_DIGITS: usize = 6;
const DATE_CHARS: usize = "2026-12-25".len();

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RotatedFile {
    number: u64,
    path: PathBuf,
}

/// Renames the file at `path`, which was started on `day`, and deletes all but the newest `keep` rotated files.
pub fn rotate(path: &Path, day: Time, keep: usize) -> io::Result<()> {
    let prefix = format!("{}.", path.file_name().unwrap_or_default().display());
    let mut rotated = rotated_files(atomic::folder_of(path), &prefix)?;
    let number = rotated.last().map_or(1, |newest| newest.number.saturating_add(1));
    let target = path.with_file_name(format!(
        "{prefix}{number:0NUMBER_DIGITS$}-{:.DATE_CHARS$}",
        day.to_rfc3339_seconds()
    ));
    fs::rename(path, &target)?;
    rotated.push(RotatedFile { number, path: target });
    for old in rotated.iter().rev().skip(keep) {
        fs::remove_file(&old.path)?;
    }
    atomic::sync_folder_of(path)
}

/// Returns the rotated files whose names start with `prefix`, oldest first.
fn rotated_files(folder: &Path, prefix: &str) -> io::Result<Vec<RotatedFile>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if let Some(number) = sequence_number(&entry.file_name().to_string_lossy(), prefix) {
            files.push(RotatedFile { number, path: entry.path() });
        }
    }
    files.sort();
    Ok(files)
}

fn sequence_number(file_name: &str, prefix: &str) -> Option<u64> {
    let (digits, _date) = file_name.strip_prefix(prefix)?.split_once('-')?;
    if digits.len() < NUMBER_DIGITS { None } else { digits.parse().ok() }
}
