//! Kinds of value that several tables take.

use std::path::{Component, PathBuf};

use serde::Deserialize;
use url::Url;

use crate::sys::child::Command;
use crate::sys::path::FilePath;

/// A value with the folder of the file that set it, which the config's deserializer supplies.
#[derive(Deserialize)]
pub struct InFolder<T>(PathBuf, T);

/// It is made absolute against the file that names it.
impl<'de> Deserialize<'de> for FilePath {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        InFolder::<String>::deserialize(deserializer)?.resolve().map(Self).map_err(serde::de::Error::custom)
    }
}

impl InFolder<String> {
    fn resolve(self) -> Result<PathBuf, &'static str> {
        let Self(folder, path) = self;
        let path = match (path.as_str(), path.strip_prefix("~/")) {
            ("", _) => return Err("a path cannot be empty"),
            // Every later error would quote the path.
            _ if path.starts_with("tc_live_") || path.starts_with("tc_agent_") => {
                return Err("expected the path of a file, not a key");
            }
            ("-", _) => return Ok("-".into()),
            (_, Some(rest)) => std::env::home_dir().ok_or("`~` needs $HOME")?.join(rest),
            _ => folder.join(path),
        };
        Ok(path.components().filter(|part| *part != Component::CurDir).collect())
    }
}

impl<'de> Deserialize<'de> for Command {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let InFolder(folder, words) = InFolder::<Vec<String>>::deserialize(deserializer)?;
        let mut words = words.into_iter();
        let program = words.next().filter(|program| !program.is_empty());
        let program =
            program.ok_or_else(|| serde::de::Error::custom("expected a program and its arguments"))?;
        Ok(Self { program, arguments: words.collect(), folder })
    }
}

/// A number of bytes: `4096`, `"10MB"` or `"10MiB"`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "NumberOrText")]
pub struct Size(pub u64);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a size, such as \"10MB\"")]
enum NumberOrText {
    Number(u64),
    Text(String),
}

impl TryFrom<NumberOrText> for Size {
    type Error = &'static str;

    fn try_from(size: NumberOrText) -> Result<Self, Self::Error> {
        let bytes = match size {
            NumberOrText::Number(bytes) => Some(bytes),
            NumberOrText::Text(text) => text.parse::<bytesize::ByteSize>().ok().map(|size| size.0),
        };
        bytes.filter(|bytes| *bytes > 0).map(Self).ok_or("expected a size above 0, such as \"10MB\"")
    }
}

/// File permissions in octal, such as `"0640"`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Mode(u32);

impl TryFrom<String> for Mode {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mode = u32::from_str_radix(&text, 8).ok().filter(|mode| *mode <= 0o777 && mode & 0o400 != 0);
        mode.map(Self).ok_or("expected octal permissions that let the owner read, such as \"0640\"")
    }
}

/// A group of this machine, by name or number.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Group(u32);

impl TryFrom<String> for Group {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let named = || Some(nix::unistd::Group::from_name(&name).ok()??.gid.as_raw());
        name.parse().ok().or_else(named).map(Self).ok_or("this machine has no such group")
    }
}

pub fn access(mode: Option<Mode>, group: Option<Group>) -> crate::sys::atomic::Access {
    let default = crate::sys::atomic::Access::default();
    crate::sys::atomic::Access {
        mode: mode.map_or(default.mode, |mode| mode.0),
        group: group.map(|group| group.0),
    }
}

/// An `http` or `https` URL. It is shown by its origin alone, since the rest may hold a token.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct HttpUrl(pub Url);

impl HttpUrl {
    /// The URL with `path` added to its own.
    pub fn below(&self, path: &str) -> Url {
        let mut url = self.0.clone();
        url.set_path(&format!("{}{path}", self.0.path().trim_end_matches('/')));
        url
    }

    /// Whether credentials sent here would cross a network in the clear.
    pub fn is_exposed(&self) -> bool {
        self.0.scheme() == "http" && !crate::sys::net::is_loopback(&self.0)
    }

    pub fn host(&self) -> String {
        self.0.host_str().unwrap_or_default().into()
    }
}

impl TryFrom<String> for HttpUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = Url::parse(text.trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https") && url.has_host());
        url.map(Self).ok_or("expected a URL that begins with https:// or http://")
    }
}

impl std::fmt::Display for HttpUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.origin().ascii_serialization())
    }
}

impl std::fmt::Debug for HttpUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}
