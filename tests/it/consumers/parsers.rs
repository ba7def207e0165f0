use serde_json::Value;

use super::*;

const HOSTILE: &str = "a|b\\c=d 'e' \"f\" src=192.0.2.66\nCEF:0|é";
const CONTEXT: &str = r#"{"tags": [{"type": "malware", "value": "Fictobot"}], "sources": [{"source": "a", "url": "https://news.example/a"}]}"#;

/// A store with every kind and type, hostile text, and an update, a removal and a backfill behind it.
pub fn eventful(sinks: &[&str]) -> Site {
    let site = Site::new(&[&[IOCS, CVES, VICTIMS, EVENTS], sinks].concat());
    site.feed([
        "ipv4:192.0.2.1",
        "ipv4:203.0.113.0/24",
        "ipv6:2001:db8::1",
        "ipv4:8.8.8.8",
        "domain:a.example",
        "domain:gone.example",
        "domain:old.example",
    ]);
    site.feed([
        r"url:http://a.example/it's?a=\b|c",
        "email:o'neil@a.example",
        "eth:0xab000000000000000000000000000000000000cd",
    ]);
    site.feed([32, 40, 64, 128].map(|digits| format!("hash:{}", "a".repeat(digits))));
    let [then, long_ago] = [1, 2000].map(|hours| site.world().hours_ago(hours));
    site.world().iocs.iter_mut().for_each(|ioc| ioc.reason = HOSTILE.into());
    site.world().iocs[6].last_seen = long_ago;
    site.world().iocs[1].more = serde_json::from_str(CONTEXT).unwrap();
    site.world().iocs[2].more.insert("tlp".into(), "red".into());
    site.world().add_cve(then).description = HOSTILE.into();
    site.world().add_victim("akira", then).description = HOSTILE.into();
    site.world().victims[0].name = HOSTILE.into();
    site.sync();
    site.world().withdraw("gone.example");
    site.world().iocs[0].confidence = "low".into();
    site.world().cves[0].kev = true;
    site.sync();
    site.run(&["backfill", "--since", "100d"]).exits(0);
    site
}

/// Strict, but for the advisory against UUIDv5 ids.
pub fn validate_stix(site: &Site, paths: &str) {
    shell(
        site,
        &format!("{} --strict --disable 103 -r {paths}", tool("python/bin/stix2_validator").display()),
    );
}

