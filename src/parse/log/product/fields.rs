//! Defines the `fields` table of a log.

use serde::Deserialize;

use super::{Product, Role, Rule};

/// A dot leads into an object, and case and separators do not count.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Fields {
    /// The field with the machine that began the contact.
    client: Option<String>,
    /// The field with the contacted address or name.
    destination: Option<String>,
    /// Fields with names, addresses, URLs or hashes that the client asked for.
    values: Vec<String>,
    /// The field with the user's name.
    user: Option<String>,
    /// The field with the time.
    time: Option<String>,
    /// A contact was blocked if `field` has one of `values`, and got through if it has another.
    blocked: Option<Blocked>,
    /// Fields that are not searched.
    ignore: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(deny_unknown_fields)]
struct Blocked {
    /// The field with the outcome.
    field: String,
    /// The values that mean that the contact was blocked.
    values: Vec<String>,
}

impl From<&Fields> for Product {
    fn from(fields: &Fields) -> Self {
        let mut product = Self::default();
        for (role, names) in [
            (Role::Client, fields.client.as_slice()),
            (Role::ClientName, fields.client.as_slice()),
            (Role::Destination, fields.destination.as_slice()),
            (Role::Values, &fields.values),
            (Role::User, fields.user.as_slice()),
            (Role::Time, fields.time.as_slice()),
            (Role::Ignored, &fields.ignore),
        ] {
            product.fields.add(role, names.iter().map(String::as_str));
        }
        product.blocked.extend(fields.blocked.clone().map(|Blocked { field, values }| Rule {
            field: field.into(),
            values,
            passed: vec!["*".into()],
        }));
        product
    }
}
