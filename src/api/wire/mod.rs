//! The rows and documents that only the service sends.

mod account;
mod cve;
mod notice;
mod victim;

pub use account::{Me, extra_parameters};
pub use cve::cve;
pub use notice::{alert, bundle, exposure, threat};
pub use victim::{Facet, Facets, victim};
