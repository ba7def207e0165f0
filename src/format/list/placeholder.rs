//! Writes a harmless entry into an empty list, for consumers that treat an empty list as a failure.

use super::{List, Output};
use crate::model::IndicatorType::{Domain, Ipv4, Ipv6, Url};

/// No host can have this name, because `.invalid` is reserved.
const NAME: &str = "iocsync-empty.invalid";

/// Writes one entry of the list's first type if the list is empty.
pub fn write_if_empty(list: &List, output: &mut Output) {
    if !list.is_empty() {
        return;
    }
    match list.types.first() {
        None => {}
        // These two addresses are reserved for documentation.
        Some(Ipv4) => output.line("192.0.2.0"),
        Some(Ipv6) => output.line("2001:db8::"),
        Some(Domain) => output.line(NAME),
        Some(Url) => output.line(format_args!("{NAME}/")),
        Some(hash_type) => output.line("0".repeat(hash_type.hex_digits().unwrap_or(0))),
    }
}
