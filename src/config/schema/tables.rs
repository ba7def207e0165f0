//! Collects every table of the config, and joins the tables into one JSON Schema.

use std::collections::BTreeMap;
use std::fmt::Display;

use schemars::generate::SchemaSettings;
use schemars::transform::{RemoveRefSiblings, Transform};
use schemars::{Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::inspect::HealthSettings;
use crate::model::{Filter, Period};
use crate::policy::guard::{Limits, Share};
use crate::settings::FilePath;
use crate::settings::schema::{Table, choices, serde_names, simplify};
use crate::store::Retention;
use crate::{api, protect, server, sightings, sink, source};

const TYPE_DESCRIPTION: &str = "Decides the other keys.";

pub struct Tables {
    /// The top-level keys that are not tables.
    pub root: Table,
    pub api: Table,
    pub sources: Registry,
    /// The keys that the sources with a publisher of their own share.
    pub access: Table,
    pub sinks: Registry,
    pub log: Table,
    pub networks: Table,
    pub watchlist: Table,
    pub protect: Table,
    pub guard: Table,
    pub health: Table,
    pub journal: Table,
    pub server: Table,
    pub collection: Table,
    /// The schemas that keys refer to, by the names of their Rust types.
    definitions: Map<String, Value>,
}

/// The types of source, or the types of sink.
pub struct Registry {
    /// The keys that the manual gives once for all types.
    pub shared: Table,
    pub types: Vec<RegisteredType>,
}

pub struct RegisteredType {
    pub name: String,
    /// The keys that are particular to the type.
    pub own: Table,
    /// The type's own keys and the shared keys that it takes.
    pub whole: Table,
}

impl Tables {
    pub fn describe() -> Self {
        let generator = &mut SchemaSettings::draft07().into_generator();
        let mut collection = (sink::Type::Taxii.registration().describe)(generator);
        collection.extend(&shared_sink_keys(sink::Type::Taxii, generator));
        Self {
            root: root_keys(generator),
            api: Table::of::<api::Settings>(generator),
            sources: sources(generator),
            access: source::describe_access(generator),
            sinks: sinks(generator),
            log: Table::of::<sightings::Settings>(generator),
            networks: networks_keys(generator),
            watchlist: Table::of::<crate::config::watchlist::Settings>(generator),
            protect: Table::of::<protect::Settings>(generator),
            guard: Table::of::<Limits>(generator),
            health: Table::of::<HealthSettings>(generator),
            journal: Table::of::<Retention>(generator),
            server: server_keys(&collection, generator),
            collection,
            definitions: generator.definitions().clone(),
        }
    }

    /// Returns the tables that are the values of keys, such as `tls`, by the names of their Rust types.
    pub fn nested(&self) -> BTreeMap<&str, Table> {
        let mut tables = BTreeMap::new();
        for (name, schema) in &self.definitions {
            let Some(properties) = schema["properties"].as_object() else { continue };
            let mut table =
                Table { keys: properties.keys().cloned().collect(), schema: simplify(schema.clone()) };
            if name == "Conditions" {
                // The conditions are declared in groups, by the kind of record that they test.
                table.keys = serde_names::<Filter>();
            }
            tables.insert(name.as_str(), table);
        }
        tables
    }

    /// Returns the top-level table, with every other table inside it.
    pub fn whole_root(&self) -> Table {
        // A config file often leaves `base_url` to a variable.
        let mut api = self.api.schema.clone();
        api["required"].as_array_mut().unwrap().retain(|key| key != "base_url");

        let mut root = self.root.clone();
        root.add("api", "How to reach the API, and how many credits to spend.", api);
        root.add("sources", "The sources, by name.", self.sources.schema());
        root.add("sinks", "The sinks, by name.", self.sinks.schema());
        let logs = json!({"type": "object", "additionalProperties": self.log.schema});
        root.add("logs", "The logs to follow, by name.", logs);
        let mut networks = self.networks.clone();
        networks.extend(&self.access);
        root.add("networks", "The database of countries and networks.", networks.schema);
        let watchlists = json!({"type": "object", "additionalProperties": self.watchlist.schema});
        root.add("watchlists", "The watchlists, by name.", watchlists);
        root.add("protect", "What must never be blocked.", self.protect.schema.clone());
        root.add("guard", "Which changes are held.", self.guard.schema.clone());
        root.add("health", "How iocsync reports on itself.", self.health.schema.clone());
        root.add("journal", "How long events are kept.", self.journal.schema.clone());
        root.add("server", "Turns on the HTTP server.", self.server.schema.clone());
        root
    }

    pub fn schema(&self) -> Value {
        let mut root = self.whole_root().schema;
        root["$schema"] = "http://json-schema.org/draft-07/schema#".into();
        root["$comment"] = "This file is generated by `UPDATE_GOLDEN=1 cargo test --lib schema`.".into();
        root["title"] = "iocsync.toml".into();
        root["definitions"] = self.definitions.clone().into();
        let mut schema = Schema::try_from(simplify(root)).unwrap();
        // Draft 7 ignores a description that stands beside a `$ref`.
        RemoveRefSiblings::default().transform(&mut schema);
        schema.into()
    }
}

fn networks_keys(generator: &mut SchemaGenerator) -> Table {
    let mut table = Table::of::<source::NetworkDatabase>(generator);
    let mut interval = generator.subschema_for::<crate::model::Period>().to_value();
    interval["x-default"] = "1d; 1m for local files".into();
    table.add("interval", "The time between polls.", interval);
    table
}

impl Registry {
    fn schema(&self) -> Value {
        let types: Vec<&Value> = self.types.iter().map(|registered| &registered.whole.schema).collect();
        json!({"type": "object", "additionalProperties": {"oneOf": types}})
    }
}

impl RegisteredType {
    fn new<T: DeserializeOwned + Display>(kind: T, own: Table, shared: &Table) -> Self {
        let name = kind.to_string();
        let mut spellings = serde_names::<T>();
        spellings.retain(|spelling| parse_type::<T>(spelling).to_string() == name);
        let mut whole = own.clone();
        whole.extend(shared);
        whole.add("type", TYPE_DESCRIPTION, choices(&spellings));
        whole.require("type");
        Self { name, own, whole }
    }
}

fn parse_type<T: DeserializeOwned>(name: &str) -> T {
    serde_json::from_value(name.into()).unwrap()
}

/// Returns each variant that a config can name, once, however many aliases the variant has.
fn all_types<T: DeserializeOwned + PartialEq>() -> Vec<T> {
    let mut types: Vec<T> = serde_names::<T>().iter().map(|name| parse_type(name)).collect();
    types.dedup();
    types
}

/// Returns `shared` with the `type` key in front.
fn with_type_key<T: DeserializeOwned>(shared: &Table) -> Table {
    let mut table = Table::empty();
    table.add("type", TYPE_DESCRIPTION, choices(&serde_names::<T>()));
    table.require("type");
    table.extend(shared);
    table
}

fn root_keys(generator: &mut SchemaGenerator) -> Table {
    let mut table = Table::empty();
    let state_dir = table.add(
        "state_dir",
        "The folder for the database and the lock. Keep it off network file systems.",
        generator.subschema_for::<FilePath>(),
    );
    state_dir["x-default"] = "the XDG state folder".into();
    table.add(
        "include",
        "More files to read, as in `[\"conf.d/*.toml\"]`. Tables merge and the arrays of `[protect]` join. \
         Any other key may be set once.",
        generator.subschema_for::<Vec<String>>(),
    );
    table
}

fn sources(generator: &mut SchemaGenerator) -> Registry {
    let mut shared = Table::empty();
    let interval = shared.add(
        "interval",
        "The time between polls. By default it is the preset's, or is [planned](sources.md#credits) from the \
         credits.",
        generator.subschema_for::<Period>(),
    );
    interval["x-default"] = "planned".into();
    shared.add(
        "disable_protection",
        "The built-in [groups](blocklists.md#protection) to switch off for this source.",
        generator.subschema_for::<Vec<protect::Group>>(),
    );
    let enforce = shared.add(
        "enforce",
        "`false` puts the source [on trial](logs.md#trying-a-feed).",
        generator.subschema_for::<bool>(),
    );
    enforce["default"] = true.into();
    let direction = shared.add(
        "direction",
        "The [direction](feeds.md#reach) of the connections to stop.",
        generator.subschema_for::<crate::model::Direction>(),
    );
    direction["x-default"] = "its `direction:` tags, or `both`".into();
    let max_stale = shared.add(
        "max_stale",
        "How long a failing source's addresses [outlive](feeds.md#lifetime) its last good poll. `0s` is for ever.",
        generator.subschema_for::<Period>(),
    );
    max_stale["x-default"] = "its preset's, or `30d`; never for a local file".into();
    add_renamed_from(&mut shared, generator);

    let mut types = Vec::new();
    for kind in all_types::<source::Type>() {
        let own = (kind.registration().describe)(generator);
        let mut shared = shared.clone();
        if kind.registration().has_access {
            shared.extend(&source::describe_access(generator));
        }
        types.push(RegisteredType::new(kind, own, &shared));
    }
    Registry { shared: with_type_key::<source::Type>(&shared), types }
}

fn sinks(generator: &mut SchemaGenerator) -> Registry {
    let mut types = Vec::new();
    for kind in all_types::<sink::Type>() {
        let own = (kind.registration().describe)(generator);
        types.push(RegisteredType::new(kind, own, &shared_sink_keys(kind, generator)));
    }
    // A `file` sink takes every shared key.
    let shared = shared_sink_keys(sink::Type::File, generator);
    Registry { shared: with_type_key::<sink::Type>(&shared), types }
}

fn shared_sink_keys(kind: sink::Type, generator: &mut SchemaGenerator) -> Table {
    let mut table = Table::empty();
    table.add("filter", "The [filter](#filters) that selects records.", generator.subschema_for::<Filter>());
    let max_coverage = table.add(
        "max_coverage",
        "The share of IPv4 that the sink may cover. A stream sink has a default only if `filter.types` names \
         `ipv4`.",
        generator.subschema_for::<Share>(),
    );
    max_coverage["x-default"] = "`guard.max_coverage`".into();
    add_renamed_from(&mut table, generator);
    if kind.is_list() {
        return table;
    }
    let description = match kind {
        sink::Type::Taxii => "How often active indicators are announced again.",
        _ => {
            "How often a stream sink announces active indicators again. For `elasticsearch` in `state` mode the \
             default is 7d."
        }
    };
    let refresh = table.add("refresh", description, generator.subschema_for::<Period>());
    refresh["x-default"] = "off".into();
    table
}

fn add_renamed_from(table: &mut Table, generator: &mut SchemaGenerator) {
    table.add(
        "renamed_from",
        "The table's [former name](operating.md#renaming).",
        generator.subschema_for::<String>(),
    );
}

fn server_keys(collection: &Table, generator: &mut SchemaGenerator) -> Table {
    let mut table = Table::of::<server::Settings>(generator);
    table.add(
        "collections",
        "The TAXII [collections](#servercollectionsname), by name. `{}` means none.",
        json!({"type": "object", "additionalProperties": collection.schema, "x-default": "one, `all`"}),
    );
    table
}
