//! The Traffic Light Protocol, whose markings say how widely a record may be shared.
//!
//! A listing carries its marking as a tag such as `tlp:red`, as MISP writes it. So a change of marking is an event, and
//! the join of several listings has the markings of all of them.

use serde::{Deserialize, Serialize};

const TAG_PREFIX: &str = "tlp:";

/// The levels are in order of strictness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Tlp {
    #[serde(alias = "white")]
    #[strum(to_string = "clear", serialize = "white")]
    Clear,
    Green,
    Amber,
    #[serde(rename = "amber+strict")]
    #[strum(
        to_string = "amber+strict",
        serialize = "amber-strict",
        serialize = "amber_strict",
        serialize = "amber strict"
    )]
    AmberStrict,
    Red,
}

impl Tlp {
    /// Reads a level with or without `TLP:` before it.
    pub fn parse(text: &str) -> Option<Self> {
        Self::of_tag(text).or_else(|| text.trim().parse().ok())
    }

    fn of_tag(tag: &str) -> Option<Self> {
        let (prefix, level) = tag.trim().split_at_checked(TAG_PREFIX.len())?;
        let is_marking =
            [TAG_PREFIX, "tlp-", "tlp_", "tlp "].iter().any(|it| prefix.eq_ignore_ascii_case(it));
        if is_marking { level.trim().parse().ok() } else { None }
    }

    pub fn strictest_in(tags: &[String]) -> Option<Self> {
        tags.iter().filter_map(|tag| Self::of_tag(tag)).max()
    }

    pub fn tag(self) -> String {
        format!("{TAG_PREFIX}{self}")
    }

    /// Whether the record is not for the public.
    pub fn is_restricted(self) -> bool {
        self > Self::Clear
    }

    /// Reads the id of a STIX marking definition: one of STIX 2.1's own, one of TLP 2.0's, or OpenCTI's AMBER+STRICT.
    pub fn of_stix_id(id: &str) -> Option<Self> {
        Some(match id.strip_prefix("marking-definition--")? {
            "613f2e26-407d-48c7-9eca-b8e91df99dc9" | "94868c89-83c2-464b-929b-a1a8aa3c8487" => Self::Clear,
            "34098fce-860f-48ae-8e50-ebd3cc5e41da" | "bab4a63c-aed9-4cf5-a766-dfca5abac2bb" => Self::Green,
            "f88d31f6-486f-44da-b317-01333bde0b82" | "55d920b0-5e8b-4f79-9ee9-91f868d9b421" => Self::Amber,
            "939a9414-2ddd-4d32-a0cd-375ea402b003" | "826578e1-40ad-459f-bc73-ede076f81f37" => {
                Self::AmberStrict
            }
            "5e57c739-391a-4eb3-b6be-7d15ca92d5ed" | "e828b379-4e03-4974-9ac4-e53a884c97c1" => Self::Red,
            _ => return None,
        })
    }
}
