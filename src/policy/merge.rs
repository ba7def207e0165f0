//! How a source's row changes an indicator, and whether that change makes an event.
//!
//! A regrade is a change to the confidence or the tags of an existing listing.

use crate::model::{
    Action, Cause, IndicatorState, Listing, Listings, Observable, Protected, RowStatus, Standing,
};
use crate::protect::Protection;

/// Something that happens to one indicator.
#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    /// The source lists the value like this.
    List(Listing),
    /// The source no longer lists the value.
    Unlist(Cause),
    /// A backfill has found the value. It never alters a live indicator, since the guards judge only polls.
    Backfill(Listing, Standing),
    /// This much of the value is protected now.
    Protect(Protected),
    /// These sources list a range around the value, or a parent of it, now.
    Cover(Vec<String>),
}

#[derive(Debug, PartialEq)]
pub struct Edited {
    pub state: IndicatorState,
    /// This is `None` if only a detail changed, such as the reason or a date.
    pub action: Option<Action>,
}

/// Applies `source`'s edit, and returns `None` if it does not apply.
pub fn apply(
    value: &Observable,
    known: Option<IndicatorState>,
    source: &str,
    edit: Edit,
    protection: &Protection,
) -> Option<Edited> {
    let is_live = |state: &IndicatorState| state.standing == Standing::Live;
    let is_backfill = matches!(edit, Edit::Backfill(..));
    let present =
        known.filter(|state| is_live(state) || is_backfill && state.standing == Standing::Historical);
    let judge = |sources: &[String]| protection.judge(value, sources);
    let added = |listing, standing| Edited {
        state: IndicatorState {
            standing,
            listings: Listings::of(source, listing),
            protected: judge(&[source.into()]),
            covered_by: Vec::new(),
        },
        action: Some(Action::Added),
    };
    // A source can switch a group of protection off for the values that it lists.
    let with_other_sources = |mut state: IndicatorState| {
        if protection.depends_on_sources() {
            state.protected = judge(&Vec::from_iter(state.listings.iter().map(|(source, _)| source.into())));
        }
        Edited { state, action: Some(Action::Updated) }
    };
    let updated = |state, is_material: bool| Edited { state, action: is_material.then_some(Action::Updated) };
    match (edit, present) {
        (Edit::Backfill(listing, _), Some(state))
            if is_live(&state) || state.listings.get(source).is_none_or(|known| *known == listing) =>
        {
            None
        }
        (Edit::Backfill(listing, standing), None) => Some(added(listing, standing)),
        (Edit::List(listing), None) => Some(added(listing, Standing::Live)),
        (Edit::Unlist(_) | Edit::Protect(_) | Edit::Cover(_), None) => None,
        // Only the sinks whose filter the record enters or leaves get an event for this.
        (Edit::Cover(covered_by), Some(state)) => Some(updated(IndicatorState { covered_by, ..state }, true)),
        (Edit::List(listing) | Edit::Backfill(listing, _), Some(mut state)) => {
            if state.listings.get(source).is_none() {
                state.listings.insert(source, listing);
                return Some(with_other_sources(state));
            }
            let before = state.listings.summary();
            state.listings.insert(source, listing);
            let after = state.listings.summary();
            let is_regraded = before.confidence != after.confidence || before.tags != after.tags;
            Some(updated(state, is_regraded))
        }
        (Edit::Unlist(_), Some(mut state)) => {
            state.listings.get(source)?;
            if state.listings.len() == 1 {
                state.standing = Standing::Removed;
                return Some(Edited { state, action: Some(Action::Removed) });
            }
            state.listings.remove(source);
            Some(with_other_sources(state))
        }
        (Edit::Protect(protected), Some(mut state)) => {
            // A reworded reason for the same protection makes no event.
            let is_material = !state.protected.has_same_extent_as(&protected);
            state.protected = protected;
            Some(updated(state, is_material))
        }
    }
}

