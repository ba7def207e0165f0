//! Renders a full and an empty list in every list format.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::AWKWARD_TEXT;
use crate::format::list::{
    FORMATS, Format, Identity, List, Output, Rule, RuleVisitor, Subdomains, each_rule,
};
use crate::model::{AddressSet, Entry, IndicatorType, Observable};
use crate::testing::assert_golden;

/// A listed name that has protected names beneath it.
const SHARED_HOST: &str = "hosting.example";

#[test]
fn every_list_format_matches_its_golden_files() {
    let mut files = BTreeMap::new();
    for format in FORMATS {
        if format.single_type {
            for kind in format.types {
                render_full_and_empty(format, &[*kind], &format!("{}-{kind}", format.name), &mut files);
            }
        } else {
            render_full_and_empty(format, format.types, format.name, &mut files);
        }
    }
    assert_golden("lists", &files);
}

fn render_full_and_empty(
    format: &Format,
    types: &[IndicatorType],
    stem: &str,
    files: &mut BTreeMap<String, String>,
) {
    let full = full_list(format, types);
    render(format, &full, stem, files);
    let empty = List { types: types.into(), ..List::default() };
    render(format, &empty, &format!("{stem}-empty"), files);
}

/// Adds the list's main file and its companion files to `files`.
fn render(format: &Format, list: &List, stem: &str, files: &mut BTreeMap<String, String>) {
    let mut output = Output::default();
    renderer(format).render(list, &identity(stem), &mut output);
    for (name, bytes) in output.companions.into_iter().chain([(format!("{stem}.txt"), output.main)]) {
        files.insert(name, String::from_utf8(bytes).unwrap());
    }
}

fn identity(stem: &str) -> Identity {
    Identity { set: "threats".into(), stem: stem.into(), generation: 42 }
}

fn renderer(format: &Format) -> std::sync::Arc<dyn crate::format::list::Renderer> {
    crate::testing::renderer(format, "table = 'filter'\nzone = 'rpz.example'")
}

/// Builds a list of the sample values that have one of `types` and that the format can hold.
fn full_list(format: &Format, types: &[IndicatorType]) -> List {
    let mut list = List { types: types.into(), ..List::default() };
    let mut networks = Vec::new();
    for (index, value) in sample_values().into_iter().enumerate() {
        if !types.contains(&value.kind)
            || (format.entry_count)(&value) == 0
            || !renderer(format).can_hold(&value)
        {
            continue;
        }
        if format.detailed {
            let entry = sample_entry(&value, index);
            list.items.push((value, entry));
        } else if let Some(network) = value.network() {
            networks.push(network);
        } else if value.kind == IndicatorType::Domain {
            let covers_subdomains = match format.subdomains {
                Subdomains::WithExceptions => true,
                Subdomains::WithExactFallback => value.value != SHARED_HOST,
                Subdomains::NotMatched | Subdomains::Always => false,
            };
            list.names.push(&value.value, covers_subdomains);
        } else {
            list.others.push(&value.value, value.kind);
        }
    }
    list.addresses = networks.into();
    if format.subdomains == Subdomains::WithExceptions {
        list.exceptions = vec![long_name(SHARED_HOST), format!("ours.{SHARED_HOST}")];
    }
    list
}

/// Returns values of every type in sorted order. Some are there because a format must skip them.
fn sample_values() -> Vec<Observable> {
    let texts = [
        "10.0.0.0/7",
        "172.16.0.0/16",
        "192.0.2.1",
        "198.51.100.0/23",
        "203.0.113.8/30",
        "203.0.113.9",
        "2001:db8::1",
        "2001:db8::10/127",
        "2001:db8:1::/48",
        "bad.example",
        "bücher.example",
        "-dash.example",
        "192.0.2.1.rpz-ip",
        SHARED_HOST,
        &long_name("too-long.example"),
        "http://bad.example/a,b;c?d='e'",
        "https://bad.example/a,b;c?d='e'",
        "https://bad.example:8443/port",
        "https://bad.example/*",
        &format!("https://bad.example/{}", "long/".repeat(50)),
        "ftp://bad.example/file",
        "mallory@bad.example",
        "=sum@bad.example",
        "#hash@bad.example",
        &"a1".repeat(16),
        &"b2".repeat(20),
        &"c3".repeat(32),
        &"d4".repeat(64),
        "1ExampLeExampLeExampLeExampLe1111",
        &format!("0x{}", "e5".repeat(20)),
        &format!("4{}", "A".repeat(94)),
    ];
    let mut values = texts.map(|text| Observable::detect(text).expect(text)).to_vec();
    values.sort();
    values
}

/// Returns a valid name beneath `parent` that is too long to fit in a response policy zone.
fn long_name(parent: &str) -> String {
    format!("{}{parent}", format!("{}.", "x".repeat(57)).repeat(4))
}

/// Builds the record for a value. The records take turns to have awkward, plain and no details.
fn sample_entry(value: &Observable, index: usize) -> Entry {
    let mut indicator = match index % 3 {
        0 => json!({
            "confidence": "high", "reason": AWKWARD_TEXT, "tags": ["c2", "a,b"],
            "first_seen": "2026-09-01T08:00:00.5Z", "last_seen": "2026-09-02T09:30:00Z",
        }),
        1 => json!({"confidence": "medium", "reason": "Phishing kit"}),
        _ => json!({}),
    };
    indicator["type"] = json!(value.kind);
    indicator["value"] = json!(value.value);
    indicator["active"] = json!(true);
    serde_json::from_value(json!({"sources": ["feed", "partner"], "record": {"indicator": indicator}}))
        .unwrap()
}

#[test]
fn every_format_reads_back_what_it_wrote() {
    for format in FORMATS {
        let identity = identity("list");
        let list = full_list(format, format.types);
        let mut output = Output::default();
        renderer(format).render(&list, &identity, &mut output);
        let suffixes =
            format.companions.iter().map(|companion| format!("{}{}", identity.stem, companion.suffix));
        assert!(suffixes.eq(output.companions.iter().map(|(name, _)| name.clone())), "{}", format.name);

        let mut networks = Vec::new();
        let mut texts = BTreeSet::new();
        let companions = format.companions.iter().zip(&output.companions);
        let files = companions
            .map(|(companion, (_, bytes))| (companion.read, bytes))
            .chain([(format.read, &output.main)]);
        for (read, bytes) in files {
            let visit: RuleVisitor<'_> = &mut |rule| match rule {
                Rule::Network(network) => networks.push(network),
                Rule::Exact(text) | Rule::Subtree(text) => texts.extend([text.to_owned()]),
                Rule::Exemption(_) => {}
            };
            each_rule(&bytes[..], read, visit).unwrap();
        }

        let others =
            Vec::from_iter(list.others.iter().map(|(text, kind)| Observable { kind, value: text.into() }));
        let values = || list.items.iter().map(|(value, _)| value).chain(&others);
        let written: AddressSet =
            list.addresses.networks().chain(values().filter_map(Observable::network)).collect();
        assert_eq!(AddressSet::from(networks), written, "{}", format.name);
        let drops_scheme = ["panos", "zeek"].contains(&format.name);
        let written: BTreeSet<String> = values()
            .filter(|value| value.network().is_none())
            .map(|value| if drops_scheme { value.without_scheme() } else { &value.value }.to_owned())
            .chain(list.names.iter().map(|(name, _)| name.to_string()))
            .collect();
        // A zone repeats the rule of a listed name for the names between that and an exception.
        texts.retain(|text| format.name != "rpz" || !text.ends_with(&format!(".{SHARED_HOST}")));
        assert_eq!(texts, written, "{}", format.name);
    }
}
