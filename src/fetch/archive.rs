//! Unpacks a feed that is a gzip file or a zip archive, within the limit on a body's size.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::{Body, TooLarge};
use crate::sys::text::printable;

const GZIP_SIGNATURE: &[u8] = b"\x1f\x8b";
const ZIP_SIGNATURE: &[u8] = b"PK\x03\x04";
const ZIP_DIRECTORY_ENTRY: &[u8] = b"PK\x01\x02";
/// The whole directory of a zip archive is read into memory.
const MAX_ZIP_ENTRIES: usize = 1000;
const MAX_QUOTED_CHARS: usize = 300;

impl Body {
    /// Returns `None` unless the body is compressed. `member` names the file to take from a zip archive, and the
    /// result is kept in `folder`. This blocks.
    pub fn unpacked(&self, member: Option<&str>, max_bytes: u64, folder: &Path) -> Result<Option<Self>> {
        let mut signature = Vec::new();
        self.reader()?.take(ZIP_SIGNATURE.len() as u64).read_to_end(&mut signature)?;
        if signature.starts_with(GZIP_SIGNATURE) {
            return keep(flate2::read::MultiGzDecoder::new(self.reader()?), max_bytes, folder).map(Some);
        }
        if signature != ZIP_SIGNATURE {
            return Ok(None);
        }
        ensure!(
            count_zip_entries(self.reader()?)? <= MAX_ZIP_ENTRIES,
            "it is a zip archive of more than 1,000 files"
        );
        let mut archive = zip::ZipArchive::new(self.seekable()?)
            .context("it is a damaged zip archive; if it is a workbook, save it as text or CSV")?;
        let names: Vec<String> = archive.file_names().map(|name| Ok(name?.into())).collect::<Result<_>>()?;
        let file =
            archive.by_name(choose_member(&names, member)?).context("its zip archive cannot be read")?;
        keep(file, max_bytes, folder).map(Some)
    }
}

fn count_zip_entries(archive: impl Read) -> io::Result<usize> {
    let mut archive = BufReader::new(archive);
    let mut entries = 0;
    while let chunk @ [_, ..] = archive.fill_buf()? {
        entries += memchr::memmem::find_iter(chunk, ZIP_DIRECTORY_ENTRY).count();
        let length = chunk.len();
        archive.consume(length);
    }
    Ok(entries)
}

fn choose_member<'a>(names: &'a [String], member: Option<&str>) -> Result<&'a str> {
    let is_workbook = names.iter().any(|name| name == "[Content_Types].xml" || name == "mimetype");
    ensure!(!is_workbook, "it is a workbook or a document; save it as text or CSV");
    let is_feed = |name: &&str| {
        let file_name = name.rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
        let is_extra = file_name.is_empty()
            || [".", "readme", "license"].iter().any(|start| file_name.starts_with(start));
        member.map_or(!is_extra, |member| *name == member)
    };
    let feeds: Vec<&str> = names.iter().map(String::as_str).filter(is_feed).collect();
    let [feed] = feeds[..] else {
        bail!(
            "name the feed in `member`, since its zip archive has: {}",
            printable(&names.join(", "), MAX_QUOTED_CHARS)
        );
    };
    Ok(feed)
}

fn keep(contents: impl Read, max_bytes: u64, folder: &Path) -> Result<Body> {
    let mut file =
        tempfile::tempfile_in(folder).with_context(|| format!("cannot unpack it in {}", folder.display()))?;
    let size = io::copy(&mut contents.take(max_bytes.saturating_add(1)), &mut file)
        .context("it cannot be unpacked")?;
    ensure!(size <= max_bytes, TooLarge { subject: "once unpacked, it", limit: max_bytes });
    Ok(Body::from_file(file)?)
}
