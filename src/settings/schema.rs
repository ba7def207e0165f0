//! Describes settings types in JSON Schema, for the generator in `config::schema`. Only test builds compile this file.

use std::borrow::Cow;

use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, DeserializeOwned, Visitor, value::SeqDeserializer};
use serde_json::{Value, json};

use super::{FilePath, Group, HttpUrl, Mode, Secret, Size};
use crate::model::{Action, Confidence, Event, IndicatorType, Kind, Period, Severity, Subject, Time, Tlp};
use crate::sys::atomic::Access;
use crate::sys::child::Command;
use crate::sys::text::Encoding;

/// Gives a type the schema `$schema`, which is repeated at each key of that type.
macro_rules! value_schema {
    ($type:ty, $schema:expr) => {
        impl schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                $schema
            }
        }
    };
}

/// Gives an enum a schema of the names that serde accepts. The derived schema would leave out the aliases.
macro_rules! enum_schema {
    ($type:ty) => {
        $crate::settings::schema::value_schema!($type, $crate::settings::schema::variants::<$type>());
    };
}

pub(crate) use {enum_schema, value_schema};

enum_schema!(Action);
enum_schema!(Confidence);
enum_schema!(IndicatorType);
enum_schema!(Kind);
enum_schema!(Severity);
enum_schema!(Tlp);
value_schema!(Command, json_schema!({"type": "array", "items": {"type": "string"}, "minItems": 1}));
value_schema!(Encoding, json_schema!({"type": "string"}));
value_schema!(FilePath, json_schema!({"type": "string"}));
value_schema!(Group, json_schema!({"type": "string"}));
value_schema!(HttpUrl, json_schema!({"type": "string"}));
value_schema!(Mode, json_schema!({"type": "string", "default": format!("{:04o}", Access::default().mode)}));
value_schema!(
    Event,
    json_schema!({"type": "object", "description": "An event, as the jsonl format writes it."})
);
value_schema!(Subject, json_schema!({"type": "string"}));
value_schema!(Time, json_schema!({"type": "string", "format": "date-time"}));
value_schema!(Size, json_schema!({"type": ["string", "integer"]}));

impl JsonSchema for Period {
    fn schema_name() -> Cow<'static, str> {
        "Period".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "examples": ["30s", "15m", "6h", "7d"]})
    }
}

impl JsonSchema for Secret {
    fn schema_name() -> Cow<'static, str> {
        "Secret".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let reference = json!({
            "type": "object",
            "minProperties": 1,
            "maxProperties": 1,
            "additionalProperties": false,
            "properties": {
                "file": {"type": "string", "description": "The file that holds the secret."},
                "env": {"type": "string", "description": "The environment variable that holds the secret."},
                "credential": {"type": "string", "description": "The systemd credential that holds the secret."},
            },
        });
        json_schema!({"anyOf": [{"type": "string"}, reference]})
    }
}

/// One table of the config.
#[derive(Clone)]
pub struct Table {
    /// The keys that the table's parser knows, in the order of their declaration. The schema's own keys are sorted.
    pub keys: Vec<String>,
    pub schema: Value,
}

impl Table {
    pub fn empty() -> Self {
        Self { keys: Vec::new(), schema: json!({"type": "object", "additionalProperties": false}) }
    }

    pub fn of<T: DeserializeOwned + JsonSchema>(generator: &mut SchemaGenerator) -> Self {
        Self { keys: serde_names::<T>(), schema: simplify(T::json_schema(generator).into()) }
    }

    /// Adds a key that is parsed by hand, and so is not the field of any struct.
    pub fn add(&mut self, key: &str, description: &str, schema: impl Into<Value>) -> &mut Value {
        self.keys.push(key.into());
        let property = &mut self.schema["properties"][key];
        *property = schema.into();
        property["description"] = description.into();
        property
    }

    /// Adds the keys of `other`, as optional keys.
    pub fn extend(&mut self, other: &Self) {
        for key in &other.keys {
            self.keys.push(key.clone());
            self.schema["properties"][key] = other.schema["properties"][key].clone();
        }
    }

    pub fn require(&mut self, key: &str) {
        let mut required = self.schema["required"].as_array().cloned().unwrap_or_default();
        required.push(key.into());
        self.schema["required"] = required.into();
    }

    pub fn is_required(&self, key: &str) -> bool {
        self.schema["required"].as_array().is_some_and(|required| required.contains(&key.into()))
    }
}

