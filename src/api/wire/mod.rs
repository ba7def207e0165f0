//! What the service sends. A bad field costs that field, a bad row that row, and a bad reply changes nothing.

mod account;
mod cve;
mod envelope;
mod ioc;
mod row;
mod victim;

pub use account::{Me, extra_parameters};
pub use cve::cve;
pub use envelope::{Envelope, Flaw, read_rows};
pub use ioc::{Ioc, ioc};
pub use row::Row;
pub use victim::{Facet, Facets, victim};
