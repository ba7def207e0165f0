//! Finds indicators in logs. `match` scans whole files on every core, and the daemon follows the logs in the config.
//!
//! Both take the same path. `lines` cuts bytes into chunks of whole records, and `contact` parses them. `index` tells
//! which indicators a value may match, and `lookup` asks the store about those. `join` counts the lines about one
//! query once. `match` also has a `prefilter`, since it wants only the hits.
//!
//! The daemon keeps what it learns in a second database, so that a flood of lines never takes the lock that polls need.
//! A file's position is stored in the same transaction as what its lines gave.

mod announce;
mod batch;
mod contact;
mod counts;
mod files;
mod follow;
mod index;
mod join;
mod journal;
mod lines;
mod listener;
mod lookup;
mod marks;
mod matcher;
mod prefilter;
mod recorder;
mod retro;
mod rotation;
mod scan;
mod settings;
#[cfg(test)]
mod tests;
mod tracker;

pub use contact::Contact;
pub use counts::LineCounts;
pub use follow::{Context, Handle, follow, prune, read_once};
pub use index::Index;
pub use join::{Joined, Joiner};
pub use lines::{MAX_LINE_BYTES, decompressed};
pub use lookup::{Found, Lookup, Scope};
pub use scan::{Scanned, scan};
pub use settings::Settings;
