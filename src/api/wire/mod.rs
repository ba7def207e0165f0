//! What the service sends. A bad field costs that field, a bad row that row, and a bad reply changes nothing.

mod account;
mod context;
mod cve;
mod envelope;
mod ioc;
mod listed;
mod misp;
mod notice;
mod row;
mod rss;
mod victim;

pub use account::{Me, extra_parameters};
pub use cve::cve;
pub use envelope::{Envelope, Flaw, read_rows};
pub use ioc::{Ioc, ioc};
pub use listed::read_list;
pub use misp::{misp_attributes, misp_manifest};
pub use notice::{alert, bundle, exposure, threat};
pub use row::Row;
pub use rss::rss_items;
pub use victim::{Facet, Facets, victim};
