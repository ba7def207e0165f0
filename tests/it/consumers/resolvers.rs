use super::*;

/// Stands in for the internet: every name has an address, and one has a listed address.
pub const UPSTREAM: &str = "@ 60 SOA localhost. h.localhost. 1 60 60 60 60\n@ 60 NS localhost.\n* 60 A 192.0.2.80\nv4 60 A 203.0.113.77\nv6 60 AAAA 2001:db8::7\n";

/// Starts a resolver on port 5353 and asks it each name, which must be blocked or not as given.
fn resolves(site: &Site, feed: Feed, start: &str, names: &[(&str, bool)]) {
    let namespace = Namespace::new();
    let _server = Process::start(
        namespace.command(&format!("exec {start}")).current_dir(site.path("")),
        &site.path("server.log"),
    );
    let dig = |name: &str| namespace.run(&format!("dig -p 5353 @127.0.0.1 +tries=10 +time=2 {name}")).stdout;
    eventually("it answers an unlisted name", || dig("fine.example").contains("192.0.2.80"));
    for (name, blocked) in [
        ("bad.example", true),
        ("worse.example", true),
        ("ok.bad.example", false),
        ("www.ok.bad.example", false),
    ]
    .iter()
    .chain(names)
    {
        let answer = dig(name);
        let refused = answer.contains("NXDOMAIN") || answer.contains("\t0.0.0.0");
        assert_eq!(refused, *blocked && feed != Feed::Empty, "{feed:?} {name}: {answer}");
        assert!(refused || answer.contains("ANSWER: 1"), "{feed:?} {name}: {answer}");
    }
}

fn unbound(site: &Site, feed: Feed, policy: &str, names: &[(&str, bool)]) {
    site.write("up.zone", UPSTREAM);
    let server = format!(
        "interface: 127.0.0.1@5353\nusername: ''\nchroot: ''\npidfile: ''\nuse-syslog: no\ndirectory: '{}'",
        site.path("").display()
    );
    let upstream = "auth-zone:\nname: example.\nzonefile: up.zone\nfor-downstream: no\nfor-upstream: yes";
    site.write(
        "unbound.conf",
        format!("server:\n{server}\nmodule-config: 'respip iterator'\n{upstream}\n{policy}\n"),
    );
    resolves(site, feed, "unbound -d -c unbound.conf", names);
}

#[test]
#[ignore = "needs root, Unbound and BIND's tools"]
fn unbound_refuses_an_rpz_name_and_answers_a_protected_one_beneath_it() {
    with_each_feed("rpz", "rpz.zone", |site, feed| {
        shell(site, "named-checkzone rpz.iocsync rpz.zone");
        unbound(
            site,
            feed,
            "rpz:\nname: rpz.iocsync.\nzonefile: rpz.zone",
            &[("www.bad.example", true), ("v4.example", true), ("v6.example AAAA", true)],
        );
    });
}

#[test]
#[ignore = "needs root and Unbound"]
fn unbound_loads_local_zones() {
    with_each_feed("unbound", "list", |site, feed| {
        unbound(site, feed, &format!("include: {:?}", site.path("list")), &[("www.bad.example", true)])
    });
}

#[test]
#[ignore = "needs root and dnsmasq"]
fn dnsmasq_loads_server_lines_and_hosts_files() {
    // A second dnsmasq is the upstream, since an exception means "ask the usual servers".
    const DNSMASQ: &str = "dnsmasq -k -C /dev/null --no-resolv --no-hosts --user=root --listen-address=127.0.0.1 --bind-interfaces --pid-file=";
    for (format, flag, covers_subdomains) in
        [("dnsmasq", "servers-file", true), ("dnsmasq", "conf-file", true), ("hosts", "addn-hosts", false)]
    {
        with_each_feed(format, "list", |site, feed| {
            let both = format!(
                "{DNSMASQ} -p 5354 --address=/example/192.0.2.80 & {DNSMASQ} -p 5353 --server=127.0.0.1#5354 --{flag}={}",
                site.path("list").display()
            );
            resolves(
                site,
                feed,
                &format!("unshare --pid --kill-child sh -c '{both}'"),
                &[("www.bad.example", covers_subdomains)],
            );
        });
    }
}

#[test]
#[ignore = "needs root and Unbound"]
fn explain_agrees_with_what_unbound_answers() {
    for (format, policy) in
        [("rpz", "rpz:\nname: rpz.iocsync.\nzonefile: out/list.txt"), ("unbound", "include: PATH")]
    {
        let protect = "[protect]\nentries = ['ok.bad.example', 'ok.deep.down.worse.example']";
        let site = Site::new(&[IOCS, LIST, &format!("format = '{format}'"), protect]);
        site.feed([
            "domain:bad.example",
            "domain:worse.example",
            "domain:stale.example",
            "domain:spared.example",
        ]);
        site.sync();
        site.run(&["pause", "list"]).exits(0);
        site.world().withdraw("stale.example");
        site.feed(["domain:new.example"]);
        site.sync();
        site.run(&["allow", "spared.example"]).exits(0);
        site.run(&["block", "manual.example"]).exits(0);

        let names = "a.b.bad.example down.worse.example x.down.worse.example deep.down.worse.example \
                     x.deep.down.worse.example ok.deep.down.worse.example x.ok.deep.down.worse.example notbad.example \
                     stale.example new.example spared.example manual.example www.manual.example";
        let verdicts: Vec<(&str, bool)> = names
            .split(' ')
            .map(|name| (name, site.json(&["explain", name])["verdict"] == "blocked"))
            .collect();
        assert_eq!(verdicts.iter().filter(|(_, is_blocked)| *is_blocked).count(), 8, "{verdicts:?}");
        let policy = policy.replace("PATH", &format!("{:?}", site.path("out/list.txt")));
        unbound(&site, Feed::Ordinary, &policy, &verdicts);
    }
}
