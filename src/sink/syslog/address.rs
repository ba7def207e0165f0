//! Parses the `address` key of a syslog sink.

use std::fmt;
use std::path::PathBuf;

use serde::Deserialize;

const DEFAULT_PORT: u16 = 514;
const DEFAULT_TLS_PORT: u16 = 6514;
const DEFAULT_RELP_PORT: u16 = 2514;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum Address {
    Udp(Endpoint),
    Tcp(Endpoint),
    Tls(Endpoint),
    Relp(Endpoint),
    Unix(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const EXPECTED: &str = "expected udp://, tcp://, tls:// or relp:// with a host and port, or unix:// with an absolute path";
        if let Some(path) = text.strip_prefix("unix://").filter(|path| path.starts_with('/')) {
            return Ok(Self::Unix(path.into()));
        }
        let url = url::Url::parse(&text).map_err(|_| EXPECTED)?;
        let has_path = url.path().len() > "/".len();
        if has_path || !url.username().is_empty() {
            return Err(EXPECTED);
        }
        let host = url.host_str().ok_or(EXPECTED)?.trim_matches(['[', ']']);
        let endpoint =
            |default_port| Endpoint { host: host.into(), port: url.port().unwrap_or(default_port) };
        match url.scheme() {
            "udp" => Ok(Self::Udp(endpoint(DEFAULT_PORT))),
            "tcp" => Ok(Self::Tcp(endpoint(DEFAULT_PORT))),
            "tls" => Ok(Self::Tls(endpoint(DEFAULT_TLS_PORT))),
            "relp" => Ok(Self::Relp(endpoint(DEFAULT_RELP_PORT))),
            _ => Err(EXPECTED),
        }
    }
}

impl Address {
    pub fn host(&self) -> Option<&str> {
        match self {
            Self::Udp(endpoint) | Self::Tcp(endpoint) | Self::Tls(endpoint) | Self::Relp(endpoint) => {
                Some(&endpoint.host)
            }
            Self::Unix(_) => None,
        }
    }

    pub fn is_unacknowledged_stream(&self) -> bool {
        matches!(self, Self::Tcp(_) | Self::Tls(_))
    }

    /// A Unix socket's type is not known until the sink connects.
    pub fn may_use_datagrams(&self) -> bool {
        matches!(self, Self::Udp(_) | Self::Unix(_))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Udp(endpoint) | Self::Tcp(endpoint) | Self::Tls(endpoint) | Self::Relp(endpoint) => {
                write!(f, "{}:{}", endpoint.host, endpoint.port)
            }
            Self::Unix(path) => write!(f, "{}", path.display()),
        }
    }
}
