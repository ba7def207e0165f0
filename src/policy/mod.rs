//! Every rule that decides what is blocked, as pure functions. Nothing here reads a file, the store or the clock.

pub mod absence;
pub mod agreement;
pub mod elements;
pub mod enforced;
pub mod guard;
pub mod hold;
pub mod merge;
pub mod networks;
pub mod publish;
pub mod reply;
pub mod searches;
mod select;
pub mod sighting;
pub mod silence;

pub use select::{
    BlockEnd, Counts, Decision, Detail, Policy, Regions, Selection, has_too_few_reports, wide_reaches,
};
