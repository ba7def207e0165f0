//! Reads a file of the products that are in use.

use anyhow::{Context, Result, ensure};

use super::sheet::{self, Headings, Sheet};
use super::{check_size, sbom};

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
            host: String::new(),
        })
    }
}

pub fn read_assets(text: &str) -> Result<Vec<Asset>> {
    let mut assets = match sbom::read(text)? {
        Some(assets) => assets,
        None => match Sheet::read(text, &[VENDOR, PRODUCT, CPE])? {
            Some(sheet) => read_sheet(&sheet)?,
            None => sheet::plain_lines(text)?.into_iter().map(read_line).collect::<Result<_>>()?,
        },
    };
    assets.retain(|asset| asset.vendor.chars().chain(asset.product.chars()).any(char::is_alphanumeric));
    check_size(
        assets.iter().map(|asset| std::cmp::max_by_key(&*asset.vendor, &*asset.product, |text| text.len())),
    )?;
    Ok(assets)
}

fn read_sheet(sheet: &Sheet) -> Result<Vec<Asset>> {
    ensure!(
        sheet.has(PRODUCT) || sheet.has(CPE),
        "it has no column `product` or `cpe`; leave a product empty to watch a whole vendor"
    );
    let read = |[vendor, product, version, host, cpe]: [&str; 5]| {
        let product = if product == "*" { "" } else { product };
        let named = || Asset {
            vendor: vendor.into(),
            product: product.into(),
            version: version.into(),
            host: String::new(),
        };
        Asset {
            host: host.into(),
            ..Asset::from_cpe(cpe).or_else(|| Asset::from_cpe(product)).unwrap_or_else(named)
        }
    };
    Ok(sheet.cells([VENDOR, PRODUCT, VERSION, HOST, CPE]).map(read).collect())
}

fn read_line(line: String) -> Result<Asset> {
    if line.starts_with("cpe:") {
        return Asset::from_cpe(&line)
            .with_context(|| format!("`{}` is not a CPE", crate::sys::text::printable(&line, 80)));
    }
    Ok(Asset { product: line, ..Asset::default() })
}
