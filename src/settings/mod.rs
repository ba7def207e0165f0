//! The toolkit that reads TOML and variables into typed settings. Each source and sink declares its own keys with it.

mod de;
mod error;
mod secret;
mod tree;
mod values;

pub use error::{Error, Origin, Usage, nearest};
pub use secret::{Secret, credential_path};
pub use tree::{Check, InvalidKey, Node, require};
pub use values::{Group, HttpUrl, Mode, Size, access};

pub use crate::sys::path::FilePath;

/// Takes `type` out of a source's or sink's table.
pub fn take_type<T: serde::de::DeserializeOwned>(node: &mut Node) -> Result<T, Error> {
    if let Some(kind) = node.take_as("type")? {
        return Ok(kind);
    }
    let entries = node.clone().into_entries()?;
    match entries.iter().find(|(key, _)| key != "types" && nearest(key, ["type"]).is_some()) {
        Some((key, misspelt)) => Err(Error::unknown("key", key, &["type"]).at(&misspelt.place)),
        None => Err(node.place.error("`type` is missing")),
    }
}
