//! A connection to a syslog receiver.
//!
//! TCP has no acknowledgement, but its close is one: a receiver that closes after our end of stream has read all that
//! came before it, and one that closes with data unread resets the connection. So each batch has its own connection,
//! and counts as delivered only after a clean close.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket, UnixDatagram, UnixStream};
use tokio_rustls::client::TlsStream;

use super::Syslog;
use super::relp::Session;
use crate::model::human;
use crate::sink::time_limit;
use crate::sys::{blocking, net};

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum Address {
    Udp(Host),
    Tcp(Host),
    Tls(Host),
    Relp(Host),
    Unix(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Host(String, u16);

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const EXPECTED: &str = "expected udp://, tcp://, tls:// or relp:// with a host and port, or unix:// with an absolute path";
        if let Some(path) = text.strip_prefix("unix://").filter(|path| path.starts_with('/')) {
            return Ok(Self::Unix(path.into()));
        }
        let url = url::Url::parse(&text)
            .ok()
            .filter(|url| url.path().len() <= 1 && url.username().is_empty())
            .ok_or(EXPECTED)?;
        let name = url.host_str().ok_or(EXPECTED)?.trim_matches(['[', ']']);
        let host = |usual_port| Host(name.into(), url.port().unwrap_or(usual_port));
        match url.scheme() {
            "udp" => Ok(Self::Udp(host(514))),
            "tcp" => Ok(Self::Tcp(host(514))),
            "tls" => Ok(Self::Tls(host(6514))),
            "relp" => Ok(Self::Relp(host(2514))),
            _ => Err(EXPECTED),
        }
    }
}

impl Address {
    pub fn host(&self) -> Option<&str> {
        match self {
            Self::Udp(host) | Self::Tcp(host) | Self::Tls(host) | Self::Relp(host) => Some(&host.0),
            Self::Unix(_) => None,
        }
    }

    pub fn is_unacknowledged_stream(&self) -> bool {
        matches!(self, Self::Tcp(_) | Self::Tls(_))
    }

    pub fn is_datagram(&self) -> bool {
        matches!(self, Self::Udp(_) | Self::Unix(_))
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Udp(host) | Self::Tcp(host) | Self::Tls(host) | Self::Relp(host) => {
                write!(f, "{}:{}", host.0, host.1)
            }
            Self::Unix(path) => write!(f, "{}", path.display()),
        }
    }
}

