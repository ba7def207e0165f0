use super::*;
use crate::server::Served;

#[test]
#[ignore = "needs curl"]
fn curl_fetches_over_tls_with_the_right_credential_only_and_a_new_certificate_is_picked_up() {
    let served = Served::new(
        "tls = { cert_file = 'server.pem', key_file = 'server.key' }\nclients.fw.passwords = [{ file = 'password' }]",
    );
    let site = &served.site;
    let host = served.address.split(':').next().unwrap();
    site.write("password", "right\n");
    site.feed_names(0..1);
    tls::issue(site, host);
    let _daemon = site.daemon();
    site.sync();
    let curl = |flags: &str| {
        shell(
            site,
            &format!(
                "curl -s --compressed --cacert ca.pem -w '%{{http_code}}' {flags} https://{}/lists/edl || true",
                served.address
            ),
        )
    };
    assert_eq!(curl("-u fw:right"), "host0.example\n200");
    assert!(curl("-u fw:wrong").ends_with("401"));
    assert!(curl("").ends_with("401"));
    tls::issue(site, host);
    eventually("the new certificate is served", || curl("-u fw:right").ends_with("200"));
}

#[test]
#[ignore = "needs root, curl and promtool"]
fn beyond_loopback_only_health_and_metrics_are_open() {
    let site = Site::new(&[IOCS, LIST, EVENTS, "[server]\nlisten = '0.0.0.0:9470'"]);
    let namespace = Namespace::new();
    site.feed_names(0..1);
    site.sync();
    let mut command =
        namespace.command(&format!("exec {BINARY} -c {} run", site.path("iocsync.toml").display()));
    let daemon = Process::start(&mut command, &site.path("daemon.log"));
    daemon.says("running");
    let status = |path: &str| {
        namespace.run(&format!("curl -s -o /dev/null -w '%{{http_code}}' 127.0.0.1:9470{path}")).stdout
    };
    assert_eq!(
        ["/healthz", "/readyz", "/metrics", "/", "/lists/list", "/taxii2/"].map(status),
        ["200", "200", "200", "403", "403", "403"]
    );
    let metrics = namespace
        .run("curl -s 127.0.0.1:9470/metrics")
        .says("iocsync_list_entries{sink=\"list\"} 1\n")
        .stdout;
    namespace.run("curl -s 127.0.0.1:9470/metrics | promtool check metrics").exits(0);
    let name = regex_lite::Regex::new(r"iocsync_\w+").unwrap();
    assert!(
        name.find_iter(include_str!("../../../packaging/alerts.yml"))
            .all(|name| metrics.contains(&format!("# TYPE {} ", name.as_str())))
    );
    site.configure(&[IOCS, LIST, "[server]\nlisten = '0.0.0.0:9470'\npublic = true"]);
    eventually("it is public", || status("/lists/list") == "200");
}

const CLIENT: &str = "
import json, os, sys, time, uuid
from taxii2client.v21 import Server
collection = Server('http://ADDRESS/taxii2/').default.collections[0]
seen, page = {}, collection.get_objects(limit=10)
open('began', 'w').close()
while not os.path.exists('changed'): time.sleep(0.05)
while True:
    seen.update({o['id']: o for o in page['objects']})
    if not page['more']: break
    page = collection.get_objects(limit=10, next=page['next'])
assert len(collection.get_manifest()['objects']) == len(seen)
json.dump({'type': 'bundle', 'id': f'bundle--{uuid.uuid4()}', 'objects': list(seen.values())}, open('got.json', 'w'))
print(*sorted(o['name'] for o in seen.values() if o['type'] == 'indicator' and o['valid_until'].startswith('2100')))
";

#[test]
#[ignore = "needs Python's taxii2-client and stix2-validator"]
fn the_oasis_client_misses_nothing_in_a_changing_collection() {
    let served = Served::new("");
    let site = &served.site;
    site.feed_names(10..50);
    let _daemon = site.daemon();
    site.sync();
    let mut command = Command::new(tool("python/bin/python"));
    let mut client = Process::start(
        command.args(["-c", &CLIENT.replace("ADDRESS", &served.address)]).current_dir(site.path("")),
        &site.path("client.log"),
    );
    eventually("it has its first page", || site.path("began").exists());
    site.world().iocs.drain(..15);
    site.feed_names(50..60);
    site.sync();
    site.write("changed", "");
    assert_eq!(client.wait(), Some(0));
    assert_eq!(
        client.log().trim(),
        (25..60).map(|number| format!("host{number}.example")).collect::<Vec<_>>().join(" ")
    );
    parsers::validate_stix(site, "got.json");
}