/// Returns the schema of a string that is one of `names`.
pub fn choices(names: &[impl serde::Serialize]) -> Schema {
    json_schema!({"type": "string", "enum": names})
}

pub fn variants<T: DeserializeOwned>() -> Schema {
    choices(&serde_names::<T>())
}

/// Returns the schema of a source's `types`, which also takes the names of families, and `all`.
pub fn types_and_families() -> Schema {
    let types = <IndicatorType as strum::VariantArray>::VARIANTS;
    let mut names: Vec<&str> = types.iter().map(Into::into).collect();
    for kind in types {
        let family = kind.family().into();
        if !names.contains(&family) {
            names.push(family);
        }
    }
    names.push("all");
    json_schema!({"type": "array", "items": choices(&names)})
}

/// Returns a transform that removes keys which a type parses but always rejects.
pub fn without(keys: &[&str]) -> impl Transform {
    move |schema: &mut Schema| {
        let properties = schema.get_mut("properties").and_then(Value::as_object_mut).unwrap();
        properties.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

/// Removes what means nothing in TOML, joins the lines of each doc comment, and shortens default times.
pub fn simplify(schema: Value) -> Value {
    let mut schema = Schema::try_from(schema).unwrap();
    let mut transform = RecursiveTransform(|schema: &mut Schema| {
        remove_null(schema);
        // The formats are Rust's names for numbers, such as `uint32`, which validators do not know.
        schema.remove("format");
        if let Some(Value::String(description)) = schema.get_mut("description") {
            *description = description.replace('\n', " ");
        }
        if let Some(Value::String(default)) = schema.get_mut("default")
            && let Some(shorter) = in_largest_unit(default)
        {
            *default = shorter;
        }
    });
    transform.transform(&mut schema);
    schema.into()
}

/// Rewrites a serialized [`Period`], such as `21600000ms`, as an operator would write it: `6h`.
fn in_largest_unit(text: &str) -> Option<String> {
    const UNITS: [(&str, u64); 4] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000)];

    let milliseconds: u64 = text.strip_suffix("ms")?.parse().ok()?;
    if milliseconds == 0 {
        return Some("0s".into());
    }
    let (unit, length) = UNITS.into_iter().find(|(_, length)| milliseconds.is_multiple_of(*length))?;
    Some(format!("{}{unit}", milliseconds / length))
}

/// Undoes each way in which schemars lets an `Option` be null.
fn remove_null(schema: &mut Schema) {
    if schema.get("default").is_some_and(Value::is_null) {
        schema.remove("default");
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|name| name != "null");
        if let [only] = types.as_slice() {
            let only = only.clone();
            schema.insert("type".into(), only);
        }
    }
    if let Some(Value::Array(alternatives)) = schema.get("anyOf")
        && let [Value::Object(inner), null] = alternatives.as_slice()
        && null["type"] == "null"
    {
        let inner = inner.clone();
        schema.remove("anyOf");
        schema.ensure_object().extend(inner);
    }
}

/// Returns the names of a struct's fields or an enum's variants, with their aliases, in the order of their
/// declaration. For an array, this returns the names of the item type.
pub fn serde_names<T: DeserializeOwned>() -> Vec<String> {
    match T::deserialize(NameProbe) {
        Err(FoundNames(Some(names))) => names.iter().map(|name| (*name).to_owned()).collect(),
        _ => panic!("{} is neither a struct nor an enum", std::any::type_name::<T>()),
    }
}

/// A deserializer that always fails, with an error that holds the names that serde asked for.
struct NameProbe;

#[derive(Debug, thiserror::Error)]
#[error("the probe has no value")]
struct FoundNames(Option<&'static [&'static str]>);

impl de::Error for FoundNames {
    fn custom<T: std::fmt::Display>(_: T) -> Self {
        Self(None)
    }
}

impl de::IntoDeserializer<'_, FoundNames> for NameProbe {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> de::Deserializer<'de> for NameProbe {
    type Error = FoundNames;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, FoundNames> {
        Err(FoundNames(None))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FoundNames> {
        visitor.visit_seq(SeqDeserializer::new(std::iter::once(self)))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        _: V,
    ) -> Result<V::Value, FoundNames> {
        Err(FoundNames(Some(fields)))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        _: V,
    ) -> Result<V::Value, FoundNames> {
        Err(FoundNames(Some(variants)))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct tuple tuple_struct map identifier ignored_any
    }
}
