//! Builds the simulator's replies, including the service's error bodies.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;

use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use headers::{ETag, HeaderMapExt, IfNoneMatch};
use serde_json::{Value, json};

use super::ROOT;

pub struct Reply {
    pub status: u16,
    headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn json(status: u16, body: &Value) -> Self {
        Self::json_text(status, body.to_string())
    }

    /// Serves `body` as JSON, whether or not it is valid.
    pub fn json_text(status: u16, body: String) -> Self {
        Self { status, headers: vec![("content-type", "application/json".into())], body: body.into_bytes() }
    }

    pub fn unauthorized() -> Self {
        Self::json(401, &json!({"error": "Unauthorized", "detail": "Authentication required"}))
    }

    pub fn insufficient_scope(scope: &str) -> Self {
        Self::forbidden(&json!({
            "error": "insufficient_scope",
            "message": format!("This endpoint requires the '{scope}' scope."),
            "required_scope": scope,
        }))
    }

    pub fn upgrade_required() -> Self {
        Self::forbidden(&json!({
            "error": "upgrade_required",
            "message": "This endpoint needs a higher plan.",
            "required_scope": null,
        }))
    }

    pub fn forbidden(detail: &Value) -> Self {
        Self::json(403, &json!({"error": "Forbidden", "detail": detail}))
    }

    pub fn not_found(path: &str) -> Self {
        Self::json(404, &json!({"error": "Endpoint not found", "path": format!("{ROOT}{path}")}))
    }

    pub fn invalid_parameter(name: &str) -> Self {
        let error = json!({"loc": ["query", name], "msg": "invalid value", "type": "value_error"});
        Self::json(422, &json!({"detail": [error]}))
    }

    pub fn too_many_requests(code: &str, retry_seconds: i64) -> Self {
        let body =
            json!({"error": "Too Many Requests", "detail": {"error": code, "retry_after": retry_seconds}});
        Self::json(429, &body).with_header("retry-after", retry_seconds)
    }

    pub fn with_header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    /// Adds an `ETag`, and turns the reply into a 304 if the request's `If-None-Match` names that tag.
    pub fn with_etag(mut self, request_headers: &HeaderMap) -> Self {
        let mut hasher = DefaultHasher::new();
        self.body.hash(&mut hasher);
        let quoted_hash = format!("\"{:x}\"", hasher.finish());
        if let Some(condition) = request_headers.typed_get::<IfNoneMatch>()
            && let Ok(etag) = quoted_hash.parse::<ETag>()
            && !condition.precondition_passes(&etag)
        {
            self.status = 304;
            self.body.clear();
        }
        self.with_header("etag", quoted_hash)
    }

    pub fn gzipped(self) -> Self {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        match encoder.write_all(&self.body).and_then(|()| encoder.finish()) {
            Ok(body) => Self { body, ..self }.with_header("content-encoding", "gzip"),
            Err(_) => self,
        }
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let mut headers = HeaderMap::new();
        for (name, value) in self.headers {
            if let Ok(value) = HeaderValue::try_from(value) {
                headers.append(name, value);
            }
        }
        (StatusCode::from_u16(self.status).unwrap_or_default(), headers, self.body).into_response()
    }
}
