//! What this machine depends on stays reachable, with a real kernel and real resolvers.

use super::gateway::{CLOSED, Network, OPEN};
use super::resolvers::UPSTREAM;
use super::*;

#[test]
#[ignore = "needs root and nftables"]
fn the_resolvers_next_hops_and_sources_of_this_machine_are_never_blocked() {
    let network = Network::new("");
    let Network { site, gateway, outside, .. } = &network;
    site.write("own.txt", "203.0.113.0/24\n2001:db8:2::/64\n");
    site.write(
        "iocsync.toml",
        site.read("iocsync.toml") + "[sinks.siem]\ntype = 'syslog'\naddress = 'udp://siem.example:514'\n",
    );
    site.write("resolv.conf", "nameserver 203.0.113.2\n");
    site.write("hosts", "203.0.113.70 siem.example\n");
    gateway.run("ip route add default via 2001:db8:2::2").exits(0);
    // `ip netns exec` gives each command mounts of its own.
    let mounts = "mount --bind resolv.conf /etc/resolv.conf; mount --bind hosts /etc/hosts";
    let daemon =
        gateway.start(site, "daemon", &format!("sh -ec '{mounts}; exec {BINARY} -c iocsync.toml run'"));
    daemon.says("running ");
    let explain = |address: &str| network.iocsync(&format!("explain {address}")).stdout;
    eventually("the receiver is protected", || explain("203.0.113.70").contains("a source or a receiver"));
    network.iocsync("once").says("own address 203.0.113.1 is listed by own");
    network.assert_reach(&["203.0.113.2", "2001:db8:2::2", "203.0.113.70"], OPEN);
    network.assert_reach(&["203.0.113.3", "2001:db8:2::3"], CLOSED);

    gateway.run("ip route add default via 203.0.113.3").exits(0);
    eventually("the new next hop is reached", || network.reach("203.0.113.3", 1) == OPEN);

    let uplinks = "ip route replace default nexthop via 203.0.113.7 nexthop via 203.0.113.8
        ip route add default via 203.0.113.9 table 100
        ip addr add 203.0.113.200 peer 203.0.113.201 dev wan0";
    gateway.run(uplinks).exits(0);
    for hop in ["203.0.113.7", "203.0.113.8", "203.0.113.9", "203.0.113.201"] {
        eventually(hop, || explain(hop).contains("protected: this machine's next hop"));
    }

    // A blocked neighbour is still discovered.
    gateway.run("ip neigh flush all").exits(0);
    outside.run("ip neigh flush all; ! ping -c 1 -W 1 -I 2001:db8:2::3 2001:db8:2::1").exits(0);
    outside.run("ip -6 neigh show 2001:db8:2::1").says("lladdr");
}

#[test]
#[ignore = "needs root and nftables"]
fn one_sink_stops_each_feed_in_its_own_direction() {
    let feeds =
        [("scanners", "inbound", "203.0.113.3\n203.0.113.2\n"), ("servers", "outbound", "2001:db8:2::3\n")];
    let network = Network::new(
        &feeds
            .map(|(name, direction, _)| format!("{}direction = '{direction}'\n", local_source(name)))
            .concat(),
    );
    feeds.iter().for_each(|(name, _, text)| network.site.write(&format!("{name}.txt"), text));
    network.iocsync("once").exits(0);
    assert_eq!(network.reach("203.0.113.3", 2), [true, true, false, false]);
    assert_eq!(network.reach("2001:db8:2::3", 2), [false, false, true, true]);
    network.assert_reach(&["203.0.113.2"], CLOSED);
    network.iocsync("explain 203.0.113.3").says("But edge stops only inbound connections.");
    network.iocsync("block 203.0.113.3 --for 5s").exits(0);
    network.assert_reach(&["203.0.113.3"], CLOSED);
    eventually("only the feed's direction is left", || {
        network.reach("203.0.113.3", 1) == [true, true, false, false]
    });
    assert!(!network.iocsync("once").exits(0).all().contains("back in force"));
}

