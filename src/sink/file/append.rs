//! Appends a batch to the sink's file, and rotates the file when needed. Every function blocks.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use super::{Checkpoint, File, Line, Progress, recover, rotate};
use crate::model::Time;
use crate::settings;
use crate::sys::atomic;

const DEFAULT_ROTATED_FILES: usize = 10;

/// Appends as many of `lines` as fit before the next rotation.
///
/// No line is written if the file does not end at the `stored` checkpoint, or if the file has just been rotated. The
/// caller must then store the new checkpoint and call again.
pub fn append(
    settings: &File,
    stored: Option<Checkpoint>,
    lines: &[Line],
    today: Time,
) -> io::Result<Progress> {
    if let Some(stored) = stored
        && let Some(progress) = recover::roll_forward(&settings.path, stored, lines)?
    {
        return Ok(progress);
    }
    let mut file = open(settings)?;
    let metadata = file.metadata()?;
    let length = metadata.len();
    if settings.mode.is_none() && metadata.mode() & 0o007 != 0 && lines.iter().any(|line| line.is_private) {
        file.set_permissions(fs::Permissions::from_mode(metadata.mode() & 0o770))?;
    }
    let mut checkpoint = match stored {
        Some(stored) if stored.inode == metadata.ino() && stored.offset == length => stored,
        _ => {
            let checkpoint = checkpoint_at_end(&settings.path, &mut file, &metadata, stored, today)?;
            return Ok(Progress { lines_written: 0, checkpoint });
        }
    };

    let header = settings.format.header().map(|header| header + "\n").unwrap_or_default();
    let bytes_left = settings.rotate_size.map_or(u64::MAX, |size| size.0.saturating_sub(length));
    let is_full = lines.first().is_some_and(|line| line.text.len() as u64 > bytes_left);
    let is_from_another_day = settings.rotate_daily && checkpoint.day != today;
    let has_events = length > header.len() as u64;
    if has_events && (is_full || is_from_another_day) {
        rotate::rotate(&settings.path, checkpoint.day, settings.keep.unwrap_or(DEFAULT_ROTATED_FILES))?;
        let inode = open(settings)?.metadata()?.ino();
        return Ok(Progress { lines_written: 0, checkpoint: Checkpoint { inode, offset: 0, day: today } });
    }

    let mut text = String::with_capacity(lines.iter().map(|line| line.text.len()).sum());
    if length == 0 {
        text += &header;
        checkpoint.day = today;
    }
    let mut lines_written = 0;
    for line in lines {
        // The first line is always written. Otherwise a line longer than `rotate_size` would stall the sink.
        if lines_written > 0 && (text.len() + line.text.len()) as u64 > bytes_left {
            break;
        }
        text += &line.text;
        lines_written += 1;
    }
    file.write_all(text.as_bytes())?;
    file.sync_data()?;
    checkpoint.offset += text.len() as u64;
    Ok(Progress { lines_written, checkpoint })
}

/// Makes a checkpoint for a file that is new, or that another program has changed.
fn checkpoint_at_end(
    path: &Path,
    file: &mut fs::File,
    metadata: &fs::Metadata,
    stored: Option<Checkpoint>,
    today: Time,
) -> io::Result<Checkpoint> {
    if stored.is_some_and(|stored| metadata.len() < stored.offset) {
        let path = path.display();
        tracing::info!("{path} was moved, emptied or deleted; `iocsync replay` can send its events again");
    }
    let day = match stored {
        Some(stored) if stored.inode == metadata.ino() && metadata.len() > 0 => stored.day,
        _ => today,
    };
    Ok(Checkpoint { inode: metadata.ino(), offset: recover::terminate_last_line(file)?, day })
}

/// Opens or creates the file. This is done for each batch, so that logrotate can move or truncate the file at any time.
fn open(settings: &File) -> io::Result<fs::File> {
    let path: &Path = &settings.path;
    let is_new = !path.exists();
    if !is_new && !path.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    fs::create_dir_all(atomic::folder_of(path))?;
    let file =
        fs::File::options().read(true).append(true).create(true).mode(atomic::OWNER_ONLY).open(path)?;
    if is_new {
        settings::access(settings.mode, settings.group, false).apply(&file)?;
        atomic::sync_folder_of(path)?;
    }
    Ok(file)
}
