//! TLS trust and HTTP clients, set up the same way for the API and for sinks.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::header::HeaderValue;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::{Host, Url};

use super::path::FilePath;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// A private CA, trusted beside the system's.
    pub ca_file: Option<FilePath>,
    /// A client certificate.
    pub cert_file: Option<FilePath>,
    /// The client certificate's key, unless it is in `cert_file`.
    pub key_file: Option<FilePath>,
}

impl Tls {
    /// `encrypted` says whether the system's roots are needed at all; they take time and memory to load.
    pub fn client(&self, encrypted: bool) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        if encrypted {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        if let Some(path) = &self.ca_file {
            for certificate in certificates(path)? {
                roots
                    .add(certificate)
                    .with_context(|| format!("{} is not a CA certificate", path.display()))?;
            }
        }
        let builder =
            ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots);
        match (&self.cert_file, &self.key_file) {
            (None, None) => Ok(builder.with_no_client_auth()),
            (None, Some(_)) => bail!("`tls.key_file` needs `tls.cert_file`"),
            (Some(certificate), key) => builder
                .with_client_auth_cert(
                    certificates(certificate)?,
                    private_key(key.as_ref().unwrap_or(certificate))?,
                )
                .context("the client certificate and its key do not match"),
        }
    }
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(super::text::read(path)?.as_bytes()).collect();
    found
        .ok()
        .filter(|found| !found.is_empty())
        .with_context(|| format!("{} holds no PEM certificate", path.display()))
}

pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    // The parser's own error may quote the file.
    let key = PrivateKeyDer::from_pem_slice(super::text::read(path)?.as_bytes()).ok();
    key.with_context(|| format!("{} holds no unencrypted PEM private key", path.display()))
}

/// A client that follows no redirect, since credentials in custom headers would go along.
pub fn http_client(url: &Url, tls: &Tls, silence: Duration) -> Result<reqwest::ClientBuilder> {
    let builder = reqwest::Client::builder()
        .tls_backend_preconfigured(tls.client(url.scheme() == "https" || !is_loopback(url))?)
        .user_agent(concat!("iocsync/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .referer(false)
        .connect_timeout(silence)
        .read_timeout(silence)
        .pool_idle_timeout(Duration::from_secs(4));
    // A proxy would receive loopback's plain-text credentials, and could not reach it anyway.
    Ok(if url.scheme() == "http" && is_loopback(url) { builder.no_proxy() } else { builder })
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// The root cause of a failed request, without the URL, which may hold a secret.
pub fn describe(error: reqwest::Error, silence: Duration) -> String {
    if error.is_timeout() {
        return format!("timed out: nothing arrived for {}", crate::model::human(silence));
    }
    let error = anyhow::Error::from(error.without_url());
    with_trust_advice(error.root_cause().to_string())
}

pub fn with_trust_advice(cause: String) -> String {
    if cause.contains("UnknownIssuer") || cause.contains("BadSignature") {
        return "its certificate is not signed by a trusted CA; name a private CA in `tls.ca_file`".into();
    }
    cause
}

/// A header value that debug output hides.
pub fn sensitive(prefix: &str, secret: &SecretString) -> anyhow::Result<HeaderValue> {
    let value = HeaderValue::try_from([prefix, secret.expose_secret()].concat()).ok();
    let mut value = value.context("a credential holds characters that a header cannot")?;
    value.set_sensitive(true);
    Ok(value)
}
