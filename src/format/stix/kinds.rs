//! Builds the STIX objects for each kind of record.

use super::{Object, Reference, Timestamp};
use crate::format::escape_with_backslashes;
use crate::model::{
    Cause, Confidence, Event, Indicator, IndicatorType, Observable, Related, RelatedKind, Relationship,
    Sighting, Threat, Victim, Vulnerability,
};

/// A CVE gets labels for at most this many vendors, and for as many products.
const MAX_AFFECTED_LABELS: usize = 50;
const MAX_INDICATIONS: usize = 20;
/// STIX allows no higher count.
const MAX_SIGHTING_COUNT: u64 = 999_999_999;

/// Returns the STIX cyber-observable type for an indicator type.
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

/// Creates the main object for an event's record, with the properties that every kind shares.
fn record_object(stix_type: &str, event: &Event) -> Object {
    let record = event.record();
    Object {
        created: Timestamp::new(event.created),
        modified: Some(Timestamp::new(event.version)),
        name: Some(record.title().into()),
        description: Some(record.description().unwrap_or(record.title()).into()),
        ..Object::new(stix_type, &event.key)
    }
}

pub fn indicator(event: &Event, indicator: &Indicator) -> Object {
    let first_seen = indicator.first_seen.unwrap_or(event.time);
    let mut object = Object {
        pattern: Some(pattern(indicator)),
        pattern_type: Some("stix".into()),
        indicator_types: Some(vec!["malicious-activity".into()]),
        valid_from: Some(Timestamp::new(first_seen.min(event.created).min(event.time))),
        confidence: indicator.confidence.map(confidence_score),
        ..record_object("indicator", event)
    };
    if indicator.report_url.is_some() {
        // STIX asks for a hash of whatever `url` names, and we never fetch the report.
        object.external_references = Some(vec![Reference {
            source_name: "report".into(),
            external_id: indicator.report_url.clone(),
            description: indicator.report_title.clone(),
        }]);
    }
    for tag in &indicator.tags {
        object.add_label(tag);
    }
    if indicator.protected.is_some() {
        object.add_label("protected");
    }
    if indicator.active {
        return object;
    }
    object.add_named_label("removed", event.cause);
    if event.cause == Some(Cause::Retracted) {
        object.confidence = Some(0);
    }
    match indicator.last_seen {
        Some(last_seen) if indicator.historical => object.ended(last_seen.min(event.time)),
        _ => object.ended(event.time),
    }
}

/// Returns the actors, malware and campaigns in an indicator's tags, each with a relationship from the indicator.
pub fn indications(indicator: &Indicator, object: &Object) -> Vec<Object> {
    let mut objects = Vec::new();
    for related in indicator.tags.iter().filter_map(|tag| Related::from_tag(tag)).take(MAX_INDICATIONS) {
        let target = related_object(&related);
        let relationship = Object {
            created: object.created,
            modified: object.modified,
            relationship_type: Some("indicates".into()),
            source_ref: Some(object.id.clone()),
            target_ref: Some(target.id.clone()),
            ..Object::new("relationship", &format!("{} indicates {}", object.id, target.id))
        };
        objects.extend([target, relationship]);
    }
    objects
}

fn pattern(indicator: &Indicator) -> String {
    let property = match indicator.kind {
        IndicatorType::Md5 => "hashes.MD5",
        IndicatorType::Sha1 => "hashes.'SHA-1'",
        IndicatorType::Sha256 => "hashes.'SHA-256'",
        IndicatorType::Sha512 => "hashes.'SHA-512'",
        _ => "value",
    };
    let comparison = |value: &str| {
        format!("{}:{property} = '{}'", observable_type(indicator.kind), escape_with_backslashes(value, "'"))
    };
    // Consumers read a pattern's values and ignore a negation, so a range is written without its protected parts.
    let comparisons: Vec<String> = match indicator.observable().range() {
        Some(range) if !indicator.excluded.is_empty() => {
            let pieces = indicator.protection().cut_from(range);
            pieces.into_iter().map(|piece| comparison(&Observable::from(piece).value)).collect()
        }
        _ => vec![comparison(&indicator.value)],
    };
    format!("[{}]", comparisons.join(" OR "))
}

/// Returns the value from the specification's None/Low/Med/High scale.
fn confidence_score(confidence: Confidence) -> u8 {
    match confidence {
        Confidence::Low => 15,
        Confidence::Medium => 50,
        Confidence::High => 85,
    }
}

pub fn vulnerability(event: &Event, cve: &Vulnerability) -> Object {
    let mut object = record_object("vulnerability", event);
    if cve.is_kev() {
        object.add_label("kev");
    }
    if cve.is_exploited() {
        object.add_label("exploited");
    }
    if cve.is_used_by_ransomware() {
        object.add_label("ransomware");
    }
    object.add_named_label("cvss", cve.score());
    object.add_named_label("severity", cve.severity());
    object.add_named_label("epss", cve.epss_score);
    for vendor in cve.vendors().iter().take(MAX_AFFECTED_LABELS) {
        object.add_label(format!("vendor:{vendor}"));
    }
    for product in cve.products().iter().take(MAX_AFFECTED_LABELS) {
        object.add_label(format!("product:{product}"));
    }

    // The STIX validator accepts the source name `cve` only if the id's number has at least four digits.
    let source_name = if cve.cve_id.len() >= "CVE-2000-0000".len() { "cve" } else { "upstream" };
    object.external_references = Some(vec![Reference {
        source_name: source_name.into(),
        external_id: Some(cve.cve_id.clone()),
        ..Reference::default()
    }]);
    object
}

