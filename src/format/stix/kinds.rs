//! What each kind of record becomes. `base` has what they all share.

use super::{Object, Reference, Stamp};
use crate::model::{
    Confidence, Indicator, IndicatorType, Related, RelatedKind, Threat, Time, Victim, Vulnerability,
};

pub fn observable_type(kind: IndicatorType) -> &'static str {
    match kind {
        IndicatorType::Ipv4 => "ipv4-addr",
        IndicatorType::Ipv6 => "ipv6-addr",
        IndicatorType::Domain => "domain-name",
        IndicatorType::Url => "url",
        IndicatorType::Email => "email-addr",
        IndicatorType::Md5 | IndicatorType::Sha1 | IndicatorType::Sha256 | IndicatorType::Sha512 => "file",
        IndicatorType::Btc | IndicatorType::Eth | IndicatorType::Xmr => "x-cryptocurrency-wallet",
    }
}

pub fn indicator(base: Object, record: &Indicator, time: Time) -> Object {
    let property = match record.kind {
        IndicatorType::Md5 => "hashes.MD5",
        IndicatorType::Sha1 => "hashes.'SHA-1'",
        IndicatorType::Sha256 => "hashes.'SHA-256'",
        IndicatorType::Sha512 => "hashes.'SHA-512'",
        _ => "value",
    };
    let value = crate::format::backslashed(&record.value, "'");
    let protected = record.protected.as_ref().map(|_| "protected".to_owned());
    let object = Object {
        pattern: Some(format!("[{}:{property} = '{value}']", observable_type(record.kind))),
        pattern_type: Some("stix".into()),
        indicator_types: Some(vec!["malicious-activity".into()]),
        valid_from: Some(Stamp::new(record.first_seen.unwrap_or(time).min(base.created.0).min(time))),
        // The specification's scale for None, Low, Med and High.
        confidence: record.confidence.map(|confidence| match confidence {
            Confidence::Low => 15,
            Confidence::Medium => 50,
            Confidence::High => 85,
        }),
        labels: Some(record.tags.iter().cloned().chain(protected).collect()),
        ..base
    };
    match record.last_seen {
        _ if record.active => object,
        Some(last_seen) if record.historical => object.ended(last_seen.min(time)),
        _ => object.ended(time),
    }
}

pub fn vulnerability(base: Object, cve: &Vulnerability) -> Object {
    let flags = [
        (cve.is_kev(), "kev"),
        (cve.is_exploited(), "exploited"),
        (cve.is_used_by_ransomware(), "ransomware"),
    ];
    let flags = flags.into_iter().filter(|(set, _)| *set).map(|(_, label)| label.to_owned());
    let scores =
        [label("cvss", cve.score()), label("severity", cve.severity()), label("epss", cve.epss_score)];
    let affected = [("vendor", cve.vendors()), ("product", cve.products())];
    let affected = affected
        .into_iter()
        .flat_map(|(name, values)| values.iter().take(50).map(move |value| format!("{name}:{value}")));
    // The validator holds that a CVE's number has at least four digits.
    let source_name = if cve.cve_id.len() >= "CVE-2000-0000".len() { "cve" } else { "upstream" }.into();
    Object {
        labels: Some(flags.chain(scores.into_iter().flatten()).chain(affected).collect()),
        external_references: Some(vec![Reference {
            source_name,
            external_id: Some(cve.cve_id.clone()),
            ..Reference::default()
        }]),
        ..base
    }
}

/// The victim, the group, and the claim that links them.
pub fn victim(base: Object, record: &Victim, key: &str) -> Vec<Object> {
    let labels = [
        label("country", record.country.as_ref()),
        label("sector", record.sector.as_ref()),
        label("status", record.status),
    ];
    let labels = Some(labels.into_iter().flatten().chain(["ransomware-victim".into()]).collect());
    let identity = Object { identity_class: Some("organization".into()), labels, ..base };
    let Some(name) = record.group.as_ref().map(|name| name.to_lowercase()) else { return vec![identity] };
    let group = Object {
        description: Some("A ransomware group with a leak site.".into()),
        name: Some(name.clone()),
        ..Object::new("intrusion-set", &format!("group:{name}"))
    };
    let claim = Object {
        created: identity.created,
        modified: identity.modified,
        relationship_type: Some("targets".into()),
        description: Some("Claimed on the group's leak site. A claim does not confirm a breach.".into()),
        source_ref: Some(group.id.clone()),
        target_ref: Some(identity.id.clone()),
        labels: Some(label("status", record.status).into_iter().collect()),
        ..Object::new("relationship", &format!("{key} claimed by {name}"))
    };
    vec![identity, group, claim]
}

/// A report, with the actors, malware and relationships that it names. Clusters share those, so they carry only a name.
pub fn threat(base: Object, record: &Threat, producer: String) -> Vec<Object> {
    let named = |Related { kind, name }: &Related| {
        let (word, name) = (<&str>::from(kind), name.to_lowercase());
        let is_family = (*kind == RelatedKind::Malware).then(|| ("is_family".to_owned(), true.into()));
        let object = Object::new(word, &format!("{word}:{name}"));
        Object {
            name: Some(name),
            description: Some("Named in reporting.".into()),
            rest: is_family.into_iter().collect(),
            ..object
        }
    };
    let relationships = record.relationships.iter().flatten().map(|link| {
        let (source, target) = (named(&link.source).id, named(&link.target).id);
        let object = Object::new("relationship", &format!("{source} {} {target}", link.kind));
        Object {
            relationship_type: Some(link.kind.clone()),
            source_ref: Some(source),
            target_ref: Some(target),
            ..object
        }
    });
    let mut objects: Vec<Object> = record.related.iter().flatten().map(named).chain(relationships).collect();
    // A report must refer to something.
    let references: Vec<String> = objects
        .iter()
        .map(|object| object.id.clone())
        .chain(objects.is_empty().then_some(producer))
        .collect();
    let published = record.date_range_latest.unwrap_or(base.created.0).with_millis();
    let rest = [
        ("published", published.into()),
        ("report_types", ["threat-report"].into()),
        ("object_refs", references.into()),
    ];
    let labels =
        [label("threat_score", record.threat_score), label("urgency", record.urgency_level.as_ref())];
    let rest = rest.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    objects.push(Object { labels: Some(labels.into_iter().flatten().collect()), rest, ..base });
    objects
}

/// STIX has no type for an alert or an exposure, so each is a note.
pub fn note(mut base: Object, kind: &str, state: Option<&String>, producer: String) -> Object {
    let rest = [
        ("abstract", base.name.take().into()),
        ("content", base.description.take().into()),
        ("object_refs", [producer].into()),
    ];
    let rest = rest.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    Object {
        labels: Some([kind.to_owned()].into_iter().chain(label("state", state)).collect()),
        rest,
        ..base
    }
}

fn label(name: &str, value: Option<impl std::fmt::Display>) -> Option<String> {
    value.map(|value| format!("{name}:{value}"))
}
