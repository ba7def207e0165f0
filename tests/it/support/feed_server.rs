//! Serves one text feed over loopback, with or without its length.

use super::web::Web;

pub struct FeedServer {
    /// The table of a source called `remote` that polls this server.
    pub source: String,
    web: Web,
}

impl FeedServer {
    pub fn start(body: &str) -> Self {
        let web = Web::serving(body);
        Self { source: web.source("remote", "list", "/"), web }
    }

    pub fn serve(&self, body: &str) {
        self.web.serve(body);
    }

    pub fn serve_without_length(&self, body: &str) {
        let reply = format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{body}");
        self.web.answer_with(move |_| reply.clone().into_bytes());
    }
}
