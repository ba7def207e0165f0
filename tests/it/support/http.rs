//! A minimal HTTP client for the daemon's listener.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

impl Response {
    /// The header's value, or an empty string if the response has no such header.
    pub fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

/// `request` is a method and a path, such as `GET /healthz`.
pub fn send(address: &str, request: &str, headers: &[&str], body: &str) -> Response {
    let mut stream = TcpStream::connect(address).unwrap();
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let message = format!("{request} HTTP/1.0\r\n{headers}content-length: {}\r\n\r\n{body}", body.len());
    stream.write_all(message.as_bytes()).unwrap();
    let mut bytes = Vec::new();
    let _ = stream.read_to_end(&mut bytes);
    let split = bytes.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
    let head = String::from_utf8_lossy(&bytes[..split]).into_owned();
    Response { status: head[9..12].parse().unwrap(), head, body: bytes[split + 4..].into() }
}

/// Fetches a path below a TAXII collection. The request must succeed.
#[track_caller]
pub fn taxii(address: &str, collection: &str, path: &str) -> Response {
    let request = format!("GET /taxii2/root/collections/{collection}/{path}");
    let response = send(address, &request, &["accept: application/taxii+json;version=2.1"], "");
    assert_eq!(response.status, 200, "{request}: {}", response.text());
    response
}