pub enum Link {
    Udp(UdpSocket),
    Tcp(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
    Relp(Session),
    UnixDatagram(UnixDatagram),
    UnixStream(UnixStream),
}

impl Link {
    pub async fn connect(settings: &Arc<Syslog>) -> Result<Self> {
        let connect = async {
            let tcp = |Host(name, port): &Host| TcpStream::connect((name.clone(), *port));
            anyhow::Ok(match &settings.address {
                Address::Udp(Host(name, port)) => {
                    let peer = tokio::net::lookup_host((name.as_str(), *port))
                        .await?
                        .next()
                        .context("it has no address")?;
                    let socket = UdpSocket::bind(if peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
                    socket.connect(peer).await?;
                    Self::Udp(socket)
                }
                Address::Tcp(host) => Self::Tcp(tcp(host).await?),
                Address::Tls(host) => {
                    let tls = settings.tls.clone();
                    let connector =
                        tokio_rustls::TlsConnector::from(Arc::new(blocking(move || tls.client(true)).await?));
                    Self::Tls(connector.connect(host.0.clone().try_into()?, tcp(host).await?).await?.into())
                }
                Address::Relp(host) => Self::Relp(Session::open(tcp(host).await?).await?),
                Address::Unix(path) => {
                    let socket = UnixDatagram::unbound()?;
                    match socket.connect(path) {
                        Ok(()) => Self::UnixDatagram(socket),
                        Err(error) if error.raw_os_error() == Some(nix::libc::EPROTOTYPE) => {
                            Self::UnixStream(UnixStream::connect(path).await?)
                        }
                        Err(error) => return Err(error.into()),
                    }
                }
            })
        };
        let connected = within(time_limit(settings.timeout), connect).await;
        connected.map_err(|error| {
            anyhow!(
                "cannot connect to {}: {}",
                settings.address,
                net::with_trust_advice(format!("{error:#}"))
            )
        })
    }

    /// Whether a link that was kept is still of use.
    pub fn seems_open(&self) -> bool {
        match self {
            Self::Tcp(stream) => is_silent(stream),
            Self::Relp(session) => is_silent(session.stream()),
            Self::Tls(stream) => is_silent(stream.get_ref().0),
            _ => true,
        }
    }

    /// Returns the link if it can be used again.
    pub async fn send(mut self, messages: &[String], settings: &Syslog) -> Result<Option<Self>> {
        let (limit, confirm) = (time_limit(settings.timeout), settings.confirm.unwrap_or(true));
        let framed = || messages.iter().map(|message| settings.framing.frame(message)).collect::<String>();
        let sent = async {
            match &mut self {
                Self::Udp(socket) => send_datagrams(socket, messages).await?,
                Self::UnixDatagram(socket) => {
                    for message in messages {
                        within(limit, socket.send(message.as_bytes())).await?;
                    }
                }
                Self::Relp(session) => session.send(messages, limit).await?,
                Self::Tcp(stream) => write(stream, &framed(), limit, confirm).await?,
                Self::Tls(stream) => write(stream, &framed(), limit, confirm).await?,
                Self::UnixStream(stream) => write(stream, &framed(), limit, confirm).await?,
            }
            match &self {
                Self::Tcp(stream) if confirm => within(limit, acknowledged(stream)).await?,
                Self::Tls(stream) if confirm => within(limit, acknowledged(stream.get_ref().0)).await?,
                Self::UnixStream(_) if confirm => {}
                // A new UDP socket for each batch follows a change in the name's address.
                Self::Udp(_) => {}
                _ => return Ok(true),
            }
            anyhow::Ok(false)
        };
        let keep = sent.await.with_context(|| format!("cannot send to {}", settings.address))?;
        Ok(keep.then_some(self))
    }
}

pub async fn within<T, E: Into<anyhow::Error>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    let result =
        tokio::time::timeout(limit, work).await.map_err(|_| anyhow!("timed out after {}", human(limit)))?;
    result.map_err(Into::into)
}

/// A receiver has nothing to say between batches, so anything to read is its farewell.
fn is_silent(stream: &TcpStream) -> bool {
    stream.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

async fn send_datagrams(socket: &UdpSocket, messages: &[String]) -> io::Result<()> {
    // The pauses keep a burst within a receiver's buffer, and give word of a closed port the time to arrive.
    for burst in messages.chunks(10) {
        for message in burst {
            socket.send(message.as_bytes()).await?;
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    socket.take_error()?.map_or(Ok(()), Err)
}

async fn write(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    text: &str,
    limit: Duration,
    confirm: bool,
) -> Result<()> {
    for chunk in text.as_bytes().chunks(16 << 10) {
        within(limit, stream.write_all(chunk)).await.context("the receiver is not reading")?;
    }
    within(limit, stream.flush()).await?;
    if !confirm {
        return Ok(());
    }
    let closed = async {
        stream.shutdown().await?;
        let mut ignored = vec![0; 1024];
        loop {
            match stream.read(&mut ignored).await {
                Ok(1..) => {}
                // Some TLS receivers close without saying so first.
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
                _ => return Ok(()),
            }
        }
    };
    within(limit, closed)
        .await
        .context("the receiver did not confirm by closing the connection (see `confirm`)")
}

/// The receiver may have closed before our bytes reached it. Then they are answered with a reset, which this waits for.
async fn acknowledged(stream: &TcpStream) -> io::Result<()> {
    while stream.peer_addr().is_ok() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    stream.take_error()?.map_or(Ok(()), Err)
}
