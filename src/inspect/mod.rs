//! Answers the operator's questions from the store, without changing it. The commands and the server both use this.

mod describe;
mod explain;
mod presence;
mod setup;
mod sink_health;
mod source_health;
mod status;

pub use explain::Explanation;
pub use setup::Setup;
pub use sink_health::SinkHealth;
pub use source_health::SourceHealth;
pub use status::{Credits, Status, relative_time};
