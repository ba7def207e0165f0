//! Defines the `[watchlists.NAME]` tables, and reads their files.

use std::collections::BTreeSet;

use anyhow::Context;
use serde::Deserialize;

use super::load::ConfigText;
use crate::model::watchlist::{Entries, Product, Watchlist};
use crate::parse::watchlist::{Contents, read_assets, read_organisations};
use crate::settings::{Error, FilePath, InvalidKey, Node};
use crate::sys::text::{self, Encoding};

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The file names organisations, which match ransomware victims, or products, which match CVEs.
    r#type: Type,
    /// The entries are in this file. The daemon reads it again when it changes.
    path: FilePath,
    /// The file is in this [encoding](feeds.md#encodings), unless it begins with a byte-order mark.
    #[serde(default)]
    encoding: Encoding,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Type {
    #[serde(alias = "organizations")]
    Organisations,
    Products,
}

#[cfg(test)]
crate::settings::schema::enum_schema!(Type);

#[derive(Clone, Debug)]
pub struct WatchlistFile {
    pub file: ConfigText,
    pub watchlist: Watchlist,
    /// The file and the line of the first row that was left out because it cannot be decoded.
    pub undecodable: Option<String>,
}

impl WatchlistFile {
    /// `saved` has the files that a daemon runs on, if those are to be used. This blocks.
    pub(super) fn read(name: &str, table: &Node, saved: &[ConfigText]) -> Result<Self, Error> {
        let Settings { r#type, path, encoding } = table.clone().parse()?;
        let invalid = |message: String| table.locate_error(InvalidKey("path", message));
        let file = match saved.iter().find(|file| file.path == *path) {
            Some(file) => file.clone(),
            None => {
                let text = text::read_as(&path, encoding).map_err(|error| invalid(format!("{error:#}")))?;
                ConfigText { path: path.0.clone(), text }
            }
        };
        let parsed = parse(name, r#type, &file.text).with_context(|| path.display().to_string());
        let (watchlist, line) = parsed.map_err(|error| invalid(format!("{error:#}")))?;
        Ok(Self { file, watchlist, undecodable: line.map(|line| format!("{}:{line}", path.display())) })
    }
}

/// Also returns the first line that cannot be decoded.
fn parse(name: &str, r#type: Type, text: &str) -> anyhow::Result<(Watchlist, Option<u64>)> {
    let (entries, line) = match r#type {
        Type::Organisations => {
            let Contents { entries, undecodable_line } = read_organisations(text)?;
            (Entries::Organisations(entries), undecodable_line)
        }
        Type::Products => {
            let Contents { entries, undecodable_line } = read_assets(text)?;
            let products = entries.into_iter().map(|it| Product { vendor: it.vendor, product: it.product });
            (Entries::Products(BTreeSet::from_iter(products).into_iter().collect()), undecodable_line)
        }
    };
    Ok((Watchlist::new(name, &entries)?, line))
}
