//! Seeded rows and changes, at the volumes seen on the real service, with its bursts and late arrivals.

use jiff::SignedDuration;

use super::World;

const SECTORS: [&str; 8] =
    ["Manufacturing", "Healthcare", "Technology", "Education", "Energy", "Retail", "Legal", "Not Found"];

/// Adds the rows and changes of the hour that has just ended.
pub fn add_an_hour(world: &mut World, random: &mut fastrand::Rng) {
    let now = world.now();
    let within = |random: &mut fastrand::Rng, most: i64| {
        now - SignedDuration::from_millis(random.i64(..).rem_euclid(most * 60_000))
    };
    for _ in 0..random.u8(0..=4) {
        let late = if random.u8(..10) == 0 { 4 * 1440 } else { 60 };
        let (value, last_seen) = (format!("host{}.example", random.u64(..)), within(random, late));
        world.add_ioc("domain", &value).last_seen = last_seen;
    }
    if random.u8(..12) == 0 && world.iocs.len() > 50 {
        world.iocs.remove(world.iocs.len() - random.usize(1..50));
    }

    // One hour in a hundred brings a vendor's batch, all with one timestamp.
    let batch = (random.u8(..100) == 0).then(|| within(random, 60));
    for _ in 0..if batch.is_some() { 40 } else { random.u8(0..=16) } {
        let late = if random.u8(..20) == 0 { 3 * 1440 } else { 60 };
        let cve = world.add_cve(batch.unwrap_or_else(|| within(random, late)));
        cve.v3 = (random.u8(..12) > 0).then(|| f64::from(random.u8(20..=99)) / 10.0);
        cve.v4 = cve.v3.is_none().then_some(8.7);
    }
    for change in 0..3 {
        let index = world.cves.len().saturating_sub(random.usize(1..800));
        let Some(cve) = world.cves.get_mut(index).filter(|_| random.u8(..[40, 20, 4][change]) == 0) else {
            continue;
        };
        match change {
            0 => cve.kev = true,
            1 => cve.exploit = true,
            _ => cve.v3 = cve.v3.map(|score| (score + 1.0_f64).min(10.0)),
        }
        cve.modified = now;
    }

    let burst = (random.u8(..120) == 0).then(|| random.u8(..6));
    for _ in
        0..if burst.is_some() { 15 } else { random.u8(0..=3).saturating_sub(u8::from(random.u8(..4) == 0)) }
    {
        // A few groups post most victims.
        let group = burst.unwrap_or_else(|| (random.f64().powi(3) * 40.0) as u8);
        let late = if burst.is_some() {
            5
        } else if random.u8(..30) == 0 {
            1440
        } else {
            60
        };
        let victim = world.add_victim(&format!("group{group}"), within(random, late));
        victim.sector = SECTORS[random.usize(..SECTORS.len())].into();
        victim.country = random
            .choice([None, Some("US"), Some("United States"), Some("DE"), Some("BR")])
            .flatten()
            .map(Into::into);
    }
}
