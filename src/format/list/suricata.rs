//! Rules, with the datasets that they load in files beside them.

use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;

use super::{BASIC, Format, List, Options, Output};
use crate::model::IndicatorType::{Domain, Ipv4, Ipv6, Md5, Sha1, Sha256};

/// A dataset takes no ranges. Those of up to this many bits are spelt out, and wider ones go in the rules.
const SPELT_OUT_BITS: u8 = 8;
const RANGES_PER_RULE: usize = 100;

pub static FORMAT: Format = Format {
    name: "suricata",
    types: &[Ipv4, Ipv6, Domain, Md5, Sha1, Sha256],
    keys: &["set", "first_sid"],
    render,
    ..BASIC
};

fn render(list: &List, Options { set, stem, first_sid, .. }: &Options, output: &mut Output) {
    let (small, wide): (Vec<IpNet>, Vec<IpNet>) =
        list.all_networks().partition(|net| net.max_prefix_len() - net.prefix_len() <= SPELT_OUT_BITS);
    let addresses = small
        .iter()
        .flat_map(|net| net.subnets(net.max_prefix_len()).into_iter().flatten())
        .map(|host| host.addr().to_string());
    let addresses = companion(output, format!("{stem}-ips.lst"), addresses);
    let names = companion(
        output,
        format!("{stem}-domains.lst"),
        list.names.iter().map(|(name, _)| BASE64_STANDARD.encode(&**name)),
    );
    let addresses = format!("dataset:isset,{set}_ips,type ip,load {addresses}");
    let names = format!("dataset:isset,{set}_domains,type string,load {names}");

    // Each rule keeps its number whichever others are present.
    let mut rules = vec![
        (
            0,
            "ip any any -> any any".to_owned(),
            "traffic to a listed address",
            format!("ip.dst; {addresses}; "),
        ),
        (
            1,
            "ip any any -> any any".into(),
            "traffic from a listed address",
            format!("ip.src; {addresses}; "),
        ),
        (
            2,
            "dns any any -> any any".into(),
            "DNS query for a listed name",
            format!("dns.query; to_lowercase; {names}; "),
        ),
        (
            3,
            "tls any any -> any any".into(),
            "TLS to a listed name",
            format!("tls.sni; to_lowercase; {names}; "),
        ),
        (4, "http any any -> any any".into(), "HTTP to a listed name", format!("http.host; {names}; ")),
    ];
    for (number, kind) in [(5, Md5), (6, Sha1), (7, Sha256)] {
        let hashes = || list.others.iter().filter(|hash| hash.kind == kind).map(ToString::to_string);
        let file = companion(output, format!("{stem}-{kind}.lst"), hashes());
        // An empty hash list fails the load.
        if hashes().next().is_some() {
            rules.push((
                number,
                "http any any -> any any".into(),
                "transfer of a listed file",
                format!("file{kind}:{file}; "),
            ));
        }
    }
    for (number, ranges) in (10..).zip(wide.chunks(RANGES_PER_RULE)) {
        let ranges: Vec<_> = ranges.iter().map(ToString::to_string).collect();
        rules.push((
            number,
            format!("ip any any <> [{}] any", ranges.join(",")),
            "traffic with a listed range",
            String::new(),
        ));
    }
    for (number, header, message, test) in rules {
        output.line(format_args!(
            "alert {header} (msg:\"iocsync {set}: {message}\"; {test}sid:{}; rev:1;)",
            first_sid.saturating_add(number)
        ));
    }
}

fn companion(output: &mut Output, name: String, lines: impl Iterator<Item = String>) -> String {
    let mut file = Output::default();
    lines.for_each(|line| file.line(line));
    output.companions.push((name.clone(), file.main));
    name
}
