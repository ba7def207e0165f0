//! The real programs enforce our lists and write their own logs. Both `match` and the daemon must find exactly the
//! contacts that the test has made.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::resolvers::UPSTREAM;
use super::*;
use crate::logs::{SIGHTINGS, counts, hits, sighting_events};

/// Each query's client, name and type. `idle.example` is listed too, and nobody asks for it.
const QUERIES: [(&str, &str); 7] = [
    ("127.0.0.5", "www.bad.example A"),
    ("127.0.0.5", "www.bad.example A"),
    ("127.0.0.5", "www.bad.example AAAA"),
    ("127.0.0.6", "BAD.example A"),
    ("127.0.0.6", "notbad.example A"),
    ("127.0.0.6", "bad.example.fine.example A"),
    ("127.0.0.7", "trial.example A"),
];

/// Makes an install that writes `list` in a format, and follows `program.log`.
fn site_with_list(format: &str) -> Site {
    let list = format!("[sinks.ti]\ntype = 'blocklist'\nformat = '{format}'\npath = 'list'");
    let on_trial = local_source("new") + "enforce = false";
    let site = Site::without_api(&[
        &local_source("feed"),
        &on_trial,
        &list,
        SIGHTINGS,
        "[logs.real]\npath = 'program.log'",
    ]);
    site.write("feed.txt", "bad.example\nidle.example\n");
    site.write("new.txt", "trial.example\n");
    site.write("program.log", "");
    site.sync();
    site
}

/// `expected` has the count and the verdict of each indicator and client.
#[track_caller]
fn finds_exactly(site: &Site, expected: &Value) {
    let mut matched: BTreeMap<String, (u64, Value)> = BTreeMap::new();
    for hit in hits(site, &["program.log"]) {
        let key = format!("{}:{}", hit["key"].as_str().unwrap(), hit["client"].as_str().unwrap());
        let (count, blocked) = matched.entry(key).or_insert((0, hit["blocked"].clone()));
        assert_eq!(*blocked, hit["blocked"], "{hit}");
        assert!(hit["time"].is_string(), "{hit}");
        *count += 1;
    }
    assert_eq!(json!(matched), *expected, "{}", site.read("program.log"));

    site.sync();
    let mut sighted = counts(site);
    for (key, count) in sighted.as_object_mut().unwrap() {
        let latest =
            sighting_events(site).into_iter().rfind(|event| event["key"] == format!("sighting:{key}"));
        *count = json!([count, latest.unwrap()["record"]["blocked"]]);
    }
    assert_eq!(sighted, *expected);
}

/// Starts a resolver on port 5353 beside the daemon, and makes the queries.
fn check_resolver(site: &Site, start: &str, trial_blocked: Option<bool>) {
    let _daemon = site.daemon();
    let namespace = Namespace::new();
    let _server = Process::start(
        namespace.command(&format!("exec {start}")).current_dir(site.path("")),
        &site.path("server.log"),
    );
    let dig = |client: &str, query: &str| {
        namespace.run(&format!("dig -b {client} -p 5353 @127.0.0.1 +tries=1 +time=30 {query}")).stdout
    };
    eventually("it answers", || dig("127.0.0.1", "fine.example").contains("192.0.2.80"));
    // BIND answers before it has loaded a policy zone, and that query must not be one of those counted.
    eventually("it blocks", || dig("127.0.0.1", "ready.example").contains("NXDOMAIN"));
    for (client, query) in QUERIES {
        assert!(dig(client, query).contains("status: N"), "{query}");
    }
    dig("127.0.0.1", "last.example");
    eventually("the log is written", || site.read("program.log").contains("last.example"));
    let expected = json!({
        "domain:bad.example:127.0.0.5": [3, true],
        "domain:bad.example:127.0.0.6": [1, true],
        "domain:trial.example:127.0.0.7": [1, trial_blocked],
    });
    finds_exactly(site, &expected);
}

/// Copies our zone, and adds a name that is no indicator.
fn write_zones(site: &Site) {
    site.write("up.zone", UPSTREAM);
    site.write("rpz.zone", site.read("list") + "ready.example CNAME .\n");
}

/// Writes its config, and returns its command.
fn unbound(site: &Site) -> String {
    let config = format!(
        "server:\ninterface: 127.0.0.1@5353\nusername: ''\nchroot: ''\npidfile: ''\ndirectory: '{}'
        logfile: program.log\nlog-queries: yes\nlog-replies: yes\nverbosity: 2\nmodule-config: 'respip iterator'
        auth-zone:\nname: example.\nzonefile: up.zone\nfor-downstream: no\nfor-upstream: yes
        rpz:\nname: rpz.iocsync.\nzonefile: rpz.zone\nrpz-log: yes\n",
        site.path("").display()
    );
    site.write("unbound.conf", config);
    "unbound -d -c unbound.conf".into()
}

