//! Knows the names that feeds give to their columns, keys and types. Case and punctuation make no difference.

use crate::model::Family;

/// The fields of a JSON document that usually hold the rows. The empty name stands for a bare array.
pub const ROW_ARRAYS: [&str; 7] = ["iocs", "indicators", "objects", "data", "values", "items", ""];
/// No name in this file is longer.
const MAX_NAME_BYTES: usize = 32;

/// A name with only its letters and digits, in lower case. It is made for each key of each row, so it allocates nothing.
struct Folded {
    bytes: [u8; MAX_NAME_BYTES],
    length: usize,
}

impl Folded {
    fn of(name: &str) -> Self {
        let mut folded = Self { bytes: [0; MAX_NAME_BYTES], length: 0 };
        // A heading such as `First seen (UTC)` ends in a remark.
        let letters = name.bytes().take_while(|byte| *byte != b'(').filter(u8::is_ascii_alphanumeric);
        for (slot, byte) in folded.bytes.iter_mut().zip(letters) {
            *slot = byte.to_ascii_lowercase();
            folded.length += 1;
        }
        folded
    }

    fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.length]).unwrap_or_default()
    }
}

/// Whether two names are spellings of one, as `IP Address` and `ip_address` are.
pub fn is_same(first: &str, second: &str) -> bool {
    let letters = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    letters(first) == letters(second)
}

/// How surely a name marks the place of the indicator. A row's values come from the first tier that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// The name stands for an indicator of any type.
    Indicator,
    /// The name is that of a type.
    Type,
    /// The name often marks an indicator, but not beside one of the other tiers.
    Fallback,
}

/// The name of a column or key that holds values. Of two names, the lesser is preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ValueName {
    pub tier: Tier,
    rank: u8,
}

pub fn value_name(name: &str) -> Option<ValueName> {
    let (tier, rank) = match Folded::of(name).as_str() {
        "value" => (Tier::Indicator, 0),
        "indicator" => (Tier::Indicator, 1),
        "ioc" | "iocvalue" | "indicatorvalue" => (Tier::Indicator, 2),
        "values" | "indicators" | "observable" | "entry" => (Tier::Indicator, 3),
        "ip" => (Tier::Type, 0),
        "domain" => (Tier::Type, 1),
        "url" => (Tier::Type, 2),
        "hash" => (Tier::Type, 3),
        "address" => (Tier::Type, 4),
        "ips" | "ipaddress" | "ipv4" | "ipv6" | "dstip" | "addresses" | "cidr" => (Tier::Type, 5),
        "network" | "range" => (Tier::Type, 6),
        "domains" | "host" | "hostname" | "fqdn" | "md5" | "sha1" | "sha256" => (Tier::Type, 7),
        "email" => (Tier::Type, 8),
        "ipaddr" | "ipaddresses" | "ipv4address" | "ipv6address" | "iprange" | "ipprefix" | "ipnetwork"
        | "prefix" | "subnet" | "netblock" | "cidrs" | "networks" | "ranges" | "srcip" | "sourceip"
        | "saddr" | "domainname" | "hostnames" | "hosts" | "urls" | "uri" | "hashes" | "filehash"
        | "md5hash" | "sha1hash" | "sha256hash" | "sha512" | "sha512hash" | "destip" | "destinationip"
        | "daddr" => (Tier::Fallback, 0),
        _ => return None,
    };
    Some(ValueName { tier, rank })
}

/// Whether the name is that of the end of a connection where it begins.
pub fn is_source_address(name: &str) -> bool {
    matches!(Folded::of(name).as_str(), "srcip" | "sourceip" | "saddr")
}

pub fn is_destination_address(name: &str) -> bool {
    matches!(Folded::of(name).as_str(), "dstip" | "destip" | "destinationip" | "daddr")
}

/// Whether a column or an array is about something other than the threat, although it may hold addresses or URLs.
pub fn is_context(name: &str) -> bool {
    const WORDS: [&str; 27] = [
        "delet", "remov", "revok", "expired", "unblock", "ja3", "jarm", "report", "victim", "target",
        "sensor", "honeypot", "submit", "contact", "referen", "link", "note", "comment", "descr", "allow",
        "white", "except", "ignore", "benign", "safe", "trusted", "error",
    ];
    let name = name.to_lowercase();
    WORDS.iter().any(|word| name.contains(word))
}

/// Whether a column is one that a lookup adds to an address, which shows that each row is about a single host.
pub fn is_lookup_result(name: &str) -> bool {
    matches!(
        Folded::of(name).as_str(),
        "asn" | "asname" | "isp" | "org" | "country" | "countrycode" | "rdns" | "ptr"
    )
}