/// Joins two rows of one feed that name the same value. The result does not depend on their order.
pub fn join_rows(first: RowStatus, second: RowStatus) -> RowStatus {
    match (first, second) {
        (RowStatus::Exempt, _) | (_, RowStatus::Exempt) => RowStatus::Exempt,
        (RowStatus::Listed(first), RowStatus::Listed(second)) if first == second => RowStatus::Listed(first),
        (RowStatus::Listed(first), RowStatus::Listed(second)) => {
            // When the grades tie, the text comes from the row that sorts first.
            let text = |listing: &Listing| serde_json::to_vec(listing).unwrap_or_default();
            let joined = if text(&first) <= text(&second) { first.join(second) } else { second.join(first) };
            RowStatus::Listed(joined)
        }
        (RowStatus::Listed(listing), _) | (_, RowStatus::Listed(listing)) => RowStatus::Listed(listing),
        (RowStatus::FalsePositive, _) | (_, RowStatus::FalsePositive) => RowStatus::FalsePositive,
        (RowStatus::Expired, _) | (_, RowStatus::Expired) => RowStatus::Expired,
        _ => RowStatus::Unreadable,
    }
}

/// How a feed's row differs from what its source listed before.
#[derive(Debug, PartialEq)]
pub enum Difference {
    None,
    /// The source did not list the value.
    New(Listing),
    /// The grade or the tags changed, which may make an event.
    Regraded(Listing),
    /// Only details changed, which never makes an event.
    Reworded(Listing),
    /// The source listed the value, and now calls it a false positive.
    Retracted,
    /// The source listed the value, and its row has expired.
    Expired,
}

