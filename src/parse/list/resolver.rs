//! Reads blocklists that are written as the configuration of dnsmasq or Unbound.

use super::text::Rule;
use crate::parse::lines::without_comment;

const FORWARDED: Rule<'_> = Rule::Ignored("a resolver's rule that blocks nothing");

pub fn parse_dnsmasq(line: &str) -> Option<Rule<'_>> {
    let (option, rest) = line.trim_start_matches("--").split_once("=/")?;
    let (names, target) = without_comment(rest).rsplit_once('/')?;
    let names = names.split('/').collect();
    Some(match (option.trim_end(), target) {
        ("address" | "server" | "local", "") | ("address", "#") => Rule::Block(names),
        ("server" | "local", "#") => Rule::Exempt(names),
        ("address", address) => Rule::Map(address.parse().ok()?, names),
        ("server" | "local" | "ipset" | "nftset", _) => FORWARDED,
        _ => return None,
    })
}

pub fn parse_unbound(line: &str) -> Option<Rule<'_>> {
    if line.starts_with("server:") && without_comment(line) == "server:" {
        return Some(Rule::Preamble);
    }
    let (option, rest) = line.strip_prefix("local-")?.split_once(':')?;
    let is_separator = |c: char| c.is_whitespace() || matches!(c, '"' | '\'');
    let words: Vec<&str> =
        without_comment(rest).split(is_separator).filter(|word| !word.is_empty()).collect();
    Some(match (option, words.as_slice()) {
        ("zone", [name, action]) => match *action {
            "deny" | "refuse" | "static" | "inform_deny" | "always_nxdomain" | "always_refuse"
            | "always_null" | "always_nodata" | "always_deny" => Rule::Block(vec![name]),
            "transparent" | "typetransparent" | "always_transparent" | "nodefault" => {
                Rule::Exempt(vec![name])
            }
            // The zone's `local-data` tells where it is redirected to.
            "redirect" | "inform_redirect" => Rule::Preamble,
            _ => FORWARDED,
        },
        ("data", [name, .., "A" | "AAAA", address]) => Rule::Map(address.parse().ok()?, vec![name]),
        ("data" | "data-ptr", _) => FORWARDED,
        _ => return None,
    })
}
