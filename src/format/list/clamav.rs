//! Hash signatures, for a file whose name ends in `.hsb`.

use super::{BASIC, Format, List, Options, Output};
use crate::model::IndicatorType::{Md5, Sha1, Sha256};

pub static FORMAT: Format = Format { name: "clamav", types: &[Md5, Sha1, Sha256], render, ..BASIC };

fn render(list: &List, _: &Options, output: &mut Output) {
    // A file of any size needs engine level 73.
    list.others
        .iter()
        .for_each(|hash| output.line(format_args!("{hash}:*:iocsync.{}.{hash:.12}:73", hash.kind)));
    if list.is_empty() {
        output.line("# An empty file would fail ClamAV's whole database.");
    }
}
