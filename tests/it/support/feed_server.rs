//! Serves one text feed over loopback, with or without its length.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

pub struct FeedServer {
    /// The table of a source called `remote` that polls this server.
    pub source: String,
    response: Arc<Mutex<String>>,
}

impl FeedServer {
    pub fn start(body: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let source =
            format!("[sources.remote]\ntype = 'list'\nurl = 'http://{}/'\n", listener.local_addr().unwrap());
        let server = Self { source, response: Arc::default() };
        server.serve(body);
        let response = server.response.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .for_each(drop);
                let _ = stream.write_all(response.lock().unwrap().as_bytes());
            }
        });
        server
    }

    pub fn serve(&self, body: &str) {
        let length = body.len();
        *self.response.lock().unwrap() =
            format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}");
    }

    pub fn serve_without_length(&self, body: &str) {
        *self.response.lock().unwrap() = format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{body}");
    }
}
