//! Parses the rows and documents that are specific to the service.

mod bundle;
mod cve;
mod me;
mod openapi;
mod report;
mod victim;

pub use bundle::bundle;
pub use cve::cve;
pub use me::Me;
pub use openapi::extra_parameters;
pub use report::{alert, exposure, threat};
pub use victim::{Facet, Facets, victim};
