//! The keys by which remembered contacts are stored.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;

use crate::model::{Family, IndicatorType, Observable};
use crate::store::column::Coded;

pub const MALFORMED: &str = "a contact has a malformed key";
/// This byte follows every other in a key of text.
const AFTER_TEXT: u8 = 0xff;

/// A value, written so that the values inside one indicator are neighbours: an address as its bytes, a name from its
/// last label on, and a URL with its scheme at the end.
#[derive(Debug)]
pub struct ContactKey(pub Vec<u8>);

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

    /// Returns the keys between which the rows inside an indicator lie, or all rows if there is none.
    pub fn bounds(indicator: Option<&Observable>) -> [Vec<u8>; 2] {
        let Some(indicator) = indicator else { return [Vec::new(), vec![AFTER_TEXT]] };
        let Self(mut first) = Self::of(indicator);
        if let Some(network) = indicator.network() {
            let last = [&first[..1], &octets(network.broadcast()), &[AFTER_TEXT]].concat();
            return [first, last];
        }
        match indicator.kind {
            IndicatorType::Url => first.truncate(1 + indicator.request_target().len() + 1),
            IndicatorType::Domain => {}
            _ => first.push(0),
        }
        let last = [&first[..], &[AFTER_TEXT]].concat();
        [first, last]
    }

    pub fn value(&self) -> Option<Observable> {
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

/// Appends the key of a row: the value's key, the log and the client, with a zero byte before each of the last two.
pub fn write_row_key(row_key: &mut Vec<u8>, key: &[u8], log: &str, client: Option<&str>) {
    for part in [key, &[0], log.as_bytes(), &[0], client.unwrap_or_default().as_bytes()] {
        row_key.extend_from_slice(part);
    }
}

/// Undoes [`write_row_key`].
pub fn split_row_key(row_key: &[u8]) -> Result<(&[u8], &str, Option<&str>)> {
    let mut parts = row_key.rsplitn(3, |byte| *byte == 0);
    let mut next = || parts.next().context(MALFORMED);
    let (client, log, key) = (str::from_utf8(next()?)?, str::from_utf8(next()?)?, next()?);
    Ok((key, log, Some(client).filter(|client| !client.is_empty())))
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(2000))]

    #[test]
    fn a_key_reads_back_and_lies_within_the_bounds_of_exactly_the_indicators_around_it(
        value in r"192\.0\.2\.[0-9]|2001:db8::[0-9]|([ab]{1,2}\.){1,3}example|https?://a\.example/a{0,2}|a@a\.co(m|\.uk)?",
        indicator in r"192\.0\.2\.[0-8](/(29|30))?|2001:db8::[048]/12[5-8]|([ab]{1,2}\.){1,2}example|https?://a\.example/a{0,2}|a@a\.co(m|\.uk)?",
    ) {
        let [value, indicator] = [value, indicator].map(|text| Observable::detect(&text).unwrap());
        let key = ContactKey::of(&value);
        proptest::prop_assert_eq!(key.value(), Some(value.clone()));
        let is_inside = match value.kind {
            IndicatorType::Url => value.without_scheme() == indicator.without_scheme(),
            _ => value.covering().contains(&indicator),
        };
        let ([first, last], mut row_key) = (ContactKey::bounds(Some(&indicator)), Vec::new());
        write_row_key(&mut row_key, &key.0, "dns", Some("10.0.0.1"));
        proptest::prop_assert_eq!(split_row_key(&row_key).unwrap(), (&key.0[..], "dns", Some("10.0.0.1")));
        proptest::prop_assert_eq!((first..last).contains(&row_key), is_inside);
    }
}
