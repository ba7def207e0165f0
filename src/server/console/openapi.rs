//! Generates `openapi.json` from the types that the routes answer with. Only test builds compile this file.
//!
//! After changing one, run `UPDATE_GOLDEN=1 cargo test --lib openapi` and review the diff.

use axum::Json;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};
use strum::VariantArray;

use super::actions::{self, ActionKind, Fields};
use super::lookup::{self, Search, Values};
use super::refusal::Refusal;
use super::report::{self, ReportRequest};
use super::{history, overview, sinks, sources};
use crate::inspect::PageRequest;

/// A route's function. Its answer's type is taken from its signature, so the two cannot differ.
trait Route<Arguments> {
    type Answer: JsonSchema;
}

macro_rules! route_with {
    ($($argument:ident),+) => {
        impl<F, R, T: JsonSchema, $($argument),+> Route<($($argument,)+)> for F
        where
            F: Fn($($argument),+) -> R,
            R: Future<Output = Result<Json<T>, Refusal>>,
        {
            type Answer = T;
        }
    };
}
route_with!(A);
route_with!(A, B);
route_with!(A, B, C);

struct Api {
    answers: SchemaGenerator,
    requests: SchemaGenerator,
    paths: Value,
}

fn as_json(schema: impl serde::Serialize) -> Value {
    json!({"application/json": {"schema": schema}})
}

impl Api {
    /// `place` is a method and a path.
    fn add<A, R: Route<A>>(&mut self, place: &str, _: R, id: &str, summary: &str) -> &mut Value {
        let (method, path) = place.split_once(' ').unwrap();
        let operation = &mut self.paths[path][method];
        *operation = json!({
            "operationId": id,
            "summary": summary,
            "responses": {
                "200": {"description": "The answer.", "content": as_json(self.answers.subschema_for::<R::Answer>())},
                "default": {"$ref": "#/components/responses/Refusal"},
            },
        });
        operation
    }

    fn query<T: JsonSchema>(&mut self) -> Value {
        let schema = T::json_schema(&mut self.requests).to_value();
        let parameter = |(name, schema): (&String, &Value)| json!({"name": name, "in": "query", "description": schema["description"], "schema": schema});
        schema["properties"].as_object().unwrap().iter().map(parameter).collect()
    }

    fn body<T: JsonSchema>(&mut self) -> Value {
        json!({"required": true, "content": as_json(T::json_schema(&mut self.requests))})
    }

    fn add_answers(&mut self) {
        let (search, page, period) =
            (self.query::<Search>(), self.query::<PageRequest>(), self.query::<ReportRequest>());
        let values = self.body::<Values>();
        self.add(
            "get /status",
            overview::json,
            "getStatus",
            "Returns the verdict, the problems, the trends and the recent changes.",
        );
        self.add(
            "get /lookup",
            lookup::json,
            "lookUp",
            "Tells in full whether each value is blocked, where and why.",
        )["parameters"] = search;
        self.add(
            "post /lookup",
            lookup::bulk_json,
            "lookUpMany",
            "Tells whether each value is listed and blocked, in the same order.",
        )["requestBody"] = values;
        self.add(
            "get /by-hand",
            lookup::by_hand_json,
            "listByHand",
            "Returns the allowances and the blocks that are in force.",
        );
        self.add(
            "get /feeds",
            sources::json,
            "listFeeds",
            "Returns each source with its score, its hold and its rejected rows.",
        );
        self.add(
            "get /feeds/{name}/rollback",
            sources::rollback_json,
            "planRollback",
            "Tells what a rollback would undo. This needs the role operator.",
        )["parameters"] =
            json!([{"name": "name", "in": "path", "required": true, "schema": {"type": "string"}}]);
        self.add("get /outputs", sinks::json, "listOutputs", "Returns each sink with its state and its URL.");
        self.add(
            "get /machines",
            history::machines_json,
            "listMachines",
            "Ranks the machines by their contacts with indicators. This needs a role.",
        )["parameters"] = page.clone();
        self.add(
            "get /sightings",
            history::sightings_json,
            "listSightings",
            "Returns the sightings, newest first. This needs a role.",
        )["parameters"] = page.clone();
        self.add(
            "get /matches",
            history::matches_json,
            "listMatches",
            "Returns the victims and CVEs that match a watchlist, newest first. This needs a role.",
        )["parameters"] = page.clone();
        self.add(
            "get /audit",
            history::audit_json,
            "listAuditEntries",
            "Returns the audit trail, newest first. This needs a role.",
        )["parameters"] = page;
        self.add("get /report", report::json, "getReport", "Sums up a period. This needs a role.")["parameters"] =
            period;
    }

    fn add_action(&mut self, kind: ActionKind) {
        let (id, summary) = match kind {
            ActionKind::Allow => ("allow", "Unblocks a value."),
            ActionKind::RemoveAllowance => ("removeAllowance", "Removes the allowance of a value."),
            ActionKind::Block => ("block", "Blocks a value, a country or a network in every list."),
            ActionKind::RemoveBlock => ("removeBlock", "Removes a block."),
            ActionKind::Approve => {
                ("approve", "Releases what a guard holds for a source, a sink or `protect`.")
            }
            ActionKind::Pause => ("pause", "Pauses a source or a sink."),
            ActionKind::Resume => ("resume", "Ends a pause or a suspension."),
            ActionKind::Rollback => ("rollBack", "Undoes a source's last change, and pauses the source."),
            ActionKind::Suspend => ("suspend", "Stops enforcing a list for a while."),
        };
        let operation = self.add(
            &format!("post /actions/{kind}"),
            actions::from_json,
            id,
            &format!("{summary} This needs the role operator."),
        );
        operation["requestBody"] = json!({"$ref": "#/components/requestBodies/Action"});
        operation["parameters"] = json!([{"$ref": "#/components/parameters/IdempotencyKey"}]);
    }
}

fn describe() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut api = Api {
        answers: settings.clone().for_serialize().into_generator(),
        requests: settings.for_deserialize().into_generator(),
        paths: json!({}),
    };
    api.add_answers();
    ActionKind::VARIANTS.iter().for_each(|kind| api.add_action(*kind));
    let refusal = as_json(api.answers.subschema_for::<Refusal>());
    json!({
        "openapi": "3.1.0",
        "info": {"title": "iocsync", "version": "1", "description": "The answers and actions of the console. A later release may add fields."},
        "servers": [{"url": "/api/v1"}],
        "security": [{"token": []}, {"password": []}, {}],
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}, "password": {"type": "http", "scheme": "basic"}},
            "parameters": {"IdempotencyKey": {
                "name": "Idempotency-Key",
                "in": "header",
                "description": "For a week, a request that repeats this key gets the first one's result, and is not carried out again.",
                "schema": {"type": "string"},
            }},
            "requestBodies": {"Action": api.body::<Fields>()},
            "responses": {"Refusal": {
                "description": "The request is wrong (400), lacks a credential or a role (401, 403), is out of date (409), \
                                cannot be carried out (422), or follows too many wrong guesses (429).",
                "content": refusal,
            }},
            "schemas": api.answers.take_definitions(true),
        },
        "paths": api.paths,
    })
}

#[test]
fn the_description_is_current() {
    let text = format!("{:#}\n", describe()).replace("`None`", "null or absent");
    crate::testing::assert_current("src/server/console/openapi.json", &text);
}
