//! The service's real replies. They may not be redistributed, so they are read from a folder beside the repository.

use serde_json::Value;

use super::*;

pub fn shared(path: &str) -> PathBuf {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../shared").join(path);
    assert!(path.exists(), "{} is missing", path.display());
    path
}

/// Serves a capture at `path` as it is, but for its counts, and returns its rows.
pub fn serve(site: &Site, path: &str, sample: &str, field: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(shared(&format!("upstream/samples/{sample}"))).unwrap();
    let rows = serde_json::from_str::<Value>(&text).unwrap()[field].as_array().cloned().unwrap_or_default();
    let counts = regex_lite::Regex::new(r#"(?m)^  "(count|total)": \d+"#).unwrap();
    site.world()
        .canned
        .insert(path.into(), counts.replace_all(&text, format!("  \"$1\": {}", rows.len())).into());
    rows
}

#[test]
#[ignore = "needs the captures in ../shared, and Python's stix2-validator"]
fn reference_no_row_of_the_real_replies_is_lost() {
    for (iocs, cves) in [
        ("iocs-feed.json", "vulnerabilities-page.json"),
        ("public-feed.json", "vulnerabilities-page-no-cvss3.json"),
    ] {
        let site = Site::new(&[IOCS, CVES, VICTIMS, EVENTS, LIST, STIX]);
        let rows = [
            (serve(&site, "/iocs/feed", iocs, "iocs"), "value"),
            (serve(&site, "/vulnerabilities", cves, "cves"), "cve_id"),
            (serve(&site, "/darkweb/ransomware/victims", "victims-page.json", "victims"), "id"),
        ];
        serve(&site, "/vulnerabilities/CVE-2026-82078", "cve-detail-cvss4-only.json", "");
        serve(&site, "/vulnerabilities/CVE-2026-83549", "cve-detail.json", "");
        site.world().set_time("2026-09-04T16:00:00Z".parse().unwrap());
        assert_eq!(site.sync().len(), rows.iter().map(|(rows, _)| rows.len()).sum::<usize>());
        let records: Vec<Value> = site.events().into_iter().map(|mut event| event["record"].take()).collect();
        for (rows, field) in &rows {
            assert_eq!(
                distinct(records.iter().filter(|record| record[field].is_string()), field),
                distinct(rows, field)
            );
        }
        assert!(records.iter().any(|record| record["kev_added_date"].is_string()
            && (record["cvss_v4_score"] == 9.4 || record["cvss_v3_score"] == 7.8)));
        assert_eq!(site.list().len(), rows[0].0.len());
        assert_eq!(site.sync().len(), 0);
        parsers::validate_stix(&site, "out/stix");
    }
}

#[test]
#[ignore = "needs the warninglists in ../shared"]
fn reference_real_warninglists_protect_what_they_list() {
    let files: Vec<_> = files_in(&shared("warninglists"))
        .into_iter()
        .filter(|file| file.extension().unwrap() == "json")
        .collect();
    let site = Site::new(&[IOCS, &format!("[protect]\nfiles = {files:?}")]);
    for (value, list) in [
        ("1.0.127.132", "public-dns-v4"),
        ("103.21.244.9", "cloudflare"),
        ("www.aboutmyip.com", "whats-my-ip"),
        ("https://1url.com/x", "url-shortener"),
        ("ABUSE@a.example", "common-contact-emails"),
        ("da39a3ee5e6b4b0d3255bfef95601890afd80709", "empty-hashes"),
    ] {
        site.run(&["explain", value]).exits(0).says(&format!("protected: listed in {list}.json"));
    }
    assert!(site.json(&["explain", "192.0.2.1"])["protected"].is_null());
}

#[test]
#[ignore = "needs the captures in ../shared"]
fn reference_no_row_of_the_real_keyless_files_is_lost() {
    for name in
        ["feed.csv", "feed.txt", "hashes.csv", "hashes.txt", "crypto.csv", "crypto.txt", "mixed-types.csv"]
    {
        let text = std::fs::read_to_string(shared(&format!("upstream/samples/public-{name}"))).unwrap();
        let is_csv = name.ends_with("csv");
        let rows = text.lines().filter(|line| !line.starts_with('#')).skip(is_csv.into());
        let values: std::collections::BTreeSet<_> =
            rows.map(|row| row.split(',').nth(is_csv.into()).unwrap().to_lowercase()).collect();
        let site = Site::new(&["[sources.own]\ntype = 'list'\npath = 'own'", EVENTS]);
        site.write("own", text.replace("# Count:", "# Cut from:"));
        site.sync();
        assert!(
            site.events()
                .iter()
                .map(|event| event["record"]["value"].as_str().unwrap().to_lowercase())
                .collect::<std::collections::BTreeSet<_>>()
                == values,
            "{name}"
        );
    }
    let hashes = "[sources.hashes]\ntype = 'public-iocs'\nfeed = 'hashes'";
    let site = Site::new(&[
        "[sources.a]\ntype = 'public-iocs'\n[sources.b]\ntype = 'public-victims'\n[sources.c]\ntype = 'threats'",
        hashes,
        EVENTS,
    ]);
    let rows = [
        ("/api/iocs/public/feed.json", "public-feed.json", "iocs"),
        ("/api/darkweb/public/victims.json", "public-victims.json", "victims"),
        ("/threats", "threats-page.json", "threats"),
    ];
    let rows: usize = rows.iter().map(|(path, sample, field)| serve(&site, path, sample, field).len()).sum();
    site.world().canned.insert(
        "/api/iocs/public/hashes.csv".into(),
        std::fs::read_to_string(shared("upstream/samples/public-hashes.csv")).unwrap(),
    );
    assert_eq!(site.sync().len(), rows + 13);
}
