//! An indicator's key as the store keeps it: one byte for the type, and then the value. A hash is kept as its bytes.
//!
//! Packed keys sort in the same order as their text, such as `ipv4:192.0.2.1`, and take two thirds of the room.

use anyhow::{Context, Result};
use rusqlite::types::{Assign, FromSql, FromSqlResult, ToSql, ValueRef};

use super::column::Coded;
use crate::model::{IndicatorType, Observable};

const MALFORMED: &str = "the store holds a malformed key";

#[serde_with::serde_as]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Key(#[serde_as(as = "serde_with::Bytes")] Vec<u8>);

impl Key {
    /// `value` must be normalised, as every parsed value is.
    pub fn of(value: &Observable) -> Self {
        let mut bytes = Vec::with_capacity(1 + value.value.len());
        bytes.push(value.kind.code());
        if value.kind.hex_digits().is_some() {
            let digit = |byte: u8| (byte & 0xf) + 9 * (byte >> 6);
            let (pairs, _) = value.value.as_bytes().as_chunks();
            bytes.extend(pairs.iter().map(|[high, low]| digit(*high) << 4 | digit(*low)));
        } else {
            bytes.extend(value.value.as_bytes());
        }
        Self(bytes)
    }

    /// Reads a key such as `ipv4:192.0.2.1`.
    pub fn from_text(text: &str) -> Result<Self> {
        let value = Observable::from_key(text).with_context(|| format!("{MALFORMED}: {text}"))?;
        Ok(Self::of(&value))
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    /// Returns the keys between which those of one type lie.
    pub fn bounds(kind: IndicatorType) -> [Self; 2] {
        [Self(vec![kind.code()]), Self(vec![kind.code() + 1])]
    }

    /// Returns the keys between which all lie.
    pub fn all() -> [Self; 2] {
        [Self::default(), Self(vec![u8::MAX])]
    }

    /// Returns the first key after this one.
    pub fn next(&self) -> Self {
        Self([&self.0[..], &[0]].concat())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn kind(&self) -> Result<IndicatorType> {
        self.0.first().copied().and_then(IndicatorType::from_code).context(MALFORMED)
    }

    pub fn value(&self) -> Result<Observable> {
        let mut value = String::new();
        let kind = unpack(&self.0, &mut value)?;
        Ok(Observable { kind, value })
    }
}

/// Replaces `text` with a packed key's value, and returns its type.
pub fn unpack(key: &[u8], text: &mut String) -> Result<IndicatorType> {
    let (code, bytes) = key.split_first().context(MALFORMED)?;
    let kind = IndicatorType::from_code(*code).context(MALFORMED)?;
    text.clear();
    if kind.hex_digits().is_some() {
        let mut digits = [0; 128];
        let digits = digits.get_mut(..bytes.len() * 2).context(MALFORMED)?;
        hex::encode_to_slice(bytes, digits)?;
        text.push_str(str::from_utf8(digits)?);
    } else {
        text.push_str(str::from_utf8(bytes).context(MALFORMED)?);
    }
    Ok(kind)
}

impl ToSql for Key {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        self.0.to_sql(to)
    }
}

impl FromSql for Key {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_blob().map(Self::from_bytes)
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(1000))]

    #[test]
    fn keys_read_back_and_sort_as_their_text(
        texts in proptest::array::uniform2(
            r"[0-9a-fA-F]{32}|[0-9a-f]{40}|[0-9a-f]{64}|[0-9a-f]{128}|192\.0\.2\.[1-9][0-9]?|2001:db8::[1-9]|(http://|me@)?[a-c]{1,3}\.example"
        )
    ) {
        let [first, second] = texts.map(|text| Observable::detect(&text).unwrap());
        proptest::prop_assert_eq!(&Key::of(&first).value().unwrap(), &first);
        proptest::prop_assert_eq!(Key::of(&first).cmp(&Key::of(&second)), first.key().cmp(&second.key()));
    }
}
