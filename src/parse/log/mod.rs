//! Reads log lines, and finds the values that a machine has contacted.
//!
//! `header` takes the wrappers off. A reader in `record` cuts a line of a common syntax into fields, and `product` knows
//! what they mean. The formats that need more than that have a file each, and `text` searches whatever is left.
//!
//! Nearly every line matches no indicator, so a line is only cut into borrowed pieces here. Its client and its time are
//! checked later, and only if one of its values is wanted.

mod bind;
mod dnsmasq;
mod filterlog;
mod framing;
mod header;
mod netfilter;
mod outcome;
mod own;
mod panos;
mod parser;
mod product;
mod record;
mod sensor;
mod squid;
mod stamp;
mod suricata;
#[cfg(test)]
mod tests;
mod text;
mod unbound;
mod value;
mod windows_dns;
mod zeek;

use serde::Deserialize;

pub use self::framing::Framing;
pub use self::parser::{Parser, depends_on_earlier_lines, has_dnsmasq_query, last_header};
pub use self::product::Fields;
pub use self::stamp::{Calendar, Stamp};
pub use self::text::{addresses_in_word, take_labels};
use self::value::Finder;
pub use self::value::{MAX_NAME_BYTES, Value, Visitor, host_of, parse_ipv4};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Format {
    Zeek,
    Suricata,
    #[strum(to_string = "BIND")]
    Bind,
    Unbound,
    #[strum(to_string = "dnsmasq")]
    Dnsmasq,
    Squid,
    #[strum(to_string = "netfilter")]
    Netfilter,
    #[strum(to_string = "filterlog")]
    Filterlog,
    #[strum(to_string = "PAN-OS")]
    PanOs,
    /// A row of the table of products, or a syntax whose fields have the usual names.
    #[strum(to_string = "{0}")]
    Product(&'static str),
    /// The line is in no known format, and has at least one value.
    Text,
    /// The line is in no known format and has no value, but a header or its syntax shows that it is a log's.
    NoValue,
}

impl Format {
    pub fn is_known(self) -> bool {
        !matches!(self, Self::Text | Self::NoValue)
    }
}

/// Some programs write several lines for one query or connection. This says which of them a line is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, strum::EnumCount)]
#[serde(rename_all = "lowercase")]
pub enum LineKind {
    /// No other line is about the same contact.
    #[default]
    Only,
    Request,
    /// A resolver's policy has matched.
    Policy,
    Reply,
    File,
    /// The connection has ended.
    Flow,
    /// Somebody was let in. After a refusal, that is a contact of its own.
    Success,
    /// Any number of lines may be of this kind, and all those of one exchange are one contact.
    Part,
}

/// What a line says about the contact with a value.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts<'a> {
    /// This is unchecked text, and is empty if the line names no client.
    pub client: &'a str,
    /// The client's host name, if the line has that as well as its address.
    pub client_name: &'a str,
    pub user: &'a str,
    pub time: Stamp<'a>,
    pub blocked: Option<bool>,
    /// Whether the value is the address that began the connection.
    pub is_origin: bool,
    pub line_kind: LineKind,
    /// The lines about one contact have the same exchange and client.
    pub exchange: Exchange<'a>,
    /// How many lines this one stands for, if not one.
    pub repeats: Option<u32>,
}

/// Names a query or a connection, in whatever terms the log has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exchange<'a> {
    name: &'a str,
    detail: &'a str,
    number: u64,
}

impl Exchange<'_> {
    /// This is stored, so it must stay the same from release to release.
    pub fn digest(&self) -> u64 {
        let hash = |seed, text: &str| xxhash_rust::xxh3::xxh3_64_with_seed(text.as_bytes(), seed);
        hash(hash(self.number, self.name), self.detail)
    }
}

/// Splits a text into exactly `N` pieces at its first `N - 1` separators.
fn split<const N: usize>(text: &str, separator: char) -> Option<[&str; N]> {
    let mut parts = text.splitn(N, separator);
    let mut pieces = [""; N];
    for piece in &mut pieces {
        *piece = parts.next()?;
    }
    Some(pieces)
}

/// Whether the text begins like `pattern`, in which `9` stands for any digit, `x` for a hex digit and `a` for any letter.
fn starts_like(text: &str, pattern: &str) -> bool {
    let fits = |(byte, wanted): (u8, u8)| match wanted {
        b'9' => byte.is_ascii_digit(),
        b'a' => byte.is_ascii_alphabetic(),
        b'x' => byte.is_ascii_hexdigit(),
        _ => byte == wanted,
    };
    text.len() >= pattern.len() && text.bytes().zip(pattern.bytes()).all(fits)
}
