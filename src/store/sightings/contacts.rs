//! Remembers the contacts that matched no indicator.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::ControlFlow;

use anyhow::{Context, Result};
use ipnet::IpNet;

use super::Activity;
use crate::model::{Family, IndicatorType, Observable, Tally, Time};
use crate::store::column::{Coded, Json};
use crate::store::db::{Binder, InsertRow};

/// When the contacts take too much room, one in this many is forgotten.
const EVICTED_SHARE: u64 = 8;
/// This byte follows every other in a key of text.
const AFTER_TEXT: u8 = 0xff;

/// A value, written so that the values inside one indicator are neighbours: an address as its bytes, a name from its
/// last label on, and a URL with its scheme at the end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContactKey(Vec<u8>);

impl ContactKey {
    pub fn of(value: &Observable) -> Self {
        let mut key = Vec::with_capacity(value.value.len() + 2);
        key.push(value.kind.code());
        match value.kind.family() {
            Family::Ip => {
                key.extend(value.network().map(|network| octets(network.addr())).unwrap_or_default())
            }
            Family::Domain => {
                value.value.rsplit('.').for_each(|label| key.extend(label.bytes().chain([b'.'])))
            }
            Family::Url => {
                let scheme = value.value.split(':').next().unwrap_or_default();
                key.extend([value.request_target(), " ", scheme].concat().bytes());
            }
            _ => key.extend(value.value.bytes()),
        }
        Self(key)
    }

    /// Returns the first and the last key that can lie inside an indicator, or inside any if there is none.
    fn bounds(indicator: Option<&Observable>) -> [Vec<u8>; 2] {
        let Some(indicator) = indicator else { return [Vec::new(), vec![AFTER_TEXT]] };
        let Self(mut first) = Self::of(indicator);
        if let Some(network) = indicator.network() {
            let last = [&first[..1], &octets(network.broadcast())].concat();
            return [first, last];
        }
        if indicator.kind == IndicatorType::Url {
            first.truncate(1 + indicator.request_target().len() + 1);
        }
        let last = [&first[..], &[AFTER_TEXT]].concat();
        [first, last]
    }

    fn value(&self) -> Option<Observable> {
        let (code, bytes) = self.0.split_first()?;
        let kind = IndicatorType::from_code(*code)?;
        let text = || str::from_utf8(bytes).ok();
        let value = match kind {
            IndicatorType::Ipv4 => return Some(IpNet::from(IpAddr::from(*bytes.first_chunk::<4>()?)).into()),
            IndicatorType::Ipv6 => {
                return Some(IpNet::from(IpAddr::from(*bytes.first_chunk::<16>()?)).into());
            }
            IndicatorType::Domain => Vec::from_iter(text()?.strip_suffix('.')?.rsplit('.')).join("."),
            IndicatorType::Url => {
                text()?.rsplit_once(' ').map(|(rest, scheme)| format!("{scheme}://{rest}"))?
            }
            _ => text()?.into(),
        };
        Some(Observable { kind, value })
    }
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

pub struct StoredContact {
    pub value: Observable,
    pub client: Option<String>,
    pub log: String,
    pub tally: Tally,
}

/// A value, and the client that contacted it.
pub type Contacted = (ContactKey, Option<String>);

struct ContactRow<'a> {
    contacted: &'a Contacted,
    log: &'a str,
    tally: &'a Tally,
}

impl InsertRow for ContactRow<'_> {
    const COLUMNS: usize = 10;

    fn bind(&self, binder: &mut Binder<'_, '_>) -> rusqlite::Result<()> {
        let Self { contacted: (key, client), log, tally } = self;
        binder.push(&key.0)?;
        binder.push(client.as_deref().unwrap_or_default())?;
        binder.push(log)?;
        [tally.count, tally.blocked, tally.got_through, tally.inbound]
            .iter()
            .try_for_each(|count| binder.push(count))?;
        binder.push(tally.first_seen)?;
        binder.push(tally.last_seen)?;
        binder.push(tally.undated)
    }
}

