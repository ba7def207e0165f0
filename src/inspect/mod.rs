//! Answers the operator's questions from the store, without changing it. The commands and the server both use this.

mod composition;
mod config_summary;
mod contacts;
mod describe;
mod explain;
mod log_health;
mod presence;
mod problem;
mod question;
mod related;
mod restricted;
mod scorecard;
mod setup;
mod sink_health;
mod source_health;
pub mod spelling;
mod status;

pub use composition::{Compositions, compare_sources};
pub use config_summary::{ConfigSummary, LeftBehind, Output};
pub use contacts::Contacts;
pub use explain::{Explanation, Verdict};
pub use log_health::LogHealth;
pub use presence::search_list;
pub use problem::{HealthSettings, Problem};
pub use question::Question;
pub use restricted::restricted_outputs;
pub use scorecard::{Score, score_sources};
pub use setup::Setup;
pub use sink_health::SinkHealth;
pub use source_health::SourceHealth;
pub use status::{Credits, Status, relative_time};
