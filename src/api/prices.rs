//! What the specification says that a path costs, for calls that no source makes.

use crate::schedule::Endpoint;

/// Those that do not cost one credit. `{}` stands for one segment.
const PRICES: [(&str, u32); 14] = [
    ("/me", 0),
    ("/openapi.json", 0),
    ("/search", 5),
    ("/ask", 50),
    ("/threats/{}/ask", 25),
    ("/threats/{}/stix", 3),
    ("/threats/{}/attack-flow", 3),
    ("/vulnerabilities/{}/attack-flow", 3),
    ("/iocs/export", 3),
    ("/iocs/feed", 3),
    ("/entities/company/{}/darkweb-profile", 3),
    ("/darkweb/keyword-hits", 3),
    ("/darkweb/ransomware/victim/{}", 10),
    ("/monitoring/company/threats", 3),
];

pub fn priced(path: &str) -> Endpoint {
    let parts: Vec<&str> = path.trim_end_matches('/').split('/').collect();
    let matches = |pattern: &str| {
        pattern.split('/').count() == parts.len()
            && pattern.split('/').zip(&parts).all(|(wanted, part)| wanted == "{}" || wanted == *part)
    };
    let (path, cost) = PRICES.into_iter().find(|(pattern, _)| matches(pattern)).unwrap_or(("(other)", 1));
    Endpoint { path, cost }
}