#[test]
#[ignore = "needs root and Unbound"]
fn unbounds_log_gives_each_query_once() {
    let site = site_with_list("rpz");
    write_zones(&site);
    check_resolver(&site, &unbound(&site), Some(false));
}

#[test]
#[ignore = "needs root and BIND"]
fn binds_log_gives_each_query_once() {
    let site = site_with_list("rpz");
    write_zones(&site);
    let config = r#"
        options {
            directory "."; pid-file none; session-keyfile none; listen-on port 5353 { 127.0.0.1; }; listen-on-v6 { none; };
            allow-recursion { any; }; dnssec-validation no; querylog yes; response-policy { zone "rpz.iocsync"; };
        };
        controls { };
        logging {
            channel all { file "program.log"; print-time yes; print-category yes; print-severity yes; };
            category default { all; }; category queries { all; }; category rpz { all; };
        };
        zone "example" { type primary; file "up.zone"; };
        zone "rpz.iocsync" { type primary; file "rpz.zone"; };"#;
    site.write("named.conf", config);
    check_resolver(&site, "named -f -n 1 -c named.conf", None);
}

#[test]
#[ignore = "needs root and dnsmasq"]
fn dnsmasqs_log_gives_each_query_once_and_its_listing_at_the_start_none() {
    const DNSMASQ: &str = "dnsmasq -k -C /dev/null --no-resolv --no-hosts --user=root --listen-address=127.0.0.1 --bind-interfaces --pid-file=";
    for logging in ["--log-queries", "--log-queries=extra"] {
        let site = site_with_list("dnsmasq");
        let folder = site.path("").display().to_string();
        let both = format!(
            "{DNSMASQ} -p 5354 --address=/example/192.0.2.80 & {DNSMASQ} -p 5353 --server=127.0.0.1#5354 \
             --server=/ready.example/ --conf-file={folder}/list {logging} --log-facility={folder}/program.log"
        );
        check_resolver(&site, &format!("unshare --pid --kill-child sh -c '{both}'"), Some(false));
        assert!(site.read("program.log").contains("idle.example"));
    }
}

#[test]
#[ignore = "needs root and Squid"]
fn squids_log_gives_names_urls_and_servers() {
    let site = site_with_list("squid");
    site.write("new.txt", "http://fine.example:8080/a.exe\n192.0.2.81\n");
    site.write("hosts", "192.0.2.80 fine.example notbad.example\n192.0.2.81 other.example\n");
    site.write("a.exe", "");
    let folder = site.path("").display().to_string();
    let config = format!(
        "http_port 127.0.0.1:3128\nvisible_hostname test\npid_filename none\ncache deny all\npinger_enable off
        hosts_file {folder}/hosts\ndns_nameservers 127.0.0.1\naccess_log stdio:{folder}/program.log\ncache_log /dev/null
        acl ti dstdomain -n \"{folder}/list\"\nhttp_access deny ti\nhttp_access allow all\n"
    );
    site.write("squid.conf", config);
    shell(&site, "chmod a+rx . && chmod a+rw program.log hosts list");
    site.sync();
    let _daemon = site.daemon();
    let namespace = Namespace::new();
    namespace.run("ip address add 192.0.2.80/24 dev lo").exits(0);
    let start = |command: &str, log: &str| {
        Process::start(
            namespace.command(&format!("exec {command}")).current_dir(site.path("")),
            &site.path(log),
        )
    };
    let _web = start(
        "python3 -c 'import http.server as h, socketserver as s; s.TCPServer((\"\", 8080), h.SimpleHTTPRequestHandler).serve_forever()'",
        "web.log",
    );
    let _squid = start(&format!("squid -N -n {} -f squid.conf", namespace.0.replace('-', "")), "squid.log");
    let get = |client: &str, url: &str| {
        let curl = "curl -so /dev/null -w '%{http_code}' --noproxy '' -x 127.0.0.1:3128";
        namespace.run(&format!("{curl} --interface {client} {url}")).stdout
    };
    eventually("it serves", || get("127.0.0.1", "http://notbad.example:8080/a.exe") == "200");
    assert_eq!(get("127.0.0.5", "http://www.bad.example/"), "403");
    get("127.0.0.5", "https://bad.example/");
    assert_eq!(get("127.0.0.6", "http://fine.example:8080/a.exe"), "200");
    assert_eq!(get("127.0.0.7", "http://other.example:8080/a.exe"), "200");
    get("127.0.0.1", "http://fine.example:8080/a.exe2");
    eventually("the log is written", || site.read("program.log").contains("a.exe2"));
    let expected = json!({
        "domain:bad.example:127.0.0.5": [2, true],
        "url:http://fine.example:8080/a.exe:127.0.0.6": [1, false],
        "ipv4:192.0.2.81:127.0.0.7": [1, false],
    });
    finds_exactly(&site, &expected);
}

