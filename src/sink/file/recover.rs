//! Finds the events that reached the file before a crash, so that those events are not written again.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::{Checkpoint, Line, Progress};
use crate::sys::atomic;

const MAX_LINE_BYTES: u64 = 16 << 20;

/// Counts how many of `lines`, from the first on, are already in the file beyond the checkpoint. Returns `None` if no
/// line is.
pub fn roll_forward(path: &Path, mut checkpoint: Checkpoint, lines: &[Line]) -> io::Result<Option<Progress>> {
    let Some(path) = find_by_inode(path, checkpoint.inode) else { return Ok(None) };
    if !continues_after(&path, checkpoint.offset) {
        return Ok(None);
    }
    let file = File::options().read(true).append(true).open(path)?;
    let mut reader = BufReader::new(&file);
    reader.seek(SeekFrom::Start(checkpoint.offset))?;
    let mut position = checkpoint.offset;
    let mut lines_written = 0;
    let mut on_disk = Vec::new();
    while let Some(expected) = lines.get(lines_written) {
        on_disk.clear();
        let length = reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut on_disk)? as u64;
        if length == 0 {
            break;
        }
        let is_partial = !on_disk.ends_with(b"\n") && length < MAX_LINE_BYTES;
        if is_partial {
            // A partial line is completed if possible, because a log shipper may already have read its start.
            match expected.text.as_bytes().strip_prefix(&on_disk[..]) {
                Some(missing) => {
                    (&file).write_all(missing)?;
                    lines_written += 1;
                    checkpoint.offset = position + expected.text.len() as u64;
                }
                None => file.set_len(position)?,
            }
            break;
        }
        position += length;
        if String::from_utf8_lossy(&on_disk).contains(&expected.event_id.to_string()) {
            lines_written += 1;
            checkpoint.offset = position;
        }
    }
    file.sync_data()?;
    Ok((lines_written > 0).then_some(Progress { lines_written, checkpoint }))
}

/// Finds the file with this inode, either at `path` or under the name that a rotation has given the file.
fn find_by_inode(path: &Path, inode: u64) -> Option<PathBuf> {
    let has_inode = |path: &Path| fs::metadata(path).is_ok_and(|metadata| metadata.ino() == inode);
    let stem = path.file_stem()?.as_encoded_bytes();
    if has_inode(path) {
        return Some(path.to_owned());
    }
    let siblings = fs::read_dir(atomic::folder_of(path)).ok()?.flatten();
    siblings
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(stem))
        .map(|entry| entry.path())
        .find(|sibling| has_inode(sibling))
}

/// Checks that a line starts at `offset` and that the file has data there. The inode of a deleted file may have been
/// reused for an unrelated file, which must not be changed.
fn continues_after(path: &Path, offset: u64) -> bool {
    let is_longer = fs::metadata(path).is_ok_and(|metadata| metadata.is_file() && metadata.len() > offset);
    is_longer
        && (offset == 0
            || File::open(path).and_then(|file| follows_line_feed(&file, offset)).unwrap_or(false))
}

/// Checks whether the byte before `offset`, which must be above 0, is a line feed.
fn follows_line_feed(file: &File, offset: u64) -> io::Result<bool> {
    let mut byte = [0];
    file.read_exact_at(&mut byte, offset - 1)?;
    Ok(byte == [b'\n'])
}

/// Adds a line feed if another program left the last line without one. Returns the file's new length.
pub fn terminate_last_line(file: &mut File) -> io::Result<u64> {
    let length = file.metadata()?.len();
    if length > 0 && !follows_line_feed(file, length)? {
        file.write_all(b"\n")?;
    }
    Ok(file.metadata()?.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Time;

    fn text_of(lines: &[Line]) -> String {
        lines.iter().map(|line| line.text.as_str()).collect()
    }

    #[test]
    fn a_batch_cut_at_any_byte_is_rolled_forward_exactly() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("events.jsonl");
        let lines = [1, 2, 3].map(uuid::Uuid::from_u128).map(|id| Line {
            is_private: false,
            event_id: id,
            text: format!("{{{id} é}}\n"),
        });
        let batch = text_of(&lines);
        for cut in 0..=batch.len() {
            fs::write(&path, [b"old\n", &batch.as_bytes()[..cut]].concat()).unwrap();
            let checkpoint =
                Checkpoint { inode: fs::metadata(&path).unwrap().ino(), offset: 4, day: Time::EPOCH };
            let progress = roll_forward(&path, checkpoint, &lines)
                .unwrap()
                .unwrap_or(Progress { lines_written: 0, checkpoint });
            let text = fs::read_to_string(&path).unwrap();
            assert_eq!(text.len() as u64, progress.checkpoint.offset);
            assert_eq!(text + &text_of(&lines[progress.lines_written..]), format!("old\n{batch}"));
        }
    }
}
