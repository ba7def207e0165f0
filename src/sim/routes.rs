//! From a request to a reply.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError};

use axum::extract::{Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::world::{Call, World};
use super::{Fault, ROOT};

pub type Parameters = BTreeMap<String, String>;

pub struct Reply {
    status: u16,
    headers: Vec<(&'static str, String)>,
    body: Vec<u8>,
}

impl Reply {
    pub fn json(status: u16, body: &Value) -> Self {
        Self::text(status, body.to_string())
    }

    fn text(status: u16, body: String) -> Self {
        Self { status, headers: vec![("content-type", "application/json".into())], body: body.into_bytes() }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub fn not_found(path: &str) -> Self {
        Self::json(404, &json!({"error": "Endpoint not found", "path": format!("{ROOT}{path}")}))
    }

    fn conditional(self, headers: &HeaderMap) -> Self {
        let mut hasher = DefaultHasher::new();
        self.body.hash(&mut hasher);
        let etag = format!("\"{:x}\"", hasher.finish());
        let unchanged = headers.get("if-none-match").is_some_and(|known| *known == etag);
        if unchanged { Self { status: 304, body: Vec::new(), ..self } } else { self }.with("etag", etag)
    }

    fn compressed(self) -> Self {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        match encoder.write_all(&self.body).and_then(|()| encoder.finish()) {
            Ok(body) => Self { body, ..self }.with("content-encoding", "gzip"),
            Err(_) => self,
        }
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let headers: HeaderMap = self
            .headers
            .into_iter()
            .filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)))
            .collect();
        (StatusCode::from_u16(self.status).unwrap_or_default(), headers, self.body).into_response()
    }
}

pub async fn handle(
    State(world): State<Arc<Mutex<World>>>,
    Query(query): Query<Parameters>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let credential = ["x-api-key", "authorization"].iter().find_map(|name| headers.get(*name)?.to_str().ok());
    let (outcome, date) = {
        let mut world = world.lock().unwrap_or_else(PoisonError::into_inner);
        let path = uri.path().strip_prefix(ROOT).unwrap_or(uri.path());
        let (outcome, cost) = match world.fault_for(path) {
            Some(fault) => (Err(fault), 0),
            None if path == "/api/auth/agent/token" => (Ok(world.mint(&headers, &body)), 0),
            None if path == uri.path() => (Ok(world.site(path, &headers)), 0),
            None => match world.admit(path, &headers) {
                Ok(cost) => (Ok(world.answer(path, &query, &headers, cost)), cost),
                Err(refusal) => (Ok(refusal), 0),
            },
        };
        let status = outcome.as_ref().map_or(0, |reply| reply.status);
        world.calls.push(Call {
            method: method.to_string(),
            path: path.into(),
            query,
            body,
            has_credential: credential.is_some(),
            status,
            cost,
        });
        (outcome, world.now().strftime("%a, %d %b %Y %H:%M:%S GMT").to_string())
    };
    let mut response = match outcome {
        Ok(reply) => reply.into_response(),
        Err(fault) => fault.respond(credential.unwrap_or_default()).await,
    };
    response.headers_mut().extend(date.parse().ok().map(|date| (axum::http::header::DATE, date)));
    response
}

impl World {
    fn fault_for(&mut self, path: &str) -> Option<Fault> {
        let next = self.next_faults.get_mut(path).and_then(|faults| faults.pop_front()).flatten();
        next.or_else(|| {
            self.faults.iter().find(|(prefix, _)| path.starts_with(*prefix)).map(|(_, fault)| fault.clone())
        })
    }

    /// What needs no key.
    fn site(&self, path: &str, headers: &HeaderMap) -> Reply {
        let reply = match (self.canned.get(path), path) {
            (Some(body), _) => Reply::text(200, body.clone()),
            (None, "/api/status") => Reply::json(200, &json!({"status": "operational"})),
            (None, "/api/iocs/public/feed.json") => Reply::json(200, &self.public_iocs()),
            (None, "/api/darkweb/public/victims.json") => Reply::json(200, &self.public_victims()),
            (None, _) => return Reply::not_found(path),
        };
        if self.switches.etag { reply.conditional(headers) } else { reply }
    }

    fn answer(&mut self, path: &str, query: &Parameters, headers: &HeaderMap, cost: u32) -> Reply {
        let body = match path {
            _ if self.canned.contains_key(path) => Ok(self.canned[path].clone()),
            _ if self.lists.contains_key(path) => self.offset_list(path, query).map(|body| body.to_string()),
            "/me" if self.switches.me => Ok(self.me(headers).to_string()),
            "/openapi.json" => Ok(self.openapi().to_string()),
            _ => self.feed(path, query).map(|body| body.to_string()),
        };
        let mut reply = match body {
            Ok(body) => self.add_budget_headers(Reply::text(200, body), cost),
            Err(refusal) => {
                self.used_today = self.used_today.saturating_sub(cost);
                return refusal;
            }
        };
        if self.switches.etag && path == "/iocs/feed" {
            reply = reply.conditional(headers);
        }
        let accepts_gzip =
            headers.get("accept-encoding").is_some_and(|value| value.as_bytes().starts_with(b"gzip"));
        if self.switches.gzip && accepts_gzip && reply.body.len() > 1024 { reply.compressed() } else { reply }
    }

    fn openapi(&self) -> Value {
        let extras = |name: &str| json!({"get": {"parameters": if self.switches.ingested_since { json!([{"name": name, "in": "query"}]) } else { json!([]) }}});
        json!({"openapi": "3.1.0", "paths": {
            "/iocs/feed": extras("category"),
            "/threats": extras("ingested_since"),
            "/vulnerabilities": extras("ingested_since"),
            "/darkweb/ransomware/victims": extras("ingested_since"),
        }})
    }
}