/// Returns the victim's identity. If the group is known, the group and its claim on the victim follow.
pub fn victim(event: &Event, victim: &Victim) -> Vec<Object> {
    let mut identity =
        Object { identity_class: Some("organization".into()), ..record_object("identity", event) };
    identity.add_named_label("country", victim.country.as_ref());
    identity.add_named_label("sector", victim.sector.as_ref());
    identity.add_named_label("status", victim.status);
    identity.add_label("ransomware-victim");

    let Some(group_name) = &victim.group else { return vec![identity] };
    let group_name = group_name.to_lowercase();
    let group = Object {
        name: Some(group_name.clone()),
        description: Some("A ransomware group with a leak site.".into()),
        ..Object::new("intrusion-set", &format!("group:{group_name}"))
    };
    let mut claim = Object {
        created: identity.created,
        modified: identity.modified,
        relationship_type: Some("targets".into()),
        description: Some("Claimed on the group's leak site. A claim does not confirm a breach.".into()),
        source_ref: Some(group.id.clone()),
        target_ref: Some(identity.id.clone()),
        ..Object::new("relationship", &format!("{} claimed by {group_name}", event.key))
    };
    claim.add_named_label("status", victim.status);
    vec![identity, group, claim]
}

/// Returns the actors, malware and relationships that a threat names, and then a STIX report that refers to them.
pub fn threat(event: &Event, threat: &Threat, publisher_id: &str) -> Vec<Object> {
    let related = threat.related.as_deref().unwrap_or_default();
    let relationships = threat.relationships.as_deref().unwrap_or_default();
    let mut objects: Vec<Object> =
        related.iter().map(related_object).chain(relationships.iter().map(relationship_object)).collect();

    let mut object_refs: Vec<&str> = objects.iter().map(|object| object.id.as_str()).collect();
    // A STIX report must refer to at least one object.
    if object_refs.is_empty() {
        object_refs.push(publisher_id);
    }
    let mut report = record_object("report", event);
    let published = threat.date_range_latest.unwrap_or(report.created.0);
    report.set_property("published", published.to_rfc3339_millis());
    report.set_property("report_types", ["threat-report"]);
    report.set_property("object_refs", object_refs);
    report.add_named_label("threat_score", threat.threat_score);
    report.add_named_label("urgency", threat.urgency_level.as_ref());

    objects.push(report);
    objects
}

/// Several threats can name the same actor or malware, so the object carries nothing but the name.
fn related_object(related: &Related) -> Object {
    let stix_type: &str = related.kind.into();
    let name = related.name.to_lowercase();
    let mut object = Object::new(stix_type, &format!("{stix_type}:{name}"));
    object.name = Some(name);
    object.description = Some("Named in reporting.".into());
    if related.kind == RelatedKind::Malware {
        object.set_property("is_family", true);
    }
    object
}

fn relationship_object(relationship: &Relationship) -> Object {
    let source_id = related_object(&relationship.source).id;
    let target_id = related_object(&relationship.target).id;
    let key = format!("{source_id} {} {target_id}", relationship.kind);
    Object {
        relationship_type: Some(relationship.kind.clone()),
        source_ref: Some(source_id),
        target_ref: Some(target_id),
        ..Object::new("relationship", &key)
    }
}

pub fn sighting(event: &Event, sighting: &Sighting, publisher_id: &str) -> Object {
    let mut object =
        Object { name: None, description: Some(sighting.sentence()), ..record_object("sighting", event) };
    object.set_property("sighting_of_ref", super::id("indicator", &sighting.indicator));
    object.set_property("where_sighted_refs", [publisher_id]);
    object.set_property("count", sighting.count.min(MAX_SIGHTING_COUNT));
    object.set_property("first_seen", sighting.first_seen.to_rfc3339_millis());
    object.set_property("last_seen", sighting.last_seen.to_rfc3339_millis());
    object.add_named_label("client", sighting.client.as_ref());
    object.add_named_label("blocked", sighting.blocked);
    for (label, applies) in [("retro", sighting.retro), ("trial", sighting.trial)] {
        if applies {
            object.add_label(label);
        }
    }
    object
}

/// Returns a note for an alert or an exposure, because STIX has no type for either.
pub fn note(event: &Event, state: Option<&str>, publisher_id: &str) -> Object {
    let mut note = record_object("note", event);
    // A note has `abstract` and `content` where other objects have `name` and `description`.
    let title = note.name.take();
    let description = note.description.take();
    note.set_property("abstract", title);
    note.set_property("content", description);
    note.set_property("object_refs", [publisher_id]);
    note.add_label(event.record().kind().to_string());
    note.add_named_label("state", state);
    note
}
