//! Answers the operator's questions from the store, without changing it. The commands and the server both use this.

mod config_summary;
mod describe;
mod explain;
mod presence;
mod problem;
mod question;
mod setup;
mod sink_health;
mod source_health;
mod status;

pub use config_summary::{ConfigSummary, LeftBehind, Output};
pub use explain::{Explanation, Verdict};
pub use presence::search_list;
pub use problem::{HealthSettings, Problem};
pub use question::Question;
pub use setup::Setup;
pub use sink_health::SinkHealth;
pub use source_health::SourceHealth;
pub use status::{Credits, Status, relative_time};
