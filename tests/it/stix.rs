//! The STIX sink. `consumers` has the validator and the reference library read its files.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::*;

/// Each object's versions, oldest first, by its name or else its type.
fn objects(site: &Site) -> BTreeMap<String, Vec<Value>> {
    let mut found: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for file in files_in(&site.path("out/stix")) {
        let object: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        found
            .entry(object["name"].as_str().or(object["type"].as_str()).unwrap().into())
            .or_default()
            .push(object);
    }
    found
}

#[test]
fn ids_are_the_same_on_every_install_and_versions_advance() {
    let [site, other] = [(); 2].map(|()| Site::new(&[IOCS, STIX, "keep_versions = 3"]));
    for site in [&site, &other] {
        site.feed(["domain:a.example", "domain:b.example"]);
        site.sync();
    }
    assert_eq!(objects(&site)["a.example"][0]["id"], objects(&other)["a.example"][0]["id"]);

    site.world().iocs[0].confidence = "low".into();
    site.sync();
    site.world().withdraw("a.example");
    site.sync();
    site.feed(["domain:a.example"]);
    site.sync();
    let versions = &objects(&site)["a.example"];
    assert_eq!(
        versions.iter().map(|v| (v["confidence"].as_u64().unwrap(), is_in_force(v))).collect::<Vec<_>>(),
        [(15, true), (0, false), (85, true)]
    );
    assert_eq!(distinct(versions, "created").len(), 1);
    assert_eq!(distinct(versions, "modified").len(), 3);
    assert!(versions[1]["valid_from"].as_str() < versions[1]["valid_until"].as_str());
    assert!(versions[1]["revoked"].is_null());
}

#[test]
fn protected_and_historical_indicators_are_not_active() {
    let site = Site::new(&[IOCS, STIX]);
    site.feed(["ipv4:8.8.8.8", "domain:old.example"]);
    let long_ago = site.world().hours_ago(2000);
    site.world().iocs[1].last_seen = long_ago;
    site.sync();
    site.run(&["backfill", "--since", "100d"]).exits(0);
    let until = |name: &str| {
        objects(&site)[name][0]["valid_until"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    };
    assert!(until("8.8.8.8") < jiff::Timestamp::now());
    assert!(until("old.example") <= long_ago);
}

#[test]
fn a_victim_is_an_identity_its_group_and_a_claim() {
    let site = Site::new(&[VICTIMS, STIX, "tlp = 'green'\nproducer = 'Example SOC'"]);
    let then = site.world().hours_ago(1);
    site.world().add_victim("Akira", then);
    site.sync();
    let objects = objects(&site);
    let [victim, group, claim, producer, marking] =
        ["Example Company 1", "akira", "relationship", "Example SOC", "TLP:GREEN"]
            .map(|name| &objects[name][0]);
    assert_eq!(
        [&claim["source_ref"], &claim["target_ref"], &claim["created_by_ref"]],
        [&group["id"], &victim["id"], &producer["id"]]
    );
    assert_eq!(victim["object_marking_refs"], json!([marking["id"]]));
}

#[test]
fn a_lost_store_ends_its_leftovers_and_a_lost_folder_is_filled_again() {
    let site = Site::new(&[IOCS, STIX]);
    site.feed_names(0..2);
    site.sync();
    let before = objects(&site);
    std::fs::remove_dir_all(site.path("state")).unwrap();
    site.world().withdraw("host0.example");
    site.sync();
    let after = objects(&site);
    assert_eq!(after["host1.example"], before["host1.example"]);
    assert!(after["host0.example"][1]["valid_until"].is_string() && !is_in_force(&after["host0.example"][1]));
    assert_eq!(after["host0.example"][1]["created"], before["host0.example"][0]["created"]);

    std::fs::remove_dir_all(site.path("out")).unwrap();
    site.sync();
    assert_eq!(objects(&site).into_keys().collect::<Vec<_>>(), ["TLP:AMBER", "host1.example", "iocsync"]);
}

#[test]
fn the_bundle_layout_writes_one_file_for_each_batch() {
    let site = Site::new(&[IOCS, STIX, "layout = 'bundles'"]);
    for batch in [0..3, 3..4] {
        site.feed_names(batch);
        site.sync();
    }
    assert_eq!(
        objects(&site)["bundle"]
            .iter()
            .map(|bundle| bundle["objects"].as_array().unwrap().len())
            .collect::<Vec<_>>(),
        [5, 3]
    );
}
