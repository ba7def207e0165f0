//! The published file shows whether a list has a value, and `policy` explains an absence.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};

use super::{Presence, Reason, SinkLookup, failed_conditions};
use crate::inspect::explain::Explanation;
use crate::inspect::records::{MatchedRecord, Relation};
use crate::inspect::{Question, Setup, sink_evidence};
use crate::model::{IndicatorType, MANUAL_SOURCE, Observable, Standing};
use crate::policy::enforced::{Enforced, Search};
use crate::policy::searches::Searches;
use crate::policy::{Decision, Policy};
use crate::sink::blocklist::nftables::Reading;
use crate::sink::blocklist::{Blocklist, Enforcement, ListState};
use crate::store::Reader;
use crate::sys::text::count;

/// Searches a list's files for each of the values. A list that has no file has no rules. This blocks.
pub fn search_list(
    list: &Blocklist,
    setup: &Setup,
    store: &Reader<'_>,
    questions: &[Question],
) -> Result<Vec<Search>> {
    let mut searches = Searches::new(questions.iter().map(|it| Search::new(&it.value, &it.pieces)).collect());
    list.each_published_rule(&setup.state_dir, list.published_format(store)?, &mut |rule| {
        searches.see(rule)
    })?;
    Ok(searches.finish())
}

/// Searches each list at most once, for all the values that were asked about together.
pub struct ListSearches {
    questions: Vec<Question>,
    done: RefCell<BTreeMap<String, Result<Vec<Search>>>>,
}

impl ListSearches {
    pub fn new(questions: Vec<Question>) -> Self {
        Self { questions, done: RefCell::default() }
    }

    fn get(&self, list: &Blocklist, question: &Question, place: &SinkLookup<'_>) -> Result<Search> {
        let mut done = self.done.borrow_mut();
        let searches = done
            .entry(place.name.into())
            .or_insert_with(|| search_list(list, place.setup, place.store, &self.questions));
        let searches = searches.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        let mut pairs = self.questions.iter().zip(searches);
        let (_, search) =
            pairs.find(|(asked, _)| asked.text == question.text).context("the value was not searched for")?;
        Ok(search.clone())
    }
}

