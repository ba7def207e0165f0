//! A request and its reply.

use std::time::Duration;

use reqwest::{Method, header};

use super::meter::Reading;
use crate::fetch::{Reply, Validators};
use crate::model::Time;
use crate::schedule::{Endpoint, Priority};

#[derive(Clone, Debug)]
pub struct Request {
    pub endpoint: Endpoint,
    pub path: String,
    pub priority: Priority,
    pub query: Vec<(String, String)>,
    pub validators: Validators,
    pub method: Method,
    pub json: Option<String>,
    pub is_feed: bool,
}

impl Request {
    pub fn new(endpoint: Endpoint, priority: Priority) -> Self {
        let path = endpoint.path.into();
        Self {
            endpoint,
            path,
            priority,
            query: Vec::new(),
            validators: Validators::default(),
            method: Method::GET,
            json: None,
            is_feed: false,
        }
    }

    pub fn at(self, path: String) -> Self {
        Self { path, ..self }
    }

    /// Fills in the path's `{}`.
    pub fn of(mut self, argument: &str) -> Self {
        self.path = self
            .path
            .replace("{}", &url::form_urlencoded::byte_serialize(argument.as_bytes()).collect::<String>());
        self
    }

    pub fn with(self, name: &str, value: impl ToString) -> Self {
        self.with_some(name, Some(value))
    }

    pub fn with_some(mut self, name: &str, value: Option<impl ToString>) -> Self {
        self.query.extend(value.map(|value| (name.into(), value.to_string())));
        self
    }
}

impl Reply {
    /// Its `Date`, and then any time that it spent in a cache.
    pub(super) fn sent_at(&self) -> Option<Time> {
        let age = self.header(header::AGE).and_then(|age| age.parse().ok()).unwrap_or(0);
        Some(Reading::of(&self.headers).date? + Duration::from_secs(age))
    }

    pub(super) fn retry_after(&self) -> Option<Duration> {
        let text = self.header(header::RETRY_AFTER)?;
        let until_date = || Some(Time::from_http_date(&text)?.since(Reading::of(&self.headers).date?));
        text.trim().parse().ok().map(Duration::from_secs).or_else(until_date)
    }
}
