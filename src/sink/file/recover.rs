//! Finds the events that reached the file before a crash, so that they are not written again.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::{Line, Mark};
use crate::sys::atomic;

const MAX_LINE_BYTES: u64 = 16 << 20;

/// How many of `lines`, from the first on, lie beyond the mark, and where the last of them ends. One that was cut short
/// is completed rather than removed, since a shipper may have read its start.
pub fn roll_forward(path: &Path, mark: Mark, lines: &[Line]) -> io::Result<Option<(usize, u64)>> {
    let Some(path) = locate(path, mark) else { return Ok(None) };
    let mut file = File::options().read(true).append(true).open(path)?;
    file.seek(SeekFrom::Start(mark.offset))?;
    let mut tail = BufReader::new(&file);
    let (mut found, mut found_up_to, mut position) = (0, mark.offset, mark.offset);
    let mut text = Vec::new();
    while let Some((id, line)) = lines.get(found) {
        text.clear();
        let read = tail.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut text)? as u64;
        if read == 0 {
            break;
        }
        if !text.ends_with(b"\n") && read < MAX_LINE_BYTES {
            match line.as_bytes().strip_prefix(&text[..]) {
                Some(rest) => {
                    (&file).write_all(rest)?;
                    (found, found_up_to) = (found + 1, position + line.len() as u64);
                }
                None => file.set_len(position)?,
            }
            break;
        }
        position += read;
        if String::from_utf8_lossy(&text).contains(&id.to_string()) {
            (found, found_up_to) = (found + 1, position);
        }
    }
    file.sync_data()?;
    Ok((found > 0).then_some((found, found_up_to)))
}

/// The marked file, if it has grown past the mark. It may have been rotated to another name since.
fn locate(path: &Path, mark: Mark) -> Option<PathBuf> {
    let is_marked = |path: &PathBuf| fs::metadata(path).is_ok_and(|metadata| metadata.ino() == mark.inode);
    let stem = path.file_stem()?.as_encoded_bytes();
    let rotated = || {
        let siblings = fs::read_dir(atomic::folder_of(path)).ok()?.flatten();
        siblings
            .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(stem))
            .map(|entry| entry.path())
            .find(is_marked)
    };
    // A deleted file's inode may have gone to an unrelated one, which must not be touched.
    let ours = |path: &PathBuf| {
        let mut before = [b'\n'];
        let ends_a_line = mark.offset == 0
            || File::open(path).and_then(|file| file.read_exact_at(&mut before, mark.offset - 1)).is_ok();
        ends_a_line
            && before == [b'\n']
            && fs::metadata(path).is_ok_and(|metadata| metadata.is_file() && metadata.len() > mark.offset)
    };
    Some(path.to_owned()).filter(is_marked).or_else(rotated).filter(ours)
}

/// Ends a last line that someone else left open, and returns the file's length.
pub fn end_last_line(file: &mut File) -> io::Result<u64> {
    let mut last = [b'\n'];
    if let Some(offset) = file.metadata()?.len().checked_sub(1) {
        file.read_exact_at(&mut last, offset)?;
    }
    if last != [b'\n'] {
        file.write_all(b"\n")?;
    }
    Ok(file.metadata()?.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Time;

    #[test]
    fn a_batch_cut_at_any_byte_is_rolled_forward_exactly() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("events.jsonl");
        let lines: Vec<Line> =
            [1, 2, 3].map(uuid::Uuid::from_u128).map(|id| (id, format!("{{{id} é}}\n"))).into();
        let batch: String = lines.iter().map(|(_, line)| line.as_str()).collect();
        for cut in 0..=batch.len() {
            fs::write(&path, [b"old\n", &batch.as_bytes()[..cut]].concat()).unwrap();
            let mark = Mark { inode: fs::metadata(&path).unwrap().ino(), offset: 4, day: Time::EPOCH };
            let (found, offset) = roll_forward(&path, mark, &lines).unwrap().unwrap_or((0, 4));
            let text = fs::read_to_string(&path).unwrap();
            assert_eq!(text.len() as u64, offset);
            assert_eq!(
                text + &lines[found..].iter().map(|(_, line)| line.as_str()).collect::<String>(),
                format!("old\n{batch}")
            );
        }
    }
}
