//! The demo's data. All of it is invented, but for the public resolver that the feed lists by mistake.

use super::{Switches, Tier, World};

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
        (ioc.confidence, ioc.reason, ioc.last_seen) = (confidence.into(), reason.into(), last_seen);
    }
    for (score, hours_old) in [(9.8, 20), (5.3, 40)] {
        let cve = world.add_cve(world.hours_ago(hours_old));
        (cve.v3, cve.vendor) = (Some(score), Some("examplesoft".into()));
    }
    let victim = world.add_victim("inventedlock", world.hours_ago(6));
    (victim.country, victim.sector) = (Some("Germany".into()), "Manufacturing".into());
    world
}

pub fn two_days_later(world: &mut World) {
    world.advance_hours(48);
    world.add_ioc("domain", "invoice-download.example").reason = "Serves the loader".into();
    world.ioc("update-check.example").into_iter().for_each(|ioc| ioc.confidence = "high".into());
    world.withdraw("innocent-bystander.example");
    world.cves.iter_mut().take(1).for_each(|cve| cve.kev = true);
    world.add_victim("inventedlock", world.hours_ago(3)).country = Some("FR".into());
}
