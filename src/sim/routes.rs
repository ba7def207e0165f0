//! Routes each request to a fault, the token endpoint, the web site or the API, and logs the call.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use axum::extract::{Query, State};
use axum::http::{HeaderMap, Method, Uri, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::reply::Reply;
use super::world::{Call, World};
use super::{Fault, ROOT};

/// A body is compressed only if it is larger than this.
const GZIP_THRESHOLD_BYTES: usize = 1024;

/// A request's query parameters.
pub type Parameters = BTreeMap<String, String>;

enum Outcome {
    Reply { reply: Reply, cost: u32 },
    Fault(Fault),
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
    let outcome;
    let now;
    // The lock is released before responding, because a fault may never finish.
    {
        let mut world = world.lock().unwrap_or_else(PoisonError::into_inner);
        outcome = world.route(uri.path(), &query, &headers, &body);
        let mut call = Call {
            method: method.to_string(),
            path: without_root(uri.path()).into(),
            query,
            body,
            has_credential: credential.is_some(),
            status: 0,
            cost: 0,
        };
        if let Outcome::Reply { reply, cost } = &outcome {
            call.status = reply.status;
            call.cost = *cost;
        }
        world.calls.push(call);
        now = world.now();
    }
    let mut response = match outcome {
        Outcome::Reply { reply, .. } => reply.into_response(),
        Outcome::Fault(fault) => fault.respond(credential.unwrap_or_default()).await,
    };
    if let Ok(date) = now.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string().parse() {
        response.headers_mut().insert(header::DATE, date);
    }
    response
}

fn without_root(path: &str) -> &str {
    path.strip_prefix(ROOT).unwrap_or(path)
}

impl World {
    fn route(&mut self, full_path: &str, query: &Parameters, headers: &HeaderMap, body: &str) -> Outcome {
        let path = without_root(full_path);
        if let Some(fault) = self.take_fault(path) {
            return Outcome::Fault(fault);
        }
        if path == "/api/auth/agent/token" {
            return Outcome::Reply { reply: self.mint_token(headers, body), cost: 0 };
        }
        if !full_path.starts_with(ROOT) {
            return Outcome::Reply { reply: self.answer_site(path, headers), cost: 0 };
        }
        match self.admit(path, headers) {
            Ok(cost) => Outcome::Reply { reply: self.answer_api(path, query, headers, cost), cost },
            Err(reply) => Outcome::Reply { reply, cost: 0 },
        }
    }

    /// Returns the next queued fault for `path`, or else a standing fault that covers `path`.
    fn take_fault(&mut self, path: &str) -> Option<Fault> {
        if let Some(queue) = self.next_faults.get_mut(path)
            && let Some(fault) = queue.pop_front().flatten()
        {
            return Some(fault);
        }
        let (_, fault) = self.faults.iter().find(|(prefix, _)| path.starts_with(*prefix))?;
        Some(fault.clone())
    }

    /// Answers a request to the web site, which needs no key.
    fn answer_site(&self, path: &str, headers: &HeaderMap) -> Reply {
        let reply = match path {
            _ if self.canned.contains_key(path) => Reply::json_text(200, self.canned[path].clone()),
            "/api/status" => Reply::json(200, &json!({"status": "operational"})),
            "/api/iocs/public/feed.json" => Reply::json(200, &self.public_iocs()),
            "/api/darkweb/public/victims.json" => Reply::json(200, &self.public_victims()),
            _ => return Reply::not_found(path),
        };
        if self.switches.etag { reply.with_etag(headers) } else { reply }
    }

    /// Answers an API call that has been admitted and charged `cost`. An error is refunded.
    fn answer_api(&mut self, path: &str, query: &Parameters, headers: &HeaderMap, cost: u32) -> Reply {
        let mut reply = match self.api_body(path, query, headers) {
            Ok(body) => self.add_budget_headers(Reply::json_text(200, body), cost),
            Err(error) => {
                self.used_today = self.used_today.saturating_sub(cost);
                return error;
            }
        };
        if self.switches.etag && path == "/iocs/feed" {
            reply = reply.with_etag(headers);
        }
        let accepts_gzip =
            headers.get("accept-encoding").is_some_and(|value| value.as_bytes().starts_with(b"gzip"));
        if self.switches.gzip && accepts_gzip && reply.body.len() > GZIP_THRESHOLD_BYTES {
            reply = reply.gzipped();
        }
        reply
    }

    fn api_body(&self, path: &str, query: &Parameters, headers: &HeaderMap) -> Result<String, Reply> {
        if let Some(body) = self.canned.get(path) {
            return Ok(body.clone());
        }
        let body = match path {
            _ if self.lists.contains_key(path) => self.offset_page(path, query)?,
            "/me" if self.switches.me => self.me(headers),
            "/openapi.json" => self.openapi(),
            "/iocs/feed" | "/iocs/export" => self.ioc_feed(query)?,
            "/vulnerabilities" => self.cve_page(query)?,
            "/darkweb/ransomware/victims" => self.victim_page(query)?,
            "/darkweb/ransomware/victims/facets" => self.victim_facets(query)?,
            _ => match path.strip_prefix("/vulnerabilities/").and_then(|id| self.ingested_cve(id)) {
                Some(cve) => self.cve_detail(cve)?,
                None => return Err(Reply::not_found(path)),
            },
        };
        Ok(body.to_string())
    }

    fn openapi(&self) -> Value {
        let path_item = |extra_parameter: &str| {
            let mut parameters = Vec::new();
            if self.switches.ingested_since {
                parameters.push(json!({"name": extra_parameter, "in": "query"}));
            }
            json!({"get": {"parameters": parameters}})
        };
        json!({"openapi": "3.1.0", "paths": {
            "/iocs/feed": path_item("category"),
            "/threats": path_item("ingested_since"),
            "/vulnerabilities": path_item("ingested_since"),
            "/darkweb/ransomware/victims": path_item("ingested_since"),
        }})
    }
}