/// Two lookups and a download. Suricata writes several events for each of them.
const CAPTURE: &str = r#"
from scapy.all import *
def packet(a, b, layer): return Ether(src='02:00:00:00:00:01', dst='02:00:00:00:00:02') / IP(src=a, dst=b) / layer
packets = []
for port, name, answer in [(4000, 'www.bad.example', '192.0.2.80'), (4001, 'notbad.example', '192.0.2.70')]:
    question = DNSQR(qname=name)
    packets += [packet('10.0.0.5', '10.0.0.53', UDP(sport=port, dport=53) / DNS(id=port, rd=1, qd=question)),
                packet('10.0.0.53', '10.0.0.5', UDP(sport=53, dport=port) / DNS(id=port, qr=1, qd=question, an=DNSRR(rrname=name, rdata=answer)))]
request, reply = b'GET /a.exe HTTP/1.1\r\nHost: fine.example\r\n\r\n', b'HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nsample'
sent = [100, 500]
for side, flags, data in [(0, 'S', b''), (1, 'SA', b''), (0, 'A', b''), (0, 'PA', request), (1, 'PA', reply), (0, 'FA', b''), (1, 'FA', b''), (0, 'A', b'')]:
    hosts, ports = ['10.0.0.6', '192.0.2.7'], [40000, 80]
    tcp = TCP(sport=ports[side], dport=ports[1 - side], flags=flags, seq=sent[side], ack=0 if flags == 'S' else sent[1 - side])
    packets.append(packet(hosts[side], hosts[1 - side], tcp / data))
    sent[side] += len(data) + ('S' in flags or 'F' in flags)
wrpcap('t.pcap', packets)
"#;

#[test]
#[ignore = "needs root, Suricata and scapy"]
fn suricatas_events_about_one_flow_are_one_contact() {
    let site = site_with_list("suricata");
    site.write(
        "feed.txt",
        format!("bad.example\nidle.example\n192.0.2.7\nhttp://fine.example/a.exe\n{SAMPLE_HASH}\n"),
    );
    site.sync();
    let _daemon = site.daemon();
    python(&site, CAPTURE);
    let types = "[alert, dns, http, flow, {files: {force-hash: [sha256]}}]";
    site.write(
        "min.yaml",
        format!("%YAML 1.1\n---\ndefault-rule-path: /mnt\noutputs:\n  - eve-log: {{enabled: yes, filename: program.log, types: {types}}}\n"),
    );
    let root = tool("debian-13").display().to_string();
    let suricata = "suricata -c /mnt/min.yaml -S /mnt/list -l /mnt -r /mnt/t.pcap -k none --runmode single";
    shell(&site, &format!("unshare -nm sh -ec 'mount --bind . {root}/mnt; chroot {root} {suricata}'"));
    let kinds = distinct(&json_lines(&site.read("program.log")), "event_type");
    assert_eq!(Vec::from_iter(kinds), ["alert", "dns", "fileinfo", "flow", "http"]);
    let expected = json!({
        "domain:bad.example:10.0.0.5": [1, false],
        "ipv4:192.0.2.7:10.0.0.6": [1, false],
        "url:http://fine.example/a.exe:10.0.0.6": [1, false],
        format!("sha256:{SAMPLE_HASH}:10.0.0.6"): [1, false],
    });
    finds_exactly(&site, &expected);
}

#[test]
#[ignore = "needs logrotate"]
fn logrotate_loses_and_repeats_no_line_in_any_mode() {
    for mode in ["create", "copytruncate", "create\ncompress", "copytruncate\ncompress\ndelaycompress"] {
        let site = site_with_list("plain");
        site.write(
            "rotate.conf",
            format!("{} {{\nrotate 9\n{mode}\n}}\n", site.path("program.log").display()),
        );
        for round in 1..=6 {
            let _daemon = (round % 3 == 0).then(|| site.daemon());
            let write = |part| format!("echo {round}.{part}.bad.example >>program.log");
            shell(
                &site,
                &format!("{}; logrotate -f -s rotate.state rotate.conf; {}", write("a"), write("b")),
            );
            site.sync();
            assert_eq!(counts(&site), json!({"domain:bad.example:-": round * 2}), "{mode}");
        }
    }
}

