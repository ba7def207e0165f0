//! Reads the value that an operator wants to allow or block.

use super::Question;
use crate::model::{IndicatorType, Observable};
use crate::protect::{is_public_suffix, mistyped_range};
use crate::settings::UsageError;
use crate::sys::text::printable;

/// An error message quotes at most this much of an invalid value.
const MAX_QUOTED_CHARS: usize = 80;
/// A range that is wider than these prefixes must be confirmed.
const WIDE_IPV4_PREFIX: u8 = 16;
const WIDE_IPV6_PREFIX: u8 = 32;

pub fn parse_value(text: &str) -> Result<Observable, UsageError> {
    if let Some(message) = mistyped_range(text) {
        return Err(UsageError(message));
    }
    let quoted = printable(text, MAX_QUOTED_CHARS);
    match Question::parse(text) {
        Some(question) if question.pieces.is_empty() => Ok(question.value),
        Some(question) => {
            let pieces: Vec<String> = question.pieces.iter().map(ToString::to_string).collect();
            Err(UsageError(format!("`{quoted}` is not one CIDR range; name each of {}", pieces.join(" "))))
        }
        None => Err(UsageError(format!("`{quoted}` is not an address, range, name, URL or hash"))),
    }
}

/// Whether the value covers so much that the operator should confirm it.
pub fn is_wide(value: &Observable) -> bool {
    match (value.kind, value.network()) {
        (IndicatorType::Ipv4, Some(range)) => range.prefix_len() < WIDE_IPV4_PREFIX,
        (IndicatorType::Ipv6, Some(range)) => range.prefix_len() < WIDE_IPV6_PREFIX,
        (kind, _) => kind == IndicatorType::Domain && is_public_suffix(&value.value),
    }
}
