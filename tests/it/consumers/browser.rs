//! The console in Chromium. This file makes the data, and `browser.py` uses the pages.

use super::*;

const HOSTILE: &str =
    "<script>document.title='owned'</script><img src=x onerror=alert(1)>\"'><a href=//bad.example>\u{202e}";
const CONFIG: &str = "
[sources.own]
type = 'list'
path = 'own.txt'
[watchlists.suppliers]
type = 'organisations'
path = 'suppliers.csv'
[sources.tried]
type = 'list'
path = 'own.txt'
enforce = false
[networks]
path = 'networks.tsv'
[watchlists.assets]
type = 'products'
path = 'assets.csv'
[sinks.urls]
type = 'blocklist'
filter.types = ['url']
[sinks.sensor]
type = 'blocklist'
format = 'suricata'
path = 'out/sensor.rules'
[logs.dns]
path = 'dns.log'
[sinks.siem]
type = 'syslog'
address = 'tcp://127.0.0.1:1'
[server]
listen = '127.0.0.1:9470'
public = true
clients.firewall = { passwords = ['fetching'], lists = ['list'] }
clients.helpdesk = { passwords = ['viewing'], role = 'viewer' }
clients.security = { passwords = ['operating'], role = 'operator' }
";

#[test]
#[ignore = "needs root, Chromium and Playwright"]
fn every_page_role_and_action_works_in_a_browser_and_hostile_text_stays_text() {
    let long_names = Vec::from_iter((0..26).map(|number| format!("a-community-feed-of-names-{number:02}")));
    let sources = String::from_iter(long_names.iter().map(|name| local_source(name) + "\n"));
    let site = Site::new(&[IOCS, VICTIMS, CVES, LIST, &sources, CONFIG]);
    for (number, name) in long_names.iter().enumerate() {
        site.write(&format!("{name}.txt"), format!("http://site-{number}.example/a\n"));
    }
    site.write(
        "networks.tsv",
        "198.18.0.0\t198.18.0.255\t64495\tDE\tBench\n45.0.0.0\t45.0.0.255\t64496\tKP\t<img src=x> Net\n",
    );
    site.write("assets.csv", "vendor,product,version\nFortinet,FortiOS,7.2.5\n");
    site.write("suppliers.csv", "name,domain\n<img src=x> Steel,steel.example\nNordic Freight,\n");
    site.write("own.txt", addresses(0..40) + "<img src=x>\n");
    site.write("dns.log", "");
    site.world().add_ioc("domain", "bad.example").reason = HOSTILE.into();
    site.world().add_ioc("url", "http://bad.example/\"><img src=x>").reason = HOSTILE.into();
    let then = site.world().hours_ago(1);
    let name = format!("Steel {HOSTILE}");
    site.world().add_victim("steel", then).name = name;
    site.world().add_victim("other", then).name = "<img src=x> Steel".into();
    site.world().add_victim("other", then).name = "Nordic Freight S.p.A".into();
    {
        let mut world = site.world();
        let cve = world.add_cve(then);
        (cve.vendor, cve.product) = (Some("fortinet".into()), Some("fortios".into()));
        cve.description = "A flaw in Node.js before 120.0.6099.109".into();
        cve.cpe_configurations = Some(
            serde_json::json!([{"vendor": "fortinet", "product": "fortios", "vulnerable": true,
            "criteria": "cpe:2.3:o:fortinet:fortios:*:*:*:*:*:*:*:*", "version_end": "7.2.7", "version_end_op": "excluding"}]),
        );
    }
    site.run(&["once"]);

    // The log's later lines have the earlier times.
    let query = |client: i64| {
        let time = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(client);
        format!("{time:.0} dnsmasq[1]: query[A] www.bad.example from 10.0.0.{client}\n")
    };
    site.write("dns.log", String::from_iter((1..=60).map(query)));
    site.write("own.txt", addresses(0..5) + "<img src=x>\n");
    site.run(&["once"]).says("holding 35 removals");
    site.run(&["allow", "other.example", "--reason", HOSTILE]);

    // The simulator is out of reach in the namespace, so its sources are paused.
    site.run(&["pause", "iocs", "--reason", HOSTILE]).exits(0);
    site.run(&["pause", "victims"]).exits(0);
    site.run(&["pause", "cves"]).exits(0);
    let namespace = Namespace::new();
    let daemon = namespace.daemon(&site);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/consumers/browser.py");
    let python = tool("browser/bin/python");
    namespace
        .run(&format!("{} {script} {} {BINARY} {}", python.display(), daemon.id(), site.path("").display()))
        .exits(0)
        .says("passed");
}
