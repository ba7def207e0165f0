//! Fingerprints of a protection's rules. They are stored, and tell which indicators must be judged again.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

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

/// Hashes rules as they are added.
#[derive(Default)]
pub struct FingerprintBuilder {
    addresses: Xxh3Default,
    names: Xxh3Default,
    other: Xxh3Default,
}

impl FingerprintBuilder {
    pub fn add(&mut self, rule: &Rule, reason: &str) {
        let (hasher, kind, text) = match rule {
            Rule::Network(network) => (&mut self.addresses, "network", network.to_string()),
            Rule::Name(name) => (&mut self.names, "name", name.clone()),
            Rule::Subtree(name) => (&mut self.names, "subtree", name.clone()),
            Rule::Value(value) => (&mut self.other, "value", value.clone()),
        };
        for part in [kind, &text, reason] {
            hasher.update(part.as_bytes());
            hasher.update(b"\0");
        }
    }

    /// Adds all the rules that have these fingerprints.
    pub fn add_all(&mut self, rules: &Fingerprints) {
        let nothing = Self::default().finish();
        for (hasher, added, unchanged) in [
            (&mut self.addresses, &rules.addresses, &nothing.addresses),
            (&mut self.names, &rules.names, &nothing.names),
            (&mut self.other, &rules.other, &nothing.other),
        ] {
            // A first allowance for an address must not make the names be judged again.
            if added != unchanged {
                hasher.update(added.as_bytes());
            }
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
