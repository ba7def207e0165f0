//! Lets serde read a [`Node`], tagging each error with the place of the value that caused it.

use serde::de::{self, DeserializeSeed, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

use super::error::Error;
use super::tree::{Node, Value};

impl<'de> de::Deserializer<'de> for Node {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.typed().value {
            Value::Text(text) | Value::Untyped(text) => visitor.visit_string(text),
            Value::Integer(number) => visitor.visit_i64(number),
            Value::Float(number) => visitor.visit_f64(number),
            Value::Boolean(flag) => visitor.visit_bool(flag),
            Value::Array(items) => visitor.visit_seq(Items(items.into_iter())),
            Value::Table(entries) => {
                visitor.visit_map(Entries { remaining: entries.into_iter(), pending_value: None })
            }
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Untyped(text) => visitor.visit_string(text),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_string(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    /// A single table counts as an array of one table. A variable may separate its items with commas.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let typed = self.clone().typed();
        let items = if matches!(typed.value, Value::Table(_)) {
            vec![typed]
        } else if let Value::Untyped(text) = &self.value
            && !text.starts_with('[')
        {
            text.split(',')
                .map(str::trim)
                .filter(|item| !item.is_empty())
                .map(|item| Node { value: Value::Untyped(item.into()), place: self.place.clone() })
                .collect()
        } else {
            return typed.deserialize_any(visitor);
        };
        visitor.visit_seq(Items(items.into_iter()))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        // Without this check, serde would fill the fields of the struct from the items of an array.
        match self.value {
            Value::Array(_) => Err(Error::new("expected a table, found an array")),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    /// Supplies the folder and the value to [`InFolder`](super::values::InFolder), the only tuple struct in a config.
    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let folder =
            Node { value: Value::Text(self.folder().to_string_lossy().into()), place: self.place.clone() };
        visitor.visit_seq(Items(vec![folder, self].into_iter()))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.value {
            Value::Text(text) | Value::Untyped(text) => visitor.visit_enum(text.into_deserializer()),
            _ => Err(Error::unknown("value", "", variants)),
        }
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple map identifier ignored_any
    }
}

/// Deserializes `node`, and adds its place to any error.
fn deserialize_node<'de, S: DeserializeSeed<'de>>(seed: S, node: Node) -> Result<S::Value, Error> {
    let place = node.place.clone();
    seed.deserialize(node).map_err(|error| error.at(&place))
}

/// The remaining items of an array.
struct Items(std::vec::IntoIter<Node>);

impl<'de> de::SeqAccess<'de> for Items {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.0.next().map(|node| deserialize_node(seed, node)).transpose()
    }
}

/// The remaining entries of a table.
struct Entries {
    remaining: std::vec::IntoIter<(String, Node)>,
    /// The value of the key that was read last.
    pending_value: Option<Node>,
}

impl<'de> de::MapAccess<'de> for Entries {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some((key, node)) = self.remaining.next() else { return Ok(None) };
        let key = Node { value: Value::Text(key), place: node.place.clone() };
        self.pending_value = Some(node);
        deserialize_node(seed, key).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let node = self.pending_value.take().ok_or_else(|| Error::new("a value is missing"))?;
        deserialize_node(seed, node)
    }
}
