//! Records, events and filters, and the parsing that normalises them. Nothing here does I/O.

mod addresses;
mod event;
mod filter;
mod gap;
mod indicator;
pub mod listfile;
mod notice;
mod observable;
mod record;
mod time;
mod victim;
mod vulnerability;

pub use addresses::{AddressSet, networks_between};
pub use event::{Action, Cause, Change, Event};
pub use filter::Filter;
pub use gap::{Gap, GapReason};
pub use indicator::{Confidence, Indicator, Listing, Listings};
pub use notice::{Alert, Exposure, Related, RelatedKind, Relationship, Threat};
pub use observable::{Family, IndicatorType, Observable, defang, normalise_name, parse_network, refang};
pub use record::{Entry, Extra, Fields, Kind, Previous, Record};
pub use time::{DAY, HOUR, MINUTE, Period, Range, Time, human};
pub use victim::{Victim, VictimStatus, country_code, stated};
pub use vulnerability::{Severity, Vulnerability, cve_id};
