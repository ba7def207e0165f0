//! Moves a full file aside as `NAME.000042-2026-12-25`. The number keeps the order, whatever the clock does.

use std::path::Path;
use std::{fs, io};

use crate::model::Time;
use crate::sys::atomic;

pub fn rotate(path: &Path, day: Time, keep: usize) -> io::Result<()> {
    let prefix = format!("{}.", path.file_name().unwrap_or_default().display());
    let mut rotated = Vec::new();
    for entry in fs::read_dir(atomic::folder_of(path))? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let number = name
            .strip_prefix(&prefix)
            .and_then(|rest| rest.split_once('-'))
            .filter(|(number, _)| number.len() >= 6);
        rotated.extend(
            number.and_then(|(number, _)| number.parse::<u64>().ok()).map(|number| (number, path.clone())),
        );
    }
    rotated.sort();
    let number = rotated.last().map_or(1, |(last, _)| last.saturating_add(1));
    let target = path.with_file_name(format!("{prefix}{number:06}-{:.10}", day.with_seconds()));
    fs::rename(path, &target)?;
    rotated.push((number, target));
    rotated.iter().rev().skip(keep).try_for_each(|(_, old)| fs::remove_file(old))?;
    atomic::sync_folder_of(path)
}
