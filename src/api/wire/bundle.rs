//! Parses the STIX bundle of a threat.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::model::{Related, Relationship};
use crate::parse::Row;
use crate::sys::text::printable;

const MAX_NAME_LENGTH: usize = 200;

#[derive(Deserialize)]
struct Bundle<'a> {
    #[serde(borrow)]
    objects: Vec<Row<'a>>,
}

/// A relationship whose ends are still STIX ids.
struct Link {
    source_id: String,
    kind: String,
    target_id: String,
}

impl Link {
    fn parse(object: &mut Row<'_>) -> Option<Self> {
        Some(Self {
            source_id: object.string("source_ref")?,
            kind: object.id("relationship_type")?,
            target_id: object.string("target_ref")?,
        })
    }

    fn resolve(&self, objects_by_id: &BTreeMap<String, Related>) -> Option<Relationship> {
        Some(Relationship {
            source: objects_by_id.get(&self.source_id)?.clone(),
            kind: self.kind.to_lowercase().replace(['_', '.'], "-"),
            target: objects_by_id.get(&self.target_id)?.clone(),
        })
    }
}

/// Returns the actors, malware and other named objects in a bundle, and the relationships between them.
/// Indicators are left out. They reach sinks as records of their own, so that protection applies to them.
pub fn bundle(text: &str) -> serde_json::Result<(Vec<Related>, Vec<Relationship>)> {
    let bundle: Bundle<'_> = serde_json::from_str(text)?;
    let mut objects_by_id = BTreeMap::new();
    let mut links = Vec::new();
    for mut object in bundle.objects {
        let kind = object.parsed("type");
        let id = object.string("id");
        let name = object.string("name");
        if let (Some(kind), Some(id), Some(name)) = (kind, id, name) {
            objects_by_id.insert(id, Related { kind, name: printable(&name, MAX_NAME_LENGTH) });
        }
        if let Some(link) = Link::parse(&mut object) {
            links.push(link);
        }
    }
    let relationships = sorted_unique(links.iter().filter_map(|link| link.resolve(&objects_by_id)));
    let related = sorted_unique(objects_by_id.into_values());
    Ok((related, relationships))
}

fn sorted_unique<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<BTreeSet<_>>().into_iter().collect()
}
