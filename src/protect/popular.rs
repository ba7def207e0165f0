//! The `popular` group. Its 20,000 names are searched where they lie in the program, so they take little heap.

use std::cmp::Ordering;
use std::sync::LazyLock;

use super::name_filter::NameFilter;
use super::rule_set::compare_names;

pub const REASON: &str = "one of the world's most popular names";

/// After its header and a blank line, the file has one name a line, in the order of [`compare_names`].
const FILE: &str = include_str!("builtin/compiled/popular.txt");
static PARTS: LazyLock<(&str, &str)> = LazyLock::new(|| FILE.split_once("\n\n").unwrap_or_default());

static FILTER: LazyLock<NameFilter> = LazyLock::new(|| NameFilter::new(PARTS.1.lines()));

/// Returns the file's header, which has a digest of the names.
pub fn header() -> &'static str {
    PARTS.0
}

pub fn contains(name: &str) -> bool {
    let is_ranked = |name| FILTER.may_have(name) && names_from(name).next() == Some(name);
    is_ranked(name) || name.strip_prefix("www.").is_some_and(is_ranked)
}

/// Returns the popular names beneath `parent`.
pub fn names_below(parent: &str) -> Vec<String> {
    let suffix = format!(".{parent}");
    let mut names: Vec<String> =
        names_from(&suffix).take_while(|name| name.ends_with(&suffix)).map(Into::into).collect();
    let with_www = names.iter().filter(|name| !name.starts_with("www.")).map(|name| format!("www.{name}"));
    names.extend(Vec::from_iter(with_www));
    names
}

/// Returns the names from the first that does not sort before `wanted`.
fn names_from(wanted: &str) -> impl Iterator<Item = &'static str> + use<> {
    let names = PARTS.1;
    let is_line_feed = |byte: &u8| *byte == b'\n';
    // Both bounds are always at the start of a line.
    let mut low = 0;
    let mut high = names.len();
    while low < high {
        let middle = low.midpoint(high);
        let start = names.as_bytes()[..middle].iter().rposition(is_line_feed).map_or(0, |end| end + 1);
        let length = names.as_bytes()[start..].iter().position(is_line_feed).unwrap_or(names.len() - start);
        match compare_names(&names[start..start + length], wanted) {
            Ordering::Less => low = start + length + 1,
            _ => high = start,
        }
    }
    names.get(low..).unwrap_or_default().lines()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_has_the_digest_of_the_names_and_each_name_is_found() {
        assert!(header().contains(&crate::sys::sha256(PARTS.1.as_bytes())));
        for name in PARTS.1.lines() {
            assert!(contains(name) && contains(&format!("www.{name}")), "{name}");
            assert!(!contains(&format!("some-tenant.{name}")), "{name}");
        }
    }

    #[test]
    fn the_names_below_a_parent_are_found() {
        let expected: Vec<&str> = PARTS.1.lines().filter(|name| name.ends_with(".akadns.net")).collect();
        let mut found = names_below("akadns.net");
        found.truncate(expected.len());
        assert!(expected.len() > 10);
        assert_eq!(found, expected);
    }
}