impl Activity<'_> {
    /// Adds to the tallies of one log's contacts. They should be in the order of their keys.
    pub fn remember(&self, log: &str, contacts: &[(Contacted, Tally)]) -> Result<()> {
        let rows = contacts.iter().map(|(contacted, tally)| ContactRow { contacted, log, tally });
        let (counted, verdicts): (Vec<_>, Vec<_>) = rows.partition(|row| row.tally.count > 0);
        let add = "ON CONFLICT DO UPDATE
                   SET count = count + excluded.count, blocked = blocked + excluded.blocked,
                       got_through = got_through + excluded.got_through, inbound = inbound + excluded.inbound,
                       first_seen = min(first_seen, excluded.first_seen), last_seen = max(last_seen, excluded.last_seen),
                       undated = undated + excluded.undated";
        self.db.insert_all("INSERT OR FAIL INTO contacts", add, &counted)?;
        // A reply that was read after its query had been stored adds only a verdict.
        for ContactRow { contacted: (key, client), tally, .. } in verdicts {
            self.db.run(
                "UPDATE contacts SET blocked = blocked + ?, got_through = got_through + ?
                 WHERE key = ? AND client = ? AND log = ?",
                (tally.blocked, tally.got_through, &key.0, client.as_deref().unwrap_or_default(), log),
            )?;
        }
        Ok(())
    }

    pub fn forget(&self, contact: &StoredContact) -> Result<()> {
        let client = contact.client.as_deref().unwrap_or_default();
        let sql = "DELETE FROM contacts WHERE key = ? AND client = ? AND log = ?";
        self.db.run(sql, (ContactKey::of(&contact.value).0, client, &contact.log))
    }

    /// Visits the contacts inside an indicator, or all of them.
    pub fn each_contact(
        &self,
        indicator: Option<&Observable>,
        mut visit: impl FnMut(StoredContact) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut statement = self.db.prepare("SELECT * FROM contacts WHERE key BETWEEN ? AND ?")?;
        let mut rows = statement.query(ContactKey::bounds(indicator))?;
        while let Some(row) = rows.next()? {
            let (key, client, log, count, blocked, got_through, inbound, first_seen, last_seen, undated) =
                row.try_into()?;
            let contact = StoredContact {
                value: ContactKey(key).value().context("a contact has a malformed key")?,
                client: Some(client).filter(|client: &String| !client.is_empty()),
                log,
                tally: Tally { count, blocked, got_through, inbound, undated, first_seen, last_seen },
            };
            if visit(contact)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    pub fn forget_contacts_before(&self, log: &str, old: Time) -> Result<()> {
        self.db.run("DELETE FROM contacts WHERE log = ? AND last_seen < ?", (log, old))
    }

    pub fn forget_contacts_of_other_logs(&self, kept: &[&String]) -> Result<()> {
        self.db.run("DELETE FROM contacts WHERE log NOT IN (SELECT value FROM json_each(?))", [Json(kept)])
    }

    /// Forgets contacts until the database fits in `max_bytes`: those of scanners, and then the oldest. Returns how many
    /// each log has lost.
    pub fn evict_contacts(&self, max_bytes: u64) -> Result<BTreeMap<String, u64>> {
        let used = "SELECT (page_count - freelist_count) * page_size
                    FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        let mut evicted = BTreeMap::new();
        while self.db.value::<u64>(used, [])? > Some(max_bytes)
            && let Some(contacts @ 1..) = self.db.value::<u64>("SELECT count(*) FROM contacts", [])?
        {
            // A burst gives many contacts the same time, so the time alone cannot pick a share of them.
            let sql = "DELETE FROM contacts WHERE (key, client, log) IN
                           (SELECT key, client, log FROM contacts ORDER BY inbound < count OR got_through > 0, last_seen LIMIT ?)
                       RETURNING log";
            let mut statement = self.db.prepare(sql)?;
            for log in statement.query_map([contacts.div_ceil(EVICTED_SHARE)], |row| row.get(0))? {
                *evicted.entry(log?).or_default() += 1;
            }
        }
        Ok(evicted)
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(2000))]

    #[test]
    fn a_key_reads_back_and_lies_within_the_bounds_of_exactly_the_indicators_around_it(
        value in r"192\.0\.2\.[0-9]|2001:db8::[0-9]|([ab]{1,2}\.){1,3}example|https?://a\.example/a{0,2}",
        indicator in r"192\.0\.2\.[0-8](/(29|30))?|2001:db8::[048]/12[5-8]|([ab]{1,2}\.){1,2}example|https?://a\.example/a{0,2}",
    ) {
        let [value, indicator] = [value, indicator].map(|text| Observable::detect(&text).unwrap());
        let key = ContactKey::of(&value);
        proptest::prop_assert_eq!(key.value(), Some(value.clone()));
        let is_inside = match value.kind {
            IndicatorType::Url => value.without_scheme() == indicator.without_scheme(),
            _ => value.covering().contains(&indicator),
        };
        let [first, last] = ContactKey::bounds(Some(&indicator));
        proptest::prop_assert_eq!((first..=last).contains(&key.0), is_inside);
    }
}
