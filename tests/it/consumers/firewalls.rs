use super::*;

/// Whether each is blocked by a feed that is not empty.
const PROBES: [(&str, &str, bool); 5] = [
    ("v4", "192.0.2.2", true),
    ("v4", "203.0.113.200", true),
    ("v6", "2001:db8::9", true),
    ("v4", "203.0.113.9", false),
    ("v4", "192.0.2.4", false),
];

fn loads(format: &str, load: &str, test: fn(&str, &str) -> String) {
    let namespace = Namespace::new();
    with_each_feed(format, "list", |site, feed| {
        namespace.run(&format!("{load} {}", site.path("list").display())).exits(0);
        for (family, address, blocked) in PROBES {
            assert_eq!(
                namespace.run(&test(family, address)).code == Some(0),
                blocked && feed != Feed::Empty,
                "{feed:?} {address}"
            );
        }
    });

    let site =
        Site::new(&[IOCS, &format!("[sinks.ti]\ntype = 'blocklist'\nformat = '{format}'\npath = 'list'")]);
    site.feed((0..70_000).map(|number| format!("ipv6:2001:db8:{:x}:{:x}::1", number >> 16, number & 0xffff)));
    site.sync();
    namespace.run(&format!("{load} {}", site.path("list").display())).exits(0);
    namespace.run(&test("v6", "2001:db8:1:116f::1")).exits(0);
}

#[test]
#[ignore = "needs root and nftables"]
fn nftables_loads_each_list_over_the_last() {
    loads("nftables", "nft -f", |family, address| {
        format!("nft get element inet iocsync ti_{family} '{{ {address} }}'")
    });
}

#[test]
#[ignore = "needs root and ipset"]
fn ipset_loads_each_list_over_the_last() {
    loads("ipset", "ipset restore -file", |family, address| format!("ipset test ti_{family} {address}"));
}

#[test]
#[ignore = "needs root and nftables"]
fn a_packet_is_dropped_until_the_feed_withdraws_its_address() {
    let firewall = Namespace::new();
    let outside = Namespace::new();
    firewall
        .run(&format!(
            "ip link add in type veth peer out netns {}; ip addr add 192.0.2.1/24 dev in; ip link set in up",
            outside.0
        ))
        .exits(0);
    outside.run("ip addr add 192.0.2.2/24 dev out; ip link set out up").exits(0);
    let nft =
        |flags: &str| format!("['ip', 'netns', 'exec', '{}', 'nft', '{flags}', '{{path}}']", firewall.0);
    let site = Site::new(&[
        IOCS,
        LIST,
        "format = 'nftables'",
        &format!("validate = {}\napply = {}", nft("-cf"), nft("-f")),
    ]);
    site.feed(["ipv4:192.0.2.2", "ipv4:198.51.100.1"]);
    site.sync();
    let ping = || outside.run("ping -c 1 -W 2 192.0.2.1").code == Some(0);
    assert!(ping());
    firewall.run("nft 'add chain inet iocsync input { type filter hook input priority -10; }; add rule inet iocsync input ip saddr @list_v4 drop'").exits(0);
    assert!(!ping());
    site.world().withdraw("192.0.2.2");
    site.sync();
    assert!(ping());
}

#[test]
#[ignore = "needs root and nftables"]
fn explain_agrees_with_what_nftables_drops() {
    let firewall = Namespace::new();
    let outside = Namespace::new();
    let peer = &outside.0;
    firewall
        .run(&format!("ip link add in type veth peer out netns {peer}; ip addr add 192.0.2.1/24 dev in; ip link set in up"))
        .exits(0);
    let senders = [2, 3, 9, 10, 20, 30].map(|host| format!("192.0.2.{host}"));
    outside.run("ip link set out up").exits(0);
    for sender in &senders {
        outside.run(&format!("ip addr add {sender}/24 dev out")).exits(0);
    }
    let apply = format!("apply = ['ip', 'netns', 'exec', '{}', 'nft', '-f', '{{path}}']", firewall.0);
    let site = Site::new(&[
        &local_source("own"),
        LIST,
        "format = 'nftables'\nvalidate = ['test', '!', '-e', 'refuse']",
        &apply,
    ]);
    site.write("own.txt", addresses(0..30) + "192.0.2.2\n192.0.2.8/30\n");
    site.sync();
    firewall.run("nft 'add chain inet iocsync input { type filter hook input priority -10; }; add rule inet iocsync input ip saddr @list_v4 drop'").exits(0);

    let assert_agree_after = |arguments: &[&str], expected_drops: usize| {
        site.run(arguments);
        let mut drops = 0;
        for sender in &senders {
            let is_dropped = outside.run(&format!("ping -c 1 -W 1 -I {sender} 192.0.2.1")).code != Some(0);
            assert_eq!(
                site.json(&["explain", sender])["verdict"] == "blocked",
                is_dropped,
                "{sender} after {arguments:?}"
            );
            drops += usize::from(is_dropped);
        }
        assert_eq!(drops, expected_drops, "after {arguments:?}");
    };
    assert_agree_after(&["allow", "192.0.2.9"], 2);
    site.write("own.txt", "192.0.2.20\n");
    assert_agree_after(&["once"], 2);
    site.write("refuse", "");
    assert_agree_after(&["approve", "own"], 2);
    std::fs::remove_file(site.path("refuse")).unwrap();
    assert_agree_after(&["block", "192.0.2.30"], 2);
}
