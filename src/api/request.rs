//! Describes one call to the API.

use reqwest::Method;

use crate::fetch::Validators;
use crate::schedule::{Endpoint, Priority};

#[derive(Clone, Debug)]
pub struct Request {
    /// The endpoint decides what the call costs.
    pub endpoint: Endpoint,
    /// The path below the base URL, with any argument filled in.
    pub path: String,
    pub priority: Priority,
    pub query: Vec<(String, String)>,
    pub validators: Validators,
    pub method: Method,
    /// The request's body.
    pub json: Option<String>,
    /// A feed is parsed as a stream, so its body may exceed the size limit for documents.
    pub is_feed: bool,
}

impl Request {
    /// Starts a GET request with no query.
    pub fn new(endpoint: Endpoint, priority: Priority) -> Self {
        Self {
            endpoint,
            path: endpoint.path.into(),
            priority,
            query: Vec::new(),
            validators: Validators::default(),
            method: Method::GET,
            json: None,
            is_feed: false,
        }
    }

    /// Replaces the `{}` in the path with the URL-encoded `argument`.
    pub fn of(mut self, argument: &str) -> Self {
        let encoded: String = url::form_urlencoded::byte_serialize(argument.as_bytes()).collect();
        self.path = self.path.replace("{}", &encoded);
        self
    }

    /// Adds a query parameter.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.query.push((name.into(), value.to_string()));
        self
    }

    /// Adds a query parameter if there is a value.
    pub fn with_some(self, name: &str, value: Option<impl ToString>) -> Self {
        match value {
            Some(value) => self.with(name, value),
            None => self,
        }
    }
}
