//! Reads TOML and environment variables into typed settings. Each source and sink declares its keys with these types.

mod de;
mod error;
#[cfg(test)]
pub mod schema;
mod secret;
mod tree;
mod values;

pub use error::{Error, Origin, UsageError, nearest};
pub use secret::{Secret, credential_path};
pub use tree::{Check, InvalidKey, Node, require};
pub use values::{Group, HttpUrl, Mode, Network, Size, access, allows_address};

pub use crate::sys::path::FilePath;

/// The keys of a source or sink type. Test builds also require a schema, so that no type can be left out of the manual.
#[cfg(test)]
pub trait Keys: serde::de::DeserializeOwned + schemars::JsonSchema {}
#[cfg(test)]
impl<T: serde::de::DeserializeOwned + schemars::JsonSchema> Keys for T {}
#[cfg(not(test))]
pub use serde::de::DeserializeOwned as Keys;

/// Takes `type` out of a source's or sink's table.
pub fn take_type<T: serde::de::DeserializeOwned>(node: &mut Node) -> Result<T, Error> {
    if let Some(kind) = node.take_as("type")? {
        return Ok(kind);
    }
    for (key, value) in node.clone().into_entries()? {
        // `types` is a key of its own, not a misspelling.
        if key != "types" && nearest(&key, ["type"]).is_some() {
            return Err(Error::unknown("key", &key, &["type"]).at(&value.place));
        }
    }
    Err(node.place.error("`type` is missing"))
}