pub fn presence_in_list(
    explanation: &Explanation,
    question: &Question,
    list: &Blocklist,
    place: &SinkLookup<'_>,
) -> Result<Presence> {
    let list_state = list.list_state(place.store, place.now)?;
    let policy = list.policy(place.protection, &list_state);
    let mut expected = expected_presence(explanation, &question.value, &policy, &list_state);
    let choices = list.choices(&policy, &list_state.chosen, &list_state).into_iter();
    let by_region = choices
        .filter(|(source, ..)| {
            question.value.network().is_some_and(|network| policy.selection.takes(network, source))
        })
        .find_map(|(source, _, chosen)| Some((chosen.reason(explanation.place)?, source)))
        .map(|(region, source)| {
            if source == MANUAL_SOURCE {
                format!("in {region}, which is blocked by hand")
            } else {
                format!("in {region}, which {source} has chosen")
            }
        });
    if expected.reason != Reason::Protection
        && let Some(why) = &by_region
    {
        expected = Presence::new(Reason::Listed, why);
    } else if expected.reason == Reason::Unknown && !explanation.chosen_by.is_empty() {
        expected = Presence::new(
            Reason::Filter,
            format!("this list does not take what {} has chosen", explanation.chosen_by.join(" or ")),
        );
    }
    let error = place.store.sink(place.name).get()?.and_then(|sink| sink.status.error);
    let cause = why_the_file_may_differ(&list_state, error.as_deref());
    // A file that is up to date has only the list's own types.
    let basis = list_state.control.basis.as_ref();
    let search = if cause.is_none() && basis.is_some() && !list.may_bear_on(&question.value, basis) {
        Search::new(&question.value, &question.pieces)
    } else {
        match place.searches.get(list, question, place) {
            Ok(search) => search,
            Err(error) => return Ok(Presence::new(Reason::Unreadable, format!("{error:#}"))),
        }
    };

    let enforced = search.result();
    let entry = describe_entry(&enforced, &question.value)
        .map(|entry| by_region.iter().fold(entry, |entry, why| format!("{entry}, {why}")));
    let mut presence = match entry {
        Some(entry) if expected.present || cause.is_none() && expected.reason != Reason::Protection => {
            Presence::new(Reason::Listed, entry)
        }
        Some(entry) => Presence::new(Reason::Listed, format!("{entry}, although {}", as_clause(&expected))),
        None if enforced == Enforced::Partly && !expected.present => Presence::new(
            Reason::Partly,
            format!("only parts of it are listed, such as {}", search.examples.join(", ")),
        ),
        None if enforced == Enforced::Partly => Presence {
            is_whole: false,
            ..Presence::new(Reason::Listed, "listed, without its protected addresses")
        },
        None if list.only_counts() && expected.present && matches!(enforced, Enforced::Exempted(_)) => {
            Presence::new(Reason::Listed, "listed, and only logged by the resolver")
        }
        None if let Enforced::Exempted(name) = &enforced
            && expected.reason != Reason::Protection =>
        {
            Presence::new(Reason::Protection, format!("let through by the exception for {name}"))
        }
        None if expected.present => Presence::new(Reason::Pending, "due to be listed"),
        None => expected,
    };
    if let Enforcement::Table(firewall) = &list.enforcement
        && (presence.present || presence.reason == Reason::Partly)
    {
        let Some(direction) = list.direction_in_table(&place.setup.state_dir, &search, place.now)? else {
            return Ok(Presence::new(
                Reason::Removed,
                "its block has ended, and the kernel has timed it out",
            ));
        };
        let counters = firewall.counters(&place.setup.state_dir);
        let packets = counters
            .elements()
            .filter(|(element, _)| search.overlaps(*element))
            .map(|(_, packets)| packets)
            .sum();
        let effect = if firewall.only_counts() { "only counted" } else { "blocked" };
        presence.detail += &format!(
            "; {effect} {}, with {} at the last reading",
            firewall.scope(direction),
            count(packets, "packet")
        );
        (presence.packets, presence.direction, presence.limits) =
            (Some(packets), direction, firewall.limits());
    }
    if enforced == Enforced::No
        && search.inside > 0
        && list_state.control.suspension.is_none()
        && list.can_block(false)
    {
        let such_as = if search.inside > search.examples.len() as u64 { ", such as" } else { ":" };
        let entries =
            if search.inside == 1 { "1 entry".into() } else { format!("{} entries", search.inside) };
        presence.inside =
            Some(format!("{entries} on it or beneath it{such_as} {}", search.examples.join(", ")));
    }
    presence.may_be_marked =
        search.inside > 0 && list_state.published.as_ref().is_some_and(|it| it.counts.marked > 0);
    presence.is_only_counted = list.only_counts() && (presence.present || presence.reason == Reason::Partly);
    if let Some(cause) = cause {
        presence.detail += &format!("; {cause}");
    }
    let has_name = question.value.kind == IndicatorType::Domain
        || question.value.kind == IndicatorType::Url
            && question.value.inner_host().is_some_and(|host| host.network().is_none());
    if list.zone().is_some() && search.list_has_addresses && has_name && enforced == Enforced::No {
        presence.detail +=
            "; this zone also lists addresses, so the name can be blocked by the address it resolves to";
    }
    let is_off = match &list.enforcement {
        Enforcement::Table(_) => {
            presence.present && list_state.control.suspended_until(place.now).is_some() && error.is_none()
        }
        Enforcement::Commands(_) => {
            presence.reason == Reason::Pending && list_state.control.suspension.is_some() && error.is_none()
        }
    };
    if let Some(suspension) = list_state.control.suspension.as_ref().filter(|_| is_off) {
        return Ok(Presence::new(
            Reason::NotInForce,
            format!("listed, but the list is suspended until {}", suspension.until.to_rfc3339_seconds()),
        ));
    }
    Ok(as_enforced(presence, &search, list, &list_state, error.is_some(), place))
}

/// Corrects what a list's file says by the evidence of what is in force.
fn as_enforced(
    listed: Presence,
    search: &Search,
    list: &Blocklist,
    list_state: &ListState,
    has_error: bool,
    place: &SinkLookup<'_>,
) -> Presence {
    let published = list_state.published.as_ref();
    let Some(evidence) =
        sink_evidence::against_enforcement(place.name, list, published, has_error, place.setup, place.now)
    else {
        return listed;
    };
    let in_kernel = match place.setup.tables.get(place.name) {
        Some(Reading::Absent | Reading::Suspended) => None,
        Some(Reading::OtherElements(found)) => {
            found.direction_of(search).and_then(|it| it.intersection(list.direction()))
        }
        _ => {
            let detail = format!("{}; unconfirmed, since {}", listed.detail, evidence.what);
            return Presence { unconfirmed: Some(evidence.what), detail, ..listed };
        }
    };
    match (listed.present || listed.reason == Reason::Partly, in_kernel) {
        (true, None) => Presence::new(Reason::NotInForce, format!("listed, but {}", evidence.what)),
        (false, Some(direction)) => Presence {
            direction,
            is_whole: search.value().range().is_none(),
            ..Presence::new(Reason::Listed, format!("the kernel has it, although {}", as_clause(&listed)))
        },
        (true, Some(direction)) => Presence { direction, ..listed },
        (false, None) => listed,
    }
}

