//! Renders a list as ClamAV hash signatures. The file's name must end in `.hsb`.

use super::{DEFAULTS, Format, List, Output, Rule, RuleVisitor, without_keys};
use crate::model::IndicatorType::{Md5, Sha1, Sha256};

/// A signature that matches a file of any size (`*`) must require this engine level.
const MIN_ENGINE_LEVEL: u8 = 73;
/// A signature's name ends with this many digits of the hash.
const NAME_HASH_DIGITS: usize = 12;

pub static FORMAT: Format = Format {
    name: "clamav",
    types: &[Md5, Sha1, Sha256],
    renderer: |_| without_keys(render),
    read: read_line,
    ..DEFAULTS
};

fn render(list: &List, output: &mut Output) {
    for (hash, kind) in list.others.iter() {
        output.line(format_args!("{hash}:*:iocsync.{kind}.{hash:.NAME_HASH_DIGITS$}:{MIN_ENGINE_LEVEL}"));
    }
    if list.is_empty() {
        output.line("# An empty file would fail ClamAV's whole database.");
    }
}

fn read_line(line: &str, visit: RuleVisitor<'_>) {
    if let Some((hash, _)) = line.split_once(":*:") {
        visit(Rule::Exact(hash));
    }
}
