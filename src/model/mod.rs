//! Records, events and filters, and the parsing that normalises them. Nothing here does I/O.

mod addresses;
mod by_hand;
mod clearance;
mod defang;
mod event;
mod filter;
mod gap;
mod indicator;
mod listing;
mod networks;
mod notice;
mod observable;
mod reach;
mod record;
mod report;
mod sighting;
mod subject;
mod time;
mod tlp;
mod victim;
mod vulnerability;
pub mod watchlist;

pub use addresses::{AddressSet, Coverage, networks_between};
pub use by_hand::{Allowance, Block, MANUAL_SOURCE};
pub use clearance::Clearance;
pub use defang::{defang, refang};
pub use event::{Action, Cause, Change, ChangeCounts, Event};
pub use filter::{Filter, NamedValue};
pub use gap::{Backlog, Gap, GapReason, RejectedRow};
pub use indicator::{Confidence, Indicator, IndicatorState, Protected, Standing};
pub use listing::{Listing, Listings, RowStatus, Summary};
pub use networks::{Chosen, Country, Location, Place, Region, Span};
pub use notice::{Audit, Health, HealthState, Operation, Operator, ProblemKind};
pub use observable::{
    Family, IndicatorType, NetworkText, Observable, has_real_suffix, normalise_name, parents, parse_network,
};
pub use reach::{Direction, Reach};
pub use record::{Entry, Extra, Fields, Kind, Previous, Record};
pub use report::{Alert, Exposure, Related, RelatedKind, Relationship, Threat};
pub use sighting::{Sighting, Tally};
pub use subject::Subject;
pub use time::{DAY, HOUR, MINUTE, Period, Range, Time, format_duration};
pub use tlp::Tlp;
pub use victim::{Victim, VictimStatus, country_code, unless_placeholder};
pub use vulnerability::{Bound, CpeMatch, Severity, Vulnerability, cve_id};

/// Whether any byte passes the test. The loop never stops early, which lets the compiler test many bytes at once.
pub fn any_byte(text: &str, test: impl Fn(u8) -> bool) -> bool {
    text.bytes().fold(false, |found, byte| found | test(byte))
}

/// Tells serde to leave out a count.
pub fn is_zero(number: &u64) -> bool {
    *number == 0
}
