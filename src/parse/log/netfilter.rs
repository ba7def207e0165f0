//! The packet log of iptables and nftables.

use super::header::Message;
use super::{Facts, Finder, Format};

const BLOCKING_WORDS: [&str; 8] =
    ["block", "blocked", "deny", "denied", "drop", "dropped", "reject", "rejected"];
const PASSING_WORDS: [&str; 5] = ["accept", "accepted", "allow", "allowed", "pass"];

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
    let has_word =
        |wanted: &[&str]| prefix.split(|c: char| !c.is_ascii_alphabetic()).any(|word| wanted.contains(&word));
    let blocked =
        if has_word(&BLOCKING_WORDS) { Some(true) } else { has_word(&PASSING_WORDS).then_some(false) };
    finder.connection(origin, destination, &Facts { time: message.time, blocked, ..Facts::default() });
    Some(Format::Netfilter)
}
