//! Provides the demo's data. Everything is invented, except the public resolver that the feed lists by mistake.

use super::{Switches, Tier, World};

/// Returns the service as the demo's first sync sees it, with its clock set back by `hours_ago`.
pub fn first_day(hours_ago: i64) -> World {
    let mut world = World::new(Tier::Starter, Switches::LIKELY);
    world.advance_hours(-hours_ago);
    for (kind, value, confidence, reason, hours_old) in [
        ("ipv4", "192.0.2.10", "high", "Command server of an invented loader", 5),
        ("ipv4", "198.51.100.0/25", "high", "Bulletproof hosting range", 30),
        ("ipv4", "198.51.100.128/25", "high", "Bulletproof hosting range", 30),
        ("ipv4", "203.0.113.7", "high", "Scanner seen in one report", 700),
        ("ipv4", "8.8.8.8", "high", "The malware checks its connection here", 9),
        ("ipv6", "2001:DB8:BAD::1", "high", "Command server of an invented loader", 5),
        ("domain", "Login-Portal[.]example", "high", "Phishing page", 2),
        ("domain", "update-check.example", "low", "Named once, without context", 48),
        ("domain", "innocent-bystander.example", "medium", "Named in a report", 20),
        (
            "sha256",
            "5A1D5A1D5A1D5A1D5A1D5A1D5A1D5A1D5A1D5A1D5A1D5A1D5A1D5A1D5A1D5A1D",
            "high",
            "The loader itself",
            5,
        ),
    ] {
        let last_seen = world.hours_ago(hours_old);
        let ioc = world.add_ioc(kind, value);
        ioc.confidence = confidence.into();
        ioc.reason = reason.into();
        ioc.last_seen = last_seen;
    }
    for (product, score, hours_old) in [("mail_gateway_2026", 9.8, 20), ("photo_editor", 5.3, 40)] {
        let cve = world.add_cve(world.hours_ago(hours_old));
        cve.v3 = Some(score);
        cve.vendor = Some("examplesoft".into());
        cve.product = Some(product.into());
    }
    let victim = world.add_victim("inventedlock", world.hours_ago(6));
    victim.country = Some("Germany".into());
    victim.sector = "Manufacturing".into();
    world
}

/// Returns what Unbound logged in the hour before the first sync. One name in it is not yet an indicator.
pub(crate) fn resolver_log(first_day: &World) -> String {
    let queries = [
        (55, "10.0.0.5", "www.newspaper.example", "NOERROR"),
        (41, "10.0.0.23", "invoice-download.example", "NOERROR"),
        (40, "10.0.0.23", "cdn.invoice-download.example", "NOERROR"),
        (12, "10.0.0.8", "mail.office.example", "NOERROR"),
        (3, "10.0.0.5", "login-portal.example", "REFUSED"),
    ];
    let mut log = String::new();
    for (minutes_ago, client, name, code) in queries {
        let seconds = first_day.now().as_second() - 60 * minutes_ago;
        let query = format!("[{seconds}] unbound[611:0] info: {client} {name}. A IN");
        log += &format!("{query}\n{query} {code} 0.012000 0 58\n");
    }
    log
}

/// Makes the changes that the demo's second sync finds.
pub fn two_days_later(world: &mut World) {
    world.advance_hours(48);
    world.add_ioc("domain", "invoice-download.example").reason = "Serves the loader".into();
    if let Some(ioc) = world.ioc("update-check.example") {
        ioc.confidence = "high".into();
    }
    world.withdraw("innocent-bystander.example");
    if let Some(cve) = world.cves.first_mut() {
        cve.kev = true;
    }
    let victim = world.add_victim("inventedlock", world.hours_ago(3));
    victim.name = "MUELLER UND SOEHNE GMBH".into();
    victim.country = Some("DE".into());
}
