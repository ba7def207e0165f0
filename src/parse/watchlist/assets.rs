//! Reads a file of the products that are in use.

use anyhow::{Context, Result, ensure};

use super::sheet::{Headings, Sheet};
use super::{Contents, sbom};
use crate::sys::text::{ensure_is_text, is_undecodable, line_of_undecodable, printable};

const VENDOR: Headings = &[
    "vendor",
    "vendorname",
    "softwarevendor",
    "manufacturer",
    "publisher",
    "supplier",
    "maker",
    "make",
    "vendorproject",
    "hersteller",
    "editeur",
    "fabricante",
];
const PRODUCT: Headings = &[
    "product",
    "productname",
    "software",
    "softwarename",
    "application",
    "applicationname",
    "displayname",
    "package",
    "component",
    "model",
    "produkt",
    "produit",
    "producto",
    "products",
    "name",
];
const VERSION: Headings = &["version", "productversion", "softwareversion", "displayversion"];
const HOST: Headings =
    &["hostid", "hostname", "host", "computername", "computer", "devicename", "device", "asset", "assetid"];
const CPE: Headings = &["cpe", "cpe23", "cpename", "cpeuri"];

/// One product on one host. A field is empty if the file does not give it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Asset {
    pub vendor: String,
    pub product: String,
    pub version: String,
    pub host: String,
    /// The parsers of SBOMs give no line.
    pub(super) line: Option<u64>,
}

impl Asset {
    /// Reads `cpe:2.3:a:vendor:product:version:…`, or the older `cpe:/a:vendor:product:version`.
    pub(super) fn from_cpe(cpe: &str) -> Option<Self> {
        let rest = cpe.strip_prefix("cpe:2.3:").or_else(|| cpe.strip_prefix("cpe:/"))?.replace("\\:", " ");
        let mut parts = rest.split(':').skip(1).map(|part| match part {
            "*" | "-" => String::new(),
            part => part.replace('\\', ""),
        });
        let [vendor, product, version] = std::array::from_fn(|_| parts.next().unwrap_or_default());
        (!vendor.is_empty() || !product.is_empty()).then(|| Self {
            vendor,
            product,
            version,
            ..Self::default()
        })
    }

    /// Returns the asset's line in `text` if one of these fields of it cannot be decoded.
    pub fn undecodable_line(&self, fields: [&str; 2], text: &str) -> Option<u64> {
        let field = fields.into_iter().find(|field| is_undecodable(field))?;
        Some(self.line.unwrap_or_else(|| line_of_undecodable(text.as_bytes(), field)))
    }
}

pub fn read_assets(text: &str) -> Result<Contents<Asset>> {
    ensure_is_text(text, "encoding")?;
    let mut assets = match sbom::read(text)? {
        Some(assets) => assets,
        None => match Sheet::read(text, &[VENDOR, PRODUCT, CPE])? {
            Some(sheet) => read_sheet(&sheet)?,
            None => Sheet::plain(text, "product")?.cells([PRODUCT]).map(read_line).collect::<Result<_>>()?,
        },
    };
    let undecodable_line = assets.iter().find_map(|it| it.undecodable_line([&it.vendor, &it.product], text));
    assets.retain(|asset| !is_undecodable(&asset.vendor) && !is_undecodable(&asset.product));
    assets.retain(|asset| asset.vendor.chars().chain(asset.product.chars()).any(char::is_alphanumeric));
    Contents { entries: assets, undecodable_line }
        .checked(|asset| std::cmp::max_by_key(&asset.vendor, &asset.product, |text| text.len()))
}

fn read_sheet(sheet: &Sheet) -> Result<Vec<Asset>> {
    ensure!(
        sheet.has(PRODUCT) || sheet.has(CPE),
        "it has no column `product` or `cpe`; leave a product empty to watch a whole vendor"
    );
    let read = |(line, [vendor, product, version, host, cpe]): (u64, [&str; 5])| {
        let product = if product == "*" { "" } else { product };
        let named = || Asset {
            vendor: vendor.into(),
            product: product.into(),
            version: version.into(),
            ..Asset::default()
        };
        Asset {
            host: host.into(),
            line: Some(line),
            ..Asset::from_cpe(cpe).or_else(|| Asset::from_cpe(product)).unwrap_or_else(named)
        }
    };
    Ok(sheet.cells([VENDOR, PRODUCT, VERSION, HOST, CPE]).map(read).collect())
}

fn read_line((line, [text]): (u64, [&str; 1])) -> Result<Asset> {
    let asset = if text.starts_with("cpe:") {
        Asset::from_cpe(text).with_context(|| format!("`{}` is not a CPE", printable(text, 80)))?
    } else {
        Asset { product: text.into(), ..Asset::default() }
    };
    Ok(Asset { line: Some(line), ..asset })
}
