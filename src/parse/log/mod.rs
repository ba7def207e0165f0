//! Reads log lines, and finds the values that a machine has contacted. Each format has its own file.
//!
//! Nearly every line matches no indicator, so a line is only cut into borrowed pieces here. Its client and its time are
//! checked later, and only if one of its values is wanted.

mod bind;
mod dnsmasq;
mod filterlog;
mod fortigate;
mod header;
mod json;
mod netfilter;
mod panos;
mod squid;
mod stamp;
mod suricata;
#[cfg(test)]
mod tests;
mod text;
mod unbound;
mod value;
mod zeek;

use serde::{Deserialize, Serialize};

use self::header::Message;
pub use self::stamp::{Calendar, Stamp};
use self::value::Finder;
pub use self::value::{MAX_NAME_BYTES, Value, Visitor, host_of, parse_ipv4};
pub use self::zeek::FIELDS_LINE as ZEEK_FIELDS_LINE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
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
    FortiGate,
    #[strum(to_string = "PAN-OS")]
    PanOs,
    /// The line is in no known format, and has at least one value.
    #[strum(to_string = "other text")]
    Text,
}

/// Some programs write several lines for one query or connection. This says which of them a line is.
#[derive(Clone, Copy, Debug, Default, PartialEq, strum::EnumCount)]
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
    /// Any number of lines may be of this kind, and all those of one exchange are one contact.
    Part,
}

/// What a line says about the contact with a value.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts<'a> {
    /// This is unchecked text, and is empty if the line names no client.
    pub client: &'a str,
    pub time: Stamp<'a>,
    pub blocked: Option<bool>,
    /// Whether the value is the address that began the connection.
    pub is_origin: bool,
    pub line_kind: LineKind,
    /// The lines about one contact have the same exchange and client.
    pub exchange: Exchange<'a>,
}

/// Names a query or a connection, in whatever terms the log has.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct Exchange<'a> {
    name: &'a str,
    detail: &'a str,
    number: u64,
}

/// Reads the lines of one log in order. Each line may be in another format.
#[derive(Default)]
pub struct Parser {
    zeek: Option<zeek::Columns>,
    dnsmasq: dnsmasq::Queries,
}

impl Parser {
    /// Gives each of the line's values to `visitor`. Returns `None` if the line has no known format and no value.
    pub fn parse(&mut self, line: &str, number: u64, visitor: Visitor<'_>) -> Option<Format> {
        let mut finder = Finder::new(visitor);
        let message = Message::parse(line);
        if let Some(format) = self.parse_known(&message, number, &mut finder) {
            return Some(format);
        }
        // Our own events name indicators. If they reached a log that we follow, each sighting would cause another.
        if message.program == "iocsync" {
            return Some(Format::Text);
        }
        text::scan(line, &Facts { time: message.time, ..Facts::default() }, &mut finder);
        finder.has_found.then_some(Format::Text)
    }

    /// Each format is recognised by how the message begins, or by the program that wrote it. Text further on may come
    /// from an attacker, and must not be able to pass for a line of its own.
    fn parse_known(&mut self, message: &Message<'_>, number: u64, finder: &mut Finder<'_>) -> Option<Format> {
        let text = message.text;
        if text.starts_with('#') {
            return zeek::read_header(text, &mut self.zeek);
        }
        if text.starts_with('{') {
            return json::parse(text, finder);
        }
        if let Some(format) = self.zeek.as_ref().and_then(|columns| columns.parse(text, finder)) {
            return Some(format);
        }
        match message.program {
            "unbound" => Some(unbound::parse(message, finder)),
            "named" => bind::parse(message, finder).or(Some(Format::Bind)),
            "filterlog" => filterlog::parse(message, finder),
            "dnsmasq" | "pihole-FTL" => Some(self.dnsmasq.parse(message, number, finder)),
            _ => bind::parse(message, finder)
                .or_else(|| squid::parse(text, finder))
                .or_else(|| panos::parse(text, finder))
                .or_else(|| fortigate::parse(message, finder))
                .or_else(|| filterlog::parse(message, finder))
                .or_else(|| netfilter::parse(message, finder)),
        }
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

/// Whether the text begins like `pattern`, in which `9` stands for any digit and `a` for any letter.
fn starts_like(text: &str, pattern: &str) -> bool {
    let fits = |(byte, wanted): (u8, u8)| match wanted {
        b'9' => byte.is_ascii_digit(),
        b'a' => byte.is_ascii_alphabetic(),
        _ => byte == wanted,
    };
    text.len() >= pattern.len() && text.bytes().zip(pattern.bytes()).all(fits)
}

/// Whether a DNS answer is one that resolvers give for a blocked name.
fn is_sinkhole(answer: &str) -> bool {
    matches!(answer, "0.0.0.0" | "::" | "::1" | "127.0.0.1" | "0000:0000:0000:0000:0000:0000:0000:0000")
}

/// Reads the action of a firewall.
fn is_blocking_action(action: &str) -> Option<bool> {
    const BLOCKING: [&str; 7] = ["block", "drop", "deny", "reject", "reset-", "sinkhole", "redirect"];
    const PASSING: [&str; 9] =
        ["allow", "accept", "pass", "alert", "close", "timeout", "client-rst", "server-rst", "monitor"];
    let is_among = |words: &[&str]| words.iter().any(|word| action.starts_with(word));
    if is_among(&BLOCKING) { Some(true) } else { is_among(&PASSING).then_some(false) }
}
