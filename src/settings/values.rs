//! Parses the types of value that several config tables share: paths, commands, sizes, permissions and URLs.

use std::net::IpAddr;
use std::path::{Component, Path, PathBuf};

use ipnet::IpNet;
use serde::Deserialize;
use url::Url;

use crate::model::parse_network;
use crate::sys::atomic::Access;
use crate::sys::child::Command;
use crate::sys::path::FilePath;

const PERMISSION_BITS: u32 = 0o777;
const OWNER_READ_BIT: u32 = 0o400;

/// The folder of the file that set a value, and the value. This must be a tuple struct, because that is how the
/// config's deserializer knows to supply the folder.
#[derive(Deserialize)]
pub struct InFolder<T>(PathBuf, T);

/// A relative path is resolved against the folder of the config file that sets the path.
impl<'de> Deserialize<'de> for FilePath {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let InFolder(folder, path) = InFolder::<String>::deserialize(deserializer)?;
        resolve_path(&folder, &path).map(Self).map_err(serde::de::Error::custom)
    }
}

fn resolve_path(folder: &Path, path: &str) -> Result<PathBuf, &'static str> {
    if path.is_empty() {
        return Err("a path cannot be empty");
    }
    // An API key given as a path would leak, because later errors quote the path.
    if path.starts_with("tc_live_") || path.starts_with("tc_agent_") {
        return Err("expected the path of a file, not a key");
    }
    if path == "-" {
        return Ok(path.into());
    }
    let resolved = match path.strip_prefix("~/") {
        Some(rest) => std::env::home_dir().ok_or("`~` needs $HOME")?.join(rest),
        None => folder.join(path),
    };
    Ok(resolved.components().filter(|part| *part != Component::CurDir).collect())
}

impl<'de> Deserialize<'de> for Command {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let InFolder(folder, words) = InFolder::<Vec<String>>::deserialize(deserializer)?;
        match words.split_first() {
            Some((program, arguments)) if !program.is_empty() => {
                Ok(Self { program: program.clone(), arguments: arguments.to_vec(), folder })
            }
            _ => Err(serde::de::Error::custom("expected a program and its arguments")),
        }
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

/// An address or a CIDR range.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(pub IpNet);

impl TryFrom<String> for Network {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        parse_network(&text).map(Self).ok_or("expected an address or a CIDR range")
    }
}

/// An empty `allow_from` allows every address.
pub fn allows_address(allow_from: &[Network], peer: IpAddr) -> bool {
    allow_from.is_empty() || allow_from.iter().any(|network| network.0.contains(&peer))
}

/// File permissions in octal, such as `"0640"`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Mode(u32);

impl TryFrom<String> for Mode {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match u32::from_str_radix(&text, 8) {
            Ok(mode) if mode <= PERMISSION_BITS && mode & OWNER_READ_BIT != 0 => Ok(Self(mode)),
            _ => Err("expected octal permissions that let the owner read, such as \"0640\""),
        }
    }
}

/// The id of a Unix group. The config gives the group by name or by number.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Group(u32);

impl TryFrom<String> for Group {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        if let Ok(id) = name.parse() {
            return Ok(Self(id));
        }
        match nix::unistd::Group::from_name(&name) {
            Ok(Some(group)) => Ok(Self(group.gid.as_raw())),
            _ => Err("this machine has no such group"),
        }
    }
}

/// Combines a sink's `mode` and `group` keys.
pub fn access(mode: Option<Mode>, group: Option<Group>, is_private: bool) -> Access {
    let default = if is_private { 0o640 } else { Access::default().mode };
    Access { mode: mode.map_or(default, |mode| mode.0), group: group.map(|group| group.0) }
}

/// An `http` or `https` URL. Only the origin is ever displayed, because the rest may hold a token.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct HttpUrl(pub Url);

impl HttpUrl {
    /// Returns this URL with `path` appended to its path.
    pub fn below(&self, path: &str) -> Url {
        let mut url = self.0.clone();
        url.set_path(&format!("{}{path}", self.0.path().trim_end_matches('/')));
        url
    }

    /// Returns whether credentials sent to this URL would cross a network unencrypted.
    pub fn is_unencrypted_remote(&self) -> bool {
        self.0.scheme() == "http" && !crate::sys::net::is_loopback(&self.0)
    }

    pub fn host(&self) -> String {
        self.0.host_str().unwrap_or_default().into()
    }
}

impl TryFrom<String> for HttpUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match Url::parse(text.trim()) {
            Ok(url) if matches!(url.scheme(), "http" | "https") && url.has_host() => Ok(Self(url)),
            _ => Err("expected a URL that begins with https:// or http://"),
        }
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
