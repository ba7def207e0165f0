//! The key, and the bearer tokens minted from it.

use std::time::Duration;

use anyhow::Context;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::{Error, Result, Settings};
use crate::model::{MINUTE, Time};
use crate::sys::{blocking, sha256};

pub const NO_KEY: &str =
    "no API key: set `api.key_file` or $IOCSYNC_API_KEY, or pass the systemd credential `api-key`";

/// The key as it is now. It is read for each call, so a new one is used at once.
pub struct Key {
    pub secret: SecretString,
    pub digest: String,
    /// Where it is kept, for messages.
    pub place: String,
}

impl Key {
    pub async fn read(settings: &Settings) -> Result<Self> {
        let settings = settings.clone();
        let read = blocking(move || {
            let source = settings.key().context(NO_KEY)?;
            let secret = source.read_blocking().context("cannot read the API key")?;
            let plain = secret.expose_secret().bytes().all(|b| b.is_ascii_graphic() && !b"\"'".contains(&b));
            anyhow::ensure!(plain, "{source} must hold the key alone, without quotes or spaces");
            let digest = sha256(secret.expose_secret().as_bytes())[..8].to_owned();
            Ok(Self { secret, digest, place: source.to_string() })
        });
        read.await.map_err(|error| Error::Denied(format!("{error:#}")))
    }
}

#[derive(Clone)]
pub struct Token {
    pub secret: SecretString,
    key_digest: String,
    minted: Time,
    renew_at: Time,
}

impl Token {
    pub fn read(reply: &str, key: &Key, now: Time) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Minted {
            access_token: String,
            expires_in: Option<u64>,
        }
        // The parser's error could quote the token.
        let minted: Minted = serde_json::from_str(reply)
            .ok()
            .context("the reply to minting a token holds no `access_token`")?;
        let life = Duration::from_secs(minted.expires_in.unwrap_or(900));
        let renew_at = now + (life - MINUTE.min(life / 2));
        Ok(Self { secret: minted.access_token.into(), key_digest: key.digest.clone(), minted: now, renew_at })
    }

    pub fn is_good(&self, key: &Key, now: Time) -> bool {
        self.key_digest == key.digest && (self.minted..self.renew_at).contains(&now)
    }
}
