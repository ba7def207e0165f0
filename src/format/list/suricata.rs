//! Renders a list as Suricata rules, with companion files for the datasets and hash lists that the rules load.

use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;

use super::{Companion, DEFAULTS, Format, Identity, List, Output, Renderer, RuleVisitor, read, with_keys};
use crate::model::IndicatorType::{Domain, Ipv4, Ipv6, Md5, Sha1, Sha256};
use crate::settings::{InvalidKey, require};

/// A dataset cannot hold ranges. A range with up to this many host bits is expanded into its addresses, and a wider
/// range goes in a rule.
const MAX_EXPANDED_HOST_BITS: u8 = 8;
const RANGES_PER_RULE: usize = 100;
const FIRST_HASH_SID_OFFSET: u32 = 5;
const FIRST_RANGE_SID_OFFSET: u32 = 10;

pub static FORMAT: Format = Format {
    name: "suricata",
    types: &[Ipv4, Ipv6, Domain, Md5, Sha1, Sha256],
    keys: &["set", "first_sid"],
    companions: &[
        Companion { suffix: "-ips.lst", read: read::value },
        Companion { suffix: "-domains.lst", read: read_encoded_name },
        Companion { suffix: "-md5.lst", read: read::value },
        Companion { suffix: "-sha1.lst", read: read::value },
        Companion { suffix: "-sha256.lst", read: read::value },
    ],
    renderer: with_keys::<Keys>,
    #[cfg(test)]
    describe: crate::settings::schema::Table::of::<Keys>,
    read: read_line,
    ..DEFAULTS
};

struct Rule<'a> {
    /// The rule's id minus `first_sid`. Each rule has a fixed offset, so its id does not depend on the other rules.
    sid_offset: u32,
    /// The protocol, addresses and ports.
    header: &'a str,
    message: &'a str,
    /// The detection keywords, each followed by `; `.
    keywords: &'a str,
}

impl Rule<'_> {
    fn write(&self, naming: &Naming<'_>, output: &mut Output) {
        let Self { sid_offset, header, message, keywords } = self;
        let set = naming.set;
        let sid = naming.first_sid.saturating_add(*sid_offset);
        output.line(format_args!(
            "alert {header} (msg:\"iocsync {set}: {message}\"; {keywords}sid:{sid}; rev:1;)"
        ));
    }
}

#[derive(Debug, serde::Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Keys {
    /// The first rule id, for `suricata`.
    #[cfg_attr(test, schemars(extend("default" = 1_900_000)))]
    first_sid: Option<u32>,
}

/// What rules and files are named and numbered by.
struct Naming<'a> {
    set: &'a str,
    stem: &'a str,
    first_sid: u32,
}

impl Renderer for Keys {
    fn render(&self, list: &List, Identity { set, stem, .. }: &Identity, output: &mut Output) {
        let naming = &Naming { set, stem, first_sid: self.first_sid.unwrap_or(1_900_000) };
        let (narrow, wide): (Vec<IpNet>, Vec<IpNet>) = list
            .all_networks()
            .partition(|network| network.max_prefix_len() - network.prefix_len() <= MAX_EXPANDED_HOST_BITS);
        write_address_rules(&narrow, naming, output);
        write_name_rules(list, naming, output);
        write_hash_rules(list, naming, output);
        write_range_rules(&wide, naming, output);
    }

    fn check(&self, identity: &Identity) -> Result<(), InvalidKey> {
        let is_plain = identity.stem.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
        require(
            is_plain,
            "path",
            "the file's name goes in rules, so it takes only letters, digits, `-`, `_` and `.`",
        )
    }
}

fn write_address_rules(networks: &[IpNet], naming: &Naming<'_>, output: &mut Output) {
    let file = format!("{}-ips.lst", naming.stem);
    let hosts =
        networks.iter().filter_map(|network| network.subnets(network.max_prefix_len()).ok()).flatten();
    output.add_companion(&file, hosts.map(|host| host.addr()));

    let dataset = format!("dataset:isset,{}_ips,type ip,load {file}", naming.set);
    let rules = [
        Rule {
            sid_offset: 0,
            header: "ip any any -> any any",
            message: "traffic to a listed address",
            keywords: &format!("ip.dst; {dataset}; "),
        },
        Rule {
            sid_offset: 1,
            header: "ip any any -> any any",
            message: "traffic from a listed address",
            keywords: &format!("ip.src; {dataset}; "),
        },
    ];
    for rule in rules {
        rule.write(naming, output);
    }
}

fn write_name_rules(list: &List, naming: &Naming<'_>, output: &mut Output) {
    let file = format!("{}-domains.lst", naming.stem);
    output.add_companion(&file, list.names.iter().map(|(name, _)| BASE64_STANDARD.encode(name)));

    let dataset = format!("dataset:isset,{}_domains,type string,load {file}", naming.set);
    let rules = [
        Rule {
            sid_offset: 2,
            header: "dns any any -> any any",
            message: "DNS query for a listed name",
            keywords: &format!("dns.query; to_lowercase; {dataset}; "),
        },
        Rule {
            sid_offset: 3,
            header: "tls any any -> any any",
            message: "TLS to a listed name",
            keywords: &format!("tls.sni; to_lowercase; {dataset}; "),
        },
        Rule {
            sid_offset: 4,
            header: "http any any -> any any",
            message: "HTTP to a listed name",
            keywords: &format!("http.host; {dataset}; "),
        },
    ];
    for rule in rules {
        rule.write(naming, output);
    }
}

fn write_hash_rules(list: &List, naming: &Naming<'_>, output: &mut Output) {
    for (sid_offset, kind) in (FIRST_HASH_SID_OFFSET..).zip([Md5, Sha1, Sha256]) {
        let file = format!("{}-{kind}.lst", naming.stem);
        let mut hashes =
            list.others.iter().filter(|(_, of_hash)| *of_hash == kind).map(|(hash, _)| hash).peekable();
        let has_hashes = hashes.peek().is_some();
        output.add_companion(&file, hashes);
        // Suricata fails to load a rule whose hash list is empty.
        if has_hashes {
            let rule = Rule {
                sid_offset,
                header: "http any any -> any any",
                message: "transfer of a listed file",
                keywords: &format!("file{kind}:{file}; "),
            };
            rule.write(naming, output);
        }
    }
}

fn write_range_rules(networks: &[IpNet], naming: &Naming<'_>, output: &mut Output) {
    for (sid_offset, chunk) in (FIRST_RANGE_SID_OFFSET..).zip(networks.chunks(RANGES_PER_RULE)) {
        let ranges: Vec<_> = chunk.iter().map(ToString::to_string).collect();
        let rule = Rule {
            sid_offset,
            header: &format!("ip any any <> [{}] any", ranges.join(",")),
            message: "traffic with a listed range",
            keywords: "",
        };
        rule.write(naming, output);
    }
}

fn read_line(line: &str, visit: RuleVisitor<'_>) {
    // Of the rules, only those for wide ranges hold values.
    let Some((ranges, _)) = line.strip_prefix("alert ip any any <> [").and_then(|rest| rest.split_once(']'))
    else {
        return;
    };
    for range in ranges.split(',') {
        read::network(Some(range), visit);
    }
}

fn read_encoded_name(line: &str, visit: RuleVisitor<'_>) {
    if let Ok(name) = BASE64_STANDARD.decode(line) {
        read::value(&String::from_utf8_lossy(&name), visit);
    }
}