/// What a column or key says about the row's value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    Type,
    Confidence,
    FirstSeen,
    LastSeen,
    Expires,
    /// The row lists nothing before this time.
    Begins,
    Tags,
    Tlp,
    Publishers,
    SourceCount,
    Note,
    /// Unless this is true, the publisher does not want the value to be blocked.
    ToIds,
    /// If this is false, the publisher does not want the value to be blocked.
    IsActive,
    IsWithdrawn,
    /// This may say that the value is harmless, or is to be allowed.
    Verdict,
    RangeStart,
    RangeEnd,
    PrefixLength,
}

pub fn field(name: &str) -> Option<Field> {
    Some(match Folded::of(name).as_str() {
        "type" | "ioctype" | "indicatortype" | "entitytype" | "attributetype" | "observabletype" => {
            Field::Type
        }
        "confidence" | "confidencelevel" | "confidencescore" | "abuseconfidencescore" => Field::Confidence,
        "firstseen" | "firstseenutc" | "firstseenat" | "firstreported" | "dateadded" | "added"
        | "created" | "createdat" | "listingdate" | "submissiontime" | "date" | "timestamp" => {
            Field::FirstSeen
        }
        "lastseen" | "lastseenutc" | "lastseenat" | "lastonline" | "lastreported" | "lastreportedat"
        | "updated" | "updatedat" | "lastupdated" | "modified" | "utc" => Field::LastSeen,
        "expires" | "expiresat" | "expiry" | "expirydate" | "expiration" | "expirationdate"
        | "validuntil" | "validto" | "expirationtime" | "expirationdatetime" | "expireson" => Field::Expires,
        "tags" => Field::Tags,
        "tlp" | "tlplevel" => Field::Tlp,
        "sources" => Field::Publishers,
        "sourcecount" => Field::SourceCount,
        "reason" | "comment" | "comments" | "description" | "note" | "notes" | "listingreason" => Field::Note,
        "toids" => Field::ToIds,
        "isactive" | "active" | "enabled" => Field::IsActive,
        "action" | "status" | "state" | "verdict" | "classification" | "disposition" => Field::Verdict,
        "revoked" | "deleted" | "falsepositive" | "whitelisted" | "allowlisted" | "benign" => {
            Field::IsWithdrawn
        }
        "start" | "startip" | "ipstart" | "startaddress" | "firstip" | "first" | "from" | "ipfrom" => {
            Field::RangeStart
        }
        "end" | "endip" | "ipend" | "endaddress" | "lastip" | "last" | "to" | "ipto" => Field::RangeEnd,
        "prefix" | "prefixlength" | "prefixlen" | "masklen" | "mask" | "netmask" | "subnetmask" | "cidr"
        | "bits" => Field::PrefixLength,
        _ => return None,
    })
}

/// What a row's type says about its value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TypeLabel {
    Family(Family),
    /// The value may look like an indicator, as the file name `invoice.zip` does, but it is none.
    Other,
    /// The label may be a category, such as `malware`.
    Unknown,
}

pub fn type_label(label: &str) -> TypeLabel {
    const OTHER_WORDS: [&str; 17] = [
        "filename",
        "filepath",
        "attachment",
        "regkey",
        "registry",
        "mutex",
        "imphash",
        "pehash",
        "authentihash",
        "ssdeep",
        "ja3",
        "jarm",
        "hassh",
        "x509",
        "whois",
        "useragent",
        "subject",
    ];
    if let Some(family) = Family::from_label(label) {
        return TypeLabel::Family(family);
    }
    let folded = Folded::of(label);
    let label = folded.as_str().trim_start_matches("intel");
    TypeLabel::Family(match label {
        "ipaddress" | "ipaddr" | "ipsrc" | "ipdst" | "ipport" | "ipv4addr" | "ipv6addr" | "addr"
        | "subnet" => Family::Ip,
        "domain" | "domainname" | "fqdn" => Family::Domain,
        "url" => Family::Url,
        "email" | "emailsrc" | "emaildst" | "emailaddr" | "emailaddress" => Family::Email,
        "file" | "md5hash" | "sha1hash" | "sha256hash" | "filehash" | "filehashmd5" | "filehashsha1"
        | "filehashsha256" => Family::Hash,
        "link" | "reference" | "description" | "comment" | "text" | "other" | "path" | "port" | "cve"
        | "yara" | "vulnerability" | "process" | "commandline" | "pdb" => return TypeLabel::Other,
        _ if label.starts_with("target") || OTHER_WORDS.iter().any(|word| label.contains(word)) => {
            return TypeLabel::Other;
        }
        _ => return TypeLabel::Unknown,
    })
}