pub fn compare(known: Option<&Listing>, row: RowStatus) -> Difference {
    match (row, known) {
        (RowStatus::Listed(listing), None) => Difference::New(listing),
        (RowStatus::Listed(listing), Some(known)) => {
            // A field that a row leaves out keeps the value that it had.
            let listing = listing.over(known);
            if listing == *known {
                Difference::None
            } else if listing.confidence == known.confidence && listing.tags == known.tags {
                Difference::Reworded(listing)
            } else {
                Difference::Regraded(listing)
            }
        }
        (RowStatus::FalsePositive | RowStatus::Exempt, Some(_)) => Difference::Retracted,
        (RowStatus::Expired, Some(_)) => Difference::Expired,
        (_, None) | (RowStatus::Unreadable, _) => Difference::None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Confidence::{self, High, Low};

    fn listing(confidence: Confidence, reason: &str) -> Listing {
        Listing { confidence: Some(confidence), reason: Some(reason.into()), ..Listing::default() }
    }

    /// Applies the edits in turn, and returns the action of each, with the last state.
    fn actions(edits: Vec<(&str, Edit)>) -> (Vec<Option<Action>>, Option<IndicatorState>) {
        let mut state = None;
        let mut actions = Vec::new();
        for (source, edit) in edits {
            let edited = apply(
                &Observable::detect("a.example").unwrap(),
                state.clone(),
                source,
                edit,
                &Protection::default(),
            );
            actions.push(edited.as_ref().and_then(|edited| edited.action));
            state = edited.map(|edited| edited.state).or(state);
        }
        (actions, state)
    }

    #[test]
    fn an_indicator_lives_until_its_last_source_drops_it() {
        let (actions, state) = actions(vec![
            ("a", Edit::List(listing(High, "x"))),
            ("b", Edit::List(listing(Low, "y"))),
            ("c", Edit::Unlist(Cause::Expired)),
            ("a", Edit::Unlist(Cause::Expired)),
            ("b", Edit::Unlist(Cause::Expired)),
            ("b", Edit::Unlist(Cause::Expired)),
        ]);
        let [added, updated, removed] = [Action::Added, Action::Updated, Action::Removed].map(Some);
        assert_eq!(actions, [added, updated, None, updated, removed, None]);
        assert_eq!(state.unwrap().listings, Listings::of("b", listing(Low, "y")));
    }

    #[test]
    fn only_a_material_change_makes_an_event() {
        let (actions, _) = actions(vec![
            ("a", Edit::List(listing(High, "x"))),
            ("a", Edit::List(listing(High, "reworded"))),
            ("b", Edit::List(listing(High, "y"))),
            // The other source still says high.
            ("b", Edit::List(listing(Low, "y"))),
            ("a", Edit::List(listing(Low, "x"))),
            ("", Edit::Protect(Protected::Wholly("ours".into()))),
            ("", Edit::Protect(Protected::Wholly("still ours".into()))),
        ]);
        let updated = Some(Action::Updated);
        assert_eq!(actions, [Some(Action::Added), None, updated, None, updated, updated, None]);
    }

    #[test]
    fn a_backfill_updates_history_and_never_alters_a_live_indicator() {
        let history = |confidence| Edit::Backfill(listing(confidence, "old"), Standing::Historical);
        let (actions, state) = actions(vec![
            ("a", history(Low)),
            ("a", history(Low)),
            ("a", history(High)),
            ("b", Edit::List(listing(High, "new"))),
            ("b", history(Low)),
            ("b", Edit::Unlist(Cause::Expired)),
            ("a", history(Low)),
        ]);
        let [added, updated, removed] = [Action::Added, Action::Updated, Action::Removed].map(Some);
        assert_eq!(actions, [added, None, updated, added, None, removed, added]);
        assert_eq!(state.unwrap().standing, Standing::Historical);
    }

    #[test]
    fn a_value_is_judged_by_protection_whenever_its_sources_change() {
        use crate::protect::{Choices, Group, Groups};
        let mut choices = Choices::default();
        choices.disabled_by_source.insert("ads".into(), Groups::of(&[Group::Popular]));
        let protection = Protection::new(&choices, &Default::default());
        let value = Observable::detect("adnxs.com").unwrap();
        let mut state = None;
        for (source, edit, is_protected) in [
            ("a", Edit::List(listing(High, "x")), true),
            ("ads", Edit::List(listing(High, "x")), false),
            ("ads", Edit::Unlist(Cause::Expired), true),
        ] {
            let edited = apply(&value, state, source, edit, &protection).unwrap();
            assert_eq!(edited.state.protected.reason().is_some(), is_protected);
            state = Some(edited.state);
        }
    }

    #[test]
    fn rows_join_the_same_in_either_order() {
        let listed = |confidence, reason| RowStatus::Listed(listing(confidence, reason));
        for (first, second, expected) in [
            (listed(High, "b"), listed(High, "a"), listed(High, "a")),
            (listed(High, "b"), listed(Low, "a"), listed(High, "b")),
            (RowStatus::FalsePositive, listed(Low, "a"), listed(Low, "a")),
            (RowStatus::Unreadable, RowStatus::FalsePositive, RowStatus::FalsePositive),
            (RowStatus::Expired, listed(Low, "a"), listed(Low, "a")),
            (RowStatus::Exempt, listed(High, "a"), RowStatus::Exempt),
        ] {
            assert_eq!(join_rows(first.clone(), second.clone()), expected);
            assert_eq!(join_rows(second, first), expected);
        }
    }

    #[test]
    fn a_row_is_compared_with_the_known_listing() {
        let known = listing(High, "x");
        let compared = |row| compare(Some(&known), row);
        assert_eq!(compared(RowStatus::Listed(Listing::default())), Difference::None);
        assert_eq!(compared(RowStatus::Listed(listing(High, "y"))), Difference::Reworded(listing(High, "y")));
        assert_eq!(compared(RowStatus::Listed(listing(Low, "x"))), Difference::Regraded(listing(Low, "x")));
        assert_eq!(compared(RowStatus::FalsePositive), Difference::Retracted);
        assert_eq!(compared(RowStatus::Unreadable), Difference::None);
        assert_eq!(compare(None, RowStatus::FalsePositive), Difference::None);
    }
}
