//! Debian's CrowdSec firewall bouncer, as a client of the daemon.

use nix::sys::signal::Signal;

use super::*;

const BOUNCER_CONFIG: &str = "mode: nftables
update_frequency: 1s
daemonize: false
log_mode: stdout
log_level: info
api_url: http://127.0.0.1:9470/
api_key: the-token
prometheus: { enabled: false }
";

#[test]
#[ignore = "needs root, nftables and the bouncer"]
fn the_firewall_bouncer_adds_and_deletes_also_across_a_restart_of_the_daemon() {
    let server =
        "[server]\nlisten = '127.0.0.1:9470'\nclients.edge = { tokens = ['the-token'], lists = ['list'] }";
    let site = Site::without_api(&[&local_source("own"), LIST, server]);
    site.write("own.txt", "203.0.113.2\n203.0.113.3\n2001:db8::2\n");
    site.write("bouncer.yaml", BOUNCER_CONFIG);
    let host = Namespace::new();
    let mut daemon = host.daemon(&site);
    host.iocsync(&site, "once").exits(0);
    let program = tool("bouncer/usr/bin/crowdsec-firewall-bouncer");
    let _bouncer = host.start(&site, "bouncer", &format!("{} -c bouncer.yaml", program.display()));
    let bans = |expected: [bool; 4]| {
        eventually(&format!("it bans {expected:?}"), || {
            let ruleset = host.run("nft list ruleset").stdout;
            ["203.0.113.2 ", "203.0.113.3 ", "2001:db8::2 ", "203.0.113.9 "]
                .map(|address| ruleset.contains(address))
                == expected
        });
    };
    bans([true, true, true, false]);
    host.iocsync(&site, "block 203.0.113.9").exits(0);
    host.iocsync(&site, "allow 2001:db8::2").exits(0);
    bans([true, true, false, true]);

    daemon.end(Signal::SIGTERM);
    host.iocsync(&site, "allow 203.0.113.2").exits(0);
    let _daemon = host.daemon(&site);
    bans([false, true, false, true]);
}
