//! Reads the components of a software bill of materials: CycloneDX as JSON or XML, and SPDX as JSON or tags.
//!
//! A component's CPE is used if it has one. Otherwise a package is known by its name alone, since its supplier is a packager.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::Asset;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    bom_format: Option<String>,
    #[serde(default)]
    components: Vec<Component>,
    spdx_version: Option<String>,
    #[serde(default)]
    packages: Vec<Package>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Component {
    name: String,
    version: Option<String>,
    cpe: Option<String>,
    purl: Option<String>,
    publisher: Option<String>,
    supplier: Option<Supplier>,
    components: Vec<Component>,
}

#[derive(Deserialize)]
struct Supplier {
    name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Package {
    name: String,
    version_info: Option<String>,
    external_refs: Vec<Reference>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    reference_locator: String,
}

/// Returns `None` if the text is in none of these syntaxes.
pub fn read(text: &str) -> Result<Option<Vec<Asset>>> {
    let text = text.trim_start();
    if text.starts_with('{') || text.starts_with('[') && text.trim_end().ends_with(']') {
        return read_json(text).map(Some);
    }
    if text.starts_with('<') {
        return read_xml(text).map(Some);
    }
    Ok(text.lines().take(50).any(|line| line.starts_with("SPDXVersion:")).then(|| read_tags(text)))
}

fn read_json(text: &str) -> Result<Vec<Asset>> {
    let document: Document = serde_json::from_str(text).context("it is JSON, but not CycloneDX or SPDX")?;
    ensure!(
        document.bom_format.or(document.spdx_version).is_some(),
        "it is JSON, but has no `bomFormat` or `spdxVersion`"
    );
    let mut assets = Vec::from_iter(document.packages.into_iter().map(Package::into_asset));
    let mut components = document.components;
    while let Some(mut component) = components.pop() {
        components.append(&mut component.components);
        assets.push(component.into_asset());
    }
    Ok(assets)
}

fn read_xml(text: &str) -> Result<Vec<Asset>> {
    let document = roxmltree::Document::parse(text).context("it is not valid XML")?;
    ensure!(document.root_element().tag_name().name() == "bom", "it is XML, but not CycloneDX");
    let is_listed = |node: &roxmltree::Node<'_, '_>| {
        node.tag_name().name() == "component" && node.ancestors().all(|it| it.tag_name().name() != "metadata")
    };
    let read = |node: roxmltree::Node<'_, '_>| {
        let child =
            |name| node.children().find(|it| it.tag_name().name() == name)?.text().map(|it| it.trim().into());
        let (cpe, purl, version, publisher) =
            (child("cpe"), child("purl"), child("version"), child("publisher"));
        Component {
            name: child("name").unwrap_or_default(),
            cpe,
            purl,
            version,
            publisher,
            ..Component::default()
        }
        .into_asset()
    };
    Ok(document.descendants().filter(is_listed).map(read).collect())
}

fn read_tags(text: &str) -> Vec<Asset> {
    let mut packages: Vec<Package> = Vec::new();
    for (tag, value) in text.lines().filter_map(|line| line.split_once(':')) {
        let value = value.trim();
        match (tag, packages.last_mut()) {
            ("PackageName", _) => packages.push(Package { name: value.into(), ..Package::default() }),
            ("PackageVersion", Some(package)) => package.version_info = Some(value.into()),
            ("ExternalRef", Some(package)) => {
                package
                    .external_refs
                    .extend(value.rsplit(' ').next().map(|it| Reference { reference_locator: it.into() }));
            }
            _ => {}
        }
    }
    packages.into_iter().map(Package::into_asset).collect()
}

impl Component {
    fn into_asset(self) -> Asset {
        // A package's publisher is its maintainer or its distribution.
        let vendor = self
            .supplier
            .and_then(|supplier| supplier.name)
            .or(self.publisher)
            .filter(|_| self.purl.is_none());
        self.cpe.as_deref().and_then(Asset::from_cpe).unwrap_or(Asset {
            vendor: vendor.unwrap_or_default(),
            product: self.name,
            version: self.version.unwrap_or_default(),
            host: String::new(),
        })
    }
}

impl Package {
    fn into_asset(self) -> Asset {
        let from_cpe =
            self.external_refs.iter().find_map(|reference| Asset::from_cpe(&reference.reference_locator));
        from_cpe.unwrap_or(Asset {
            product: self.name,
            version: self.version_info.unwrap_or_default(),
            ..Asset::default()
        })
    }
}