#[test]
#[ignore = "needs root and nftables"]
fn the_kernel_ends_a_block_without_a_daemon_but_keeps_what_a_feed_lists() {
    let network = Network::new("");
    network.iocsync("once").exits(0);
    for block in ["203.0.113.2 --for 1s", "203.0.113.0/30 --for 12s", "2001:db8:2::3 --for 400d"] {
        network.iocsync(&format!("block {block}")).exits(0);
    }
    network.assert_reach(&["203.0.113.3", "2001:db8:2::3"], CLOSED);
    eventually("the block ends", || network.reach("203.0.113.3", 1) == OPEN);
    network.iocsync("explain 203.0.113.3").says("Not blocked");
    network.assert_reach(&["203.0.113.2", "2001:db8:2::3"], CLOSED);
    assert!(!network.iocsync("once").exits(0).all().contains("back in force"));
}

/// Starts a resolver on port 5353, and returns whether it gives an address for each name.
fn has_addresses<const N: usize>(site: &Site, start: &str, names: [&str; N]) -> [bool; N] {
    let namespace = Namespace::new();
    site.write("up.zone", format!("{UPSTREAM}shop 60 CNAME bad\nother 60 CNAME bad\n"));
    let settings = "interface: 127.0.0.1@5354\nusername: ''\nchroot: ''\npidfile: ''\ndirectory: ''\nmodule-config: iterator";
    site.write("up.conf", format!("server:\n{settings}\nauth-zone:\nname: example.\nzonefile: up.zone\n"));
    let _upstream = namespace.start(site, "upstream", "unbound -d -c up.conf");
    let dig =
        |port, name: &str| namespace.run(&format!("dig -p {port} @127.0.0.1 +tries=3 +time=2 {name}")).stdout;
    eventually("the upstream answers", || dig(5354, "fine.example").contains("192.0.2.80"));
    let _resolver = namespace.start(site, "resolver", start);
    eventually("the list is in force", || dig(5353, "bad.example").contains("NXDOMAIN"));
    names.map(|name| dig(5353, name).contains("192.0.2.80"))
}

#[test]
#[ignore = "needs root, Unbound, BIND and dnsmasq"]
fn resolvers_honour_an_allowed_alias_an_exact_name_and_a_feeds_exception() {
    let unbound = |policy: &str| {
        format!(
            "server:\ninterface: 127.0.0.1@5353\nusername: ''\nchroot: ''\npidfile: ''\ndirectory: ''\ndo-not-query-localhost: no\n\
             module-config: 'respip iterator'\n{policy}\nstub-zone:\nname: example.\nstub-addr: 127.0.0.1@5354\n"
        )
    };
    let bind = "options { listen-on port 5353 { 127.0.0.1; }; pid-file none; session-keyfile none; dnssec-validation no; forward only;\n\
        forwarders { 127.0.0.1 port 5354; }; response-policy { zone \"rpz.iocsync\"; }; };\ncontrols {};\n\
        zone \"rpz.iocsync\" { type primary; file \"out/list.txt\"; };\n";
    let dnsmasq = "dnsmasq -k -C /dev/null --no-resolv --no-hosts --user=root --pid-file= -p 5353 --server=127.0.0.1#5354 --servers-file=$PWD/out/list.txt";
    for (format, config, start) in [
        ("rpz", unbound("rpz:\nname: rpz.iocsync.\nzonefile: out/list.txt"), "unbound -d -c resolver.conf"),
        ("rpz", bind.into(), "named -g -n 1 -c resolver.conf"),
        ("unbound", unbound("include: out/list.txt"), "unbound -d -c resolver.conf"),
        ("dnsmasq", String::new(), dnsmasq),
    ] {
        let site = Site::without_api(&[
            &local_source("ads"),
            &local_source("hosts"),
            LIST,
            &format!("format = '{format}'"),
        ]);
        site.write("ads.txt", "||bad.example^\n@@||ok.bad.example^\n");
        site.write("hosts.txt", "0.0.0.0 exact.example\n");
        site.write("resolver.conf", config);
        site.sync();
        site.run(&["allow", "shop.example"]).exits(0);
        let names = ["exact.example", "www.exact.example", "ok.bad.example", "other.example", "shop.example"];
        let answered = has_addresses(&site, start, names);
        assert_eq!(answered[..3], [false, true, true], "{start} {format}");
        assert!(format != "rpz" || answered[3..] == [false, true], "{start}: {answered:?}");
    }
}
