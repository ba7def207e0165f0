//! The `[guard]` table: the limits that every guard shares, and the tests against them.

use serde::{Deserialize, Serialize};

use crate::model::{DAY, HOUR, Period};

const IPV4_ADDRESSES: f64 = (1_u64 << 32) as f64;

/// A guard that the user can disable.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    Shrinking,
    Flooding,
    WrongFeed,
    Protection,
    Prose,
    CutLines,
    Renames,
    SharedPaths,
}

#[cfg(test)]
crate::settings::schema::enum_schema!(Check);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The [guards](blocklists.md#guards) to switch off.
    pub disable: Vec<Check>,
    /// A source, sink or protection file is shrinking below this share of its size.
    pub shrink_below: Share,
    /// The fewest entries that it must also lose.
    pub shrink_entries: u64,
    /// How long shrinking is held, unless the source sets `hold`.
    pub hold: Period,
    /// A poll is flooding if it multiplies its source's addresses by more.
    pub flood_factor: u32,
    /// The fewest addresses that it must also add. IPv6 counts in /48 networks.
    pub flood_addresses: u64,
    /// The share of IPv4 that a sink may cover.
    pub max_coverage: Share,
    /// A poll is from a wrong feed if it adds this many values of `services` and `popular`.
    pub wrong_feed_values: u64,
    /// The share of its additions that those must also exceed.
    pub wrong_feed_share: Share,
    /// How long a remote feed of indicators may stay unchanged before that is a problem. `"0s"` is for ever.
    pub frozen_after: Period,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            disable: Vec::new(),
            shrink_below: Share(0.5),
            shrink_entries: 20,
            hold: Period(HOUR * 6),
            flood_factor: 2,
            flood_addresses: 1_000_000,
            max_coverage: Share(0.01),
            wrong_feed_values: 10,
            wrong_feed_share: Share(0.2),
            frozen_after: Period(DAY * 14),
        }
    }
}

impl Limits {
    pub fn is_on(&self, check: Check) -> bool {
        !self.disable.contains(&check)
    }

    /// Whether a fall from `before` entries to `after` is too large to be believed.
    pub fn is_large_loss(&self, before: u64, after: u64) -> bool {
        (after as f64) < before as f64 * self.shrink_below.0 && before - after >= self.shrink_entries
    }

    pub fn is_shrinking(&self, before: u64, after: u64) -> bool {
        self.is_on(Check::Shrinking) && self.is_large_loss(before, after)
    }

    /// Returns how many entries an output must keep so that losing `lost` others is not shrinking.
    pub fn enough_to_outweigh(&self, lost: u64) -> u64 {
        (lost as f64 * self.shrink_below.0 / (1.0 - self.shrink_below.0)).ceil() as u64
    }

    /// Whether a source's growth from `before` addresses to `after` is too large to be believed.
    pub fn is_flooding(&self, before: u64, after: u64) -> bool {
        self.is_on(Check::Flooding)
            && after > before.saturating_mul(self.flood_factor.into())
            && after.saturating_sub(before) >= self.flood_addresses
    }

    /// Whether an output may not grow from `before` IPv4 addresses to `after`. An output that is already over its
    /// limit may grow by up to the limit in each change.
    pub fn exceeds_coverage(&self, max_coverage: Share, before: u64, after: u64) -> bool {
        let limit = (max_coverage.0 * IPV4_ADDRESSES) as u64;
        let baseline = if before > limit { before } else { 0 };
        self.is_on(Check::Flooding) && after > baseline + limit
    }

    pub fn is_wrong_feed(&self, well_known: u64, added: u64) -> bool {
        self.is_on(Check::WrongFeed)
            && well_known >= self.wrong_feed_values
            && well_known as f64 > added as f64 * self.wrong_feed_share.0
    }
}

/// A share of a whole, from 0 to 1. The config writes `"5%"` or `0.05`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "WrittenShare", into = "String")]
pub struct Share(f64);

#[cfg(test)]
crate::settings::schema::value_schema!(Share, schemars::json_schema!({"type": ["string", "number"]}));

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a share, such as \"5%\"")]
enum WrittenShare {
    /// `1` could mean 1% or all, so a whole number is refused.
    Whole(i64),
    Fraction(f64),
    Text(String),
}

impl TryFrom<WrittenShare> for Share {
    type Error = String;

    fn try_from(written: WrittenShare) -> Result<Self, String> {
        let fraction = match written {
            WrittenShare::Whole(number) => {
                return Err(format!("write it as a percentage, such as \"{number}%\""));
            }
            WrittenShare::Fraction(fraction) => Some(fraction),
            WrittenShare::Text(text) => {
                let percent = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
                percent.map(|percent| percent / 100.0)
            }
        };
        let share = fraction.filter(|fraction| (0.0..=1.0).contains(fraction)).map(Self);
        share.ok_or("expected a share from \"0%\" to \"100%\"".into())
    }
}

impl From<Share> for String {
    fn from(share: Share) -> Self {
        format!("{}%", (share.0 * 1e10).round() / 1e8)
    }
}

/// Writes a number of addresses as a share of IPv4, such as `35.1% of IPv4`.
pub fn share_of_ipv4(addresses: u64) -> String {
    let percent = addresses as f64 * 100.0 / IPV4_ADDRESSES;
    format!("{percent:.*}% of IPv4", if percent < 0.1 { 4 } else { 1 })
}
