//! FortiGate's logs, which are pairs such as `srcip=10.0.0.5 action="blocked"`.

use super::header::Message;
use super::{Facts, Finder, Format, Stamp, is_blocking_action};

const FIRST_KEYS: [&str; 5] = ["date=", "logver=", "logid=", "devname=", "timestamp="];

pub fn parse(message: &Message<'_>, finder: &mut Finder<'_>) -> Option<Format> {
    if !FIRST_KEYS.iter().any(|key| message.text.starts_with(key)) {
        return None;
    }
    let mut rest = message.text;
    let pairs: Vec<(&str, &str)> = std::iter::from_fn(|| take_pair(&mut rest)).collect();
    let field = |name: &str| pairs.iter().find(|(key, _)| *key == name).map_or("", |(_, value)| *value);
    if field("logid").is_empty() && field("srcip").is_empty() {
        return None;
    }
    let time = match (field("eventtime"), field("date")) {
        ("", "") => message.time,
        ("", date) => Stamp::Parts { date, time: field("time"), offset: field("tz") },
        (time, _) => Stamp::Epoch(time),
    };
    let blocked = is_blocking_action(field("action"));
    let facts = Facts { client: field("srcip"), time, blocked, ..Facts::default() };
    // In an event, `hostname` may be the device's own.
    if field("type") != "event" {
        finder.request(field("hostname"), field("url"), &facts);
    }
    finder.host(field("qname"), &facts);
    for answer in field("ipaddr").split(',') {
        finder.address(answer.trim(), &facts);
    }
    finder.hash(field("analyticscksum"), &facts);
    finder.address(field("remip"), &Facts { client: "", is_origin: true, ..facts });
    finder.connection(field("srcip"), field("dstip"), &facts);
    Some(Format::FortiGate)
}

/// A quoted value may hold text that looks like another pair.
fn take_pair<'a>(text: &mut &'a str) -> Option<(&'a str, &'a str)> {
    let (key, rest) = text.trim_start().split_once('=')?;
    let Some(quoted) = rest.strip_prefix('"') else {
        let value;
        (value, *text) = rest.split_once(' ').unwrap_or((rest, ""));
        return Some((key, value));
    };
    let mut is_escaped = false;
    let end = quoted.bytes().position(|byte| {
        let is_end = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_end
    })?;
    *text = &quoted[end + 1..];
    Some((key, &quoted[..end]))
}
