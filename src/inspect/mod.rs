//! Answers for the operator, read from the store and never changing it. The commands and the server share them.

mod explain;
mod setup;
mod status;
mod story;

pub use explain::Explanation;
pub use setup::Setup;
pub use status::{Credits, SinkHealth, SourceHealth, Status, ago};
