//! Answers for the operator, read from the store and never changing it. The commands and the server share them.

mod explain;
mod status;

pub use explain::{Explanation, Found};
pub use status::{SinkReport, SourceReport, Status, ago};
