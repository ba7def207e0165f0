//! Tests of what goes in a list.

use super::*;
use crate::model::{Confidence, Listing, Listings};

struct Case {
    format: &'static str,
    renderer: std::sync::Arc<dyn Renderer>,
    selection: Selection,
    protection: Protection,
    blocks: BTreeMap<Observable, Entry>,
}

impl Case {
    fn new(format: &'static str, protected: &[&str]) -> Self {
        let settings = serde_json::from_value(serde_json::json!({ "entries": protected })).unwrap();
        let Format { types, default_types, .. } = Format::named(format).unwrap();
        let types = default_types.unwrap_or(types).to_vec();
        Self {
            format,
            renderer: crate::testing::renderer(Format::named(format).unwrap(), ""),
            selection: Selection {
                types,
                filter: Filter::default().for_list(),
                min_reports: None,
                max_entries: None,
                directions: BTreeMap::new(),
            },
            protection: Protection::new(&crate::protect::Choices::new(&settings), &Default::default()),
            blocks: BTreeMap::new(),
        }
    }

    fn policy(&self) -> Policy<'_> {
        let format = Format::named(self.format).unwrap();
        Policy {
            format,
            renderer: &*self.renderer,
            selection: &self.selection,
            subdomains: format.subdomains,
            protection: self.protection.clone(),
            trusts_marks: true,
            blocks: self.blocks.clone(),
            block_ends: BTreeMap::new(),
            direction: format.direction,
            regions: Vec::new(),
            reaches: Arc::default(),
        }
    }

    fn entry(&self, text: &str, listing: Listing) -> Entry {
        let value = Observable::detect(text).unwrap();
        let protected = self.protection.judge(&value, &[]);
        Indicator::entry(value, Listings::of("feed", listing), protected, false).unwrap()
    }

    fn select(&self, entries: &[Entry]) -> (List, Counts) {
        let selected = self.policy().select(&|kind, _, visit| {
            let of_kind = |entry: &&Entry| entry.record.indicator().unwrap().kind == kind;
            entries.iter().filter(of_kind).for_each(visit);
            Ok(())
        });
        selected.unwrap()
    }
}

fn graded(confidence: Confidence) -> Listing {
    Listing { confidence: Some(confidence), ..Listing::default() }
}

fn high() -> Listing {
    graded(Confidence::High)
}

fn names(list: &List) -> Vec<(&str, bool)> {
    list.names.iter().collect()
}

#[test]
fn each_rule_gives_its_own_decision() {
    let mut case = Case::new("rpz", &["192.0.2.1"]);
    case.selection.min_reports = Some(2);
    case.selection.types = Format::named("rpz").unwrap().types.to_vec();
    let judge = |text, listing| case.policy().judge(&case.entry(text, listing), None);
    assert_eq!(judge("bad.example", high()), Decision::Listed);
    assert_eq!(judge("https://bad.example/x", high()), Decision::OtherType);
    assert_eq!(judge("bad.example", graded(Confidence::Low)), Decision::Filtered);
    assert_eq!(judge("bad.example", Listing { source_count: Some(1), ..high() }), Decision::TooFewReports);
    assert_eq!(judge("192.0.2.1", high()), Decision::Protected("listed in protect.entries".into()));
    assert_eq!(judge("bad.rpz-nsip", high()), Decision::Unsupported);
    let pieces = ["192.0.2.0", "192.0.2.2/31"].map(|text| Observable::detect(text).unwrap());
    assert_eq!(judge("192.0.2.0/30", high()), Decision::ListedInPart(pieces.into()));
}

#[test]
fn a_protected_name_beneath_a_listed_one_is_exempted_as_the_format_allows() {
    let select = |format| {
        let case = Case::new(format, &["ours.bad.example"]);
        case.select(&["bad.example", "www.bad.example"].map(|name| case.entry(name, high()))).0
    };
    let rpz = select("rpz");
    assert_eq!(names(&rpz), [("bad.example", true)]);
    assert_eq!(rpz.exceptions, ["ours.bad.example"]);
    assert_eq!(names(&select("squid")), [("bad.example", false), ("www.bad.example", true)]);
}

#[test]
fn a_cap_keeps_the_best_ranked() {
    let mut case = Case::new("hosts", &[]);
    case.selection.max_entries = Some(2);
    let entries = [
        case.entry("a.example", graded(Confidence::Medium)),
        case.entry("b.example", Listing { last_seen: Some(Time::MAX), ..graded(Confidence::Medium) }),
        case.entry("c.example", high()),
    ];
    let (list, counts) = case.select(&entries);
    assert_eq!(names(&list), [("b.example", false), ("c.example", false)]);
    assert_eq!(counts.cut, 1);
    assert_eq!(case.policy().judge(&entries[0], counts.cut_from.as_ref()), Decision::Cut);
}

#[test]
fn a_block_passes_the_filter_and_outranks_the_rest_but_yields_to_protection() {
    let mut case = Case::new("hosts", &["ours.example"]);
    case.selection.max_entries = Some(1);
    case.selection.filter = serde_json::from_str(r#"[{"tags": ["c2"]}]"#).unwrap();
    for name in ["z.example", "ours.example"] {
        case.blocks.insert(Observable::detect(name).unwrap(), case.entry(name, high()));
    }
    let tagged = Listing { tags: Some(vec!["c2".into()]), source_count: Some(9), ..high() };
    let (list, _) = case.select(&["a.example", "z.example"].map(|name| case.entry(name, tagged.clone())));
    assert_eq!(names(&list), [("z.example", false)]);
}
