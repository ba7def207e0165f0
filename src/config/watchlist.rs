//! Defines the `[watchlists.NAME]` tables, and reads their files.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use serde::Deserialize;

use super::load::ConfigText;
use crate::model::watchlist::{Entries, Product, Watchlist};
use crate::parse::watchlist::{Asset, Contents, read_assets, read_organisations};
use crate::settings::{Error, FilePath, InvalidKey, Node};
use crate::sys::text::{self, Encoding};

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Organisations match ransomware victims, and products match CVEs.
    r#type: Type,
    /// The file of entries.
    path: FilePath,
    /// The file's [encoding](feeds.md#encodings).
    #[serde(default)]
    encoding: Encoding,
    /// The heading of the column of names.
    #[cfg_attr(test, schemars(extend("x-default" = "found by its heading")))]
    column: Option<String>,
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
    pub column: Option<String>,
    pub watchlist: Watchlist,
    /// The file and the line of the first row that was left out because it cannot be decoded.
    pub undecodable: Option<String>,
}

impl WatchlistFile {
    /// `saved` has the files that a daemon runs on, if those are to be used. This blocks.
    pub(super) fn read(name: &str, table: &Node, saved: &[ConfigText]) -> Result<Self, Error> {
        let Settings { r#type, path, encoding, column } = table.clone().parse()?;
        let invalid = |message: String| table.locate_error(InvalidKey("path", message));
        let file = match saved.iter().find(|file| file.path == *path) {
            Some(file) => file.clone(),
            None => {
                let text = text::read_as(&path, encoding).map_err(|error| invalid(format!("{error:#}")))?;
                ConfigText { path: path.0.clone(), text }
            }
        };
        let parsed =
            parse(name, r#type, &file.text, column.as_deref()).with_context(|| path.display().to_string());
        let (watchlist, line) = parsed.map_err(|error| invalid(format!("{error:#}")))?;
        Ok(Self {
            file,
            column,
            watchlist,
            undecodable: line.map(|line| format!("{}:{line}", path.display())),
        })
    }
}

/// Also returns the first line that cannot be decoded.
fn parse(
    name: &str,
    r#type: Type,
    text: &str,
    column: Option<&str>,
) -> anyhow::Result<(Watchlist, Option<u64>)> {
    let (entries, line) = match r#type {
        Type::Organisations => {
            let Contents { entries, undecodable_line } = read_organisations(text, column)?;
            (Entries::Organisations(entries), undecodable_line)
        }
        Type::Products => {
            let Contents { entries, undecodable_line } = read_assets(text, column)?;
            let mut hosts: BTreeMap<Product, BTreeSet<String>> = BTreeMap::new();
            for Asset { vendor, product, version, purl, host, .. } in entries {
                let product = Product { vendor, product, version, purl, ..Product::default() };
                hosts.entry(product).or_default().extend(Some(host).filter(|host| !host.is_empty()));
            }
            let products = hosts.into_iter().map(|(product, hosts)| Product { hosts, ..product });
            (Entries::Products(products.collect()), undecodable_line)
        }
    };
    Ok((Watchlist::new(name, &entries)?, line))
}