#[test]
#[ignore = "needs Python's stix2 and stix2-validator"]
fn the_stix_validator_and_library_accept_every_layout_and_read_back_the_values() {
    let site = eventful(&[
        STIX,
        "[sinks.drop]\ntype = 'stix'\nlayout = 'bundles'\ntlp = 'clear'\npath = 'out/bundles'",
    ]);
    site.write("out/export.json", site.run(&["export", "--format", "stix"]).exits(0).stdout);
    validate_stix(&site, "out/stix out/bundles out/export.json");
    let read = python(
        &site,
        "import json, stix2
from stix2patterns.v21.pattern import Pattern
source = stix2.FileSystemSource('out/stix')
for id in {o.id for o in source.query([])}:
    o = source.get(id)
    value = Pattern(o.pattern).inspect().comparisons.popitem()[1][0][2][1:-1].replace(\"\\\\'\", \"'\").replace('\\\\\\\\', '\\\\') if 'pattern' in o else o.get('name')
    print(json.dumps({'value': value, 'description': o.get('description'), 'active': 'valid_until' not in o or o.valid_until.year == 2100, 'confidence': o.get('confidence')}))",
    );
    let read = json_lines(&read);
    for event in site.events() {
        let value = ["value", "cve_id", "name"].iter().find_map(|field| event["record"].get(field)).unwrap();
        assert!(
            read.iter().any(|object| object["value"] == *value && object["description"] == HOSTILE),
            "{value}"
        );
    }
    assert_eq!(
        Vec::from_iter(distinct(read.iter().filter(|object| object["active"] == false), "value")),
        ["8.8.8.8", "gone.example", "old.example"]
    );
    assert!(read.iter().any(|object| object["value"] == "192.0.2.1" && object["confidence"] == 15));
}

#[test]
#[ignore = "needs Python's stix2 and stix2-validator"]
fn a_sighting_is_valid_stix_and_refers_to_its_indicator() {
    let kinds = "filter = { kinds = ['indicator', 'sighting'] }";
    let site = Site::new(&[IOCS, EVENTS, STIX, kinds, "[logs.dns]\npath = 'dns.log'"]);
    site.feed(["domain:bad.example", "ipv4:192.0.2.0/24"]);
    site.write("dns.log", "");
    site.sync();
    site.write("dns.log", "dnsmasq[1]: query[A] www.bad.example from 10.0.0.5\n192.0.2.7\n");
    site.sync();
    validate_stix(&site, "out/stix");
    let script = "import stix2
source = stix2.FileSystemSource('out/stix')
print(sorted(source.get(o.sighting_of_ref).name for o in source.query([stix2.Filter('type', '=', 'sighting')])))";
    assert_eq!(python(&site, script).trim(), "['192.0.2.0/24', 'bad.example']");
}

#[test]
#[ignore = "needs Python's pyvrl"]
fn vectors_cef_parser_reads_back_the_values() {
    let site = eventful(&["[sinks.cef]\ntype = 'file'\nformat = 'cef'\npath = 'out/events.cef'"]);
    let script = "import json, pyvrl\nfor line in open('out/events.cef'): print(json.dumps(pyvrl.Transform('. = parse_cef!(.m)').remap({'m': line[:-1]})))";
    let parsed = json_lines(&python(&site, script));
    let events = site.events();
    assert_eq!(parsed.len(), events.len());
    for (parsed, event) in parsed.iter().zip(&events) {
        let value = ["value", "cve_id", "name"].iter().find_map(|field| event["record"].get(field)).unwrap();
        assert_eq!(
            [
                &parsed["externalId"],
                &parsed["act"],
                &parsed["cs1"],
                &parsed["iocsyncDescription"],
                &parsed["src"]
            ],
            [&event["id"], &event["action"], value, &HOSTILE.into(), &Value::Null]
        );
    }
}

#[test]
#[ignore = "needs Python's stix2-validator"]
fn the_stix_validator_accepts_threats_alerts_and_exposures() {
    let site = Site::new(&[]);
    site.configure(&[
        &crate::sources::SOURCES.map(|(kind, keys, _)| crate::sources::table(&site, kind, keys)).join("\n"),
        STIX,
    ]);
    crate::sources::populate(&site);
    site.sync();
    assert!(["report", "note", "malware"].iter().all(|kind| site.path("out/stix").join(kind).exists()));
    validate_stix(&site, "out/stix");
}

const PYMISP: &str = "
import json
from pymisp import MISPEvent, MISPObject, MISPOrganisation
event = MISPEvent()
event.info = 'An invented campaign'
event.Orgc = MISPOrganisation()
event.Orgc.from_dict(name='Example', uuid='5b1c2f64-d7a3-4e59-9a8e-7d1f6a520c3b')
event.add_tag('tlp:clear')
for kind, value, to_ids in [('ip-dst|port', '192.0.2.1|443', True), ('hostname', 'bad.example', True), ('domain', 'context.example', False), ('comment', 'x', False)]:
    event.add_attribute(kind, value, to_ids=to_ids)
file = MISPObject('file')
file.add_attribute('md5', value='a' * 32, to_ids=True)
event.add_object(file)
feed = event.to_feed()
print(json.dumps({'/misp/manifest.json': json.dumps(event.manifest), f'/misp/{event.uuid}.json': json.dumps(feed)}))
";

#[test]
#[ignore = "needs PyMISP"]
fn a_feed_written_by_pymisp_is_read() {
    let site = Site::new(&["[sources.misp]\ntype = 'misp'", EVENTS]);
    site.world().canned = serde_json::from_str(&python(&site, PYMISP)).unwrap();
    assert_eq!(
        site.sync(),
        ["added domain:bad.example", "added ipv4:192.0.2.1", &format!("added md5:{}", "a".repeat(32))]
    );
    let record = &site.events()[0]["record"];
    assert_eq!(record["reason"], "An invented campaign");
    assert_eq!(record["tags"][0], "tlp:clear");
}

/// Runs a pipeline of Tenzir's on one of the golden files, with no network.
fn tenzir(pipeline: &str, input: &str) -> Ran {
    let site = Site::new(&[]);
    site.write("input", input);
    let mut command = Command::new("unshare");
    command
        .arg("-n")
        .arg(tool("tenzir/bin/tenzir"))
        .arg(format!("{pipeline} | write_ndjson"))
        .current_dir(site.path(""));
    Ran::of(command.stdin(std::fs::File::open(site.path("input")).unwrap())).exits(0)
}

#[test]
#[ignore = "needs root and Tenzir"]
fn tenzir_reads_back_every_leef_event_that_has_no_apostrophe_in_its_key() {
    let events = json_lines(include_str!("../../golden/events/jsonl.txt"));
    for leef in
        [include_str!("../../golden/events/leef.txt"), include_str!("../../golden/events/leef-syslog.txt")]
    {
        let ran = tenzir("from_stdin { read_leef }", leef);
        assert_eq!(ran.stderr, "");
        let read = json_lines(&ran.stdout);
        let ours = |event: &Value| [event["id"].clone(), event["key"].clone(), event["action"].clone()];
        let theirs =
            |event: &Value| ["externalId", "key", "action"].map(|name| event["attributes"][name].clone());
        assert_eq!(read.len(), events.len());
        // Tenzir takes two apostrophes for quotation marks. LEEF has none, and no way to escape one.
        let misread = events.iter().zip(&read).filter(|(event, read)| ours(event) != theirs(read));
        assert_eq!(
            Vec::from_iter(misread.map(|(event, _)| &event["key"])),
            ["url:https://bad.example/it's?a=b|c"]
        );
    }
}

#[test]
#[ignore = "needs root and Tenzir"]
fn tenzir_finds_no_ocsf_field_outside_the_schema() {
    // Tenzir has types of its own for times and addresses, which OCSF's JSON writes as numbers and strings.
    let is_about_own_type = |line: &str| {
        line.contains("expected type `time`") && line.ends_with("`int`")
            || line.contains("expected type `string` for `osint[].value`")
    };
    let complaints = |input: &str| {
        let ran = tenzir("from_stdin { read_ndjson } | ocsf_cast", input);
        assert_eq!(ran.stdout.lines().count(), input.lines().count());
        Vec::from_iter(
            ran.stderr
                .lines()
                .filter(|line| line.starts_with("warning") && !is_about_own_type(line))
                .map(String::from),
        )
    };
    let ocsf = include_str!("../../golden/events/ocsf.txt");
    assert_eq!(complaints(ocsf), [""; 0]);
    assert_eq!(complaints(&ocsf.replace("severity_id", "gravity_id")).len(), 1);
}
