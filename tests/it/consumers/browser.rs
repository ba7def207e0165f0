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
[logs.dns]
path = 'dns.log'
[sinks.siem]
type = 'syslog'
address = 'tcp://127.0.0.1:1'
[server]
listen = '127.0.0.1:9470'
public = true
clients.helpdesk = { passwords = ['viewing'], role = 'viewer' }
clients.security = { passwords = ['operating'], role = 'operator' }
";

#[test]
#[ignore = "needs root, Chromium and Playwright"]
fn every_page_role_and_action_works_in_a_browser_and_hostile_text_stays_text() {
    let site = Site::new(&[IOCS, VICTIMS, LIST, CONFIG]);
    site.write("suppliers.csv", "name,domain\n<img src=x> Steel,steel.example\n");
    site.write("own.txt", addresses(0..40) + "<img src=x>\n");
    site.write("dns.log", "");
    site.world().add_ioc("domain", "bad.example").reason = HOSTILE.into();
    site.world().add_ioc("url", "http://bad.example/\"><img src=x>").reason = HOSTILE.into();
    let then = site.world().hours_ago(1);
    let name = format!("Steel {HOSTILE}");
    site.world().add_victim("steel", then).name = name;
    site.world().add_victim("other", then).name = "<img src=x> Steel".into();
    site.run(&["once"]);

    let query =
        |client| format!("Jan  1 00:00:00 dnsmasq[1]: query[A] www.bad.example from 10.0.0.{client}\n");
    site.write("dns.log", String::from_iter((1..=60).map(query)));
    site.write("own.txt", addresses(0..5) + "<img src=x>\n");
    site.run(&["once"]).says("holding 35 removals");
    site.run(&["allow", "other.example", "--reason", HOSTILE]);

    // The simulator is out of reach in the namespace, so its sources are paused.
    site.run(&["pause", "iocs", "--reason", HOSTILE]).exits(0);
    site.run(&["pause", "victims"]).exits(0);
    let namespace = Namespace::new();
    let daemon = namespace.daemon(&site);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/consumers/browser.py");
    let python = tool("browser/bin/python");
    namespace.run(&format!("{} {script} {}", python.display(), daemon.id())).exits(0).says("passed");
}
