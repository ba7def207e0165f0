//! The packet log of iptables and nftables.

use super::header::Message;
use super::{Facts, Finder, Format, is_blocking_action};

pub fn parse(message: &Message<'_>, finder: &mut Finder<'_>) -> Option<Format> {
    if !matches!(message.program, "" | "kernel" | "ulogd" | "ulogd2") {
        return None;
    }
    let (prefix, packet) = message.text.split_at(memchr::memmem::find(message.text.as_bytes(), b"IN=")?);
    // An ICMP error quotes a second packet, whose addresses come later.
    let field = |name| packet.split(' ').find_map(|word: &str| word.strip_prefix(name));
    let (_, origin, destination) = (field("OUT=")?, field("SRC=")?, field("DST=")?);
    // The prefix is whatever the rule's author chose, such as `[UFW BLOCK]` or `ti-drop`.
    let prefix = prefix.to_ascii_lowercase();
    let blocked = prefix.split(|c: char| !c.is_ascii_alphabetic()).filter_map(is_blocking_action).next_back();
    finder.connection(origin, destination, &Facts { time: message.time, blocked, ..Facts::default() });
    Some(Format::Netfilter)
}
