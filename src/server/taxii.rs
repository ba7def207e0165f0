//! TAXII 2.1, read-only. Each version of an object has its own, ever later `date_added`, so a client that polls with
//! `added_after` or `next` while records change misses nothing.

use axum::extract::{Path, Query};
use axum::http::{HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::{Caller, HttpError, Resource};
use crate::format::event::json;
use crate::model::Time;
use crate::sink::taxii::sink_name;
use crate::store::{ObjectQuery, StoredObject, Versions};

const TAXII: &str = "application/taxii+json;version=2.1";
const STIX: &str = "application/stix+json;version=2.1";
const MOST_OBJECTS: usize = 1000;

type Parameters = Query<Vec<(String, String)>>;

pub fn routes() -> Router {
    let read_only = async || Error(HttpError(StatusCode::FORBIDDEN, "this server is read-only"));
    Router::new()
        .route("/taxii2", get(discovery))
        .route("/taxii2/", get(discovery))
        .route("/taxii2/{*path}", get(show).post(read_only).delete(read_only))
}

struct Error(HttpError);

impl<E: Into<HttpError>> From<E> for Error {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let HttpError(status, description) = self.0;
        let body = json!({ "title": status.canonical_reason(), "description": description, "http_status": status.as_str() });
        self.0.with_body(TAXII, body.to_string())
    }
}

fn reply(body: &impl Serialize) -> Response {
    ([(header::CONTENT_TYPE, TAXII)], json(body)).into_response()
}

fn admit(caller: &Caller) -> Result<(), Error> {
    caller.may_have(Resource::Catalogue)?;
    let acceptable = |range: &str| {
        let range = range.replace(' ', "");
        range.starts_with("*/*")
            || range.starts_with("application/taxii+json")
                && (!range.contains("version=") || range.contains("version=2.1"))
    };
    let accepted = caller.header(header::ACCEPT).is_none_or(|ranges| ranges.split(',').any(acceptable));
    if accepted {
        Ok(())
    } else {
        Err(HttpError(StatusCode::NOT_ACCEPTABLE, "only application/taxii+json;version=2.1 is served").into())
    }
}

async fn discovery(Extension(caller): Extension<Caller>) -> Result<Response, Error> {
    admit(&caller)?;
    Ok(reply(&json!({ "title": "iocsync", "default": "/taxii2/root/", "api_roots": ["/taxii2/root/"] })))
}

#[derive(Serialize)]
struct Collection<'a> {
    id: Uuid,
    alias: &'a str,
    title: &'a str,
    can_read: bool,
    can_write: bool,
    media_types: [&'static str; 1],
}

async fn show(
    Extension(caller): Extension<Caller>,
    Path(path): Path<String>,
    Query(parameters): Parameters,
) -> Result<Response, Error> {
    admit(&caller)?;
    let collections = caller.site.setup.collections().map(|alias| Collection {
        id: Uuid::new_v5(&Uuid::NAMESPACE_URL, sink_name(alias).as_bytes()),
        alias,
        title: alias,
        can_read: caller.may_have(Resource::Collection(alias)).is_ok(),
        can_write: false,
        media_types: [STIX],
    });
    let mut collections: Vec<_> = collections.collect();
    let (id, rest) = match &path.split_terminator('/').collect::<Vec<_>>()[..] {
        ["root"] => {
            return Ok(reply(
                &json!({ "title": "iocsync", "versions": [TAXII], "max_content_length": 1 << 20 }),
            ));
        }
        ["root", "collections"] => {
            collections.retain(|collection| collection.can_read);
            return Ok(reply(&if collections.is_empty() {
                json!({})
            } else {
                json!({ "collections": collections })
            }));
        }
        ["root", "collections", id, rest @ ..] => (*id, rest.to_vec()),
        _ => return Err(HttpError::NOT_FOUND.into()),
    };
    let collection = collections
        .iter()
        .find(|collection| collection.alias == id || id.parse() == Ok(collection.id))
        .ok_or(HttpError::NOT_FOUND)?;
    caller.may_have(Resource::Collection(collection.alias))?;
    let (view, object) = match rest[..] {
        [] => return Ok(reply(collection)),
        ["objects"] => (View::Objects, None),
        ["manifest"] => (View::Manifest, None),
        ["objects", id] => (View::Objects, Some(id)),
        ["objects", id, "versions"] => (View::Versions, Some(id)),
        _ => return Err(HttpError::NOT_FOUND.into()),
    };

    let mut query = query(&parameters).ok_or(HttpError(
        StatusCode::BAD_REQUEST,
        "a parameter is repeated, or has a value that cannot be read",
    ))?;
    query.ids = object.map_or(query.ids, |id| vec![id.into()]);
    query.versions =
        if view == View::Versions { Versions { all: true, ..Versions::default() } } else { query.versions };
    let (sink, limit, object) = (sink_name(collection.alias), query.limit, object.map(str::to_owned));
    let found = caller.site.store.read(move |store| {
        let exists = object
            .map(|id| store.latest_object(&sink, &id))
            .transpose()?
            .is_none_or(|object| object.is_some());
        exists.then(|| store.objects(&sink, &ObjectQuery { limit: limit + 1, ..query })).transpose()
    });
    Ok(envelope(view, found.await?.ok_or(HttpError::NOT_FOUND)?, limit))
}

