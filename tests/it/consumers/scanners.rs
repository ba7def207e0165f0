use super::*;

#[test]
#[ignore = "needs root and Squid"]
fn squid_parses_each_list_without_a_warning() {
    with_each_feed("squid", "list", |site, feed| {
        site.write(
            "squid.conf",
            format!(
                "visible_hostname test\nacl ti dstdomain \"{}\"\nhttp_access deny ti\n",
                site.path("list").display()
            ),
        );
        let said = Namespace::new()
            .run(&format!("squid -k parse -f {}", site.path("squid.conf").display()))
            .exits(0)
            .stderr;
        assert!(said.contains("Processing: acl ti"), "{feed:?}: {said}");
        assert!(!["WARNING", "ERROR"].iter().any(|word| said.contains(word)), "{feed:?}: {said}");
    });
}

#[test]
#[ignore = "needs ClamAV"]
fn clamav_finds_a_listed_file() {
    with_each_feed("clamav", "ti.hsb", |site, feed| {
        site.write("sample", "sample");
        Ran::of(
            Command::new("clamscan")
                .args(["--no-summary", "-d", "ti.hsb", "sample"])
                .current_dir(site.path("")),
        )
        .exits(i32::from(feed != Feed::Empty));
    });
}

const CAPTURE: &str = "
from scapy.all import *
link = Ether(src='02:00:00:00:00:01', dst='02:00:00:00:00:02')
udp = lambda to: link / (IPv6(src='2001:db8:ffff::1', dst=to) if ':' in to else IP(src='198.51.100.1', dst=to)) / UDP(sport=4000, dport=53)
query = lambda to, name: udp(to) / DNS(rd=1, qd=DNSQR(qname=name))
wrpcap('t.pcap', [query(to, 'fine.example') for to in ['203.0.113.200', '2001:db8::9', '203.0.113.9']] + [query('192.0.2.53', 'BAD.example')])
";

#[test]
#[ignore = "needs root, Suricata and scapy"]
fn suricata_loads_the_rules_and_alerts_on_listed_traffic() {
    with_each_feed("suricata", "ti.rules", |site, feed| {
        python(site, CAPTURE);
        site.write("min.yaml", "%YAML 1.1\n---\ndefault-rule-path: /mnt\noutputs:\n  - eve-log: {enabled: yes, filename: eve.json, types: [alert]}\n");
        site.write("eve.json", "");
        let root = tool("debian-13").display().to_string();
        let suricata = format!("chroot {root} suricata -c /mnt/min.yaml -S /mnt/ti.rules -l /mnt");
        shell(
            site,
            &format!(
                "unshare -nm sh -ec 'mount --bind . {root}/mnt; {suricata} -T; {suricata} -r /mnt/t.pcap -k none --runmode single'"
            ),
        );
        let alerted = distinct(&json_lines(&site.read("eve.json")), "dest_ip");
        let expected: &[&str] = if feed == Feed::Empty {
            &[]
        } else {
            &["192.0.2.53", "2001:0db8:0000:0000:0000:0000:0000:0009", "203.0.113.200"]
        };
        assert_eq!(Vec::from_iter(alerted), expected, "{feed:?}");
    });
}
