//! Looks up the specified cost of any API path. The `api` command needs this, because it can call any endpoint.

use crate::schedule::Endpoint;

/// This stands for every endpoint that [`PRICES`] does not name.
const OTHER: Endpoint = Endpoint { path: "(other)", cost: 1 };

/// The paths that do not cost one credit, with their costs. `{}` matches any one segment.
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

/// Returns the endpoint that `path` belongs to.
pub fn endpoint_for_path(path: &str) -> Endpoint {
    let path = path.trim_end_matches('/');
    match PRICES.into_iter().find(|(pattern, _)| matches_pattern(path, pattern)) {
        Some((pattern, cost)) => Endpoint { path: pattern, cost },
        None => OTHER,
    }
}

fn matches_pattern(path: &str, pattern: &str) -> bool {
    let segments = path.split('/');
    let expected_segments = pattern.split('/');
    segments.clone().count() == expected_segments.clone().count()
        && segments.zip(expected_segments).all(|(segment, expected)| expected == "{}" || expected == segment)
}
