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
    packages: Vec<Component>,
}

/// A component in CycloneDX, or a package in SPDX.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Component {
    name: String,
    #[serde(alias = "versionInfo")]
    version: Option<String>,
    cpe: Option<String>,
    purl: Option<String>,
    publisher: Option<String>,
    /// SPDX gives a text here, which names the packager.
    supplier: serde_json::Value,
    external_refs: Vec<Reference>,
    components: Vec<Component>,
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
    let mut assets = Vec::from_iter(document.packages.into_iter().map(Component::into_asset));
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
        let component = Component {
            name: child("name").unwrap_or_default(),
            cpe: child("cpe"),
            purl: child("purl"),
            version: child("version"),
            publisher: child("publisher"),
            ..Component::default()
        };
        component.into_asset()
    };
    Ok(document.descendants().filter(is_listed).map(read).collect())
}

fn read_tags(text: &str) -> Vec<Asset> {
    let mut packages: Vec<Component> = Vec::new();
    for (tag, value) in text.lines().filter_map(|line| line.split_once(':')) {
        let value = value.trim();
        match (tag, packages.last_mut()) {
            ("PackageName", _) => packages.push(Component { name: value.into(), ..Component::default() }),
            ("PackageVersion", Some(package)) => package.version = Some(value.into()),
            ("ExternalRef", Some(package)) => {
                package
                    .external_refs
                    .extend(value.rsplit(' ').next().map(|it| Reference { reference_locator: it.into() }));
            }
            _ => {}
        }
    }
    packages.into_iter().map(Component::into_asset).collect()
}

impl Component {
    fn into_asset(self) -> Asset {
        // A package's publisher is its maintainer or its distribution.
        let supplier = self.supplier["name"].as_str().map(String::from);
        let vendor = supplier.or(self.publisher).filter(|_| self.purl.is_none());
        let mut cpes = self.cpe.iter().chain(self.external_refs.iter().map(|it| &it.reference_locator));
        cpes.find_map(|cpe| Asset::from_cpe(cpe)).unwrap_or(Asset {
            vendor: vendor.unwrap_or_default(),
            product: self.name,
            version: self.version.unwrap_or_default(),
            ..Asset::default()
        })
    }
}
