//! Parses the rows and documents that are specific to the service.

mod bundle;
mod cve;
mod me;
mod notice;
mod openapi;
mod victim;

pub use bundle::bundle;
pub use cve::cve;
pub use me::Me;
pub use notice::{alert, exposure, threat};
pub use openapi::extra_parameters;
pub use victim::{Facet, Facets, victim};