/// Says how a list blocks a value, if it does.
fn describe_entry(enforced: &Enforced, value: &Observable) -> Option<String> {
    let subject = if value.kind == IndicatorType::Url { "its host is " } else { "" };
    Some(match enforced {
        Enforced::No | Enforced::Exempted(_) | Enforced::Partly => return None,
        Enforced::Itself => "listed".into(),
        Enforced::InPieces => "listed, in several entries".into(),
        Enforced::Host(host) => format!("its host {host} is listed"),
        Enforced::Under(range) if range.contains('/') => format!("{subject}inside the listed range {range}"),
        Enforced::Under(name) => format!("{subject}beneath the listed name {name}"),
    })
}

fn as_clause(presence: &Presence) -> String {
    match presence.detail.strip_prefix("protected: ") {
        Some(reason) => format!("it is protected: {reason}"),
        None => presence.detail.clone(),
    }
}

fn why_the_file_may_differ(list_state: &ListState, error: Option<&str>) -> Option<String> {
    if list_state.control.pause.is_some() {
        Some("the list is paused".into())
    } else if list_state.is_stopped {
        Some("the list waits for `renamed_from`".into())
    } else if let Some(hold) = &list_state.hold {
        Some(format!("the list is held, because {}", hold.reason))
    } else if let Some(error) = error {
        Some(format!("the sink is failing: {error}"))
    } else if list_state.published.is_none() {
        Some("nothing is published yet, so any older list is in force".into())
    } else {
        None
    }
}

/// Says whether the list would have the value if it were rendered now. The first record that puts the value in the
/// list decides. If none does, the closest gives the reason.
fn expected_presence(
    explanation: &Explanation,
    value: &Observable,
    policy: &Policy<'_>,
    list_state: &ListState,
) -> Presence {
    if explanation.key.is_some()
        && let Some(reason) = policy.protection.judge(value, explanation.listing_sources()).reason()
    {
        return Presence::new(Reason::Protection, format!("protected: {reason}"));
    }
    if policy.blocks.get(value).is_some_and(|block| policy.judge(block, None).is_listed()) {
        return Presence::new(Reason::Listed, "blocked by hand");
    }
    let cut_from = list_state.published.as_ref().and_then(|published| published.counts.cut_from.as_ref());
    let mut closest = None;
    for matched in explanation.records.iter().filter(|matched| matched.relation != Relation::Inside) {
        let presence =
            presence_through_record(matched, policy.judge(&matched.entry, cut_from), policy, value);
        if presence.present {
            return presence;
        }
        closest.get_or_insert(presence);
    }
    closest.unwrap_or_else(|| Presence::unknown(explanation))
}

/// Says whether one record puts `value` in the list.
fn presence_through_record(
    matched: &MatchedRecord,
    decision: Decision,
    policy: &Policy<'_>,
    value: &Observable,
) -> Presence {
    let title = matched.entry.record.title();
    let subject = if matched.relation == Relation::Same { "it" } else { title };
    if matched.standing == Standing::Removed {
        return Presence::new(Reason::Removed, format!("{subject} is no longer listed by any source"));
    }
    if matched.standing == Standing::Historical {
        return Presence::new(Reason::Historical, format!("{subject} is only known from a backfill"));
    }
    match decision {
        Decision::OtherType => Presence::new(Reason::Format, "this list does not take its type"),
        Decision::Unsupported => Presence::new(
            Reason::Format,
            format!("the format `{}` cannot hold {subject}", policy.format.name),
        ),
        Decision::Filtered => {
            let conditions = failed_conditions(&policy.selection.filter, &matched.entry);
            Presence::new(Reason::Filter, format!("{subject} is outside this list's filter{conditions}"))
        }
        Decision::TooFewReports => {
            Presence::new(Reason::Filter, format!("{subject} has fewer reports than `min_reports`"))
        }
        Decision::OtherDirection => Presence::new(
            Reason::Filter,
            format!(
                "{subject} is listed only for the other direction, and this list stops {} connections",
                policy.direction
            ),
        ),
        Decision::Protected(reason) => {
            Presence::new(Reason::Protection, format!("{subject} is protected: {reason}"))
        }
        Decision::Cut => Presence::new(Reason::Cap, format!("{subject} ranks below the list's cap")),
        Decision::Listed | Decision::ListedInPart(_) if !policy.reaches(&matched.entry, value) => {
            Presence::new(Reason::Format, format!("{title} is listed, but here it does not cover subdomains"))
        }
        Decision::Listed | Decision::ListedInPart(_) => Presence::new(Reason::Listed, "listed"),
    }
}
