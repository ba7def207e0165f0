//! Answers for the operator, read from the store and never changing it. The commands and the server share them.

mod explain;
mod status;
mod story;

pub use explain::Explanation;
pub use status::{Credits, SinkReport, SourceReport, Status, ago};