#[test]
#[ignore = "needs the logs in ../shared"]
fn reference_published_logs_are_recognised_and_give_their_clients() {
    for (file, indicator, format, expected) in [
        ("bind9.log", "example.com", "BIND", 4),
        ("iptables.log", "195.54.160.107", "netfilter", 3),
        ("palo-alto-threat.log", "1.2.3.2", "PAN-OS", 1),
        ("suricata-eve.log", "1.2.3.4/31", "Suricata", 2),
        ("zeek-conn.log", "208.80.152.3", "Zeek", 6),
        ("zeek-dns.log", "upload.wikimedia.org", "Zeek", 8),
        ("zeek-http.log", "upload.wikimedia.org", "Zeek", 12),
    ] {
        let site = Site::without_api(&[
            &local_source("feed"),
            EVENTS,
            "[protect]\ndisable = ['special', 'popular', 'services']",
        ]);
        site.write("feed.txt", format!("{indicator}\n"));
        site.sync();
        let path = samples::shared(&format!("logs/{file}")).display().to_string();
        site.run(&["match", &path]).exits(0).says(format);
        let with_client = hits(&site, &[&path]).into_iter().filter(|hit| hit["client"].is_string());
        assert_eq!(with_client.count(), expected, "{file}");
    }
}

#[test]
#[ignore = "needs the logs in ../shared"]
fn reference_each_labelled_case_is_right() {
    let cases = std::fs::read_to_string(samples::shared("logs/cases.json")).unwrap();
    let cases: Vec<Value> = serde_json::from_str(&cases).unwrap();
    let unprotected =
        "[protect]\ndisable = ['special', 'popular', 'services', 'cdn', 'resolvers', 'wide-prefixes']";
    let mut wrong = Vec::new();
    for case in &cases {
        let site = Site::without_api(&[&local_source("feed"), EVENTS, unprotected]);
        site.write("feed.txt", format!("{}\n", case["value"].as_str().unwrap()));
        site.sync();
        let path = samples::shared(&format!("logs/{}", case["file"].as_str().unwrap())).display().to_string();
        let found =
            json_lines(&Ran::of(site.command(&["match", "--json", &path]).env("TZ", "UTC")).exits(0).stdout);
        let is_right = |hit: &Value| {
            let second = |time: &Value| time.as_str().map(|time| time[..19].to_owned());
            ["client", "blocked"].iter().all(|key| case[key].is_null() || case[key] == hit[key])
                && (case["time"].is_null() || second(&case["time"]) == second(&hit["time"]))
        };
        if if case["hit"] == false { !found.is_empty() } else { !found.iter().any(is_right) } {
            wrong.push(format!("{case}: {}", json!(found)));
        }
    }
    assert!(cases.len() > 40 && wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
#[ignore = "needs root and Unbound"]
fn unbounds_rule_on_an_answer_gives_the_address() {
    let site = site_with_list("rpz");
    site.write("feed.txt", "bad.example\nidle.example\n192.0.2.80\n");
    site.sync();
    let _daemon = site.daemon();
    site.write("up.zone", UPSTREAM);
    site.write("rpz.zone", site.read("list") + "32.80.2.0.192.rpz-ip CNAME .\n");
    let namespace = Namespace::new();
    let _server = namespace.start(&site, "server", &unbound(&site));
    let dig = "dig -b 127.0.0.5 -p 5353 @127.0.0.1 +tries=1 +time=30 fine.example";
    eventually("it blocks", || namespace.run(dig).stdout.contains("NXDOMAIN"));
    eventually("the log is written", || site.read("program.log").contains("NXDOMAIN"));
    finds_exactly(&site, &json!({"ipv4:192.0.2.80:127.0.0.5": [1, true]}));
}

/// Lets the listed 192.0.2.7 and 192.0.2.8, and the unlisted 192.0.2.9, call 127.0.0.1.
const VISITORS: &str =
    "ip link set lo up; for host in 7 8 9; do ip address add 192.0.2.$host/32 dev lo; done";

fn visited_site() -> Site {
    let site = site_with_list("plain");
    site.write("feed.txt", "bad.example\nidle.example\n192.0.2.7\n192.0.2.8\nupdate.zip\n192.0.2.136\n");
    site.sync();
    site
}

#[test]
#[ignore = "needs root and nginx"]
fn nginxs_log_gives_its_visitors_and_neither_their_paths_nor_their_browsers() {
    let site = visited_site();
    let namespace = Namespace::new();
    namespace.run(VISITORS).exits(0);
    let config = "daemon off; master_process off; pid nginx.pid; events {} http { access_log program.log;
        server { listen 127.0.0.1:80; location / { return 200; } location /admin { deny all; } } }";
    site.write("nginx.conf", config);
    let _server = namespace.start(&site, "server", "nginx -p . -c nginx.conf -e error.log");
    let get = |host: u8, path: &str| {
        namespace
            .run(&format!(
                "curl -s --noproxy '*' -A App/192.0.2.136 --interface 192.0.2.{host} 127.0.0.1{path}"
            ))
            .code
    };
    eventually("it serves", || get(9, "/update.zip") == Some(0));
    assert_eq!([get(7, "/"), get(8, "/admin"), get(9, "/last")], [Some(0); 3]);
    eventually("the log is written", || site.read("program.log").contains("/last"));
    let outcomes = |log| {
        Value::from_iter(
            hits(&site, &[log]).iter().map(|hit| json!([hit["value"], hit["blocked"], hit["inbound"]])),
        )
    };
    assert_eq!(outcomes("program.log"), json!([["192.0.2.7", false, true], ["192.0.2.8", true, true]]));
    assert_eq!(outcomes("error.log"), json!([["192.0.2.8", true, true]]));
    site.sync();
    assert_eq!(counts(&site), json!({"ipv4:192.0.2.7:-": 1}));
}

/// Everything runs in namespaces of its own, so that this journald is the only one that the programs can see.
const SIGN_INS: &str = r#"
mount -t tmpfs none /run; mount -t tmpfs none /var/log; mkdir /run/sshd
hostname web; tr -d - </proc/sys/kernel/random/uuid >machine-id; mount --bind machine-id /etc/machine-id
mkdir dev; for name in null urandom; do touch dev/$name; mount --bind /dev/$name dev/$name; done
ln -s /run/systemd/journal/dev-log dev/log; mount --rbind dev /dev
until_true() { for _ in $(seq 1800); do eval "$1" && return; sleep 0.1; done; echo "never: $1"; exit 1; }
/lib/systemd/systemd-journald &
until_true '[ -S /dev/log ]'
for key in host good wrong; do ssh-keygen -q -t ed25519 -N '' -f $key; done
/usr/sbin/sshd -f /dev/null -h $PWD/host -o ListenAddress=127.0.0.1 -o StrictModes=no -o AuthorizedKeysFile=$PWD/good.pub
sign_in() { ssh -F /dev/null -b 192.0.2.$1 -i $2 -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null root@127.0.0.1 "${3:-true}"; }
has_logged() { until_true "[ \$(journalctl | grep -c '$1') = $2 ]"; }
until_true 'sign_in 9 good'
sign_in 7 good; sign_in 8 wrong || true
has_logged '192.0.2.8.*preauth' 1
$IOCSYNC once
sign_in 7 good "until [ -e $PWD/leave ]; do sleep 0.1; done" &
has_logged 'Accepted.*192.0.2.7' 2
$IOCSYNC run & daemon=$!
sign_in 7 good
until_true '$IOCSYNC once; grep -q \"count\":3 out/sightings.jsonl'
kill $daemon; wait $daemon
touch leave; has_logged 'Disconnected.*192.0.2.7' 3
$IOCSYNC once
for output in json short short-iso; do journalctl -o $output >journal.$output; done
"#;

#[test]
#[ignore = "needs root, sshd and journald"]
fn sshds_sign_ins_are_read_from_the_journal_once_each_across_restarts() {
    let site = visited_site();
    site.write(
        "iocsync.toml",
        site.read("iocsync.toml").replace("path = 'program.log'", "journal = true")
            + "[protect]\ndisable = ['own-hosts']",
    );
    site.write("sign-ins.sh", [VISITORS, SIGN_INS].concat());
    let unshare = "unshare --net --mount --uts --pid --fork --kill-child --mount-proc";
    shell(&site, &format!("IOCSYNC='{BINARY} -c iocsync.toml' {unshare} sh -e sign-ins.sh"));
    assert_eq!(counts(&site), json!({"ipv4:192.0.2.7:web": 3}));
    assert_eq!(site.json(&["status"])["logs"]["real"]["probes"], 1);
    for output in ["journal.json", "journal.short", "journal.short-iso"] {
        let describe = |hit: &Value| json!([hit["value"], hit["client"], hit["user"], hit["blocked"]]);
        let (good, wrong) =
            (json!(["192.0.2.7", "web", "root", false]), json!(["192.0.2.8", "web", null, true]));
        assert_eq!(
            Value::from_iter(hits(&site, &[output]).iter().map(describe)),
            json!([good, wrong, good, good]),
            "{output}"
        );
    }
}
