//! A value unblocked with `iocsync allow`.

use serde::{Deserialize, Serialize};

use super::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    pub key: String,
    pub reason: Option<String>,
    pub created: Time,
    pub until: Option<Time>,
}
