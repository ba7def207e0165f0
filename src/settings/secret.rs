//! Reads the secrets that a config refers to. A secret is read each time it is used, so rotation needs no restart.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::{self, value::MapAccessDeserializer};

use super::FilePath;
use crate::sys::{blocking, text};

/// Where a secret is kept.
#[derive(Clone, Debug)]
pub enum Secret {
    Inline(SecretString),
    File(PathBuf),
    Variable(String),
    /// The name of a credential from systemd's `LoadCredential`.
    Credential(String),
}

impl Secret {
    /// Reads the secret, and trims the white space that editors add.
    pub fn read_blocking(&self) -> Result<SecretString> {
        let text = match self {
            Self::Inline(text) => text.expose_secret().to_owned(),
            Self::File(path) => text::read(path)?,
            // `VarError` is discarded because it would quote the value.
            Self::Variable(name) => {
                std::env::var(name).ok().with_context(|| format!("${name} is not set"))?
            }
            Self::Credential(name) => {
                let path = credential_path(name)
                    .with_context(|| format!("systemd passed no credential `{name}`"))?;
                text::read(&path)?
            }
        };
        let secret = text.trim();
        ensure!(!secret.is_empty(), "{self} is empty");
        ensure!(!secret.contains(['\0', char::REPLACEMENT_CHARACTER]), "{self} is not UTF-8");
        ensure!(!secret.contains(char::is_control), "{self} holds more than one line");
        Ok(secret.into())
    }

    pub async fn read(&self) -> Result<SecretString> {
        let secret = self.clone();
        blocking(move || secret.read_blocking()).await
    }
}

/// Returns the file of a systemd credential, if systemd passed that credential.
pub fn credential_path(name: &str) -> Option<PathBuf> {
    let folder = std::env::var_os("CREDENTIALS_DIRECTORY")?;
    let path = Path::new(&folder).join(name);
    path.exists().then_some(path)
}

impl std::fmt::Display for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Inline(_) => f.write_str("the secret in the config"),
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Variable(name) => write!(f, "${name}"),
            Self::Credential(name) => write!(f, "the systemd credential `{name}`"),
        }
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_string(SecretVisitor)
    }
}

struct SecretVisitor;

impl<'de> de::Visitor<'de> for SecretVisitor {
    type Value = Secret;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("{ file = \"…\" }, { env = \"…\" }, { credential = \"…\" } or the secret itself")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Secret, E> {
        Ok(Secret::Inline(text.into()))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Secret, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Table {
            file: Option<FilePath>,
            env: Option<String>,
            credential: Option<String>,
        }
        match Table::deserialize(MapAccessDeserializer::new(map))? {
            Table { file: Some(path), env: None, credential: None } => Ok(Secret::File(path.0)),
            Table { file: None, env: Some(name), credential: None } => Ok(Secret::Variable(name)),
            Table { file: None, env: None, credential: Some(name) } => Ok(Secret::Credential(name)),
            _ => Err(de::Error::custom("expected exactly one of `file`, `env` and `credential`")),
        }
    }
}
