//! Defines an allowance: a value that the operator unblocked with `iocsync allow`.

use serde::{Deserialize, Serialize};

use super::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    /// The key of the indicator, such as `ipv4:192.0.2.1`.
    pub key: String,
    pub reason: Option<String>,
    pub created: Time,
    /// The time at which the allowance expires. `None` means that it never does.
    pub until: Option<Time>,
}
