//! Tests of the guard on a source's polls, against a feed that is kept in memory.

use super::*;
use crate::model::{Confidence, HOUR, IndicatorType, Listing, Observable};
use crate::protect::Protection;

type Feed = BTreeMap<Observable, Confidence>;

/// One source, and one list that takes its names and addresses from medium confidence up.
struct Case {
    guard: Guard,
    protection: Protection,
    sizes: Sizes,
    listed: Feed,
    /// What other sources give the list.
    others: Others,
}

impl StoreQueries for Case {
    fn own_networks(&self) -> Result<Vec<(IpNet, Vec<IpNet>)>> {
        Ok(self
            .listed
            .keys()
            .filter_map(Observable::network)
            .map(|network| (network, vec![network]))
            .collect())
    }

    fn others(&self, _: &View, _: Family, _: u64) -> Result<Others> {
        Ok(self.others)
    }

    fn ranges_in(&self, _: &View) -> Result<Vec<OutputRange>> {
        let range = |(range, pieces)| OutputRange { range, pieces, is_only_from_polled_source: true };
        Ok(self.own_networks()?.into_iter().map(range).collect())
    }
}

impl Case {
    fn new(first: Feed) -> Self {
        let mut rules = Rules::new(Limits::default());
        rules.watch("list", Filter::default().for_list(), None, Some(rules.limits.max_coverage));
        let mut case = Self {
            guard: Guard { rules: Arc::new(rules), now: Time::EPOCH + DAY * 365, ..Guard::default() },
            protection: Protection::built_in(),
            sizes: Sizes::default(),
            listed: Feed::new(),
            others: Others::default(),
        };
        assert_eq!(case.poll(first), None);
        case
    }

    /// Polls an hour later. The feed is applied unless it is held.
    fn poll(&mut self, feed: Feed) -> Option<Suspicion> {
        self.guard.now = self.guard.now + HOUR;
        let Guard { rules, now, .. } = self.guard.clone();
        let protection = self.protection.clone();
        let listing =
            |confidence: &Confidence| Listing { confidence: Some(*confidence), ..Listing::default() };
        let mut effect = Effect::new("feed", &rules, &protection);
        for (value, grade) in &feed {
            match self.listed.get(value) {
                None => effect.add(value, &listing(grade)),
                Some(before) => effect.regrade(value, &listing(before), &listing(grade)),
            }
        }
        for (value, grade) in self.listed.iter().filter(|(value, _)| !feed.contains_key(value)) {
            effect.remove(value, &listing(grade), Departure::Dropped);
        }
        let listed = self.listed.len() as u64;
        let is_first = self.sizes.is_new();
        if !is_first {
            self.sizes.begin_poll(&rules, listed, &effect, now);
        }
        let poll = Poll { effect: &effect, listed, is_first, cut_value: None };
        let verdict = self.guard.decide(&poll, &self.sizes, self).unwrap();
        if verdict.reason.is_none() {
            self.sizes.finish_poll(&rules, listed, &effect, now);
            self.listed = feed;
        }
        verdict.reason
    }
}

fn values(texts: impl IntoIterator<Item = String>) -> Feed {
    texts.into_iter().map(|text| (Observable::detect(&text).unwrap(), Confidence::High)).collect()
}

fn names(numbers: std::ops::Range<u64>) -> Feed {
    let name = |number| Observable { kind: IndicatorType::Domain, value: format!("host{number}.example") };
    numbers.map(|number| (name(number), Confidence::High)).collect()
}

fn addresses(count: u32) -> Feed {
    values((0..count).map(|number| format!("203.0.113.{number}")))
}

fn both(first: Feed, second: Feed) -> Feed {
    first.into_iter().chain(second).collect()
}

#[test]
fn shrinking_is_a_fall_below_half_by_twenty_or_more() {
    for (from, to, is_held) in
        [(100, 50, false), (100, 49, true), (30, 11, false), (30, 10, true), (5, 1, false)]
    {
        assert_eq!(Case::new(names(0..from)).poll(names(0..to)).is_some(), is_held, "{from} to {to}");
    }
}

#[test]
fn a_slow_fall_is_measured_from_the_largest_size_of_the_day() {
    for step in [60, 91] {
        let mut case = Case::new(names(0..1000));
        while case.poll(names(0..case.listed.len() as u64 * step / 100)).is_none() {}
        assert!(case.listed.len() >= 500, "{}", case.listed.len());
        case.guard.now = case.guard.now + DAY;
        assert_eq!(case.poll(names(0..case.listed.len() as u64 * step / 100)), None);
    }
}

#[test]
fn a_remote_source_may_empty_only_if_it_was_empty_within_a_month_and_a_short_local_one_always() {
    assert_eq!(Case::new(names(0..1)).poll(Feed::new()), Some(Suspicion::SourceShrinks { from: 1, to: 0 }));
    for (days_later, is_held) in [(20, false), (40, true)] {
        let mut case = Case::new(Feed::new());
        case.poll(names(0..50));
        case.guard.now = case.guard.now + DAY * days_later;
        assert_eq!(case.poll(Feed::new()).is_some(), is_held);
    }
    for (size, is_held) in [(19, false), (20, true)] {
        let mut case = Case::new(names(0..size));
        case.guard.is_local = true;
        assert_eq!(case.poll(Feed::new()).is_some(), is_held);
    }
}

#[test]
fn going_back_after_a_jump_is_not_held_but_going_further_is() {
    for (to, is_held) in [(100, false), (89, true)] {
        let mut case = Case::new(names(0..100));
        assert_eq!(case.poll(names(0..1000)), None);
        assert_eq!(case.poll(names(0..to)).is_some(), is_held);
    }
}

