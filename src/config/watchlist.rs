//! Defines the `[watchlists.NAME]` tables, and reads their files.

use anyhow::Context;
use serde::Deserialize;

use super::load::ConfigText;
use crate::model::watchlist::{Entries, Product, Watchlist};
use crate::parse::watchlist::{read_assets, read_organisations};
use crate::settings::{Error, FilePath, InvalidKey, Node};

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The file names organisations, which match ransomware victims, or products, which match CVEs.
    r#type: Type,
    /// The entries are in this file. The daemon reads it again when it changes.
    path: FilePath,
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
}

impl WatchlistFile {
    /// `saved` has the files that a daemon runs on, if those are to be used. This blocks.
    pub(super) fn read(name: &str, table: &Node, saved: &[ConfigText]) -> Result<Self, Error> {
        let Settings { r#type, path } = table.clone().parse()?;
        let invalid = |message: String| table.locate_error(InvalidKey("path", message));
        let file = match saved.iter().find(|file| file.path == *path) {
            Some(file) => file.clone(),
            None => ConfigText::read(&path).map_err(|error| invalid(error.to_string()))?,
        };
        let watchlist = parse(name, r#type, &file.text).with_context(|| path.display().to_string());
        Ok(Self { watchlist: watchlist.map_err(|error| invalid(format!("{error:#}")))?, file })
    }
}

fn parse(name: &str, r#type: Type, text: &str) -> anyhow::Result<Watchlist> {
    let entries = match r#type {
        Type::Organisations => Entries::Organisations(read_organisations(text)?),
        Type::Products => {
            let products =
                read_assets(text)?.into_iter().map(|it| Product { vendor: it.vendor, product: it.product });
            Entries::Products(std::collections::BTreeSet::from_iter(products).into_iter().collect())
        }
    };
    Ok(Watchlist::new(name, &entries)?)
}