#[derive(Clone, Copy, PartialEq)]
enum View {
    Objects,
    Manifest,
    Versions,
}

pub fn query(parameters: &[(String, String)]) -> Option<ObjectQuery> {
    let mut query = ObjectQuery {
        limit: MOST_OBJECTS,
        versions: Versions { last: true, ..Versions::default() },
        ..ObjectQuery::default()
    };
    for (index, (name, value)) in parameters.iter().enumerate() {
        let values = || value.split(',').map(str::to_owned).collect();
        match name.as_str() {
            _ if parameters[..index].iter().any(|(earlier, _)| earlier == name) => return None,
            // Real clients send both, and then the later counts.
            "added_after" => query.after = query.after.max(value.parse().ok()?),
            "next" => query.after = query.after.max(Time::from_micros(value.parse().ok()?)),
            "limit" => query.limit = value.parse::<std::num::NonZeroUsize>().ok()?.get().min(MOST_OBJECTS),
            "match[id]" => query.ids = values(),
            "match[type]" => query.types = values(),
            "match[spec_version]" if !value.split(',').any(|version| version == "2.1") => {
                query.after = Time::MAX
            }
            "match[version]" => {
                let has = |word| value.split(',').any(|version| version == word);
                let exact = value
                    .split(',')
                    .filter(|version| !["all", "first", "last"].contains(version))
                    .map(|time| time.parse().ok());
                query.versions = Versions {
                    all: has("all"),
                    first: has("first"),
                    last: has("last"),
                    exact: exact.collect::<Option<_>>()?,
                };
            }
            _ => {}
        }
    }
    Some(query)
}

fn envelope(view: View, mut objects: Vec<StoredObject>, limit: usize) -> Response {
    #[derive(Serialize)]
    struct Envelope {
        more: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        next: Option<String>,
        #[serde(flatten)]
        items: std::collections::BTreeMap<&'static str, Vec<Box<RawValue>>>,
    }
    let more = objects.len() > limit;
    objects.truncate(limit);
    let precise = |time: Time| format!("{:.6}", time.timestamp());
    let dates = objects.first().zip(objects.last()).map(|(first, last)| {
        [("x-taxii-date-added-first", first), ("x-taxii-date-added-last", last)]
            .map(|(name, object)| (HeaderName::from_static(name), precise(object.added)))
    });
    let next = objects.last().filter(|_| more).map(|last| last.added.micros().to_string());
    let item = |object: StoredObject| {
        let version = object.version.with_millis();
        RawValue::from_string(match view {
            View::Objects => object.json,
            View::Manifest => json!({ "id": object.id, "date_added": precise(object.added), "version": version, "media_type": STIX }).to_string(),
            View::Versions => json(&version),
        })
    };
    let items: Vec<_> = objects.into_iter().filter_map(|object| item(object).ok()).collect();
    let items =
        (!items.is_empty()).then_some((if view == View::Versions { "versions" } else { "objects" }, items));
    (dates, reply(&Envelope { more, next, items: items.into_iter().collect() })).into_response()
}
