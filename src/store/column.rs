//! How our types are kept in SQLite columns.

use std::str::FromStr;

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::{Action, Cause, Confidence, IndicatorType, Protected, Standing, Time};

/// A value that is kept as JSON.
pub struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        serde_json::to_string(&self.0).map_err(cannot_encode)?.to_sql(to)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

/// A value that is kept in postcard's compact encoding. The order of its type's fields and variants is part of the
/// store's format.
pub struct Packed<T>(pub T);

impl<T: Serialize> ToSql for Packed<T> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        // Nearly every value is small, and is encoded without an allocation.
        match postcard::to_slice(&self.0, &mut [0; 64]) {
            Ok(bytes) => bytes.to_sql(to),
            Err(_) => postcard::to_stdvec(&self.0).map_err(cannot_encode)?.to_sql(to),
        }
    }
}

impl<T: DeserializeOwned> FromSql for Packed<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        postcard::from_bytes(value.as_blob()?).map(Self).map_err(FromSqlError::other)
    }
}

fn cannot_encode(error: impl std::error::Error + Send + Sync + 'static) -> rusqlite::Error {
    rusqlite::Error::ToSqlConversionFailure(error.into())
}

/// An enum that is kept as its name.
pub struct Word<T>(pub T);

impl<T: Copy + Into<&'static str>> ToSql for Word<T> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        self.0.into().to_sql(to)
    }
}

impl<T: FromStr<Err = strum::ParseError>> FromSql for Word<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str()?.parse().map(Self).map_err(FromSqlError::other)
    }
}

/// An enum whose variants have small numbers, for tables with millions of rows.
pub trait Coded: Copy + PartialEq + 'static {
    /// A variant's number is its position here, so a new variant goes at the end.
    const VARIANTS: &[Self];

    fn code(self) -> u8 {
        Self::VARIANTS.iter().take_while(|variant| **variant != self).count() as u8
    }

    fn from_code(code: u8) -> Option<Self> {
        Self::VARIANTS.get(usize::from(code)).copied()
    }
}

impl Coded for Action {
    const VARIANTS: &[Self] = &[Self::Added, Self::Updated, Self::Removed, Self::Refreshed];
}

impl Coded for Cause {
    const VARIANTS: &[Self] =
        &[Self::Retracted, Self::Expired, Self::Unconfigured, Self::Filtered, Self::Restored];
}

impl Coded for Confidence {
    const VARIANTS: &[Self] = &[Self::High, Self::Medium, Self::Low];
}

impl Coded for Standing {
    const VARIANTS: &[Self] = &[Self::Live, Self::Historical, Self::Removed];
}

impl Coded for IndicatorType {
    /// These are in the order of their names, so that packed keys sort as their text does.
    const VARIANTS: &[Self] = &[
        Self::Btc,
        Self::Domain,
        Self::Email,
        Self::Eth,
        Self::Ipv4,
        Self::Ipv6,
        Self::Md5,
        Self::Sha1,
        Self::Sha256,
        Self::Sha512,
        Self::Url,
        Self::Xmr,
    ];
}

/// Has serde write an enum as its number.
pub struct AsCode;

impl<T: Coded> serde_with::SerializeAs<T> for AsCode {
    fn serialize_as<S: serde::Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
        Code(*value).serialize(serializer)
    }
}

impl<'de, T: Coded> serde_with::DeserializeAs<'de, T> for AsCode {
    fn deserialize_as<D: serde::Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
        Code::deserialize(deserializer).map(|code| code.0)
    }
}

serde_with::serde_conv!(pub AsMicros, Time, |time: &Time| time.micros(), |micros: i64| Ok::<_, std::convert::Infallible>(Time::from_micros(micros)));

/// An enum that is kept as its number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Code<T>(pub T);

impl<T: Coded> ToSql for Code<T> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        self.0.code().to_sql(to)
    }
}

impl<T: Coded> FromSql for Code<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let code = u8::column_result(value)?;
        T::from_code(code).map(Self).ok_or(FromSqlError::OutOfRange(code.into()))
    }
}

impl<T: Coded> Serialize for Code<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u8(self.0.code())
    }
}

impl<'de, T: Coded> Deserialize<'de> for Code<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let code = u8::deserialize(deserializer)?;
        T::from_code(code).map(Self).ok_or_else(|| serde::de::Error::custom("unknown code"))
    }
}

/// A reason is kept as text, as in earlier formats, and a range's protected parts as a blob.
impl ToSql for Protected {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Partly(parts) => Packed(parts).to_sql(to),
            _ => self.reason().to_sql(to),
        }
    }
}

impl FromSql for Protected {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        match value {
            ValueRef::Blob(_) => Ok(Self::Partly(Packed::column_result(value)?.0)),
            _ => Ok(Option::column_result(value)?.into()),
        }
    }
}

impl ToSql for Time {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        self.micros().to_sql(to)
    }
}

impl FromSql for Time {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_i64().map(Self::from_micros)
    }
}

/// Reads a column that is wrapped in one of the types above, and unwraps it.
pub trait Columns {
    fn json<T: DeserializeOwned>(&self, column: usize) -> rusqlite::Result<T>;
    fn optional_json<T: DeserializeOwned>(&self, column: usize) -> rusqlite::Result<Option<T>>;
    fn packed<T: DeserializeOwned>(&self, column: usize) -> rusqlite::Result<T>;
    fn optional_packed<T: DeserializeOwned>(&self, column: usize) -> rusqlite::Result<Option<T>>;
    fn code<T: Coded>(&self, column: usize) -> rusqlite::Result<T>;
    fn optional_code<T: Coded>(&self, column: usize) -> rusqlite::Result<Option<T>>;
}

impl Columns for rusqlite::Row<'_> {
    fn json<T: DeserializeOwned>(&self, column: usize) -> rusqlite::Result<T> {
        Ok(self.get::<_, Json<T>>(column)?.0)
    }

    fn optional_json<T: DeserializeOwned>(&self, column: usize) -> rusqlite::Result<Option<T>> {
        Ok(self.get::<_, Option<Json<T>>>(column)?.map(|json| json.0))
    }

    fn packed<T: DeserializeOwned>(&self, column: usize) -> rusqlite::Result<T> {
        Ok(self.get::<_, Packed<T>>(column)?.0)
    }

    fn optional_packed<T: DeserializeOwned>(&self, column: usize) -> rusqlite::Result<Option<T>> {
        Ok(self.get::<_, Option<Packed<T>>>(column)?.map(|packed| packed.0))
    }

    fn code<T: Coded>(&self, column: usize) -> rusqlite::Result<T> {
        Ok(self.get::<_, Code<T>>(column)?.0)
    }

    fn optional_code<T: Coded>(&self, column: usize) -> rusqlite::Result<Option<T>> {
        Ok(self.get::<_, Option<Code<T>>>(column)?.map(|code| code.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_indicator_type_has_a_code() {
        for kind in <IndicatorType as strum::VariantArray>::VARIANTS {
            assert_eq!(IndicatorType::from_code(kind.code()), Some(*kind));
        }
    }
}
