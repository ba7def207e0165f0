//! Writes addresses as CrowdSec's decisions.

use std::time::Duration;

use anyhow::Result;
use ipnet::IpNet;
use serde::Serialize;

use crate::format::list::Rule;
use crate::policy::elements::is_single_address;

/// A large reply is written in pieces of this many decisions, to bound memory.
const DECISIONS_PER_CHUNK: usize = 500;
/// Bouncers written in Lua or JavaScript read an id as a floating-point number, which has this many exact bits.
const ID_BITS: u32 = 53;

#[derive(Serialize)]
struct Decision {
    id: u64,
    origin: &'static str,
    #[serde(rename = "type")]
    kind: &'static str,
    scope: &'static str,
    value: String,
    duration: String,
    scenario: &'static str,
}

impl Decision {
    fn new(element: IpNet, duration: Duration) -> Self {
        let value = Rule::Network(element).to_string();
        Self {
            id: xxhash_rust::xxh3::xxh3_64(value.as_bytes()) >> (u64::BITS - ID_BITS),
            origin: "iocsync",
            kind: "ban",
            scope: if is_single_address(&element) { "Ip" } else { "Range" },
            value,
            duration: format!("{}s", duration.as_secs()),
            scenario: "iocsync/blocklist",
        }
    }
}

/// Returns the pieces of a JSON array of decisions. CrowdSec writes an empty array as `null`, and some bouncers compare
/// the reply with that text.
pub fn json_array(elements: Vec<IpNet>, duration: Duration) -> impl Iterator<Item = Result<Vec<u8>>> {
    let end: &[u8] = if elements.is_empty() { b"null" } else { b"]" };
    let chunks = (0..elements.len()).step_by(DECISIONS_PER_CHUNK).map(move |start| {
        let mut chunk = Vec::new();
        for (index, element) in elements.iter().enumerate().skip(start).take(DECISIONS_PER_CHUNK) {
            chunk.push(if index == 0 { b'[' } else { b',' });
            serde_json::to_writer(&mut chunk, &Decision::new(*element, duration))?;
        }
        Ok(chunk)
    });
    chunks.chain([Ok(end.into())])
}

/// The kinds of decision that a bouncer asks for.
#[derive(Clone, Copy)]
pub struct Scopes {
    addresses: bool,
    ranges: bool,
}

impl Scopes {
    /// Reads a text such as `ip,range`. Without one, the bouncer gets both.
    pub fn parse(text: Option<&str>) -> Self {
        let has = |scope: &str| {
            text.filter(|text| !text.is_empty())
                .is_none_or(|text| text.split(',').any(|named| named.eq_ignore_ascii_case(scope)))
        };
        Self { addresses: has("ip"), ranges: has("range") }
    }

    pub fn admit(self, element: &IpNet) -> bool {
        if is_single_address(element) { self.addresses } else { self.ranges }
    }
}
