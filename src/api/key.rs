//! Reads the API key.

use anyhow::Context;
use secrecy::{ExposeSecret, SecretString};

use super::{Error, Result, Settings};
use crate::sys::{blocking, sha256};

const NO_KEY: &str =
    "no API key: set `api.key_file` or $IOCSYNC_API_KEY, or pass the systemd credential `api-key`";
/// The number of hex digits in a key's digest.
const DIGEST_LENGTH: usize = 8;

/// The current API key. Each call reads the key again, so a replacement takes effect at once.
pub struct Key {
    pub secret: SecretString,
    /// A short hash that tells keys apart without revealing them.
    pub digest: String,
    /// Where the key is kept, for use in messages.
    pub location: String,
}

impl Key {
    pub async fn read(settings: &Settings) -> Result<Self> {
        let settings = settings.clone();
        let key = blocking(move || Self::read_blocking(&settings)).await;
        key.map_err(|error| Error::Denied(format!("{error:#}")))
    }

    fn read_blocking(settings: &Settings) -> anyhow::Result<Self> {
        let source = settings.key().context(NO_KEY)?;
        let secret = source.read_blocking().context("cannot read the API key")?;
        let bytes = secret.expose_secret().as_bytes();
        let is_bare = bytes.iter().all(|byte| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\''));
        anyhow::ensure!(is_bare, "{source} must hold the key alone, without quotes or spaces");
        let digest = sha256(bytes)[..DIGEST_LENGTH].to_owned();
        Ok(Self { secret, digest, location: source.to_string() })
    }
}
