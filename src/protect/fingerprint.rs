//! Fingerprints of a protection's rules. They are stored, and tell which indicators must be judged again.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::ProtectReason;
use super::rule::Rule;
use crate::model::{Family, IndicatorType};

/// Two protections that could disagree about a value have different fingerprints for its type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fingerprints {
    addresses: String,
    names: String,
    /// This covers single values and patterns, which may apply to any type.
    other: String,
}

impl Fingerprints {
    /// Returns the fingerprint of the rules that can protect an indicator of this type.
    pub fn for_type(&self, kind: IndicatorType) -> String {
        let Self { addresses, names, other } = self;
        match kind.family() {
            Family::Ip => format!("{addresses}-{other}"),
            Family::Domain => format!("{names}-{other}"),
            // The host of a URL or of a mailbox is an address or a name.
            Family::Url | Family::Email => format!("{addresses}-{names}-{other}"),
            Family::Hash | Family::Btc | Family::Eth | Family::Xmr => other.clone(),
        }
    }
}

/// Hashes rules as they are added. A clone goes on from the same rules.
#[derive(Clone, Default)]
pub struct FingerprintBuilder {
    addresses: Xxh3Default,
    names: Xxh3Default,
    other: Xxh3Default,
}

impl FingerprintBuilder {
    pub fn add(&mut self, rule: &Rule, reason: &ProtectReason) {
        let (hasher, kind, text) = match rule {
            Rule::Network(network) => (&mut self.addresses, "network", network.to_string()),
            Rule::Name(name) => (&mut self.names, "name", name.clone()),
            Rule::Subtree(name) => (&mut self.names, "subtree", name.clone()),
            Rule::Value(value) => (&mut self.other, "value", value.clone()),
            Rule::Pattern(pattern) => (&mut self.other, "pattern", pattern.describe()),
        };
        let origin = if reason.by_user { "user" } else { "built-in" };
        for part in [kind, &text, origin, &reason.reason] {
            hasher.update(part.as_bytes());
            hasher.update(b"\0");
        }
    }

    /// Adds a setting that applies to every type.
    pub fn add_setting(&mut self, text: &str) {
        self.other.update(text.as_bytes());
        self.other.update(b"\0");
    }

    pub fn finish(&self) -> Fingerprints {
        let digest = |hasher: &Xxh3Default| format!("{:x}", hasher.digest128());
        Fingerprints {
            addresses: digest(&self.addresses),
            names: digest(&self.names),
            other: digest(&self.other),
        }
    }
}
