//! Reads the files of watchlists: spreadsheets, plain lists, CPEs and SBOMs.

mod assets;
mod sbom;
mod sheet;
#[cfg(test)]
mod tests;

use anyhow::{Result, bail, ensure};

pub use self::assets::{Asset, read_assets};
use self::sheet::Sheet;
use crate::model::watchlist::{Organisation, host_of, words};

const MAX_ENTRIES: usize = 100_000;
const MAX_CELL_BYTES: usize = 500;
/// The headings are in order of preference, and are written without spaces or accents.
const NAME_HEADINGS: &[&str] = &[
    "companyname",
    "organisationname",
    "organizationname",
    "suppliername",
    "vendorname",
    "legalname",
    "name1",
    "company",
    "organisation",
    "organization",
    "supplier",
    "vendor",
    "name",
    "partner",
    "customer",
    "customername",
    "client",
    "clientname",
    "accountname",
    "thirdparty",
    "entity",
    "org",
    "suppliers",
    "companies",
    "organisations",
    "organizations",
    "vendors",
    "firma",
    "firmenname",
    "unternehmen",
    "lieferant",
    "nom",
    "societe",
    "entreprise",
    "fournisseur",
    "empresa",
    "proveedor",
    "nombre",
];
const DOMAIN_HEADINGS: &[&str] = &[
    "domain",
    "domains",
    "domainname",
    "primarydomain",
    "website",
    "websiteurl",
    "companywebsite",
    "companydomain",
    "supplierdomain",
    "supplierwebsite",
    "vendorwebsite",
    "webaddress",
    "web",
    "url",
    "homepage",
    "webseite",
    "internet",
    "siteweb",
    "sitioweb",
    "domaine",
    "dominio",
];

pub fn read_organisations(text: &str) -> Result<Vec<Organisation>> {
    let mut entries = Vec::new();
    match Sheet::read(text, &[NAME_HEADINGS, DOMAIN_HEADINGS])? {
        Some(sheet) => {
            for [name, domains] in sheet.cells([NAME_HEADINGS, DOMAIN_HEADINGS]) {
                entries.push(organisation(name, domains));
            }
        }
        None => {
            for line in sheet::plain_lines(text)? {
                entries.push(organisation(&line, ""));
            }
        }
    }
    entries.retain(|entry| !entry.domains.is_empty() || !words(&entry.name).is_empty());
    entries.sort_by(|first, second| (&first.name, &first.domains).cmp(&(&second.name, &second.domains)));
    entries.dedup();
    check_size(entries.iter().map(|entry| entry.name.as_str()))?;
    Ok(entries)
}

/// A name such as `Booking.com` is a domain too. A cell may hold several domains, or a placeholder such as `n/a`.
fn organisation(name: &str, domains: &str) -> Organisation {
    let name_as_domain = host_of(name);
    let is_only_domain = name_as_domain.is_some() && !name.contains(char::is_uppercase);
    let domains =
        domains.split([',', ';', '|', ' ', '\n']).filter_map(host_of).chain(name_as_domain).collect();
    Organisation { name: if is_only_domain { String::new() } else { name.into() }, domains }
}

/// An empty file is refused, since it may be half written, and would withdraw every alert.
fn check_size<'a>(mut names: impl ExactSizeIterator<Item = &'a str>) -> Result<()> {
    ensure!(names.len() > 0, "it has no entry");
    ensure!(names.len() <= MAX_ENTRIES, "it has more than {MAX_ENTRIES} entries");
    if let Some(name) = names.find(|name| name.len() > MAX_CELL_BYTES) {
        bail!("the entry `{}` is longer than {MAX_CELL_BYTES} bytes", crate::sys::text::printable(name, 40));
    }
    Ok(())
}
