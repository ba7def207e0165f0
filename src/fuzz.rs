//! Gives the same bytes to each parser that we wrote, and what they accept to each format. `tests/fuzz/run` drives it.

use futures_util::FutureExt;

use crate::api::wire;
use crate::config::{Config, Location};
use crate::format::event::{self, Format};
use crate::format::stix::{Publisher, Tlp};
use crate::model::{Entry, Event, Indicator, Listings, Observable, Period, RowStatus, Time};
use crate::parse::{self, Ioc};
use crate::settings::FilePath;
use crate::{protect, server, sink, sys};

#[cfg(feature = "fuzz")]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| _ = parse_all(bytes));

/// Returns how many things it could read. It panics only on a fault of ours.
fn parse_all(bytes: &[u8]) -> usize {
    let text = sys::text::decode(bytes);
    let (mut iocs, mut records) = (Vec::new(), parse::rss_items(&text).unwrap_or_default());
    let _ = parse::read_list(bytes, Time::EPOCH, &mut |ioc| Ok(iocs.push_mut(ioc).flaw));
    let _ = parse::read_rows(bytes, &["iocs"], |row| Ok(iocs.push_mut(parse::ioc(row)).flaw));
    iocs.extend(parse::misp_attributes(&text, crate::model::Confidence::High).unwrap_or_default());
    for read in [wire::cve, wire::victim, wire::threat, wire::alert, wire::exposure] {
        let _ =
            parse::read_rows(bytes, &["rows"], |row| Ok(read(row).map(|record| records.push(record)).err()));
    }
    wire::Me::read(&text).apply(&mut Default::default(), Time::EPOCH, 0);
    let _ = (wire::bundle(&text), parse::misp_manifest(&text), text.parse::<Time>(), text.parse::<Period>());

    let reports =
        records.into_iter().map(|record| Entry { sources: vec!["feed".into()], customer: None, record });
    let rendered = iocs.into_iter().filter_map(indicator).chain(reports).map(render).count();
    rendered + read_as_files(bytes, &text) + read_from_peers(bytes, &text)
}

fn indicator(ioc: Ioc) -> Option<Entry> {
    let (value, RowStatus::Listed(listing)) = (ioc.value?, ioc.verdict) else { return None };
    assert_eq!(Observable::parse(value.kind.family(), &value.value).as_ref(), Ok(&value), "not idempotent");
    assert!(!value.value.contains(char::is_control), "{value:?} would break a line");
    Indicator::entry(value, Listings::of("feed", listing), None, false)
}

fn render(entry: Entry) {
    let stored = serde_json::from_str::<Entry>(&event::json(&entry)).expect("the store can read it back");
    assert!(stored.compare(&entry).is_empty(), "the next poll would take {entry:?} for a change");
    let event = Event::added(entry.record.title().into(), entry, Time::from_seconds(1_800_000_000));
    for format in <Format as strum::VariantNames>::VARIANTS.iter().flat_map(|name| name.parse::<Format>()) {
        assert!(!format.render(&event).contains(['\n', '\r']), "{format:?} breaks its line");
    }
    event::fit(&event, 480, |event| Format::Jsonl.render(event));
    event::chat::message(&event);
    Publisher::new(None, Tlp::default()).objects(&[event]);
}

fn read_as_files(bytes: &[u8], text: &str) -> usize {
    let file = tempfile::NamedTempFile::new().expect("a scratch file");
    std::fs::write(&file, bytes).expect("a scratch file");
    let as_allowlist = protect::load_files(&[FilePath(file.path().into())]).is_ok();
    // A pattern could search the whole disk.
    let as_config = !text.contains("include") && Config::load(&Location::alone(file.path().into())).is_ok();
    usize::from(as_allowlist) + usize::from(as_config)
}

/// What a RELP receiver answers, and the parts of a request that hyper and axum leave to us.
fn read_from_peers(bytes: &[u8], text: &str) -> usize {
    let relp = sink::await_relp_responses(&mut &*bytes, ["1".into(), "2".into()].into()).now_or_never();
    let query = server::taxii_query(&Vec::from_iter(url::form_urlencoded::parse(bytes).into_owned()));
    let read = [
        relp.expect("bytes in memory are ready").is_ok(),
        query.is_some_and(|query| !query.types.is_empty()),
        server::accepts_gzip(text),
    ];
    read.into_iter().map(usize::from).sum()
}

#[test]
fn every_seed_is_read_by_some_parser() {
    let seeds = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fuzz/seeds")).unwrap();
    let read =
        |seed: std::io::Result<std::fs::DirEntry>| parse_all(&std::fs::read(seed.unwrap().path()).unwrap());
    assert!(seeds.map(read).min() > Some(0));
}
