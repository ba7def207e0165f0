//! Records, events and filters, and the parsing that normalises them. Nothing here does I/O.

mod addresses;
mod allowance;
mod event;
mod fangs;
mod filter;
mod gap;
mod indicator;
mod listing;
mod notice;
mod observable;
mod record;
mod time;
mod victim;
mod vulnerability;

pub use addresses::{AddressSet, networks_between};
pub use allowance::Allowance;
pub use event::{Action, Cause, Change, ChangeCounts, Event};
pub use fangs::{defang, refang};
pub use filter::Filter;
pub use gap::{Backlog, Gap, GapReason, Reject};
pub use indicator::{Confidence, Indicator, IndicatorState, Standing};
pub use listing::{Listing, Listings, RowStatus, Summary};
pub use notice::{Alert, Exposure, Related, RelatedKind, Relationship, Threat};
pub use observable::{Family, IndicatorType, Observable, normalise_name, parents, parse_network};
pub use record::{Entry, Extra, Fields, Kind, Previous, Record};
pub use time::{DAY, HOUR, MINUTE, Period, Range, Time, human};
pub use victim::{Victim, VictimStatus, country_code, stated};
pub use vulnerability::{Severity, Vulnerability, cve_id};

/// Whether any byte passes the test. The loop never stops early, which lets the compiler test many bytes at once.
fn any_byte(text: &str, test: impl Fn(u8) -> bool) -> bool {
    text.bytes().fold(false, |found, byte| found | test(byte))
}
