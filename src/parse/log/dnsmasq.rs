//! The query log of dnsmasq and Pi-hole. Only a query's own line names the client, so recent queries are remembered.

use std::collections::VecDeque;

use super::header::Message;
use super::outcome::is_sinkhole;
use super::{Exchange, Facts, Finder, Format, LineKind};

const MAX_RECENT_QUERIES: usize = 64;
const MAX_WORDS: usize = 16;
const MAX_ALIASES: usize = 16;
/// A line with a longer name or client is not dnsmasq's own.
const MAX_FIELD_BYTES: usize = 255;
/// Pi-hole uses one of these words for a query that it has blocked.
const BLOCKING_WORDS: [&str; 4] = ["blocked", "blacklisted", "denied", "domain"];

#[derive(Clone, Default)]
pub struct Queries {
    recent: VecDeque<Query>,
    /// This is set if the last line was an answer.
    last_answer: Option<Answer>,
}

#[derive(Clone)]
struct Query {
    id: u64,
    /// The number that `log-queries=extra` gives each query.
    serial: Option<u64>,
    name: String,
    is_for_ipv6: bool,
    client: String,
    is_answered: bool,
    /// The names in the answer so far that are aliases of others.
    aliases: Vec<String>,
}

#[derive(Clone)]
struct Answer {
    query_id: u64,
    name: String,
    data: String,
}

impl Queries {
    pub fn parse(&mut self, message: &Message<'_>, line: u64, finder: &mut Finder<'_>) -> Format {
        // A remark such as `(DNSSEC signed)` may follow the answer.
        let text = message.text.split_once(" (").map_or(message.text, |(text, _remark)| text);
        let words: Vec<&str> =
            text.trim_end_matches(" during CNAME inspection").splitn(MAX_WORDS, ' ').collect();
        let (serial, words) = match words[..] {
            ["UDP" | "TCP", serial, _, ref rest @ ..] | [serial, _, ref rest @ ..]
                if serial.parse::<u64>().is_ok() =>
            {
                (serial.parse().ok(), rest)
            }
            _ => (None, &words[..]),
        };
        let facts = Facts { time: message.time, line_kind: LineKind::Part, ..Facts::default() };
        let last_answer = self.last_answer.take();
        match *words {
            [kind, name, "from", client] if kind.starts_with("query[") => {
                // Each file has a line of this number, so the time is needed too.
                let id = message.time.digest(line);
                finder.host(
                    name,
                    &Facts { client, exchange: exchange(id), line_kind: LineKind::Request, ..facts },
                );
                let is_for_ipv6 = kind == "query[AAAA]";
                let (name, client) = (name.into(), client.into());
                self.remember(Query {
                    id,
                    serial,
                    name,
                    is_for_ipv6,
                    client,
                    is_answered: false,
                    aliases: Vec::new(),
                });
            }
            [ref origin @ .., name, "is", data] if !origin.is_empty() => {
                let Some(query) = self.query_answered(serial, name, data, last_answer) else {
                    return Format::Dnsmasq;
                };
                query.is_answered = true;
                // Only the end of a chain of aliases tells whether Pi-hole has let it through.
                let blocked = was_blocked(origin, data).filter(|_| data != "<CNAME>");

                let facts = Facts { client: &query.client, exchange: exchange(query.id), blocked, ..facts };
                finder.host(name, &facts);
                if blocked.is_some() {
                    for alias in query.aliases.drain(..) {
                        finder.host(&alias, &facts);
                    }
                } else if data == "<CNAME>"
                    && query.aliases.len() < MAX_ALIASES
                    && name.len() <= MAX_FIELD_BYTES
                {
                    query.aliases.push(name.into());
                }
                if blocked == Some(false) {
                    finder.address(data, &facts);
                }
                self.last_answer = Some(Answer { query_id: query.id, name: name.into(), data: data.into() });
            }
            _ => {}
        }
        Format::Dnsmasq
    }

    fn remember(&mut self, query: Query) {
        if query.name.len() > MAX_FIELD_BYTES || query.client.len() > MAX_FIELD_BYTES {
            return;
        }
        if self.recent.len() == MAX_RECENT_QUERIES {
            self.recent.pop_front();
        }
        self.recent.push_back(query);
    }

    fn query_answered(
        &mut self,
        serial: Option<u64>,
        name: &str,
        data: &str,
        last_answer: Option<Answer>,
    ) -> Option<&mut Query> {
        let mut newest_first = self.recent.iter_mut().rev();
        if serial.is_some() {
            return newest_first.find(|query| query.serial == serial);
        }
        // The records of one reply are on consecutive lines.
        let is_ipv6 = |data: &str| data.contains(':') || data.ends_with("IPv6");
        let is_same_reply = |last: &Answer| {
            last.data == "<CNAME>"
                || last.name == name && last.data != data && is_ipv6(&last.data) == is_ipv6(data)
        };
        if let Some(last) = last_answer.filter(is_same_reply) {
            return newest_first.find(|query| query.id == last.query_id);
        }
        let waiting =
            newest_first.filter(|query| !query.is_answered && query.name.eq_ignore_ascii_case(name));
        waiting.min_by_key(|query| query.is_for_ipv6 != is_ipv6(data))
    }
}

fn exchange(query_id: u64) -> Exchange<'static> {
    Exchange { number: query_id, ..Exchange::default() }
}

/// `origin` is where the answer came from, such as `reply`, `config`, `gravity blocked` or the path of a hosts file.
fn was_blocked(origin: &[&str], data: &str) -> Option<bool> {
    match origin {
        _ if is_sinkhole(data) || data == "blocked" => Some(true),
        ["config"] => Some(true),
        ["reply" | "cached" | "cached-stale"] => {
            let has_records =
                !["NXDOMAIN", "NODATA", "SERVFAIL", "REFUSED"].iter().any(|code| data.starts_with(code));
            has_records.then_some(false)
        }
        _ => origin.iter().any(|word| BLOCKING_WORDS.contains(word)).then_some(true),
    }
}