#[test]
fn an_output_that_would_lose_a_family_or_its_grades_is_held_unless_other_sources_fill_it() {
    let first = both(addresses(100), names(0..120));
    let expected =
        Suspicion::OutputShrinks { sinks: vec!["list".into()], family: Family::Ip, from: 100, to: 0 };
    assert_eq!(Case::new(first.clone()).poll(names(0..120)), Some(expected));
    let all_low = first.keys().map(|value| (value.clone(), Confidence::Low)).collect();
    assert!(Case::new(first.clone()).poll(all_low).is_some());
    for others in [Others { theirs_alone: 100, shared: 0 }, Others { theirs_alone: 0, shared: 50 }] {
        assert_eq!(Case { others, ..Case::new(first.clone()) }.poll(names(0..120)), None);
    }
}

#[test]
fn flooding_counts_distinct_addresses_after_protection() {
    let with = |ranges: &[&str]| both(addresses(10), values(ranges.iter().map(ToString::to_string)));
    let flood = Case::new(with(&[])).poll(with(&["45.0.0.0/12"]));
    assert_eq!(flood, Some(Suspicion::SourceFloods { from: 10, to: 10 + (1 << 20) }));
    assert!(Case::new(with(&[])).poll(with(&["2a0e::/28"])).is_some());
    for harmless in [&["10.0.0.0/12"][..], &["44.0.0.0/8"], &["45.0.0.0/13", "45.0.0.0/14", "45.4.0.0/14"]] {
        assert_eq!(Case::new(with(&[])).poll(with(harmless)), None, "{harmless:?}");
    }
    let large = ["45.0.0.0/12", "45.16.0.0/12"];
    assert_eq!(Case::new(with(&large)).poll(with(&["45.0.0.0/12", "45.16.0.0/12", "46.0.0.0/12"])), None);
    assert_eq!(Case::new(with(&large)).poll(with(&["46.0.0.0/12", "46.16.0.0/12", "46.32.0.0/12"])), None);
}

#[test]
fn an_output_may_not_pass_its_coverage_even_in_steps_that_do_not_double() {
    let ranges = |count: u32| {
        values((0..count).map(|number| format!("{}.{}.0.0/12", 60 + number / 16, number % 16 * 16)))
    };
    let mut case = Case::new(ranges(30));
    assert_eq!(case.poll(ranges(40)), None);
    assert!(matches!(case.poll(ranges(45)), Some(Suspicion::OutputFloods { .. })));
}

#[test]
fn a_wrong_feed_is_ten_well_known_values_that_are_over_a_fifth_of_the_additions() {
    let well_known = |count: usize| values((0..count).map(|number| format!("host{number}.microsoft.com")));
    for (known, others, is_held) in [(10, 39, true), (10, 40, false), (9, 0, false)] {
        let feed = both(well_known(known), names(0..1 + others));
        assert_eq!(Case::new(names(0..1)).poll(feed).is_some(), is_held, "{known} and {others}");
    }
}

#[test]
fn only_shrinking_is_released_by_time_and_an_empty_feed_waits_longest() {
    let case = Case::new(names(0..100));
    let (rules, now) = (&case.guard.rules, case.guard.now);
    let verdict_on = |dropped, added: Feed| {
        let mut effect = Effect::new("feed", rules, &case.protection);
        names(0..dropped)
            .keys()
            .for_each(|value| effect.remove(value, &Listing::default(), Departure::Dropped));
        added.keys().for_each(|value| effect.add(value, &Listing::default()));
        let poll = Poll { effect: &effect, listed: 100, is_first: false, cut_value: None };
        case.guard.decide(&poll, &case.sizes, &case).unwrap()
    };
    let shrunk = verdict_on(90, Feed::new());
    assert!(shrunk.releases(now - HOUR * 6, 3));
    assert!(!shrunk.releases(now - HOUR * 5, 3) && !shrunk.releases(now - HOUR * 6, 2));
    let emptied = verdict_on(100, Feed::new());
    assert!(emptied.releases(now - DAY * 7, 3) && !emptied.releases(now - DAY * 6, 3));
    assert!(!verdict_on(0, values(["45.0.0.0/12".into()])).releases(now - DAY * 300, 1000));
}

#[test]
fn a_share_is_a_percentage_or_a_fraction_and_never_a_bare_whole_number() {
    let parse = |json| serde_json::from_str::<Share>(json).map(String::from).ok();
    assert_eq!(parse(r#""2.5%""#).as_deref(), Some("2.5%"));
    assert_eq!(parse("0.025").as_deref(), Some("2.5%"));
    assert_eq!([parse("1"), parse("1.5"), parse(r#""5""#), parse(r#""101%""#)], [None, None, None, None]);
}

proptest::proptest! {
    #![proptest_config(crate::testing::seeded(100))]

    #[test]
    fn a_feed_that_keeps_its_size_is_never_held(size in 1..80u64, starts in proptest::collection::vec(0..300u64, 1..12)) {
        let mut case = Case::new(names(0..size));
        for start in starts {
            proptest::prop_assert_eq!(case.poll(names(start..start + size)), None);
        }
    }

    #[test]
    fn within_a_day_no_series_of_polls_takes_a_steady_source_below_half(
        sizes in proptest::collection::vec(0..=200u64, 1..20),
    ) {
        let mut case = Case::new(names(0..200));
        for size in sizes {
            let is_held = case.poll(names(0..size)).is_some();
            proptest::prop_assert!(is_held || size >= 100, "{}", size);
            proptest::prop_assert!(!is_held || size < 100);
        }
    }
}
