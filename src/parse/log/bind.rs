//! BIND's query log, its RPZ log, and the queries that it denies.

use super::header::Message;
use super::{Exchange, Facts, Finder, Format, LineKind, Stamp, starts_like};

/// A line may have its category and its severity before the client.
const MAX_LABELS: usize = 2;

pub fn parse(message: &Message<'_>, finder: &mut Finder<'_>) -> Option<Format> {
    let has_own_time = starts_like(message.text, "99-aaa-9999 99:99:99.999 ");
    let (time, text) = if has_own_time {
        (Stamp::Local { text: &message.text[..24], format: "%d-%b-%Y %H:%M:%S%.f" }, &message.text[25..])
    } else {
        (message.time, message.text)
    };
    // BIND's other lines name zones and servers, which no client has asked for.
    find_query(text, time, finder).or(has_own_time.then_some(Format::Bind))
}

/// Reads `client @0x7f8a 10.0.0.5#48016 (a.example): …`.
fn find_query(text: &str, time: Stamp<'_>, finder: &mut Finder<'_>) -> Option<Format> {
    let text = without_labels(text).strip_prefix("client ")?;
    let text = if text.starts_with('@') { text.split_once(' ')?.1 } else { text };
    let (client, text) = text.split_once('#')?;
    let (port, text) = text.split_once(" (")?;
    let (asked, text) = text.split_once("): ")?;
    let text = if text.starts_with("view ") { text.split_once(": ")?.1 } else { text };

    let exchange = Exchange { name: asked, detail: port, number: 0 };
    let facts = Facts { client, time, exchange, line_kind: LineKind::Policy, ..Facts::default() };
    if let Some(query) = text.strip_prefix("query: ") {
        finder.host(query.split(' ').next()?, &Facts { line_kind: LineKind::Request, ..facts });
    } else if let Some((policy, rewritten)) = text.split_once(" rewrite ") {
        let is_passed = policy.starts_with("disabled ") || policy.ends_with("PASSTHRU");
        let facts = Facts { blocked: Some(!is_passed), ..facts };
        finder.host(rewritten.split('/').next()?, &facts);
    } else if text.starts_with("query ") && text.contains("' denied") {
        finder.host(asked, &Facts { blocked: Some(true), ..facts });
    }
    Some(Format::Bind)
}

fn without_labels(mut text: &str) -> &str {
    for _ in 0..MAX_LABELS {
        let label = text.bytes().take_while(|byte| byte.is_ascii_lowercase() || *byte == b'-').count();
        text = text[label..].strip_prefix(": ").unwrap_or(text);
    }
    text
}
