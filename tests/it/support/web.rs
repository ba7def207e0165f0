//! A web server on loopback whose replies a test decides, and which keeps every request.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Request {
    /// The path with its query.
    pub target: String,
    headers: Vec<String>,
    pub body: String,
}

impl Request {
    /// Returns an empty string if the request has no such header.
    pub fn header(&self, name: &str) -> &str {
        self.headers.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        let (_, query) = self.target.split_once('?')?;
        url::form_urlencoded::parse(query.as_bytes())
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.into())
    }
}

/// Makes a reply from its status, any further header lines, and its body.
pub fn reply(status: u16, headers: &[&str], body: impl AsRef<[u8]>) -> Vec<u8> {
    let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
    let length = body.as_ref().len();
    let head =
        format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n{headers}\r\n");
    [head.as_bytes(), body.as_ref()].concat()
}

type Handler = Box<dyn Fn(&Request) -> Vec<u8> + Send>;

pub struct Web {
    pub address: SocketAddr,
    handler: Arc<Mutex<Handler>>,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Web {
    pub fn start(handler: impl Fn(&Request) -> Vec<u8> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let handler: Arc<Mutex<Handler>> = Arc::new(Mutex::new(Box::new(handler)));
        let web = Self {
            address: listener.local_addr().unwrap(),
            handler: handler.clone(),
            requests: Arc::default(),
        };
        let requests = web.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(request) = read_request(&stream) else { continue };
                requests.lock().unwrap().push(request.clone());
                let _ = stream.write_all(&handler.lock().unwrap()(&request));
            }
        });
        web
    }

    pub fn serving(body: &str) -> Self {
        let web = Self::start(|_| Vec::new());
        web.serve(body);
        web
    }

    pub fn serve(&self, body: &str) {
        let bytes = reply(200, &[], body);
        self.answer_with(move |_| bytes.clone());
    }

    pub fn answer_with(&self, handler: impl Fn(&Request) -> Vec<u8> + Send + 'static) {
        *self.handler.lock().unwrap() = Box::new(handler);
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Returns the table of a source that reads `path` from this server.
    pub fn source(&self, name: &str, type_name: &str, path: &str) -> String {
        format!("[sources.{name}]\ntype = '{type_name}'\nurl = '{}'\n", self.url(path))
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn read_request(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let mut head: Vec<String> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let target = head.first()?.split(' ').nth(1)?.to_owned();
    let mut request = Request { target, headers: head.split_off(1), body: String::new() };
    let length = request.header("content-length").parse().unwrap_or(0);
    reader.take(length).read_to_string(&mut request.body).ok()?;
    Some(request)
}
