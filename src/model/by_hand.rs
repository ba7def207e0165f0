//! Defines the values that the operator has allowed or blocked by hand.

use serde::{Deserialize, Serialize};

use super::{Confidence, Listing, Region, Time};

/// The source that lists the blocks.
pub const MANUAL_SOURCE: &str = "manual";

/// A value that was unblocked with `iocsync allow`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Allowance {
    /// The key of the indicator, such as `ipv4:192.0.2.1`.
    pub key: String,
    pub reason: Option<String>,
    pub created: Time,
    /// The time at which the allowance expires. `None` means that it never does.
    pub until: Option<Time>,
    /// The one list that the allowance is for, if it is not for every output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sink: Option<String>,
}

/// A value that was blocked with `iocsync block`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Block {
    pub key: String,
    pub reason: Option<String>,
    pub created: Time,
    pub until: Option<Time>,
    /// The one list that the block is for, if it is not for all.
    pub sink: Option<String>,
}

impl Block {
    pub fn is_for(&self, list: &str) -> bool {
        self.sink.as_ref().is_none_or(|sink| sink == list)
    }

    /// Returns the country or the network that is blocked, if it is no value.
    pub fn region(&self) -> Option<Region> {
        Region::parse(&self.key)?.ok()
    }

    pub fn listing(&self) -> Listing {
        Listing {
            confidence: Some(Confidence::High),
            reason: Some(self.reason.clone().unwrap_or("blocked by hand".into())),
            first_seen: Some(self.created),
            ..Listing::default()
        }
    }
}
