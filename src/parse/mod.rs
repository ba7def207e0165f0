//! Feed formats, a file each, with no I/O. A bad field costs that field, a bad row that row, and a bad reply changes nothing.

mod context;
mod envelope;
mod ioc;
pub mod lines;
mod list;
mod misp;
mod row;
mod rss;

pub use envelope::{Envelope, RowError, read_rows};
pub use ioc::{Ioc, ioc};
pub use list::read_list;
pub use misp::{misp_attributes, misp_manifest};
pub use row::Row;
pub use rss::rss_items;
