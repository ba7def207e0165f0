//! Builds TLS and HTTP clients, in the same way for the API and for sinks.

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
use super::trust::{Pin, Verifier};

const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// The `tls` table of a client.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// A private CA, trusted beside the system's.
    pub ca_file: Option<FilePath>,
    /// A client certificate.
    pub cert_file: Option<FilePath>,
    /// Its key, unless that is in `cert_file`.
    pub key_file: Option<FilePath>,
    /// The hex SHA-256 of the only server certificate to trust, whatever signed it.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub pin_sha256: Option<Pin>,
}

impl Tls {
    /// Returns what applies to a server other than the one that this table was written for.
    pub fn for_another_server(&self) -> Self {
        Self { ca_file: self.ca_file.clone(), ..Self::default() }
    }

    /// Builds a TLS configuration that trusts the system's CAs and `ca_file`. This blocks.
    pub fn client_config(&self) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        self.client_config_with_roots(roots)
    }

    fn client_config_with_roots(&self, mut roots: RootCertStore) -> Result<ClientConfig> {
        if let Some(path) = &self.ca_file {
            for certificate in certificates(path)? {
                roots
                    .add(certificate)
                    .with_context(|| format!("{} is not a CA certificate", path.display()))?;
            }
        }
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let verifier = Verifier { pin: self.pin_sha256, roots, algorithms };
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        match (&self.cert_file, &self.key_file) {
            (None, None) => Ok(builder.with_no_client_auth()),
            (None, Some(_)) => bail!("`tls.key_file` needs `tls.cert_file`"),
            (Some(cert_file), key_file) => {
                let chain = certificates(cert_file)?;
                let key = private_key(key_file.as_ref().unwrap_or(cert_file))?;
                builder
                    .with_client_auth_cert(chain, key)
                    .context("the client certificate and its key do not match")
            }
        }
    }
}

/// Reads the certificates in a PEM file.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let pem = super::text::read(path)?;
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => bail!("{} holds no PEM certificate", path.display()),
    }
}

/// Reads the private key in a PEM file.
pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    // The parser's error is discarded because it may quote the key.
    let key = PrivateKeyDer::from_pem_slice(super::text::read(path)?.as_bytes()).ok();
    key.with_context(|| format!("{} holds no unencrypted PEM private key", path.display()))
}

/// Starts building a client for `url` that gives up when nothing arrives for `idle_timeout`. This blocks.
///
/// The client follows no redirects, because credentials in custom headers would be sent to the new location.
pub fn http_client(url: &Url, tls: &Tls, idle_timeout: Duration) -> Result<reqwest::ClientBuilder> {
    let tls_config = if url.scheme() == "https" || !is_loopback(url) {
        tls.client_config()?
    } else {
        // Plain HTTP to this machine never uses the system's CAs, which take time and memory to load.
        tls.client_config_with_roots(RootCertStore::empty())?
    };
    let mut builder = reqwest::Client::builder()
        .tls_backend_preconfigured(tls_config)
        .user_agent(concat!("iocsync/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .referer(false)
        .dns_resolver(Arc::new(Resolver))
        .connect_timeout(idle_timeout)
        .read_timeout(idle_timeout)
        .pool_idle_timeout(POOL_IDLE_TIMEOUT);
    // A proxy would see the credentials in plain text, and could not reach this machine's loopback anyway.
    if url.scheme() == "http" && is_loopback(url) {
        builder = builder.no_proxy();
    }
    Ok(builder)
}

struct Resolver;

impl reqwest::dns::Resolve for Resolver {
    fn resolve(&self, name: reqwest::dns::Name) -> reqwest::dns::Resolving {
        Box::pin(async move {
            Ok(Box::new(super::host::resolve(name.as_str(), 0).await?.into_iter()) as reqwest::dns::Addrs)
        })
    }
}

/// `key` is how a message names the setting that holds the proxy's URL.
pub fn proxy(url: &SecretString, key: &str) -> Result<reqwest::Proxy> {
    // The parser's error is dropped because it would quote the URL, which may hold a password.
    reqwest::Proxy::all(url.expose_secret()).ok().with_context(|| format!("`{key}` is not a URL"))
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Describes the root cause of a failed request. The URL is left out because it may hold a secret.
pub fn describe(error: reqwest::Error, idle_timeout: Duration) -> String {
    if error.is_timeout() {
        return format!("timed out: nothing arrived for {}", crate::model::format_duration(idle_timeout));
    }
    let error = anyhow::Error::from(error.without_url());
    without_tls_prefix(error.root_cause().to_string())
}

/// rustls calls every refusal by our own verifier unexpected.
pub fn without_tls_prefix(cause: String) -> String {
    cause.replace("unexpected error: its certificate", "its certificate")
}

/// Builds a header value from `prefix` and `secret`, marked so that debug output hides the value.
pub fn sensitive(prefix: &str, secret: &SecretString) -> anyhow::Result<HeaderValue> {
    let value = HeaderValue::try_from([prefix, secret.expose_secret()].concat()).ok();
    let mut value = value.context("a credential holds characters that a header cannot")?;
    value.set_sensitive(true);
    Ok(value)
}
